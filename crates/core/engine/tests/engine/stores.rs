//! Tests joins, subqueries, named windows, tables and contexts: their cost, their limits, and the
//! state that they keep across edits.

use portent_engine::Engine;
use portent_event::{Batch, Value};
use portent_plan::Program;

use crate::support::{Kind, Seen, edited, feed, feedback_faults, options, rows, start};
use crate::traffic::{batch, is_local, program};

/// An event of type `ty` for each of these keys, whose `n` is the key's number.
fn events(program: &Program, ty: &str, keys: std::ops::Range<usize>) -> Batch {
    batch(program, keys.map(|key| (ty, 0, key, key as i64, 1.0)))
}

/// The work steps that all rules take for ten `B` events, once `held` events of type `A` are
/// stored.
fn work_steps(rule: &str, held: usize) -> u64 {
    let program = program(rule);
    let (mut engine, _) = start(&program, &events(&program, "A", 0..held));
    let total =
        |engine: &Engine| (0..program.rules().len()).map(|it| engine.usage(it).steps).sum::<u64>();
    let before = total(&engine);
    assert!(!feed(&mut engine, &events(&program, "B", 0..10)).is_empty(), "{rule}");
    total(&engine) - before
}

/// Declares the named window `W`, which keeps every `A` event.
const WINDOW: &str = "create window W#keepall as A; insert into W select * from A;";

#[test]
fn a_lookup_by_equality_costs_the_same_however_many_rows_are_stored() {
    for rule in [
        "select a.k from A#keepall as a, B#lastevent as b where a.k = b.k",
        "select a.k from A#time(1 hour) as a full outer join B#length(1) as b on a.k = b.k",
        "select a.k from A#keepall as a, A#keepall as c, B as b unidirectional where a.n = c.n + 0 and c.k = b.k",
        "select (select v from A#keepall where k = b.k and v > 0) as v from B as b",
        "select k from B as b where exists (select * from A#unique(k) where n = b.n + 1)",
        "select k from B where k in (select k from A#keepall)",
        "select a.k from A#keepall as a, B#lastevent as b where a.k in (b.k)",
        "select (select v from A#keepall where k in (b.k)) as v from B as b",
        "select (select sum(v) from A#keepall) as total from B",
        "select (select max(n) from A#time(1 hour) where v = b.v) as most from B as b",
        &format!("{WINDOW} select (select count(*) from W) as held from B"),
        &format!("{WINDOW} on B as b select w.n from W as w where w.k = b.k"),
        &format!("{WINDOW} on B as b select count(*) as held from W as w where w.k in (b.k)"),
        &format!("{WINDOW} on B as b update W as w set v = 2 where w.k = b.k; select k from W"),
        &format!(
            "{WINDOW} on B as b delete from W as w where w.k = b.k; select count(*) as held from W"
        ),
        "create table T(k string primary key, c count(*));
         into table T select count(*) as c from A group by k; select T[k].c as c from B",
        "create context Open initiated by A as a terminated by C(k = a.k);
         context Open select k from B(k = context.a.k)",
    ] {
        assert_eq!(work_steps(rule, 20), work_steps(rule, 2_000), "{rule}");
    }
    let scan = "select (select count(*) from A#keepall where n > b.n) as above from B as b";
    assert!(work_steps(scan, 2_000) > 10 * work_steps(scan, 20));
}

/// Runs a batch, and returns the names of the rules that are suspended as a result.
fn suspensions(program: &Program, batch: &Batch) -> Vec<String> {
    let (_, seen) = start(program, batch);
    let suspended = seen.iter().filter(|seen| matches!(seen.kind, Kind::Suspension(_)));
    suspended.map(|seen| program.rule_name(seen.rule).to_owned()).collect()
}

#[test]
fn a_join_whose_rows_grow_combinatorially_is_suspended() {
    let streams = Vec::from_iter((0..8).map(|n| format!("A#keepall as a{n}"))).join(", ");
    let program =
        program(&format!("@name('r') @limit(steps=10) select count(*) as c from {streams}"));
    assert_eq!(suspensions(&program, &events(&program, "A", 0..50)), ["r"]);
}

#[test]
fn a_change_that_joins_more_rows_than_the_budget_holds_gives_no_result() {
    let program = program(
        "@name('r') @limit(state_mib=1) select count(*) as c from B#lastevent, A#keepall as a, A#keepall as c",
    );
    let (mut engine, _) = start(&program, &events(&program, "A", 0..500));
    let seen = feed(&mut engine, &events(&program, "B", 0..1));
    assert!(matches!(&seen[..], [Seen { kind: Kind::Suspension(_), .. }]), "{seen:?}");
}

