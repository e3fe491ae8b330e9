//! Generates the simulation's scenarios: a small fleet's readings, its rules, and edits to the
//! rules and the catalog.

use fastrand::Rng;
use portent_event::{Reading, Shape, Timestamp, Value};
use portent_proto::control::v1::{Catalog, RuleSet, change};

use super::network::{Message, deliver};
use super::script::{START_MS, Scenario};

/// How long the trucks send for.
const SENDING_SECONDS: i64 = 45;
/// Results are compared up to this time, some time after the trucks have stopped sending.
pub(super) const END: Timestamp = Timestamp::from_millis(START_MS + 60_000);

const TRUCKS: [&str; 6] = ["T1", "T2", "T3", "T4", "T5", "T6"];

const SCHEMAS: &str = "
    create schema Fuel(truck string, road string, litres double);
    create schema Door(truck string, open boolean);
    create schema Silence(truck string, silent boolean);
    create context Truck partition by truck from Fuel;";

/// Rule templates. An edit replaces each `$` with a number, and may leave a rule out.
const RULES: [&str; 10] = [
    "@name('theft') @alarm(level=4, off_delay='4 sec') context Truck
     select truck, max(litres) - litres as lost from Fuel#length($)
     having max(litres) - litres > 20 * $;",
    "@name('left_open') @alarm(level=2, cleared_by='shut') select d.truck as truck from pattern
     [every d=Door(open) -> (timer:interval($ sec) and not Door(not open, truck = d.truck))];
     @name('shut') select truck from Door(not open);",
    "@name('full') @alarm(level=3, on_delay='1500 msec', off_delay='2 sec')
     select truck from Fuel(litres > 15 * $);",
    "@name('low') @alarm(level=2, value='litres', below=15, deadband=20, off_delay='1 sec')
     select truck, litres from Fuel;",
    "@name('sparse') @alarm(level=1, off_delay='2 sec') select truck, count(*) as readings
     from Fuel#time(5 sec) group by truck having count(*) < $;",
    "@name('batch') context Truck select last(truck) as truck, sum(litres) as litres
     from Fuel#time_batch($ sec) having count(*) > 0 output last every 7 sec;
     @name('by_road') select truck, road, avg(litres) as litres from Fuel#time($ sec) group by road, truck;",
    "@name('refill') @anticipate CONDITION Fuel(litres < 20) AS low -> Door -> Fuel(litres > 80)
     PARTITION BY truck WITHIN 1$ sec ACTION new Refill(low.truck);",
    "@name('silent') @alarm(level=3, cleared_by='heard') select truck from Silence(silent);
     @name('heard') select truck from Silence(not silent);",
    "@name('road') @alarm(off_delay='3 sec') select road, count(*) as level, last(truck) as latest
     from Fuel(litres < 30)#time($ sec) group by road having count(*) > 1;",
    "@name('overall') @alarm(level=1, on_delay='2 sec', off_delay='3 sec') select sum(litres) as total
     from Fuel#length(4) having sum(litres) < 60 * $;",
];

/// A catalog template. An edit replaces `$` with a number of seconds.
const CATALOG: &str = "version = 1\ndefault_model = 'truck'\nmodels.truck.silent_after = '$ s'";

/// The change that deploys `source` as a version of the set `fleet`.
pub(super) fn rule_set(version: u64, source: String, key_field: &str) -> change::Kind {
    let (name, key_field) = ("fleet".to_owned(), key_field.to_owned());
    change::Kind::RuleSet(RuleSet { name, version, source, key_field, ..RuleSet::default() })
}

/// The text of the schemas and of all [`RULES`], with each placeholder `$` replaced by 3.
pub(super) fn rules() -> String {
    SCHEMAS.to_owned() + &RULES.concat().replace('$', "3")
}

/// A scenario in which the trucks' readings arrive over random networks, with no rule edits.
pub(super) fn scenario(rng: &mut Rng) -> Scenario {
    let mut sent =
        Vec::from_iter(TRUCKS.into_iter().flat_map(|truck| messages_of_truck(truck, rng)));
    sent.sort_by_key(|message| message.after_ms);
    let longest_delay_ms = match rng.u8(..25) {
        0 => 59 * 60_000,
        1 | 2 => 600_000,
        3..=6 => 4_000,
        _ => rng.i64(10_000..60_000),
    };
    Scenario {
        key_field: "truck".to_owned(),
        grace_ms: rng.bool().then_some(2_000),
        arrivals: deliver(&sent, longest_delay_ms, rng),
        edits: vec![(0, rule_set(1, rules(), "truck"))],
        longest_delay_ms,
        ..Scenario::default()
    }
}

/// Adds a catalog, random edits to it and the rules, and an outage to a scenario.
pub(super) fn add_disturbances(scenario: &mut Scenario, rng: &mut Rng) {
    let outage_ms = 1_000 * rng.i64(5..SENDING_SECONDS);
    scenario.outage_ms = outage_ms..outage_ms + 6_000;
    for second in 1..SENDING_SECONDS + 15 {
        if second == 1 || rng.u8(..10) == 0 {
            scenario
                .edits
                .push((1_000 * second, random_edit(scenario.edits.len() as u64 + 1, rng)));
        }
    }
}

/// One truck's random readings: about one message a second, with occasional gaps.
fn messages_of_truck(truck: &str, rng: &mut Rng) -> Vec<Message> {
    let (mut messages, mut second) = (Vec::new(), 0);
    while second < SENDING_SECONDS {
        let after_ms = 1_000 * second + 500 * rng.i64(0..2);
        let reading = |ty, fields: &[(&str, Value)]| {
            let names = fields.iter().map(|(name, _)| *name).chain(["truck"]);
            let time = Timestamp::from_millis(START_MS + after_ms);
            let mut reading = Reading::new(time, Shape::new(ty, names));
            (reading.entity, reading.id) = (truck.into(), format!("{ty} {second}").as_str().into());
            (reading, fields.iter().map(|(_, value)| value.clone()).chain([truck.into()]).collect())
        };
        let road = Value::from(["E4", "E6", "E20"][rng.usize(..3)]);
        let fuel = reading("Fuel", &[("road", road), ("litres", f64::from(rng.u8(..100)).into())]);
        let door = (rng.u8(..6) == 0).then(|| reading("Door", &[("open", rng.bool().into())]));
        messages.push(Message { after_ms, readings: [fuel].into_iter().chain(door).collect() });
        second += if rng.u8(..25) == 0 { rng.i64(2..15) } else { 1 };
    }
    messages
}

/// A random edit: every fourth is a new catalog, and the others are new versions of the rules.
fn random_edit(number: u64, rng: &mut Rng) -> change::Kind {
    if number % 4 == 2 {
        let source = CATALOG.replace('$', &rng.u8(3..6).to_string());
        return change::Kind::Catalog(Catalog { version: number, source });
    }
    let mut vary = |rule: &str| match rng.u8(..8) {
        0 => String::new(),
        other => rule.replace('$', if other < 6 { "3" } else { "2" }),
    };
    rule_set(number, SCHEMAS.to_owned() + &RULES.map(&mut vary).concat(), "truck")
}
