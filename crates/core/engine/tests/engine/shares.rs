//! Tests that when one entity floods a rule and exceeds its share of a limit, only that entity
//! loses state.

use std::collections::BTreeSet;

use portent_engine::{Engine, ExceededLimit, Fault, Output, OutputBudget};
use portent_event::{Batch, Value};
use portent_plan::Program;

use crate::support::{options, restored, start};
use crate::traffic::{self, batch};

/// The key numbers of the entities that send only a few events.
const QUIET_ENTITIES: std::ops::Range<usize> = 1..21;

#[derive(Debug, Default, PartialEq)]
struct RunSummary {
    /// The matches of all entities but the one that floods the rule.
    others: Vec<Vec<Value>>,
    /// The number of matches of all entities.
    matches: usize,
    /// The entities that lost state. `None` stands for an eviction that names no entity.
    evicted_entities: BTreeSet<Option<Value>>,
    suspensions: Vec<ExceededLimit>,
}

/// Runs each batch in `messages` while enforcing `@limit(output_mib)`, as a service does. `room`
/// limits the state of all rules together, in bytes. If `restores`, the engine is restored from a
/// checkpoint before each batch.
fn run(program: &Program, room: Option<usize>, messages: &[Batch], restores: bool) -> RunSummary {
    let (mut summary, mut engine) = (RunSummary::default(), Engine::new(program, &options(false)));
    let mut debts = Vec::new();
    for message in messages {
        if restores {
            engine = restored(&engine, program);
        }
        engine.index_entities(program, |_| Some(0));
        engine.set_room(room);
        let debt_of =
            |name: &str| debts.iter().find(|(it, _)| *it == name).map_or(0, |(_, it)| *it);
        let mut budget = OutputBudget::new(program, &engine, debt_of);
        let sink = &mut |output: Output| match output {
            Output::Match(row) => {
                summary.matches += 1;
                summary
                    .others
                    .extend((row.values[0] != flooding_entity()).then(|| row.values.to_vec()));
            }
            Output::Shortage { entity, .. } => _ = summary.evicted_entities.insert(entity.cloned()),
            Output::Fault(Fault::Suspended { suspension, .. }) => {
                summary.suspensions.push(suspension.exceeded)
            }
            _ => {}
        };
        for record in message.iter() {
            budget.run(&mut engine, sink, |engine, sink| engine.handle(record, sink));
        }
        budget.end_message(0, &mut engine, sink);
        debts = budget.debts().map(|(rule, debt)| (program.rule_name(rule), debt)).collect();
    }
    summary
}

fn flooding_entity() -> Value {
    "k0".into()
}

/// An event for each of `keys`, in messages of `size` events. Each event of key 0, the flooding
/// entity, has a different `n`, so that it adds new state.
fn messages(program: &Program, ty: &str, size: usize, keys: &[usize]) -> Vec<Batch> {
    let message = |(first, keys): (usize, &[usize])| {
        let numbered = (first as i64 * size as i64..).zip(keys);
        batch(program, numbered.map(|(n, &key)| (ty, 0, key, if key == 0 { n } else { 0 }, 1.0)))
    };
    keys.chunks(size).enumerate().map(message).collect()
}

#[test]
fn other_entities_get_the_same_results_as_without_the_flood() {
    const GROUPED_COUNT_RULE: &str = "select k, count(*) as c from A group by k, n";
    const INDEXED_PATTERN_RULE: &str = "select a.k from pattern [every a=A -> B(k = a.k)]";
    const SELF_JOIN_RULE: &str =
        "context PerKey select a.k, b.n from A#keepall as a, A#keepall as b";
    const SCANNING_PATTERN_RULE: &str =
        "select a.k from pattern [every a=A -> (B(k = a.k) or A(k = a.k, n + a.n < 0))]";
    for (limit, rule, room, size) in [
        ("keys=100", GROUPED_COUNT_RULE, None, 500),
        ("state_mib=1", GROUPED_COUNT_RULE, None, 500),
        ("keys=99999", GROUPED_COUNT_RULE, Some(100 << 10), 500),
        ("attempts=100", INDEXED_PATTERN_RULE, None, 500),
        ("state_mib=1", INDEXED_PATTERN_RULE, None, 500),
        ("steps=20", SCANNING_PATTERN_RULE, None, 500),
        ("output_mib=1", SELF_JOIN_RULE, None, 500),
        ("output_mib=4", SELF_JOIN_RULE, None, 2),
    ] {
        let program = traffic::program(&format!("@limit({limit}) {rule}"));
        let (good, floods) =
            (Vec::from_iter(QUIET_ENTITIES), if rule == SELF_JOIN_RULE { 500 } else { 10_000 });
        let script = |floods: usize| {
            let parts = [("A", &good), ("A", &vec![0; floods]), ("A", &good), ("B", &good)];
            Vec::from_iter(parts.iter().flat_map(|(ty, keys)| messages(&program, ty, size, keys)))
        };
        let [calm, flooded] = [0, floods].map(|count| run(&program, room, &script(count), false));
        assert!(calm.others.len() >= 2 * QUIET_ENTITIES.len(), "{limit}: {rule}");
        assert!(calm.evicted_entities.is_empty(), "{limit}: {rule}");
        assert_eq!(flooded.suspensions, [], "{limit}: {rule}");
        assert_eq!(flooded.others, calm.others, "{limit}: {rule}");
        assert_eq!(flooded.evicted_entities, [Some(flooding_entity())].into(), "{limit}: {rule}");
        assert_eq!(run(&program, room, &script(floods), true), flooded, "{limit}: {rule}");
    }
}

