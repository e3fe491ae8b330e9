//! Compares the engine's results with Esper's on the cases in `tests/conformance`. The README there
//! says how results are compared.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use portent_engine::Options;
use portent_event::{Batch, Value};
use portent_plan::Program;
use serde_json::{Value as Json, json};

use crate::support::{
    Kind, Seen, assert_same, compile, general_options, options, read, rows, run, run_restoring,
    run_tracking,
};

const CASES_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests/conformance");

/// The fewest cases that must be found, so that a missing folder fails the tests.
const MIN_CASES: usize = 528;

/// Result rows, grouped by time in milliseconds, rule name, and kind ("match" or "retraction").
type RowsByInstant = BTreeMap<(i64, String, String), Vec<Json>>;

/// One conformance case: its rules, as text and compiled, and its input events.
pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) source: String,
    pub(crate) program: Program,
    pub(crate) events: Batch,
}

fn case_file(case: &str, name: &str) -> String {
    fs::read_to_string(Path::new(CASES_DIR).join(case).join(name)).unwrap()
}

fn subfolders(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| path.is_dir()).collect()
}

pub(crate) fn cases() -> impl Iterator<Item = Case> {
    let paths = subfolders(Path::new(CASES_DIR)).into_iter().flat_map(|group| subfolders(&group));
    let name = |path: PathBuf| path.strip_prefix(CASES_DIR).unwrap().to_string_lossy().into_owned();
    let names = BTreeSet::from_iter(paths.map(|path| name(path).replace('\\', "/")));
    assert!(names.len() >= MIN_CASES, "only {} cases", names.len());
    names.into_iter().map(|name| {
        // Print the name, so that a test's captured output shows which case panicked.
        println!("{name}");
        let source = case_file(&name, "rules.epl");
        let program = compile(&source);
        let events = read(&program, &case_file(&name, "events.jsonl"));
        Case { name, source, program, events }
    })
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        Value::Bool(value) => json!(value),
        Value::Int(value) => json!(value),
        Value::Double(value) => json!(value),
        Value::Text(text) => json!(text.as_str()),
        Value::List(items) => items.iter().map(to_json).collect(),
        other => panic!("{other:?} has no JSON form"),
    }
}

/// The engine's results, in the form in which they are compared.
fn actual_results(program: &Program, seen: Vec<Seen>) -> RowsByInstant {
    let mut instants = RowsByInstant::new();
    for Seen { kind, rule, time, values } in rows(seen) {
        let kind = if kind == Kind::Match { "match" } else { "retraction" };
        let names = program.columns(rule).iter().map(|column| column.name.clone());
        let instant = (time, program.rule_name(rule).to_owned(), kind.to_owned());
        instants.entry(instant).or_default().push(names.zip(values.iter().map(to_json)).collect());
    }
    instants
}

/// Esper's recorded results for a case.
fn esper_results(case: &str) -> RowsByInstant {
    let mut instants = RowsByInstant::new();
    for line in case_file(case, "expected.jsonl").lines() {
        let mut row: Json = serde_json::from_str(line).unwrap();
        let text = |key: &str| row[key].as_str().unwrap().to_owned();
        let instant = (row["time"].as_i64().unwrap(), text("rule"), text("kind"));
        instants.entry(instant).or_default().push(row["fields"].take());
    }
    instants
}

/// Whether two values are equal, allowing for rounding where a double is expected.
fn agrees(expected: &Json, got: &Json) -> bool {
    match (expected, got) {
        (Json::Object(expected), Json::Object(got)) => {
            expected.len() == got.len()
                && expected.iter().all(|(name, a)| got.get(name).is_some_and(|b| agrees(a, b)))
        }
        (Json::Array(expected), Json::Array(got)) => {
            expected.len() == got.len() && expected.iter().zip(got).all(|(a, b)| agrees(a, b))
        }
        (Json::Number(expected), Json::Number(got)) if expected.is_f64() => {
            let (a, b) = (expected.as_f64().unwrap(), got.as_f64().unwrap());
            (a - b).abs() <= 1e-9 * a.abs().max(b.abs())
        }
        _ => expected == got,
    }
}

