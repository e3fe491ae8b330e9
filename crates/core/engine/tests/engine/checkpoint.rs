//! Tests which state survives a checkpoint and restore, under the same rules and under edited ones.

use portent_engine::{Engine, RestoreError};
use portent_event::Value;

use crate::support::{
    Seen, assert_same, compile, edited, feed, first_column, options, read, rows, run,
    run_restoring, start,
};
use crate::traffic::{self, all_rules};

const SCHEMA: &str = "create schema S(k string, v int);";
/// A rule that matches when the last five values sum to more than 100.
const SUM_RULE: &str = "@name('r') select sum(v) as total from S#length(5) having sum(v) > 100;";

/// Runs `before` on the values 1, 2 and 4, and then `after` on 8, from a checkpoint. Returns the
/// first column of each result of `after`.
fn after_edit(before: &str, after: &str) -> Vec<i64> {
    let [before, after] = [before, after].map(|rules| compile(&format!("{SCHEMA}\n{rules}")));
    let (engine, _) = start(&before, &read(&before, "type,time,k,v\nS,1,a,1\nS,2,a,2\nS,3,a,4\n"));
    let mut engine = edited(&engine, &before, &after, false);
    first_column(feed(&mut engine, &read(&after, "type,time,k,v\nS,4,a,8\n")))
}

/// Replaces the placeholder `LIMIT` in a rule with a strict and a lax value, and edits the rule
/// from each version to the other. Asserts that only the lax version matches, and that it gives
/// `expected`, which shows that the state was kept.
fn assert_keeps_state(rule: &str, strict_and_lax: [&str; 2], expected: i64) {
    let [strict, lax] = strict_and_lax.map(|limit| format!("{};", rule.replace("LIMIT", limit)));
    assert_eq!(after_edit(&strict, &lax), [expected], "{rule}");
    assert_eq!(after_edit(&lax, &strict), [0; 0], "{rule}");
}

#[test]
fn restoring_after_every_event_changes_no_output() {
    for rule in all_rules() {
        let program = traffic::program(rule);
        let events = traffic::events(&program, 6, 400, 0);
        let expected = run(&program, &events);
        assert!(!rows(expected.clone()).is_empty(), "{rule} never matched");
        assert_same(&run_restoring(&program, &events, |_| options(true)), &expected, rule);
    }
}

#[test]
fn a_changed_having_constant_keeps_state() {
    for rule in [
        "select sum(v) as total from S#length(5) having sum(v) > LIMIT",
        "select sum(v) as total, median(v) as middle from S#time(1 min) having sum(v) > LIMIT",
        "select sum(v) as total, k from S#groupwin(k)#length(5) group by k having sum(v) > LIMIT",
        "select sum(v) as total from S having max(v) - min(v) > LIMIT and v > 0.5 * LIMIT",
        "create constant variable int most = LIMIT;
         select sum(v) as total from S#length(5) having sum(v) > most",
        "create context ByK partition by k from S;
         context ByK select sum(v) as total from S#length(5) having sum(v) > LIMIT",
    ] {
        assert_keeps_state(rule, ["100", "5"], 15);
    }
}

#[test]
fn a_changed_threshold_keeps_a_windows_rows_and_applies_to_new_events() {
    for rule in [
        "select sum(v) as total from S(v < LIMIT)#length(5)",
        "select sum(v) as total from S(v between 0 and LIMIT)#time(1 min)",
        "select sum(v) as total from S(k = 'a', 2 * v <= 2 * LIMIT or v < 0)#time_length_batch(1 min, 4)",
        "select sum(v) as total from S#time(1 min) where v < LIMIT",
        "select sum(v, v < LIMIT) as total from S#length(5) having sum(v, v < LIMIT) > 7",
        "@anticipate(within='1 min') select sum(v) as total from S(v < LIMIT)#length(5)",
        "create constant variable double most = LIMIT; select sum(v) as total from S(v < most)#length(5)",
    ] {
        assert_keeps_state(rule, ["5", "9.5"], 15);
    }
}

