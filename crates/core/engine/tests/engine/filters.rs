//! Tests the fast path that compares a field with a constant, against a comparison of two fields.

use portent_event::{Batch, Timestamp, Value};

use crate::support::{compile, run};

/// Checks that each comparison with each constant, given as its text and its value, agrees with
/// comparing two fields of type `ty`. The values tried are the constants and `others`.
fn check(ty: &str, constants: &[(&str, Value)], others: &[Value]) {
    let values = Vec::from_iter(constants.iter().map(|(_, value)| value).chain(others));
    for (written, constant) in constants {
        for op in ["=", "!=", "<", "<=", ">", ">="] {
            let program = compile(&format!(
                "create schema A(v {ty}, bar {ty});
                 select v {op} bar as ahead, bar {op} v as behind,
                     v {op} {written} as quick_ahead, {written} {op} v as quick_behind from A;
                 select v from A(v {op} {written});"
            ));
            let event_type = program.schemas().find("A").unwrap();
            for &value in &values {
                let mut batch = Batch::default();
                let row = [value.clone(), constant.clone()];
                batch.push_event(Timestamp::from_millis(0), event_type, row);
                let seen = run(&program, &batch);
                let (plain, quick) = seen[0].values.split_at(2);
                assert_eq!(quick, plain, "{value:?} {op} {written}");
                let has_passed = seen.len() == 2;
                assert_eq!(has_passed, plain[0] == true.into(), "{value:?} {op} {written}");
            }
        }
    }
}

#[test]
fn specialised_double_comparisons_are_right_near_the_constant_and_for_special_values() {
    let constants = [("0.0", 0.0.into()), ("-0.0", (-0.0).into()), ("5", 5.0.into())];
    let near = [0.0_f64, 5.0].into_iter().flat_map(|it| [it.next_down(), it.next_up()]);
    let others = near.chain([f64::NAN, f64::INFINITY, f64::NEG_INFINITY]).map(Value::from);
    check("double", &constants, &Vec::from_iter(others.chain([Value::Null])));
}

#[test]
fn specialised_integer_comparisons_are_exact_where_a_double_would_round() {
    let constants = [
        ("0", 0.into()),
        ("9007199254740993L", 9_007_199_254_740_993.into()),
        ("9223372036854775807L", i64::MAX.into()),
        ("(-9223372036854775807L - 1)", i64::MIN.into()),
    ];
    let others = [-1, 1, 1 << 53, i64::MAX - 1, i64::MIN + 1].map(Value::from);
    check("long", &constants, &[&others[..], &[Value::Null]].concat());
}

#[test]
fn specialised_string_comparisons_are_right_for_short_and_long_strings() {
    let constants =
        [("''", "".into()), ("'a text that is shared'", "a text that is shared".into())];
    check("string", &constants, &["a".into(), Value::Null]);
}