/// Whether two lists of rows with the same time agree. Their order matters only if `is_ordered`
/// (the rule has an `order by`), since Esper's order is otherwise unspecified.
fn same_rows(expected: &[Json], got: &[Json], is_ordered: bool) -> bool {
    if is_ordered {
        return agrees(&expected.into(), &got.into());
    }
    let mut rest: Vec<&Json> = got.iter().collect();
    let all_found = expected.iter().all(|row| {
        rest.iter().position(|other| agrees(row, other)).map(|found| rest.remove(found)).is_some()
    });
    all_found && rest.is_empty()
}

/// Describes the first difference between `seen` and Esper's results. `None` if they agree.
fn first_difference(case: &Case, seen: Vec<Seen>) -> Option<String> {
    let (expected, got) = (esper_results(&case.name), actual_results(&case.program, seen));
    let instants: BTreeSet<_> = expected.keys().chain(got.keys()).collect();
    instants.into_iter().find_map(|instant| {
        let [expected, got] = [&expected, &got].map(|all| all.get(instant).map_or(&[][..], |r| r));
        let is_ordered =
            case.program.rules().iter().any(|it| it.name == instant.1 && it.is_ordered());
        (!same_rows(expected, got, is_ordered)).then(|| {
            format!("{} {instant:?}: expected {}, got {}", case.name, json!(expected), json!(got))
        })
    })
}

fn assert_matches_esper(mut run: impl FnMut(&Case) -> Vec<Seen>) {
    let failures: Vec<String> =
        cases().filter_map(|case| first_difference(&case, run(&case))).collect();
    assert!(failures.is_empty(), "{} cases differ:\n{}", failures.len(), failures.join("\n"));
}

/// Asserts that every case gives Esper's results under `options`. Returns, for each operator
/// algorithm (such as `LinearPattern`), the number of cases that used it.
fn algorithms_giving_espers_answers(options: &Options) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    assert_matches_esper(|case| {
        let (seen, ran) = run_tracking(&case.program, &case.events, options);
        ran.into_iter().for_each(|algorithm| *counts.entry(algorithm).or_default() += 1);
        seen
    });
    counts
}

#[test]
fn the_specialised_and_the_general_operators_both_give_espers_answers() {
    let planned = algorithms_giving_espers_answers(&options(false));
    let forced = algorithms_giving_espers_answers(&general_options(false));
    println!("planned: {planned:?}\nforced: {forced:?}");
    for (specialised, general) in [
        ("LinearPattern", "PatternTree"),
        ("BitsetNfa", "Nfa"),
        ("SlidingAggregate", "GeneralWindow"),
        ("TumblingAggregate", "GeneralWindow"),
    ] {
        assert!(planned[specialised] >= 5, "{specialised} seldom ran");
        assert_eq!(forced.get(specialised), None);
        assert!(forced[general] > planned[general]);
    }
}

/// Simulates upgrades in which each release plans different operators for the same rules.
#[test]
fn restoring_under_other_operators_changes_no_answer() {
    for phase in [0, 1] {
        let options_at =
            |at| if at / 3 % 2 == phase { general_options(false) } else { options(false) };
        assert_matches_esper(|case| run_restoring(&case.program, &case.events, options_at));
    }
}

#[test]
fn reporting_progress_changes_no_answer() {
    assert_matches_esper(|case| run(&case.program, &case.events));
}

#[test]
fn restoring_after_every_event_changes_no_output() {
    for Case { name, program, events, .. } in cases() {
        let restored = run_restoring(&program, &events, |_| options(true));
        assert_same(&restored, &run(&program, &events), &name);
    }
}

#[test]
fn restoring_with_progress_turned_on_or_off_changes_no_answer() {
    assert_matches_esper(|case| {
        run_restoring(&case.program, &case.events, |position| options(position / 3 % 2 == 0))
    });
}

#[test]
fn the_comparison_with_esper_tolerates_only_rounding_and_unspecified_order() {
    assert!(agrees(&json!(2.0), &json!(2)));
    assert!(!agrees(&json!(2), &json!(2.0)));
    assert!(agrees(&json!([1.0]), &json!([1.000_000_000_1])));
    assert!(!agrees(&json!([1.0]), &json!([1.000_000_01])));
    assert!(!agrees(&json!({"a": null}), &json!({"b": null})));
    assert!(same_rows(&[json!(1), json!(2)], &[json!(2), json!(1)], false));
    assert!(!same_rows(&[json!(1), json!(2)], &[json!(2), json!(1)], true));
    assert!(!same_rows(&[json!(1), json!(1)], &[json!(1), json!(2)], false));
    assert!(!same_rows(&[json!(1)], &[json!(1), json!(1)], false));
}
