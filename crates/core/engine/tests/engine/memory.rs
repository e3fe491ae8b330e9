//! Tests that memory use does not grow as entities come and go, or as rules are redeployed.

use portent_engine::Engine;

use crate::support::options;
use crate::traffic::{self, all_rules, batch};

/// Rules whose state for a key is never dropped unless a limit evicts it.
const NEVER_IDLE: [&str; 8] = [
    "context PerKey select max(v) - min(v) as span from A#length(5)",
    "select k, count(*) as c from A group by k",
    "select k, n, count(*) as c from A group by rollup(k, n)",
    "select avg(v) as mean from A#groupwin(k)#length(4)",
    "select count(*) as c from A#firstunique(k)",
    "select a.k from pattern [every a=A -> B(k = a.k, v < 0)]",
    "select a.k from pattern [every-distinct(a.k) a=A]",
    "CONDITION A AS a -> C PARTITION BY k ACTION new Done(a.k)",
];

/// Runs ten rounds, and returns the net bytes allocated after five rounds and after all ten.
fn held_after_each_half(mut round: impl FnMut(usize)) -> [i64; 2] {
    let mut held = 0;
    [0..5, 5..10].map(|rounds| {
        held += allocation_counter::measure(|| rounds.for_each(&mut round)).bytes_current;
        held
    })
}

/// Checks that memory stays flat when each entity sends an A and a B, and then nothing more.
fn assert_flat(rule: &str, entities: usize) {
    let (program, per_round) = (traffic::program(rule), entities / 10);
    let mut engine = Engine::new(&program, &options(true));
    let [half, whole] = held_after_each_half(|round| {
        let pair = |entity| ["A", "B"].map(|ty| (ty, entity as i64 * 20, entity, 1, 95.0));
        let events = batch(&program, (round * per_round..(round + 1) * per_round).flat_map(pair));
        engine.handle_batch(&events, &mut |_| {});
    });
    println!("{half} and then {whole} bytes: {rule}");
    assert!(half > 0 && whole <= half + half / 20, "{rule} went from {half} bytes to {whole}");
    assert_eq!(engine.usage(0).suspension, None, "{rule}");
}

/// Set `PORTENT_TEST_ENTITIES=1000000` to run this test at full size.
#[test]
fn entities_that_come_and_go_leave_memory_flat() {
    let entities = std::env::var("PORTENT_TEST_ENTITIES").map_or(10_000, |n| n.parse().unwrap());
    let cap = entities / 50;
    for rule in NEVER_IDLE {
        assert_flat(&format!("@limit(keys={cap}, attempts={cap}) {rule}"), entities);
    }
}

#[test]
fn an_idle_limit_keeps_memory_flat_without_a_key_limit() {
    for rule in [0, 1, 5, 7].map(|keyed| NEVER_IDLE[keyed]) {
        assert_flat(&format!("@limit(idle='4 sec') {rule}"), 10_000);
    }
}

#[test]
fn evicting_a_key_frees_its_memory_for_every_kind_of_rule() {
    for rule in all_rules() {
        assert_flat(&format!("@limit(keys=100, attempts=100) {rule}"), 5_000);
    }
}

#[test]
fn a_thousand_redeploys_leave_memory_flat() {
    let version = |number: usize| {
        traffic::program(&format!(
            "@name('kept') context PerKey select k from A#time(1 sec) having sum(v) > {number};
             @name('reset') context PerKey select max(v) as most from A#time({number} hours);
             @name('r{number}') select a.k from pattern
             [every a=A -> B(k = a.k) where timer:within(1 day)]"
        ))
    };
    let mut program = version(1);
    let mut engine = Engine::new(&program, &options(true));
    let [half, whole] = held_after_each_half(|round| {
        for number in round * 100..(round + 1) * 100 {
            let checkpoint = engine.checkpoint(&program);
            program = version(2 + number);
            engine = Engine::restore(&program, &options(true), &checkpoint, None).unwrap();
            let events =
                batch(&program, (0..20).map(|key| ("A", number as i64 * 400, key, 1, 1.0)));
            for (clock, record) in events.iter().enumerate() {
                engine.with_entity_clock(clock, record.time, |it| it.handle(record, &mut |_| {}));
            }
        }
    });
    assert!(half > 0 && whole <= half + half / 20, "it went from {half} bytes to {whole}");
}
