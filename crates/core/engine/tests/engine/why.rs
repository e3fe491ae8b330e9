//! Tests why queries, and checks their answers against what the rules really do. A *finding* is one
//! fact in an answer: something that happened in the rule, or a part of its state.

use portent_engine::{Explanation, FindingKind, WhyError, WhyQuery, WhyRequest};
use portent_event::{Batch, Timestamp};
use portent_plan::Program;

use crate::conformance::cases;
use crate::evidence::lines;
use crate::support::{Kind, compile, read, run};
use crate::traffic::{self, RULES};

const SCHEMAS: &str = "create schema S(k string, mac string, v double);
    create schema T(k string);
    create context ByK partition by k from S, k from T;";

/// A why request for a rule, whose entities are named by the field `k`.
fn request(rule: &str, entity: Option<&str>, at_ms: Option<i64>) -> WhyRequest {
    let mut request = WhyRequest::default();
    request.rule = rule.to_owned();
    request.at = at_ms.map(Timestamp::from_millis);
    request.entity = entity.map(str::to_owned);
    request.key_field = entity.map(|_| "k".to_owned());
    request
}

/// Runs a why query over the events.
fn ask(program: &Program, request: WhyRequest, events: &Batch) -> Explanation {
    let mut query = WhyQuery::new(program, request).unwrap();
    events.iter().for_each(|record| query.handle(record));
    query.finish()
}

fn program(rule: &str) -> Program {
    compile(&format!("{SCHEMAS} @name('r') {rule};"))
}

/// Reads events that are written `type,time,k,mac,v`, with spaces between them.
fn events(program: &Program, rows: &str) -> Batch {
    read(program, &format!("type,time,k,mac,v\n{}", rows.replace(' ', "\n")))
}

/// Each finding as one line of text, with its evidence.
fn described(explanation: &Explanation) -> Vec<String> {
    let described = explanation.findings.iter().map(|one| {
        let due = one.due.map_or(String::new(), |due| format!(" until {}", due.millis()));
        let head =
            format!("{} {:?} x{} {}{due}", one.time.millis(), one.kind, one.count, one.subject);
        [vec![head], lines(&one.evidence)].concat().join(" | ")
    });
    described.collect()
}

/// Explains the rule `r` for the entity `a`.
fn explain(rule: &str, rows: &str, at_ms: Option<i64>) -> Explanation {
    let program = program(rule);
    ask(&program, request("r", Some("a"), at_ms), &events(&program, rows))
}

/// The findings, as text, on the rule `r` for the entity `a` at `at_ms`.
fn why(rule: &str, rows: &str, at_ms: i64) -> Vec<String> {
    described(&explain(rule, rows, Some(at_ms)))
}

#[test]
fn a_filter_a_window_where_and_having_each_give_findings() {
    let rule = "context ByK select v from S(mac = 'F', v > 0)#time(1 sec)
        where v != prior(1, v) having max(v) - v > 25";
    let rows = "S,0,a,F,99 S,900,a,F,90 S,901,b,F,5 S,902,a,F,0 S,903,a,G,1 S,904,a,F,80 S,905,a,F,80 S,1001,a,F,1";
    assert_eq!(
        why(rule, rows, 1000),
        [
            "902 Refused x1 S(mac = 'F', v > 0) | yes mac = 'F': mac=F | no v > 0: v=0 | S at 902: k=a mac=F v=0",
            "903 Refused x1 S(mac = 'F', v > 0) | no mac = 'F': mac=G | yes v > 0: v=1 | S at 903: k=a mac=G v=1",
            "904 Held x2 where | yes v != prior(1, v): v=80 prior(1, v)=90 | S at 904: k=a mac=F v=80",
            "904 Failed x2 having | no max(v) - v > 25: max(v) - v=10 max(v)=90 v=80 | S at 904: k=a mac=F v=80",
            "905 Taken x4 S(mac = 'F', v > 0) | yes mac = 'F': mac=F | yes v > 0: v=80 | S at 905: k=a mac=F v=80",
            "905 Failed x2 where | no v != prior(1, v): v=80 prior(1, v)=80 | S at 905: k=a mac=F v=80",
            "1000 Window x3 #time(1 sec) | S at 900: k=a mac=F v=90 | S at 904: k=a mac=F v=80 | S at 905: k=a mac=F v=80",
        ]
    );
}