#[test]
fn a_changed_threshold_in_a_step_applies_to_attempts_that_are_already_open() {
    for rule in [
        "select a.v as v from pattern [every a=S(v = 1) -> S(v > LIMIT)]",
        "select a.v as v from pattern [every a=S(v = 1) -> S(k = a.k, v > a.v + LIMIT)]",
        "select a.v as v from pattern [every a=S(v = 1) -> S(v between a.v + LIMIT and 99)]",
        "select a.v as v from pattern [every a=S(v = 1) -> b=S(v = 8) while (b.v > LIMIT)]",
        "CONDITION S(v = 1) AS a -> S(v > a.v + LIMIT) WITHIN 1 min ACTION new T(a.v)",
    ] {
        assert_keeps_state(rule, ["50", "5.5"], 1);
    }
}

#[test]
fn a_filter_edit_resets_state_unless_it_only_moves_a_threshold_on_rows_that_expire() {
    for (rule, from, to) in [
        ("select sum(v) as total from S(k != 'b')#length(5);", "'b'", "'c'"),
        ("select sum(v) as total from S(v != 5)#length(5);", "!= 5", "!= 6"),
        ("select sum(v) as total from S(v < 5)#length(5);", "<", ">"),
        ("select sum(v) as total from S(v < 5);", "5", "9"),
        ("select sum(v) as total from S(v < 5)#firstlength(7);", "5", "9"),
        ("select sum(v) as total, maxever(v) from S(v < 5)#length(7);", "5", "9"),
    ] {
        assert_eq!(after_edit(rule, &rule.replace(from, to)), [8], "{rule}");
    }
}

#[test]
fn adding_a_forecast_or_alarm_annotation_keeps_state() {
    let rule = "@name('r') select sum(v) as total from S(v < 9, k = 'a')#length(5);";
    for annotation in ["@anticipate(within='1 min')", "@alarm(level=1)"] {
        assert_eq!(after_edit(rule, &format!("{annotation} {rule}")), [15], "{annotation}");
    }
    let batch = "@name('r') select sum(v) as total from S#length_batch(4);";
    let alarm = format!("@alarm(level=1) {batch}");
    assert_eq!([after_edit(batch, &alarm), after_edit(&alarm, batch)], [[15], [15]]);
}

#[test]
fn switching_between_aggregates_that_share_an_accumulator_keeps_state() {
    let conditions = ["median(v) > 0", "avedev(v) > 0", "avedev(v) > 0 and avedev(v) < 99"];
    for length in [5, 100, 300] {
        let rule =
            |having| format!("select sum(v) as total from S#length({length}) having {having};");
        for (before, after) in conditions.iter().flat_map(|it| conditions.map(|other| (*it, other)))
        {
            let totals = after_edit(&rule(before), &rule(after));
            assert_eq!(totals, [15], "{length}: {before}, {after}");
        }
    }
}

#[test]
fn a_rule_without_a_name_keeps_its_state_when_another_is_put_before_it() {
    let chain = "insert into Total select sum(v) as total from S#length(5);
        @name('r') select total from Total;";
    let other = "insert into Other select v from S;";
    assert_eq!(after_edit(chain, &format!("{other} {chain}")), [15]);
}

#[test]
fn a_rule_keeps_its_state_when_others_come_and_go() {
    let other = "create schema T(x int); @name('other') select count(*) as c from T;";
    let lax = SUM_RULE.replace("100", "0");
    assert_eq!(after_edit(&lax, &format!("{other} {lax}")), [15]);
    assert_eq!(after_edit(&format!("{other} {lax}"), &lax), [15]);
}

#[test]
fn editing_a_rules_name_window_filter_groups_or_aggregates_resets_its_state() {
    let lax = SUM_RULE.replace("100", "0");
    for (from, to) in [
        ("'r'", "'renamed'"),
        ("length(5)", "length(6)"),
        ("length(5)", "time(5 sec)"),
        ("from S", "from S(v > 0)"),
        ("having", "where v > 0 having"),
        ("having", "group by k having"),
        ("having sum(v)", "having max(v)"),
        ("sum(v)", "sum(v + 0 * v)"),
        ("select", "select irstream"),
    ] {
        assert_eq!(after_edit(&lax, &lax.replace(from, to)), [8], "{from} to {to}");
    }
}

