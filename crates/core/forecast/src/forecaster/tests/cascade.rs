//! Tests of rules that read other rules' predictions.

use super::*;

/// The rule whose predictions the other rules read.
const UPSTREAM: &str = "@name('up') CONDITION A AS a -> B PARTITION BY truck WITHIN 1 sec
    ACTION new Started(a.truck); create schema C(truck string, x double, colour string);";

#[test]
fn a_rule_reads_predictions_together_with_real_events() {
    let rules = "insert into Soon select * from PredictedStarted(probability >= 0.5);
        @name('down') select s.truck, s.probability, c.x
        from pattern [every s=Soon -> c=C(truck = s.truck, x > 1) where timer:within(1 sec)];";
    let mut test = Harness::new(&format!("{UPSTREAM}{rules}"), &Options::default());
    for (ty, time, truck, x) in
        [("A", 0, "T", 0.0), ("C", 1, "U", 5.0), ("C", 2, "T", 0.0), ("C", 3, "T", 7.0)]
    {
        test.truck_event(ty, time, truck, x);
    }
    let [(0, Logged::Forecast(_)), (3, Logged::Match(row))] = &test.log[..] else {
        panic!("{:?}", test.log)
    };
    assert_eq!(row, &["T".into(), 0.5.into(), 7.0.into()]);
}

#[test]
fn predicted_steps_give_a_combined_forecast_and_never_a_match() {
    let rules = "@name('other') CONDITION C AS c -> B PARTITION BY truck WITHIN 1 sec ACTION new Loaded(c.truck);
        @name('both') @anticipate(predicted_steps=true, min_probability=0.2)
        CONDITION Started AS s AND Loaded PARTITION BY truck WITHIN 1 min ACTION new Ready(s.truck, 1 as ready);";
    for comes in [true, false] {
        let mut test = Harness::new(&format!("{UPSTREAM}{rules}"), &Options::default());
        test.truck_event("A", 0, "T", 0.0);
        let combined = test.truck_event("C", 1, "T", 0.0).unwrap();
        assert_eq!(combined.probability, 0.25);
        assert_eq!(combined.values, ["T".into(), 1.into()]);
        assert!(test.log.iter().all(|(_, it)| matches!(it, Logged::Forecast(_))));

        test.log.clear();
        test.truck_event("B", if comes { 2 } else { 5_000 }, "T", 0.0);
        let count =
            |wanted: &dyn Fn(&Logged) -> bool| test.log.iter().filter(|(_, s)| wanted(s)).count();
        assert_eq!(count(&|it| matches!(it, Logged::Match(_))), if comes { 3 } else { 0 });
        assert!(matches!(test.log.last(), Some((_, Logged::Outcome(fired))) if *fired == comes));
        // The forecasts of `up`, `other` and `both` each get an outcome. If `B` comes in time,
        // `both` also opens a real attempt, whose firing is a fourth outcome.
        assert_eq!(count(&|it| matches!(it, Logged::Outcome(_))), if comes { 4 } else { 3 });
    }
}

#[test]
fn prediction_cycles_and_unusable_predicted_steps_are_rejected() {
    for (rules, code) in [
        ("insert into A select truck from PredictedStarted", "prediction-cycle"),
        (
            "insert into D select truck from PredictedStarted; insert into B select truck from D",
            "prediction-cycle",
        ),
        (
            "@name('r') @anticipate(predicted_steps=true) CONDITION A -> C WITHIN 1 sec ACTION new D()",
            "annotation",
        ),
    ] {
        let compiled =
            portent_epl::compile(&format!("{SCHEMAS}{UPSTREAM}{rules}"), &Default::default());
        assert!(compiled.program.is_none());
        assert!(compiled.diagnostics.iter().any(|found| found.code() == code), "{rules}");
    }
}
