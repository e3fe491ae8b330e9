//! Tests of reading label files.

use std::io::Cursor;

use portent_formats::ReadOptions;

use super::assert_says;
use crate::{Error, Labels, RuleSet};

fn read_with(file: impl Into<Vec<u8>>, options: &ReadOptions) -> Result<Labels, Error> {
    let rules = RuleSet::new("create schema S(truck string);", &Default::default())?;
    Labels::read(Cursor::new(file.into()), &rules, options)
}

fn read(file: impl Into<Vec<u8>>) -> Result<Labels, Error> {
    read_with(file, &ReadOptions::default())
}

#[test]
fn different_delimiters_headers_and_time_formats_give_the_same_labels() {
    let clean = "start,end,truck\n2024-03-09T14:05:00Z,2024-03-13T08:00:00Z,T1\n";
    let expected = read(clean).unwrap();
    assert_eq!(expected.items[0].start.millis(), 1_709_993_100_000);
    assert_eq!(expected.items[0].entity.as_deref(), Some("T1"));
    for file in [
        "Known thefts\r\nDate;2024-04-01\r\n\r\nSTART;End;Truck\r\n;;\r\n09.03.2024 14:05;13.03.2024 08:00;T1",
        "sep=|\ntruck|Start time|End_Time|\n T1 |\"Mar 9, 2024 2:05 PM\"|13 March 2024 08:00|\n\n",
        "from\tto\ttruck\n03/09/2024 14:05\t03/13/2024 08:00\tT1\nfrom\tto\ttruck\n",
        "\u{feff}start (ms),end (ms),truck\n1709993100000,1710316800000,T1",
        "date,start,end,truck\n2024-03-09,14:05,2024-03-13 08:00,T1",
        "start date,start time,end date,end time,truck\n2024-03-09,14:05,2024-03-13,08:00,T1",
        "time,timeEnd,truck\n1709993100000,1710316800000,T1",
        "start,duration,truck\n2024-03-09 14:05,89:55:00,T1",
        "start,Duration (min),truck\n2024-03-09 14:05,5395,T1",
        "time,duration,truck\n2024-03-09 14:05,5395 min,T1",
    ] {
        assert_eq!(read(file).unwrap(), expected, "{file}");
    }
    let utf16 =
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_eq!(read(utf16).unwrap(), expected);
}

#[test]
fn a_date_is_a_whole_day_in_the_time_zone() {
    let mut options = ReadOptions::default();
    options.time_zone = Some("Europe/Stockholm".parse().unwrap());
    // The clocks go forward on this day.
    let day = &read_with("date\n2024-03-31", &options).unwrap().items[0];
    assert_eq!((day.start.millis(), day.whole_days), (1_711_839_600_000, true));
    assert_eq!((day.end - day.start).millis() + 1, 23 * 3_600_000);
    assert_eq!(read("day\n2024-03-09 00:00:00").unwrap(), read("day\nMar 9, 2024").unwrap());
}

#[test]
fn a_bad_label_file_gives_an_error_that_names_the_cause() {
    assert_says(read(""), "the file is empty");
    assert_says(read("a,b\n1,2"), "expected a CSV header with `start` and `end`");
    assert_says(read("start,end\n2024-03-09 10:00,2024-03-09 09:00"), "is before the start");
    assert_says(read("start,end\nsoon,later"), "`soon` is not a time");
    assert_says(read("date\n03/04/2024"), "the day or the month first");
    assert_says(read("start,end\n1,2,3"), "found 3 values");
    assert_says(read(&b"start,end\n\xff\xfe\xfd"[..]), "not UTF-8");
    assert!(read("date,lorry\n2024-03-09,T1").unwrap().warnings[0].contains("`lorry`"));
}

#[test]
fn an_hour_column_narrows_a_date_and_unused_columns_cause_a_warning() {
    let hour = read("start,end\n2024-03-09 14:00,2024-03-09 14:59:59.999").unwrap();
    assert_eq!(read("date,hour\n2024-03-09,14").unwrap(), hour);
    for (column, cell) in [("duration", "45"), ("timezone", "Europe/Berlin")] {
        let labels = read(format!("truck,start,{column}\nT1,2024-03-09 14:00,{cell}")).unwrap();
        assert!(labels.warnings[0].contains(&format!("`{column}`")), "{labels:?}");
    }
}
