//! Tests that the output is the same however records are batched, and whichever rules run together.

use portent_engine::Engine;
use portent_event::{Period, Record};

use crate::support::{
    Kind, assert_same, compile, feed, feedback_faults, options, read, run, start,
};
use crate::traffic::{self, RULES, all_rules};

const MANY_KEYS: usize = 200;

#[test]
fn a_batch_gives_the_same_output_as_its_records_one_by_one() {
    for (rule, progress) in all_rules().flat_map(|rule| [(rule, false), (rule, true)]) {
        let program = traffic::program(rule);
        let [mut single, mut batched] = [(); 2].map(|()| Engine::new(&program, &options(progress)));
        for start_ms in [0, 4_000, 20_000] {
            let events = traffic::events(&program, MANY_KEYS, 2_500, start_ms);
            let (expected, mut got) = (feed(&mut single, &events), Vec::new());
            batched.handle_batch(&events, &mut |output| got.push(output.into()));
            assert!(expected.iter().any(|seen| seen.kind == Kind::Match), "{rule} never matched");
            assert_same(&got, &expected, rule);
        }
        assert_eq!(batched.late_events(), single.late_events());
    }
}

#[test]
fn batching_keeps_the_order_of_output_across_several_rules() {
    let program = traffic::program(&RULES.join(";\n"));
    let (events, mut got) = (traffic::events(&program, 8, 1_500, 0), Vec::new());
    Engine::new(&program, &options(true)).handle_batch(&events, &mut |it| got.push(it.into()));
    assert_same(&got, &run(&program, &events), "all rules");
}

#[test]
fn preparing_a_batch_changes_no_output_even_if_records_are_then_retimed_or_skipped() {
    let by_clock = "select k from A(current_timestamp() % 2 = 0)";
    for rules in [&RULES.join(";\n"), by_clock] {
        let program = traffic::program(rules);
        let [mut plain, mut prepared] = [(); 2].map(|()| Engine::new(&program, &options(true)));
        let (mut got, mut expected) = (Vec::new(), Vec::new());
        for start_ms in [0, 10_000, 20_000] {
            let events = traffic::events(&program, 8, Engine::MAX_PREPARED, start_ms);
            prepared.prepare_batch(&events, [].into_iter());
            for (position, record) in events.iter().enumerate().filter(|(at, _)| at % 7 > 0) {
                let record = Record { time: record.time + Period::from_millis(1), ..record };
                plain.handle(record, &mut |it| expected.push(it.into()));
                prepared.handle_prepared(position, record, &mut |it| got.push(it.into()));
            }
        }
        assert!(!expected.is_empty());
        assert_same(&got, &expected, rules);
    }
}

#[test]
fn a_late_event_is_counted_and_processed_at_the_clocks_time() {
    let program = compile("create schema S(v int); select v from S;");
    let events = read(&program, "time,v\n1000,1\n400,2\n1000,3\n");
    let (engine, seen) = start(&program, &events);
    let times = Vec::from_iter(seen.iter().map(|seen| seen.time));
    assert_eq!((times, engine.late_events()), (vec![1000; 3], 1));
}

#[test]
fn a_rule_gives_the_same_output_alone_as_beside_other_rules() {
    let together = traffic::program(&RULES.join(";\n"));
    let all = run(&together, &traffic::events(&together, 8, 600, 0));
    let mut first_rule = 0;
    for rule in RULES {
        let alone = traffic::program(rule);
        let own = first_rule..first_rule + alone.rules().len();
        let mut got: Vec<_> = all.iter().filter(|seen| own.contains(&seen.rule)).cloned().collect();
        got.iter_mut().for_each(|seen| seen.rule -= own.start);
        assert_same(&got, &run(&alone, &traffic::events(&alone, 8, 600, 0)), rule);
        first_rule = own.end;
    }
}

#[test]
fn endless_feedback_is_cut_off_and_reported() {
    let program = compile("create schema S(v int); insert into S select v from S(v > 0);");
    let events = read(&program, "type,time,v\nS,1,1\nS,2,0\nS,3,1\n");
    assert_eq!(feedback_faults(&mut Engine::new(&program, &options(false)), &events), [1, 3]);
}
