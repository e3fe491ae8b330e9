//! Tests of how a backtest scores a rule's matches against labels.

use portent_event::Period;

use super::{Task, assert_says, csv_of};
use crate::{Score, ScoredEpisode, Scoring, backtest};

/// A rule that matches every event whose `x` is positive.
const HIGH: &str = "create schema S(truck string, x double); select * from S(x > 0);";

fn counts(score: Score) -> [usize; 3] {
    [score.hits, score.false_alarms, score.misses]
}

/// Each episode's start and end, in milliseconds.
fn times(episodes: &[ScoredEpisode]) -> Vec<(i64, i64)> {
    episodes.iter().map(|episode| (episode.start.millis(), episode.end.millis())).collect()
}

#[test]
fn scores_are_counted_both_per_event_and_per_episode() {
    let events = csv_of([0, 0, 1, 1, 1, 0, 1, 1, 0, 0, 0]);
    let result = Task::new(HIGH, &events, "start,end\n1000,3000\n9000,10000").backtest().unwrap();
    assert_eq!(counts(result.sample), [2, 3, 3]);
    assert_eq!(counts(result.episode), [1, 1, 1]);
    assert_eq!((result.sample.f1, result.episode.f1), (0.4, 0.5));
    assert_eq!(times(&result.misses), [(9000, 10_000)]);
    assert_eq!(times(&result.false_alarms), [(6000, 7000)]);
    assert_eq!(result.delay.unwrap().median_ms, 1000);
    assert_eq!(result.false_alarms_per_day.unwrap().round(), 8640.0);
}

#[test]
fn an_alarm_counts_only_for_its_own_entity() {
    let events = "time,truck,x\n0,A,1\n0,B,0\n1000,A,1\n1000,B,0";
    for labels in ["start,end,truck\n0,1000,B", "start,end,Vehicle ID\n0,1000,b"] {
        let result = Task::new(HIGH, events, labels).backtest().unwrap();
        assert_eq!(counts(result.episode), [0, 1, 1]);
        assert_eq!(result.false_alarms[0].entity.as_deref(), Some("A"));
    }
}

#[test]
fn a_label_between_two_events_matches_only_with_a_tolerance() {
    let task = Task::new(HIGH, &csv_of([0, 0, 1, 0]), "time\n1700");
    assert_says(task.backtest(), "falls between events; widen it with --tolerance");
    let scoring = Scoring { tolerance: Period::from_millis(500), ..Scoring::default() };
    let result = backtest(&task.rules, task.history(), &scoring).unwrap();
    assert_eq!((counts(result.episode), result.delay.unwrap().max_ms), ([1, 0, 0], 300));
}

#[test]
fn labels_that_match_no_event_are_an_error_or_left_out() {
    let events = "time,truck,x\n0,A,1\n1000,A,0";
    let run = |labels| Task::new(HIGH, events, labels).backtest();
    assert_says(run("start,end"), "there are no labels");
    assert_says(run("start,end\n5000,6000"), "is outside the events, which run from 1970");
    assert_says(run("start,end,truck\n0,1000,Z"), "for `Z` names an entity that has no events");
    let result = run("start,end\n0,0\n5000,6000").unwrap();
    assert_eq!(result.episode.recall, 1.0);
    assert!(result.warnings[0].contains("left out, 1 of 2"));
}

#[test]
fn readings_of_sensors_that_the_rule_does_not_name_are_not_scored() {
    let rules = "create schema S(mac string, x double); select * from S(mac = 'fuel', x > 0);";
    let events = "time,mac,x\n0,fuel,1\n0,brake,1\n1000,fuel,1\n1000,brake,1";
    let result = Task::new(rules, events, "start,end\n0,1000").backtest().unwrap();
    assert_eq!((result.samples, result.sample.f1), (2, 1.0));
}

#[test]
fn an_alarm_from_a_timer_is_scored_at_the_time_the_timer_fires() {
    let rules = "create schema S(truck string, x double);
        select a.truck from pattern [every a=S -> (timer:interval(5 sec) and not S(truck = a.truck))];";
    let events = "time,truck,x\n0,A,0\n0,B,0\n4000,B,0\n8000,B,0\n9000,A,0";
    let result = Task::new(rules, events, "start,end,truck\n2000,7000,A").backtest().unwrap();
    assert_eq!((counts(result.episode), result.delay.unwrap().max_ms), ([1, 0, 0], 3000));
}

#[test]
fn a_rule_is_scored_against_the_label_kind_with_the_same_name() {
    let rules = "create schema S(x double);
        @name('too_high') select * from S(x > 0); @name('too_low') select * from S(x < 0);";
    let events = csv_of([1, 0, -1]);
    let result = Task::new(rules, &events, "time,kind\n0,Too high").backtest().unwrap();
    assert_eq!((result.rules, result.sample.f1), (vec!["too_high".to_owned()], 1.0));

    let task = Task::new(rules, &csv_of([1, 0, 1]), "time,kind\n0,too-high\n2000,");
    assert_eq!(counts(task.backtest().unwrap().sample), [2, 0, 0], "no kind is any kind");

    let task = Task::new(rules, &events, "time,kind\n0,too-high\n2000,too-low");
    assert_eq!(task.backtest().unwrap().warnings.len(), 2);
    let only = |rule: &str| {
        let scoring = Scoring { rule: Some(rule.to_owned()), ..Scoring::default() };
        backtest(&task.rules, task.history(), &scoring)
    };
    assert_eq!(counts(only("too_low").unwrap().sample), [1, 0, 0]);
    assert_says(only("other"), "choose from `too_high`, `too_low`");
}

#[test]
fn a_rule_that_reaches_a_limit_causes_a_warning() {
    let is_warned_of = |limit: &str| {
        let rules =
            format!("create schema S(truck string, x double); {limit} select x from S#unique(x);");
        let result = Task::new(&rules, &csv_of([1, 2, 3, 4]), "start,end\n0,1000").backtest();
        result.unwrap().warnings.iter().any(|warning| warning.contains("reached a limit"))
    };
    assert!(is_warned_of("@limit(keys=2)") && !is_warned_of(""));
}
