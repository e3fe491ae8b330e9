//! Tests each rule's placement: whether its state can be divided by key. A rule is local only if
//! one entity's events cannot change its output for another entity.

use portent_plan::Placement;

const DECLARATIONS: &str = "
    create schema A(vehicle string, mac string, v double);
    create schema B(vehicle string, mac string, v double);
    create context PerTruck partition by vehicle from A, vehicle from B;";

fn placement(rule: &str, key_field: Option<&str>) -> Placement {
    let mut options = portent_epl::Options::default();
    options.key_field = key_field.map(str::to_owned);
    let compilation = portent_epl::compile(&format!("{DECLARATIONS}\n{rule};"), &options);
    let program = compilation.program.unwrap_or_else(|| panic!("{:?}", compilation.diagnostics));
    program.rules()[0].placement.clone()
}

/// The placement of a rule whose state is divided by these fields.
fn per_key(fields: &[&str]) -> Placement {
    Placement::PerKey(fields.iter().map(|field| (*field).to_owned()).collect())
}

#[test]
fn a_rule_that_only_filters_is_stateless() {
    assert_eq!(placement("select mac from A(v > 1) where mac != 'x'", None), Placement::Stateless);
}

#[test]
fn rules_that_keep_entities_apart_are_local() {
    for rule in [
        "select vehicle, avg(v) from A group by vehicle",
        "select vehicle, avg(v) from A#time(5 sec) group by vehicle",
        "select vehicle, avg(v) from A#groupwin(vehicle)#length(5) group by vehicle",
        "select vehicle, avg(v) from A#groupwin(vehicle)#length(5) group by vehicle, mac",
        "select prev(1, v) from A#groupwin(vehicle)#length(5)",
        "select irstream v from A#unique(vehicle)",
        "context PerTruck select avg(v) from A#length_batch(5)",
        "context PerTruck select a.v from pattern [every (a=A -> b=B)]",
        "select a.v from pattern [every a=A -> b=B(vehicle = a.vehicle)]",
        "select a.v from pattern [every a=A -> b=B(vehicle = a.vehicle) -> A(vehicle = b.vehicle)]",
        "select a.v from pattern [every a=A -> (timer:interval(5) and not B(vehicle = a.vehicle))]",
        "CONDITION A -> B PARTITION BY vehicle ACTION new Done()",
    ] {
        assert_eq!(placement(rule, None), per_key(&["vehicle"]), "{rule}");
    }
}

#[test]
fn a_key_may_have_several_fields() {
    let rule = "select count(*) from A#time(1 min) group by vehicle, mac";
    assert_eq!(placement(rule, None), per_key(&["vehicle", "mac"]));
}

#[test]
fn rules_that_combine_entities_are_not_local_whatever_the_key_field() {
    for rule in [
        "select avg(v) from A#time(5 sec)",
        "select vehicle, avg(v) from A#length(5) group by vehicle",
        "select vehicle, avg(v) from A#time_batch(5 sec) group by vehicle",
        "select vehicle, avg(v) from A#sort(5, v) group by vehicle",
        "select vehicle, avg(v) from A#unique(mac) group by vehicle",
        "select vehicle, avg(v) from A#groupwin(vehicle)#length(5)",
        "select vehicle, avg(v) from A#groupwin(mac)#length(5) group by vehicle",
        "select vehicle, avg(v) from A#time(5 sec) group by rollup(vehicle)",
        "select vehicle, avg(v), prev(1, v) from A#time(5 sec) group by vehicle",
        "select vehicle, avg(v), prior(1, v) from A group by vehicle",
        "select a.v from pattern [every (a=A -> b=B(vehicle = a.vehicle))]",
        "select a.v from pattern [a=A -> b=B(vehicle = a.vehicle)]",
        "select a.v from pattern [every a=A -> b=B]",
        "select a.v from pattern [every a=A -> (b=B(vehicle = a.vehicle) and not A(v < 0))]",
        "select count(*) from pattern [every a=A -> b=B(vehicle = a.vehicle)]",
        "CONDITION A AS a -> B(vehicle = a.vehicle) ACTION new Done()",
    ] {
        for key_field in [None, Some("vehicle")] {
            assert!(matches!(placement(rule, key_field), Placement::Shared(_)), "{rule}");
        }
    }
}

#[test]
fn a_rule_without_a_key_of_its_own_is_divided_by_the_key_field() {
    let rule = "select irstream v from A#time(5 sec)";
    assert!(matches!(placement(rule, None), Placement::Shared(_)));
    assert_eq!(placement(rule, Some("mac")), per_key(&["mac"]));
}
