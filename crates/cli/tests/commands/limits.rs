//! What a user sees of the limits in `docs/limits.md`.

use crate::support::{Folder, LOW_TANK, run};

fn one_reading_each(trucks: usize) -> String {
    let rows = (0..trucks).map(|truck| format!("Tank,{truck},T{truck},40\n"));
    format!("type,time,truck,litres\n{}", String::from_iter(rows))
}

#[test]
fn the_summary_counts_evictions() {
    let rules = format!(
        "{LOW_TANK}
         @name('again') @limit(attempts=10)
         select a.truck from pattern [every a=Tank -> Tank(truck = a.truck)];
         @limit(keys=10) insert into Seen select truck, count(*) as n from Tank group by truck;"
    );
    let done = run(&rules, one_reading_each(100), "").exits(0);
    done.says("again evicted 90 attempts").says("rule_3 evicted 90 keys");
}

#[test]
fn a_rule_over_its_budget_is_a_fault_and_the_others_finish() {
    let rules = format!(
        "{LOW_TANK} @name('greedy') @limit(steps=5)
         select a.truck from pattern [every a=Tank -> Tank(litres + a.litres < 0)];"
    );
    let done = run(&rules, one_reading_each(500), "").exits(1);
    let done = done.says("`greedy` was suspended: it took more than 5 steps an event");
    assert_eq!(done.says("greedy was suspended at 1970").match_times().len(), 500);
}

#[test]
fn a_faulty_limit_is_refused() {
    for (annotation, why) in [
        ("@limit(keys=0)", "from 1 to"),
        ("@limit(state_mib=9999999999)", "from 1 to"),
        ("@limit(kees=5)", "keys"),
    ] {
        let rules = format!("{LOW_TANK} {annotation} select truck from Tank;");
        Folder::new().with("rules.epl", rules).portent("check rules.epl").exits(1).says(why);
    }
}
