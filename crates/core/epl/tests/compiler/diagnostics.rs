//! Tests the compiler's diagnostics, by comparing them with golden files.

use std::fs;

use expect_test::expect_file;
use portent_epl::{Compilation, Severity};

use crate::CASES;

/// Each file of `tests/conformance-invalid`, with its error's code and the text underlined.
const INVALID: [(&str, &str, &str); 25] = [
    ("aggregate-in-filter", "misplaced", "avg"),
    ("aggregate-in-where", "misplaced", "avg"),
    ("ambiguous-join-field", "ambiguous-field", "card"),
    ("arithmetic-on-string", "type-mismatch", "+"),
    ("assign-to-constant", "constant", "ceiling"),
    ("duplicate-column", "duplicate-name", "value"),
    ("field-wrong-case", "unknown-field", "Amount"),
    ("insert-type-mismatch", "type-mismatch", "level"),
    ("join-without-window", "window-required", "Txn"),
    ("pattern-range-without-until", "pattern", "[2:]"),
    ("pattern-tag-reused-for-other-type", "duplicate-name", "a"),
    ("pattern-unknown-tag", "unknown-tag", "c"),
    ("prev-without-window", "window-required", "prev"),
    ("recognize-defines-unused-variable", "unknown-tag", "C"),
    ("string-compared-with-number", "type-mismatch", "100"),
    ("subquery-without-window", "window-required", "Refund"),
    ("sum-of-string", "type-mismatch", "country"),
    ("unclosed-parenthesis", "syntax", "where"),
    ("unknown-context", "unknown-context", "PerCard"),
    ("unknown-event-type", "unknown-type", "Transfer"),
    ("unknown-field", "unknown-field", "amuont"),
    ("unknown-function", "unknown-function", "average"),
    ("unknown-window", "unknown-window", "sliding"),
    ("where-not-boolean", "type-mismatch", "amount * 2"),
    ("window-missing-size", "arguments", "length"),
];

const SCHEMAS: &str = "\
create schema Sensor(vehicle string, mac string, level double);
create schema Door(vehicle string);
create schema Engine(vehicle string);
";

/// Rules that compile but are probably mistaken. Each entry has a warning's code, a rule that gets
/// the warning, and the same rule with the suggested fix.
const TRAPS: [(&str, &str, &str); 7] = [
    (
        "no-time-limit",
        "select d.vehicle from pattern [every d=Door -> Engine(vehicle = d.vehicle)];",
        "select d.vehicle from pattern
         [every d=Door -> Engine(vehicle = d.vehicle) where timer:within(5 min)];",
    ),
    (
        "no-time-limit",
        "CONDITION Door -> Engine PARTITION BY vehicle ACTION new Started();",
        "CONDITION Door -> Engine PARTITION BY vehicle WITHIN 5 min ACTION new Started();",
    ),
    (
        "null-silences",
        "select vehicle from Sensor#time(5 sec) group by vehicle\n\
         having stddev(level, mac = 'A') > 10 | stddev(level, mac = 'B') > 10;",
        "select vehicle from Sensor#time(5 sec) group by vehicle
         having stddev(level, mac = 'A') > 10 or stddev(level, mac = 'B') > 10;",
    ),
    (
        "never-matches",
        "select d.vehicle\n\
         from pattern [(d=Door and Engine(vehicle = d.vehicle)) where timer:within(1 min)];",
        "CONDITION Door AS d AND Engine PARTITION BY vehicle WITHIN 1 min ACTION new Both(d.vehicle);",
    ),
    (
        "mixed-entities",
        "select vehicle from Sensor#length(10) having level < avg(level);",
        "select vehicle from Sensor#groupwin(vehicle)#length(10)
         group by vehicle having level < avg(level);",
    ),
    (
        "mixed-entities",
        "select vehicle, avg(level) as mean from Sensor#length(10) group by vehicle;",
        "select vehicle, avg(level) as mean from Sensor#groupwin(vehicle)#length(10)
         group by vehicle;",
    ),
    (
        "mixed-entities",
        "CONDITION Door -> Engine WITHIN 5 min ACTION new Started();",
        "CONDITION Door -> Engine PARTITION BY vehicle WITHIN 5 min ACTION new Started();",
    ),
];

fn compile(source: &str) -> Compilation {
    portent_epl::compile(source, &Default::default())
}

fn codes(source: &str) -> Vec<&'static str> {
    compile(source).diagnostics.iter().map(|diagnostic| diagnostic.code()).collect()
}

/// All of the source's diagnostics, as plain text.
fn rendered(path: &str, source: &str) -> String {
    let diagnostics = compile(source).diagnostics;
    diagnostics.iter().map(|diagnostic| diagnostic.render(path, source) + "\n\n").collect()
}

#[test]
fn rules_that_esper_rejects_are_rejected_for_the_same_reason() {
    let folder = format!("{CASES}/conformance-invalid");
    let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.filter(|path| path.extension().is_some_and(|extension| extension == "epl"));
    assert_eq!(files.count(), INVALID.len());

    let mut shown = String::new();
    for (name, code, underlined) in INVALID {
        let source = fs::read_to_string(format!("{folder}/{name}.epl")).unwrap();
        let Compilation { program, diagnostics, .. } = compile(&source);
        assert!(program.is_none(), "{name}");
        let [error] = &diagnostics[..] else { panic!("{name}: {diagnostics:?}") };
        assert_eq!(error.code(), code, "{name}");
        assert!(source[error.range().unwrap()].contains(underlined), "{name}: {error:?}");
        let mistake = source.lines().next().unwrap();
        shown += &format!("{mistake}\n{}", rendered(&format!("{name}.epl"), &source));
    }
    expect_file!["golden/invalid.txt"].assert_eq(&shown);
}

#[test]
fn probably_mistaken_rules_get_a_warning_and_still_compile() {
    let mut shown = String::new();
    for (code, trap, _) in TRAPS {
        let source = format!("{SCHEMAS}{trap}");
        assert!(compile(&source).program.is_some(), "{trap}");
        assert_eq!(codes(&source), [code], "{trap}");
        shown += &rendered("rules.epl", &source);
    }
    expect_file!["golden/traps.txt"].assert_eq(&shown);
}

#[test]
fn the_suggested_fixes_silence_the_warnings() {
    for (_, _, fixed) in TRAPS {
        assert_eq!(rendered("rules.epl", &format!("{SCHEMAS}{fixed}")), "");
    }
}

#[test]
fn several_errors_are_reported_at_once_in_source_order() {
    let source = format!(
        "{SCHEMAS}\
         select 'Göteborg' as city, vehicel, levle from Sensor;\n\
         select vehicle from Sensor where;\n\
         select * from Dor;\n\
         select sum(mac) as total from Sensor;\n"
    );
    assert_eq!(
        codes(&source),
        ["unknown-field", "unknown-field", "syntax", "unknown-type", "type-mismatch"]
    );
    assert!(compile(&source).diagnostics.iter().all(|error| error.severity() == Severity::Error));
    expect_file!["golden/several.txt"].assert_eq(&rendered("rules.epl", &source));
}
