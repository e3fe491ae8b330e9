//! Tests the printed form of the logical plan.

use expect_test::expect_file;

use crate::sources;

const DECLARATIONS: &str = "
create schema Engine(vehicle string, rpm int, celsius double);
create schema Door(vehicle string, open boolean);
create context PerTruck partition by vehicle from Engine, vehicle from Door;";

/// Sample rules that cover many kinds of plan node.
const RULES: [&str; 13] = [
    "@name('hot') select vehicle, avg(celsius) as mean from Engine(rpm > 0)#time(5 min)
group by vehicle having avg(celsius) > 90",
    "select vehicle.trim() as v, case when rpm in (0, 1) then 'off' else 'on' end as state
from Engine where (rpm + 1) * 2 between 5 and 9 or not vehicle like 'T%'",
    "context PerTruck select irstream prev(1, rpm) as before, prior(2, celsius) as earlier
from Engine#length(3)",
    "insert into Peak select vehicle, maxby(celsius).rpm as rpm, count(*, rpm > 9) as n
from Engine#time_batch(1 hour) group by vehicle output last every 2 hours order by n desc limit 3",
    "select vehicle, rpm, sum(celsius) as total from Engine#groupwin(vehicle)#sort(5, rpm desc)
group by rollup(vehicle, rpm)",
    "select d.vehicle, e[0].rpm from pattern [every d=Door(open) ->
([2] e=Engine(vehicle = d.vehicle) and not Door(vehicle = d.vehicle)) where timer:within(90 sec)]",
    "CONDITION Door(open) AS d -> Engine(celsius > 5, vehicle != d.vehicle) AS e
PARTITION BY vehicle WITHIN 2 min ACTION new Started(d.vehicle, e.rpm)",
    "select * from Engine match_recognize (partition by vehicle measures A.rpm as low,
max(B.rpm) as high pattern (A B+) define B as B.rpm > prev(B.rpm) and B.rpm > A.rpm)",
    "select e.rpm, d.open from Engine#lastevent as e left outer join Door#time(1 min) as d
on e.vehicle = d.vehicle",
    "select rpm, (select avg(celsius) from Engine#length(9) as o where o.vehicle = e.vehicle) as usual
from Engine as e where exists (select * from Door#lastevent where open)",
    "create table Totals(vehicle string primary key, rpm int);
on Engine as e merge Totals as t where t.vehicle = e.vehicle
when matched then update set rpm = t.rpm + e.rpm when not matched then insert select vehicle, rpm",
    "create variable int highest = 0; on Engine(rpm > highest) set highest = rpm",
    "create context Open initiated by Door(open) as d terminated after 1 day;
context Open select count(*) as n from Engine(vehicle = context.d.vehicle)
output snapshot when terminated",
];

/// The printed plan of each rule. Empty if the source has an error.
fn plans(source: &str) -> Vec<String> {
    let Some(program) = portent_epl::compile(source, &Default::default()).program else {
        return Vec::new();
    };
    (0..program.rules().len()).map(|rule| program.display_rule(rule).to_string()).collect()
}

#[test]
fn varied_rules_are_printed_as_trees() {
    let shown = RULES.map(|rule| {
        let plans = plans(&format!("{DECLARATIONS}{rule};"));
        assert!(!plans.is_empty(), "{rule}");
        format!("{rule};\n\n{}\n", plans.join("\n"))
    });
    expect_file!["golden/plans.txt"].assert_eq(&shown.join("\n---\n\n"));
}

#[test]
fn every_sample_rule_is_printed_with_field_names_instead_of_indexes() {
    let plans = Vec::from_iter(sources().iter().flat_map(|source| plans(source)));
    assert!(plans.len() > 500, "{}", plans.len());
    for plan in plans {
        let has_unnamed_slot = plan.split('$').skip(1).any(|it| it.starts_with(char::is_numeric));
        assert!(!has_unnamed_slot && !plan.ends_with('\n'), "{plan}");
    }
}
