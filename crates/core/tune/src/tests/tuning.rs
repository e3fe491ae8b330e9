//! End-to-end tests of `tune`, which searches for the best values of a rule's variables.

use std::ops::ControlFlow;

use super::{Task, assert_says, csv_of, number};
use crate::{Error, Objective, RuleSet, ScoringUnit, TuneOptions, Tuning, TuningVerdict, tune};

/// A rule that matches when `x` is above the tuned variable `bar`. The HTML tags in its comment and
/// name test the report's escaping.
const ABOVE: &str = "create schema S(x double);
    @tune(min=0, max=10) create constant variable double bar = 9.5; // </pre><b>
    @name('<script>') select * from S(x > bar);";

/// A task that no threshold solves: `x` is 8, 8, 5 and 2 in the labelled events, and 0, 6, 3, 3 and
/// 3 in the others.
fn overlapping() -> Task {
    Task::new(ABOVE, &csv_of([8, 0, 8, 6, 5, 3, 3, 3, 2]), "time\n0\n2000\n4000\n8000")
}

#[test]
fn the_tuned_threshold_depends_on_the_objective() {
    for (objective, limit) in
        [("f1", 4.0), ("f0.3", 7.0), ("f3", 1.0), ("precision@1", 1.0), ("cost:2:1", 7.0)]
    {
        let tuning = overlapping().tune(|o| o.objective = objective.parse().unwrap()).unwrap();
        assert_eq!(number(&tuning, "bar"), limit, "{objective}");
    }
    for bad in ["f0", "fnan", "precision@2", "cost:1", "cost:1:-1", "accuracy"] {
        assert!(bad.parse::<Objective>().is_err(), "{bad}");
    }
}

#[test]
fn only_the_values_change_in_the_rule_text_and_the_report_escapes_html() {
    let tuning = overlapping().tune(|_| {}).unwrap();
    assert_eq!(tuning.tuned_rules, ABOVE.replace("9.5", "4.0"));
    assert!(!tuning.report.contains("<script") && !tuning.report.contains("<b>"));
    assert!(tuning.report.contains("&lt;script&gt;") && tuning.report.contains("<svg"));
    let json = serde_json::to_string(&tuning).unwrap();
    let without_report = Tuning { report: String::new(), ..tuning };
    assert_eq!(serde_json::from_str::<Tuning>(&json).unwrap(), without_report);
}

#[test]
fn a_variable_fixed_by_an_option_is_not_tuned_and_an_uninitialised_one_gets_a_value() {
    let text = "create schema S(x double); create variable string note = 'a';
        @tune(min=0, max=9) create variable int a = 1; @tune(min=0, max=10) create variable double b;
        select * from S(x > b, x < a + 20);";
    let mut options = portent_epl::Options::default();
    options.variables = vec![("a".into(), "7".into()), ("note".into(), "it's".into())];
    let task = Task { rules: RuleSet::new(text, &options).unwrap(), ..overlapping() };
    let tuning = task.tune(|_| {}).unwrap();
    let expected =
        text.replace("'a'", r"'it\'s'").replace("a = 1", "a = 7").replace("b;", "b = 4.0;");
    assert_eq!((tuning.tuned_rules, tuning.parameters.len()), (expected, 1));
}

#[test]
fn a_patterns_time_limit_is_tuned_through_the_engine() {
    let rules = "create schema Door(); create schema Start();
        @tune(min=1, max=100) create constant variable int patience = 90;
        select * from pattern [every Door -> Start where timer:within(patience sec)];";
    let (mut events, mut labels) = ("time,type\n".to_owned(), "time\n".to_owned());
    for (visit, wait) in (0..).zip([5, 40, 19, 30, 12, 60, 8, 35]) {
        let start_ms = (visit * 200 + wait) * 1000;
        events += &format!("{},Door\n{start_ms},Start\n", visit * 200_000);
        labels.extend((wait < 20).then(|| format!("{start_ms}\n")));
    }
    let task = Task::new(rules, &events, &labels);
    let tuning = task.tune(|_| {}).unwrap();
    assert_eq!((tuning.unit, tuning.score, tuning.swept.len()), (ScoringUnit::Episode, 1.0, 0));
    assert!((23.0..=27.0).contains(&number(&tuning, "patience")));
}

#[test]
fn a_rule_that_matches_once_per_episode_is_scored_per_episode() {
    let rules = ABOVE.replace("S(x > bar)", "S(x > bar)#time(2 sec) having count(*) = 1");
    let task = Task::new(&rules, &csv_of([2, 0, 0, 0, 8, 8, 8, 8]), "start,end\n4000,7000");
    let tuning = task.tune(|_| {}).unwrap();
    assert_eq!(
        (tuning.unit, tuning.score, tuning.train.sample.hits),
        (ScoringUnit::Episode, 1.0, 1)
    );
}

