//! Cells to typed values.

use super::*;

/// The values of one column, with the reasons of its bad lines after them.
fn column(ty: &str, flags: &str, cells: &[&str]) -> Vec<String> {
    let rows: String = cells.iter().map(|cell| format!("1;{cell}\n")).collect();
    let outcome = read(&format!("A(x {ty})"), flags, format!("time;x\n{rows}"));
    assert!(outcome.error.is_none(), "{outcome:?}");
    outcome.values.iter().map(|values| show(&values[0])).chain(outcome.bad_lines).collect()
}

#[test]
fn spellings_of_each_type() {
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
        assert_eq!(column(ty, "", &[cell]), [expected], "{cell}");
    }
}

#[test]
fn json_values_convert_to_their_fields() {
    let line = r#"{"time":1,"a":1.50,"b":"null","c":"","d":"12","e":1,"f":null}"#;
    let schema = "A(a string, b string, c string, d int, e boolean, f string, g long)";
    assert_eq!(
        read(schema, "", line).clean().records,
        [r#"1 A "1.50" "null" "" 12 true null null"#]
    );
}

#[test]
fn later_numbers_settle_the_decimal_mark() {
    assert_eq!(column("double", "", &["1.234", "7", "0,5"]), ["1234.0", "7.0", "0.5"]);
    assert_eq!(column("double", "", &["1.234", "0.5", "1,234"]), ["1.234", "0.5", "1234.0"]);
    assert_eq!(column("double", "", &["1,234", "1.234.567"]), ["1.234", "1234567.0"]);
}

#[test]
fn an_unsettled_decimal_mark_needs_the_flag() {
    let outcome = read("A(x double)", "", "time;version;x\n1;1.2;5\n2;1.2;1.234\n");
    outcome.assert_stops(ErrorKind::Ambiguous, Some(3), &["`1.234`", "--decimal"]);
    assert_eq!(column("double", "--decimal=comma", &["1.234", "0.5"]), ["1234.0", "0.5"]);
    assert_eq!(column("double", "--decimal=point", &["1.234"]), ["1.234"]);
}

#[test]
fn a_change_of_decimal_mark_is_reported() {
    let outcome = read("A(x double)", "", "time,x\n1,1.234\n2,\"0,5\"\n");
    assert_eq!(outcome.records, ["1 A 1.234"]);
    assert!(outcome.bad_lines[0].contains("--decimal"));
}