#[test]
fn a_context_partition_that_is_evicted_as_it_begins_gets_no_events() {
    let program = program(
        "@limit(keys=1) create context P group n < 4 as low, group n >= 4 as high from A;
         context P select context.label as label from A",
    );
    let seen = rows(start(&program, &events(&program, "A", 3..5)).1);
    assert_eq!(Vec::from_iter(seen.into_iter().map(|it| it.values)), [[Value::from("high")]]);
}

#[test]
fn rules_that_use_a_suspended_store_are_suspended_with_it() {
    let program = program(
        "@limit(state_mib=1) create window W#keepall as A; insert into W select * from A;
         @name('reader') select k from B where not exists (select * from W);
         @name('other') select k from B",
    );
    let suspended = suspensions(&program, &events(&program, "A", 0..20_000));
    assert_eq!(suspended, ["window:W", "into:W", "reader"]);
}

#[test]
fn a_named_window_that_inserts_into_itself_is_stopped_as_endless_feedback() {
    for copies in [1, 30] {
        let feedback = "insert into W select * from W;".repeat(copies);
        let program = program(&format!(
            "create window W#lastevent as A; insert into W select * from A; {feedback}"
        ));
        let mut engine = Engine::new(&program, &options(false));
        assert_eq!(feedback_faults(&mut engine, &events(&program, "A", 0..1)).len(), 1);
    }
}

/// Runs three `A` events under the rules `before`, and then edits the rules to `after`. Returns the
/// results for a `B` and an `A` of key 0.
fn after_edit(before: &str, after: &str) -> Vec<Vec<Value>> {
    let (before, after) = (program(before), program(after));
    let (engine, _) = start(&before, &events(&before, "A", 0..3));
    let mut engine = edited(&engine, &before, &after, false);
    let seen = ["B", "A"].into_iter().flat_map(|ty| feed(&mut engine, &events(&after, ty, 0..1)));
    rows(seen.collect()).into_iter().map(|Seen { values, .. }| values).collect()
}

#[test]
fn a_rule_added_by_an_edit_sees_the_rows_already_in_a_named_window() {
    let counts = format!("{WINDOW} @name('r') select count(*) as held from W");
    assert_eq!(after_edit(WINDOW, &counts), [[Value::Int(4)]]);
    let looks_up =
        format!("{WINDOW} @name('r') select (select n + 7 from W where k = b.k) as n from B as b");
    assert_eq!(after_edit(WINDOW, &looks_up), [[Value::Int(7)]]);
    let subquery = format!("{WINDOW} @name('r') select (select count(*) from W) as held from B");
    assert_eq!(after_edit(WINDOW, &subquery), [[Value::Int(3)]]);
}

#[test]
fn a_join_keeps_its_stored_rows_when_its_threshold_changes() {
    let join = |least| {
        format!(
            "@name('r') select a.n from A#keepall as a, B as b unidirectional where a.n >= {least}"
        )
    };
    assert_eq!(after_edit(&join(9), &join(2)), [[Value::Int(2)]]);
}

#[test]
fn an_added_rule_runs_in_the_open_context_partitions_but_editing_the_context_drops_them() {
    let context = |end| format!("create context Open initiated by A as a terminated by {end};");
    let rule = "@name('r') context Open select context.a.n as n from B(n < context.a.n)";
    let (before, found) = (context("C"), [[Value::Int(1)], [Value::Int(2)]]);
    assert_eq!(after_edit(&before, &format!("{before}{rule}")), found);
    let after = context("after 1 sec");
    assert_eq!(after_edit(&format!("{before}{rule}"), &format!("{after}{rule}")).len(), 0);
}

#[test]
fn a_rule_with_stores_is_local_only_if_they_are_all_in_a_per_entity_context() {
    let join = "select a.v from A#length(2) as a, B#length(2) as b where a.k = b.k";
    assert!(!is_local(&program(join)));
    assert!(is_local(&program(&format!("context PerKey {join}"))));
    assert!(!is_local(&program(&format!(
        "{WINDOW} context PerKey select k from B where exists (select * from W)"
    ))));
    assert!(!is_local(&program("on A set bar = n; select k from B(n > bar)")));
}