#[test]
fn the_rows_of_grouped_windows_are_listed_in_order_of_arrival() {
    let rule = "select sum(v) from S#groupwin(mac)#length(3)";
    let found = why(rule, "S,0,a,F,1 S,0,a,G,2 S,0,a,H,3 S,0,a,F,4 S,0,a,I,5", 0);
    let window = found.iter().find(|finding| finding.contains("Window")).unwrap();
    let values = window.split(" | ").skip(1).map(|row| row.rsplit("v=").next().unwrap());
    assert_eq!(Vec::from_iter(values), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_batch_window_shared_by_all_entities_shows_this_entitys_rows_and_the_batchs_end() {
    let rule = "select k from S#time_batch(1 sec) group by k having sum(v) > 5";
    let found = why(rule, "S,0,a,F,1 S,1,b,F,9 S,1200,a,F,2 S,1201,b,F,3", 1500);
    assert_eq!(found[0], "1000 Failed x1 having | no sum(v) > 5: sum(v)=1");
    assert_eq!(found[2], "1500 Window x1 #time_batch(1 sec) until 2000 | S at 1200: k=a mac=F v=2");
}

#[test]
fn a_patterns_findings_cover_refused_events_timeouts_and_pending_steps() {
    let rule = "select o.k from pattern [every o=S(mac = 'F') ->
        (S(k = o.k, mac = 'G', v > o.v) and not T(k = o.k)) where timer:within(1 sec)]";
    let rows = "T,0,a,, S,1,a,F,5 S,2,a,G,4 S,3,b,F,1 S,2000,a,F,6 T,2001,a,, S,3000,a,F,7";
    let found = why(rule, rows, 3500);
    let step = "S(k = o.k, mac = 'G', v > o.v)";
    for expected in [
        "0 Unawaited x1 T(k = o.k) | T at 0: k=a".to_owned(),
        format!(
            "2 Refused x1 {step} | yes k = o.k: k=a o.k=a | yes mac = 'G': mac=G | no v > o.v: v=4 o.v=5 \
             | o=S at 1: k=a mac=F v=5 | S at 2: k=a mac=G v=4"
        ),
        format!("1001 TimedOut x1 {step} | o=S at 1: k=a mac=F v=5"),
        "2001 Forbidden x1 T(k = o.k) | yes k = o.k: k=a o.k=a | o=S at 2000: k=a mac=F v=6 | T at 2001: k=a".to_owned(),
        format!("3500 Waiting x1 {step} until 4000 | o=S at 3000: k=a mac=F v=7"),
        "3500 Guarding x1 T(k = o.k) until 4000 | o=S at 3000: k=a mac=F v=7".to_owned(),
    ] {
        assert!(found.contains(&expected), "no {expected} in {found:#?}");
    }
}

#[test]
fn an_absence_rule_is_explained_as_waiting_for_its_timer_and_then_as_matched() {
    let rule = "select o.k from pattern [every o=S -> (timer:interval(1 sec) and not T(k = o.k))]";
    let [before, after] = [1004, 1005].map(|at_ms| explain(rule, "S,5,a,F,1", Some(at_ms)));
    let waiting = "1004 Waiting x1 timer:interval until 1005 | o=S at 5: k=a mac=F v=1";
    assert!(described(&before).contains(&waiting.to_owned()));
    assert!(described(&before).contains(&"1004 Missing x0 T".to_owned()));
    assert_eq!((before.last_match, after.last_match), (None, Some(Timestamp::from_millis(1005))));
}

#[test]
fn a_finding_of_missing_derived_events_names_the_rule_that_derives_them() {
    let program = compile(&format!(
        "{SCHEMAS} insert into High select k from S(v > 5); @name('r') select k from High;"
    ));
    let events = events(&program, "S,1,a,F,5 S,2,b,F,6");
    let ask = |rule| described(&ask(&program, request(rule, Some("a"), None), &events));
    assert_eq!(ask("r"), ["2 Missing x0 High, from into:High"]);
    assert_eq!(ask("into:High"), ["1 Refused x1 S(v > 5) | no v > 5: v=5 | S at 1: k=a mac=F v=5"]);
}

#[test]
fn an_edit_during_a_query_keeps_or_resets_state_as_a_deployment_does() {
    let rule = "context ByK select v from S#length(5) having sum(v) > 99";
    let edits = [("99", "2", 1), ("(5) having sum(v) > 99", "(6) having sum(v) > 2", 0)];
    for (from, to, expected) in edits {
        let (before, after) = (program(rule), program(&rule.replace(from, to)));
        let mut query = WhyQuery::new(&before, request("r", Some("a"), None)).unwrap();
        events(&before, "S,1,a,F,1").iter().for_each(|record| query.handle(record));
        query.edit(&after).unwrap();
        events(&after, "S,2,a,F,2").iter().for_each(|record| query.handle(record));
        let explanation = query.finish();
        assert_eq!(explanation.matches, expected);
        assert_eq!(described(&explanation).contains(&"1 Reset x1 r".to_owned()), expected == 0);
    }
}

#[test]
fn a_query_gives_up_on_a_periodic_timer_that_fires_too_often() {
    let program = program("select 1 from pattern [every timer:interval(1 sec)]");
    let explanation =
        ask(&program, request("r", None, Some(i64::MAX)), &events(&program, "T,0,a,,"));
    assert_eq!(explanation.time.millis() as u64, explanation.matches * 1000);
    assert_eq!(explanation.findings[0].kind, FindingKind::Abandoned);
}

#[test]
fn an_explanation_gives_the_time_of_the_earliest_event_that_can_still_matter() {
    for (rule, expected) in [
        ("select k from S(v > 0)", Some(3000)),
        ("context ByK select sum(v) from S#time(1 sec)", Some(2000)),
        ("context ByK select sum(v) from S#length(2)", Some(2500)),
        ("context ByK select sum(v) from S#length(4)", None),
        ("context ByK select sum(v) from S", None),
        ("select o.k from pattern [every o=S -> T(k = o.k) where timer:within(2 sec)]", Some(1000)),
        ("select o.k from pattern [every o=S -> T(k = o.k)]", None),
    ] {
        let explanation = explain(rule, "S,0,a,F,1 S,2500,a,F,1 S,3000,a,F,1", None);
        assert_eq!(explanation.earliest_relevant.map(Timestamp::millis), expected, "{rule}");
    }
}

#[test]
fn a_why_query_counts_the_same_matches_as_a_normal_run() {
    for case in cases() {
        let seen = run(&case.program, &case.events);
        for rule in case.program.reporting_rules() {
            let request = request(case.program.rule_name(rule), None, None);
            if !case.program.rules()[rule].is_traceable() {
                let refusal = WhyQuery::new(&case.program, request).err();
                assert!(matches!(refusal, Some(WhyError::NotTraceable(_))), "{}", case.name);
                continue;
            }
            let explanation = ask(&case.program, request, &case.events);
            let matches = seen.iter().filter(|one| one.rule == rule && one.kind == Kind::Match);
            let times = Vec::from_iter(matches.map(|one| one.time));
            let found = (explanation.matches, explanation.last_match.map(Timestamp::millis));
            assert_eq!(found, (times.len() as u64, times.last().copied()), "{}", case.name);
        }
    }
}

#[test]
fn an_entity_gets_its_own_matches_whether_or_not_the_rule_is_local() {
    let entity = traffic::key(2);
    // Select the rules in which each result concerns a single entity, named in the first column.
    let has_results_per_entity = |rule: &&&str| {
        ["select k,", "a.k"].iter().any(|part| rule.contains(part))
            && !["c.k", "rollup"].iter().any(|part| rule.contains(part))
    };
    for rule in RULES.iter().filter(has_results_per_entity) {
        let program = traffic::program(rule);
        let (events, last) = (traffic::events(&program, 4, 400, 0), program.rules().len() - 1);
        let seen = run(&program, &events);
        let own = seen.iter().filter(|one| one.kind == Kind::Match && one.values[0] == entity);
        let explanation =
            ask(&program, request(program.rule_name(last), entity.as_str(), None), &events);
        assert!(explanation.matches > 0 && explanation.matches == own.count() as u64, "{rule}");
    }
}

#[test]
fn findings_on_a_condition_rule_agree_with_the_progress_that_its_attempts_report() {
    for rule in RULES.iter().filter(|rule| rule.starts_with("CONDITION")) {
        let program = traffic::program(rule);
        let events = traffic::events(&program, 4, 600, 0);
        let (seen, explanation) =
            (run(&program, &events), ask(&program, request("rule_1", None, None), &events));
        let found = |kinds: &[FindingKind]| {
            let findings = explanation.findings.iter().filter(|one| kinds.contains(&one.kind));
            findings.map(|one| one.count as usize).sum::<usize>()
        };
        let steps =
            seen.iter().filter(|one| matches!(one.kind, Kind::Advance { .. } | Kind::Match));
        let failures =
            seen.iter().filter(|one| matches!(one.kind, Kind::Outcome { fired: false, .. }));
        let ends = [FindingKind::TimedOut, FindingKind::Superseded];
        assert_eq!(steps.count(), found(&[FindingKind::Taken]), "{rule}");
        assert_eq!(failures.count(), found(&ends), "{rule}");
    }
}