#[test]
fn whole_day_labels_are_scored_per_episode_and_always_firing_scores_low() {
    let rules = "create schema S(truck string, x double);
        @tune(min=-5, max=10) create constant variable double bar = -5; select * from S(x > bar);";
    let rows = (1..=6).flat_map(|day| (0..24).map(move |hour| (day, hour))).map(|(day, hour)| {
        let level = if hour == 3 && day % 3 == 0 { 8 } else { hour % 5 };
        format!("2024-03-0{day} {hour:02}:00,A,{level}\n2024-03-0{day} {hour:02}:00,B,4\n")
    });
    let events = format!("time,truck,x\n{}", String::from_iter(rows));
    let task = Task::new(rules, &events, "date,truck\n2024-03-03,A\n2024-03-06,A");
    let tuning = task.tune(|_| {}).unwrap();
    // Before tuning, the rule finds both labelled days, and fires falsely on the ten other pairs of
    // a truck and a day. That is an F1 score of 4/14.
    assert_eq!((tuning.unit, tuning.present_score), (ScoringUnit::Episode, 4.0 / 14.0));
    assert_eq!((number(&tuning, "bar"), tuning.score), (6.0, 1.0));
}

#[test]
fn a_tuned_rule_that_scores_worse_on_held_out_events_causes_a_warning() {
    let rules = ABOVE.replace("9.5", "7");
    let task = Task::new(&rules, &csv_of([0, 3, 0, 0, 0, 4, 9, 4, 4]), "time\n1000\n6000");
    let tuning = task.tune(|_| {}).unwrap();
    assert_eq!(tuning.hold_out.unwrap().from.millis(), 3500);
    assert_eq!(tuning.verdict, TuningVerdict::Worse { present: 1.0, tuned: 0.4 });
    assert!(tuning.warnings[0].starts_with("too few labels"));
    assert!(tuning.warnings[1].contains("tests worse"));
    let lone = Task::new(ABOVE, &csv_of([0, 3]), "time\n1000").tune(|_| {}).unwrap();
    assert_eq!((lone.verdict, lone.test), (TuningVerdict::Untested, None));
}

#[test]
fn the_result_is_the_same_for_any_thread_count_and_the_evaluation_limit_is_kept() {
    let rules = "create schema S(x double);
        @tune(min=0, max=20) create variable int size = 1; @tune(min=0, max=30) create variable double a = 1;
        select * from S#length(size) having avg(x) > a;";
    let events = csv_of((0..200).map(|n| n * n % 31));
    let task = Task::new(rules, &events, "start,end\n9000,30000\n99000,130000");
    let run = |threads| task.tune(|o| (o.threads, o.evaluations) = (threads, 501)).unwrap();
    assert_eq!(run(1), run(3));
    assert_eq!(run(2).evaluations, 501);
}

#[test]
fn the_progress_callback_can_cancel() {
    let (task, mut seen) = (overlapping(), Vec::new());
    let result =
        tune(&task.rules, task.history(), None, &TuneOptions::default(), &mut |progress| {
            seen.push(progress.done);
            if seen.len() < 2 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    assert!(matches!(result, Err(Error::Cancelled)));
    assert_eq!(seen, [4, 8]);
}

#[test]
fn a_rule_that_cannot_be_tuned_gives_an_error_that_says_why() {
    let run = |variable: &str, rule: &str| {
        let rules = format!("create schema S(x double); {variable}; select * from {rule};");
        Task::new(&rules, &csv_of([0, 1]), "time\n0").tune(|_| {})
    };
    assert_says(run("create variable int a = 1", "S(x > a)"), "nothing to tune; mark a variable");
    assert_says(run("@tune(min=0, max=1) create variable int a = 1", "S"), "does not bear on it");
    assert_says(run("@tune(min=0, max=1) create variable string a", "S"), "it is not a number");
    assert_says(run("@tune(min=0.2, max=0.8) create variable int a", "S"), "no whole number");
    assert_says(run("@tune(min=0, max=1/0) create variable double a", "S"), "must be from");
    let negative = "@tune(min=-9, max=0) create variable int a = 1";
    assert_says(run(negative, "S#length(a)"), "no other valid");
    assert_says(overlapping().tune(|o| o.evaluations = 0), "evaluations are from 1");
}
