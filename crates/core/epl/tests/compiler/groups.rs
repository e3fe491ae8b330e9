//! Tests which rules form a rule group, and so run together in one engine.
//!
//! A **chain** is a sequence of rules in which each reads the output of the one before.

use portent_epl::{Options, compile};

const SCHEMAS: &str = "create schema A(truck string, road string, x double);
    create schema B(truck string, road string, x double);";

/// Compiles the rules, and describes each group that runs together as `<group name>: <rule names>`.
fn groups(rules: &str) -> Vec<String> {
    let mut options = Options::default();
    options.key_field = Some("truck".to_owned());
    let compilation = compile(&format!("{SCHEMAS}{rules}"), &options);
    let program = compilation.program.unwrap_or_else(|| panic!("{:?}", compilation.diagnostics));
    let describe = |group: portent_plan::RuleGroup| {
        let names: Vec<_> = group.rules.iter().map(|(rule, _)| program.rule_name(*rule)).collect();
        format!("{}: {}", group.name, names.join(" "))
    };
    program.groups(Some("truck")).into_iter().map(describe).collect()
}

#[test]
fn independent_rules_are_grouped_by_the_key_of_their_state() {
    let found = groups(
        "@name('filter') select * from A(x > 1);
         @name('road') select road, avg(x) from A#time(5 sec) group by road;
         @name('both') select avg(x) from A#time(5 sec) group by road, truck;
         @name('fleet') select count(*) from A#time(5 sec);
         @name('steps') CONDITION A -> B PARTITION BY road WITHIN 1 min ACTION new C();
         @name('last') select truck, avg(x) from A#length(5) group by truck;",
    );
    assert_eq!(found, ["entity: filter both", "by road: road steps", "single: fleet last"]);
}

#[test]
fn a_chain_is_local_if_each_rule_outputs_the_key_field_unchanged() {
    let chain = |column: &str| {
        groups(&format!(
            "@name('first') insert into C select {column} as truck, x from A(x > 1);
             @name('second') CONDITION C AS c -> B PARTITION BY truck WITHIN 1 min
                 ACTION new D(c.truck);
             @name('third') select truck, count(*) from D#time(1 min) group by truck;"
        ))
    };
    assert_eq!(chain("truck"), ["entity: first second third"]);
    assert_eq!(chain("road"), ["by road, truck: first second third"]);
    assert_eq!(chain("truck || road"), ["single: first second third"]);
}

#[test]
fn a_chain_that_changes_its_key_runs_in_a_single_engine() {
    let found = groups(
        "@name('first') insert into C select truck, road, avg(x) as x
             from A#time(5 sec) group by truck;
         @name('second') select road, max(x) from C#time(1 min) group by road;",
    );
    assert_eq!(found, ["single: first second"]);
}

#[test]
fn a_chain_is_not_local_if_a_pattern_branch_may_leave_the_key_null() {
    let chain = |pattern: &str| {
        groups(&format!(
            "create context T partition by truck from A, truck from B;
             @name('first') context T insert into C select a.truck as truck
                 from pattern [{pattern}];
             @name('second') select truck, count(*) from C#time(1 min) group by truck;"
        ))
    };
    assert_eq!(chain("every a=A -> B where timer:within(5 sec)"), ["entity: first second"]);
    assert_eq!(chain("every (a=A or B)"), ["single: first second"]);
}
