//! Tests of converting cells to typed values.

use super::*;

/// Reads `cells` as a field of type `ty`. Returns the values, followed by the messages for the bad
/// ones.
fn read_column(ty: &str, flags: &str, cells: &[&str]) -> Vec<String> {
    let rows: String = cells.iter().map(|cell| format!("1;{cell};-\n")).collect();
    let outcome = read(&format!("A(x {ty})"), flags, format!("time;x;other\n{rows}"));
    assert!(outcome.error.is_none(), "{outcome:?}");
    outcome.values.iter().map(|values| show(&values[0])).chain(outcome.bad_lines).collect()
}

#[test]
fn each_type_accepts_its_spellings_and_rejects_others() {
    for (ty, cell, expected) in [
        ("double", "80", "80.0"),
        ("double", "+.5", "0.5"),
        ("double", "−0,125", "-0.125"),
        ("double", "1,5E3", "1500.0"),
        ("double", "1,234.5", "1234.5"),
        ("double", "1.234.567,5", "1234567.5"),
        ("double", "1\u{a0}234,567", "1234.567"),
        ("double", "-Inf", "-inf"),
        ("double", "NaN", "null"),
        ("double", "#N/A", "null"),
        ("double", "1,2,3", "2: in `x`, `1,2,3` is not a number"),
        ("double", "x1 234", "2: in `x`, `x1 234` is not a number"),
        ("double", "1e999", "2: in `x`, `1e999` is out of range for a double"),
        ("double", "21.5 °C", "21.5"),
        ("double", "-3,5°C", "-3.5"),
        ("double", "45%", "45.0"),
        ("double", "1 234,5 kWh", "1234.5"),
        ("double", "12 µg/m3", "12.0"),
        ("double", "5k", "2: in `x`, `5k` is not a number"),
        ("double", "1.2M", "2: in `x`, `1.2M` is not a number"),
        ("double", "1.20 K", "2: in `x`, `1.20 K` is not a number"),
        ("double", "294.6 K", "294.6"),
        ("double", "3 PM", "2: in `x`, `3 PM` is not a number"),
        ("double", "122.4194 W", "2: in `x`, `122.4194 W` is not a number"),
        ("int", "-67 dBm", "-67"),
        ("string", "21.5 °C", "\"21.5 °C\""),
        ("int", "3.0", "3"),
        ("int", "007", "7"),
        ("int", "-2147483648", "-2147483648"),
        ("int", "2147483648", "2: in `x`, `2147483648` is out of range for the type int"),
        ("int", "3.5", "2: in `x`, `3.5` is not a whole number; declare the field as double"),
        ("long", "9007199254740993.0", "9007199254740993"),
        ("long", "-9223372036854775808", "-9223372036854775808"),
        ("long", "1.5e3", "1500"),
        ("long", "1e19", "2: in `x`, `1e19` is out of range for the type long"),
        ("long", "-", "null"),
        ("boolean", "TRUE", "true"),
        ("boolean", "no", "false"),
        ("boolean", "2", "2: in `x`, `2` is not a boolean"),
        ("string", "007.50", "\"007.50\""),
        ("string", "NA", "\"NA\""),
        ("string", "\" a \"", "\" a \""),
        ("string", "", "null"),
        ("int[]", "[1, null, 3.0]", "[1 null 3]"),
    ] {
        let given = read_column(ty, "", &[cell]);
        assert_eq!(given.last().unwrap(), expected, "{cell}");
        assert!(given.len() == 1 || given[0] == "null", "{given:?}");
    }
}

#[test]
fn json_values_convert_to_their_fields() {
    let line = r#"{"time":1,"a":1.50,"b":"null","c":"","d":"12","e":1,"f":null}"#;
    let schema = "A(a string, b string, c string, d int, e boolean, f string, g long)";
    let expected = r#"1 A "1.50" "null" "" 12 true null null"#;
    assert_eq!(read(schema, "", line).clean().records, [expected]);
}

