//! Tests of CSV rows that are not data, and of headers that change within a file.

use super::*;

const WEATHER: &str = "Met(site string, temp double)";

#[test]
fn units_totals_and_remarks_are_skipped() {
    for text in [
        "time,site,temp\nms,,°C\n1000,a,1.5\n2000,b,2\n",
        "TOA5,North\nTIMESTAMP,site,temp\nTS,,Deg C\n,Smp,Avg\n1000,a,1.5\nTOA5,South\nTIMESTAMP,site,temp\nTS,,Deg C\n,Smp,Avg\n2000,b,2\n",
        "site,time,temp\n[name],[s],[NTU]\na,1,1.5\nb,2,2\nTotal,,3.5\n",
        "time,site,temp\n1000,a,1.5\n# restarted\n2000,b,2\nAverage:,1.75\n(2 rows)\n",
        "```csv\ntime,site,temp\n,-,-\n1000,a,1.5\n2000,b,2\n```\n",
        "time,site,Temp (°C)\n1000,a,1.5\n2000,b,2\n",
    ] {
        assert_eq!(read_both_ways(WEATHER, text), [r#""a" 1.5"#, r#""b" 2.0"#], "{text}");
        assert_eq!(read(WEATHER, "", text).times, [1000, 2000], "{text}");
    }
}

#[test]
fn a_row_of_data_with_a_bad_time_is_reported_and_not_skipped() {
    let outcome = read(WEATHER, "", "time,site,temp\nsoon,north,\n1000,a,1\n,b,2\nlater,c,3\n");
    assert_eq!((outcome.times, outcome.bad_lines.len()), (vec![1000], 3));
    let outcome =
        read(WEATHER, "", "North, March\nsite,time,temp\nMax,1,1\nMax,soon,2\nNorth,later,3\n");
    assert_eq!(outcome.bad_lines.len(), 2);
}

#[test]
fn a_second_header_may_rename_and_reorder_the_columns() {
    for second in [
        "time,temp,site\n2000,2,b",
        "\n#datatype,double,string,dateTime\ntemp,site,timestamp\n2,b,2000",
        "\"site\";\"Time (s)\";\"temp\";\"2nd\"\nb;2;2,0;x",
        "time,site,temp,more\n2000,b,2,x",
    ] {
        let text = format!("time,site,temp\n1000,a,1\n{second}\n");
        assert_eq!(read_both_ways(WEATHER, &text), [r#""a" 1.0"#, r#""b" 2.0"#], "{text}");
    }
    let outcome = read(WEATHER, "", "time,site,temp\n1000,a,1\ntime,host,temp\n2000,b,2\n");
    assert_eq!(outcome.records[1], "2000 Met null 2.0");
    assert!(outcome.warnings[0].contains("`site`"));
}

#[test]
fn reading_ahead_past_a_header_does_not_apply_it_early() {
    let text = "time,site,temp\n03/04/2024,a,1\n03/04/2024,b,2\ntemp,site,time\n3,c,13/04/2024\n";
    assert_eq!(read_both_ways(WEATHER, text), [r#""a" 1.0"#, r#""b" 2.0"#, r#""c" 3.0"#]);
}

#[test]
fn a_row_with_only_a_time_is_a_tick() {
    for text in [
        "time,site,temp\n1,a,\n2,,\n3\n",
        "date,time,site,temp\n1970-01-01,0:00:00.001,a,\n1970-01-01,0:00:00.002,,\n1970-01-01,0:00:00.003\n",
    ] {
        assert_eq!(read(WEATHER, "", text).clean().records, [r#"1 Met "a" null"#, "2", "3"]);
        assert_eq!(read_both_ways(WEATHER, text).len(), 1);
    }
}

#[test]
fn a_day_column_beside_a_complete_time_is_an_ordinary_field() {
    assert_eq!(read_both_ways("A(day string)", "time,day\n1700000000000,Tue\n"), [r#""Tue""#]);
}

#[test]
fn a_row_that_lacks_its_time_of_day_column_is_a_bad_line() {
    let outcome = read(WEATHER, "", "date,time,site,temp\n2024-03-09\n");
    assert_eq!(outcome.bad_lines, ["2: expected 4 values as in the header, but found 1"]);
}

#[test]
fn a_row_of_units_may_give_the_instant_that_times_count_from() {
    let text = "time,x\nhours since 2024-03-09 14:00:00,degC\n0,1\n1.5,2\n";
    let expected = ["2024-03-09T14:00", "2024-03-09T15:30"].map(utc);
    assert_eq!(read("A(x int)", "", text).clean().times, expected);
}

#[test]
fn a_lone_quote_that_swallows_rows_gives_a_warning() {
    let text = "time,x,note\n2024-03-09,1,\"\n2024-03-10,2,\n2024-03-11,3,\"\n";
    assert!(read("A(x int)", "", text).warnings[0].contains("a quote on line 2"));
}