#[test]
fn if_no_entity_is_over_its_share_the_rule_is_suspended_or_evicts_from_all() {
    let keys = Vec::from_iter((0..60_000).map(|n| 1 + n % 3_000));
    let outcome = |rule: &str, room| {
        let program = traffic::program(rule);
        let summary = run(&program, room, &messages(&program, "A", 1_000, &keys), false);
        (Vec::from_iter(summary.evicted_entities), summary.suspensions)
    };
    let (room, rows) = (Some(256 << 10), "select k, prev(1, v) as v from A#keepall");
    let own_limit = format!("@limit(state_mib=1) context PerKey {rows}");
    assert_eq!(outcome(&own_limit, None), (vec![], vec![ExceededLimit::State { mebibytes: 1 }]));
    assert_eq!(outcome(&format!("context PerKey {rows}"), room), (vec![None], vec![]));
    assert_eq!(outcome(rows, room), (vec![], vec![ExceededLimit::Room { kibibytes: 256 }]));
}

#[test]
fn the_output_limit_suspends_only_rules_that_give_many_results_per_event() {
    let keys = vec![1; 5_000];
    for rule in [
        "select a.k from A#keepall as a, A#keepall as b",
        "select a.k from pattern [every a=A -> every A]",
        "select k from A#keepall output snapshot every 1 events",
        "select k from A match_recognize (measures x.k as k all matches \
         after match skip to current row pattern (x y*) define y as y.v > 0)",
    ] {
        let program = traffic::program(&format!("@limit(output_mib=1) {rule}"));
        for (size, most_matches) in [(5_000, 3_000), (1, 30_000)] {
            let summary = run(&program, None, &messages(&program, "A", size, &keys[..500]), false);
            assert_eq!(summary.suspensions, [ExceededLimit::Output { mebibytes: 1 }], "{rule}");
            assert!(summary.matches < most_matches, "{rule}: {}", summary.matches);
        }
    }
    let program = traffic::program("@limit(output_mib=1) select k from A");
    let summary = run(&program, None, &messages(&program, "A", 5_000, &keys), false);
    assert_eq!((summary.matches, summary.suspensions), (5_000, vec![]));
}

#[test]
fn one_large_event_does_not_inflate_the_size_estimate_of_a_whole_window() {
    for rule in [
        "select count(*), last(k) from A#keepall",
        "select a.k from B unidirectional, A#keepall as a",
    ] {
        let program = traffic::program(rule);
        let mut batch = messages(&program, "A", 1_000, &[1; 1_000]).remove(0);
        let last = batch.iter().last().unwrap().event.unwrap();
        let (ty, mut values) = (last.ty, last.values.to_vec());
        values[0] = "k".repeat(100_000).as_str().into();
        batch.push_event(Default::default(), ty, values);
        let (mut engine, _) = start(&program, &batch);
        let bytes: usize = (0..program.rules().len()).map(|rule| engine.estimate_size(rule)).sum();
        assert!((100_000..1_000_000).contains(&bytes), "{rule}: {bytes}");
    }
}

#[test]
fn only_what_the_limit_on_keys_caps_brings_a_rule_near_it() {
    for (rule, is_near) in [
        ("select window(v) as vs from A#time(1 hour)", false),
        ("select n, count(*) as c from A#length(500) group by n", false),
        ("create window W#keepall as A; insert into W select * from A", false),
        ("select v, count(*) as c from A#length(500) group by v", true),
        ("select count(*) as c from A#unique(v)", true),
        ("select count(*) as c from A#groupwin(v)#length(2)", true),
        ("create window W#unique(v) as A; insert into W select * from A", true),
    ] {
        let program = traffic::program(&format!("@limit(keys=60) {rule}"));
        let (engine, _) =
            start(&program, &batch(&program, (0..55).map(|at| ("A", at, 0, 0, at as f64))));
        let near = (0..program.rules().len()).find_map(|rule| engine.near_limit(rule, 0));
        assert_eq!(near, is_near.then_some("`@limit(keys)`"), "{rule}");
    }
}