#[test]
fn later_numbers_resolve_the_decimal_mark() {
    assert_eq!(read_column("double", "", &["1.234", "7", "0,5"]), ["1234.0", "7.0", "0.5"]);
    assert_eq!(read_column("double", "", &["1.234", "0.5", "1,234"]), ["1.234", "0.5", "1234.0"]);
    assert_eq!(read_column("double", "", &["1,234", "1.234.567"]), ["1.234", "1234567.0"]);
}

#[test]
fn an_ambiguous_decimal_mark_needs_the_decimal_option() {
    let outcome = read("A(x double)", "", "time;version;x\n1;1.2;5\n2;1.2;1.234\n");
    outcome.assert_stops(ErrorKind::Ambiguous, Some(3), &["`1.234`", "DecimalMark"]);
    assert_eq!(read_column("double", "--decimal=comma", &["1.234", "0.5"]), ["1234.0", "0.5"]);
    assert_eq!(read_column("double", "--decimal=point", &["1.234"]), ["1.234"]);
}

#[test]
fn a_change_of_decimal_mark_is_reported() {
    let outcome = read("A(x double)", "", "time,x\n1,1.234\n2,\"0,5\"\n");
    assert_eq!(outcome.records, ["1 A 1.234", "2 A null"]);
    assert!(outcome.bad_lines[0].contains("DecimalMark"));
}

#[test]
fn a_missing_value_marker_is_counted_and_is_not_an_error() {
    for cell in
        ["nan", "NAN", "unavailable", "Unknown", "#DIV/0!", "#N/A", "#NAME?", "Err:502", "--"]
    {
        let text = format!("time,x,y,open,note\n1,{cell},2,{cell},{cell}\n");
        let schema = "A(x double, y int, open boolean, note string)";
        assert_eq!(read_both_ways(schema, &text), [format!("null 2 null {cell:?}")]);
        assert_eq!(read(schema, "", text).clean().bad_values, 2);
    }
    assert_eq!(read("A(x double, y int)", "", "time,x,y\n1,N/A,2\n").clean().bad_values, 0);
}

#[test]
fn another_unit_of_the_same_quantity_is_a_bad_value() {
    let text = "time,x\n1,900 W\n2,1.2 kW\n3,950W\n4,21.5 °C\n5,22 deg C\n6,70 °F\n";
    let faults = ["`kW`, but earlier ones are in `W`", "`°F`, but earlier ones are in `°C`"];
    let faults = faults.map(|units| format!("in `x`, a value is in {units}"));
    let values = ["900.0", "null", "950.0", "21.5", "22.0", "null"].map(String::from);
    assert_eq!(read_both_ways("A(x double)", text), [&values[..], &faults].concat());
    let with_semicolons = "time;x\n1;1.234 kWh\n2;0,5 kWh\n";
    assert_eq!(read_both_ways("A(x double)", with_semicolons), ["1234.0", "0.5"]);
}

#[test]
fn a_columns_name_gives_its_values_their_unit() {
    for text in ["time,x (W)\n1,900\n2,1.2 kW\n", "time,x (W)\n1,900 W\ntime,x [kW]\n2,1.2\n"] {
        let fault = "in `x`, a value is in `kW`, but earlier ones are in `W`";
        assert_eq!(read_both_ways("A(x double)", text), ["900.0", "null", fault]);
    }
}

#[test]
fn a_row_of_units_gives_values_their_unit() {
    for text in ["time,x\n,W\n1,900\n2,1.2 kW\n", "time,x\n,W\n1,900\ntime,x\n,kW\n2,1.2\n"] {
        assert_eq!(read("A(x double)", "", text).records, ["1 A 900.0", "2 A null"]);
    }
}

#[test]
fn an_event_with_an_invalid_key_is_skipped() {
    let outcome = read("A(id int, x int)", "--key-field=id", "time,id,x\n1,T1,5\n2,7,bad\n");
    assert_eq!((outcome.records, outcome.bad_lines.len()), (vec!["2 A 7 null".to_owned()], 2));
}