#[test]
fn a_changed_schema_starts_its_rules_afresh() {
    let before = compile("create schema S(v int); select count(*) as c from S;");
    let after = compile("create schema S(k string, v int); select count(*) as c from S;");
    let (engine, _) = start(&before, &read(&before, "time,v\n1,1\n"));
    let mut engine = edited(&engine, &before, &after, false);
    assert_eq!(feed(&mut engine, &read(&after, "time,k,v\n2,a,1\n"))[0].values, [Value::Int(1)]);
}

#[test]
fn a_rule_still_runs_after_being_edited_into_any_other_rule() {
    for before in all_rules() {
        let before = traffic::program(before);
        let mut engine = Engine::new(&before, &options(true));
        feed(&mut engine, &traffic::events(&before, 6, 100, 0));
        for rule in all_rules() {
            let after = traffic::program(rule);
            let mut engine = edited(&engine, &before, &after, true);
            let seen = feed(&mut engine, &traffic::events(&after, 6, 200, 6_000));
            assert!(!seen.is_empty(), "{rule}");
        }
    }
}

#[test]
fn a_rule_that_is_added_starts_at_the_checkpoints_time() {
    let before = compile(SCHEMA);
    let after = compile(&format!("{SCHEMA} select 1 as one from pattern [timer:interval(5 sec)];"));
    let (engine, _) = start(&before, &read(&before, "time,k,v\n1000,a,1\n2000,a,1\n1500,a,1\n"));
    let mut engine = edited(&engine, &before, &after, false);
    let seen = feed(&mut engine, &read(&after, "time,k,v\n9000,a,1\n"));
    assert!(matches!(seen[..], [Seen { time: 7000, .. }]), "{seen:?}");
    assert_eq!(engine.late_events(), 1);
}

/// Restores a checkpoint under a changed plan without declaring an edit, as would happen if a later
/// release compiled the same rule text differently.
#[test]
fn a_state_that_does_not_fit_its_rule_is_reported_as_lost() {
    let rules = |second: &str| {
        compile(&format!("{SCHEMA} @name('same') select sum(v) from S; @name('other') {second};"))
    };
    let before = rules("select last(v) from S#length_batch(3)");
    let (engine, _) = start(&before, &read(&before, "time,k,v\n1,a,1\n2,a,2\n"));
    // The first rule below has a different state fingerprint. The second needs every row of the
    // batch window, and the saved state does not have those rows.
    for after in ["select last(v) from S#length(3)", "select last(v, 1) from S#length_batch(3)"] {
        let after = rules(after);
        let restored = Engine::restore(&after, &options(false), &engine.checkpoint(&before), None);
        assert_eq!(restored.unwrap().lost_rules(), [1]);
    }
}

#[test]
fn a_damaged_checkpoint_is_refused() {
    let program = compile(&format!("{SCHEMA} {SUM_RULE}"));
    let (engine, _) = start(&program, &read(&program, "time,k,v\n1,a,1\n2,b,2\n"));
    let whole = engine.checkpoint(&program);
    let error = |bytes: &[u8]| Engine::restore(&program, &options(false), bytes, None).err();
    let version = b"portent-engine".len();

    assert_eq!(error(&whole), None);
    assert_eq!(error(&[&whole[..], b"\0"].concat()), Some(RestoreError::Damaged));
    for position in 0..whole.len() {
        assert_eq!(error(&whole[..position]), Some(RestoreError::Damaged), "cut at {position}");
        for bit in 0..8 {
            let mut altered = whole.clone();
            altered[position] ^= 1 << bit;
            let expected = match position == version {
                true => RestoreError::UnknownFormat(altered[version]),
                false => RestoreError::Damaged,
            };
            assert_eq!(error(&altered), Some(expected), "bit {bit} of byte {position}");
        }
    }
}
