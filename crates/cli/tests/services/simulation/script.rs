//! What ingest and the console log for a small fleet: readings, ticks, an outage and edits.

use portent_event::{Reading, Readings, Shape, Timestamp, Value};
use portent_proto::TableWriter;
use portent_proto::control::v1::{Catalog, Change, RuleSet, change};
use portent_proto::event::v1::Clock;
use portent_proto::reading::v1::ReadingBatch;
use portent_proto::reading::v1::reading_entry::Kind;
use portent_runtime::streams::partition_of;

pub(super) const PARTITIONS: u32 = 2;

/// The trucks send for this many seconds. Then there are only ticks, until every delay has run.
pub(super) const BUSY_SECONDS: i64 = 40;
const ALL_SECONDS: i64 = 65;

pub(super) const START_MS: i64 = 1_800_000_000_000;
const TRUCKS: [&str; 6] = ["T1", "T2", "T3", "T4", "T5", "T6"];

const SCHEMAS: &str = "
    create schema Fuel(truck string, road string, litres double);
    create schema Door(truck string, open boolean);
    create schema Silence(truck string, silent boolean);
    create context Truck partition by truck from Fuel;";

/// An edit gives each `N` another value, and may leave a rule out.
const RULES: [&str; 5] = [
    "@name('theft') @alarm(level=4, off_delay='4 sec') context Truck
     select truck, max(litres) - litres as lost from Fuel#length(N)
     having max(litres) - litres > 20 * N;",
    "@name('left_open') @alarm(level=2, cleared_by='shut') select d.truck as truck from pattern
     [every d=Door(open) -> (timer:interval(N sec) and not Door(not open, truck = d.truck))];
     @name('shut') select truck from Door(not open);",
    "@name('silent') @alarm(level=3, cleared_by='heard') select truck from Silence(silent);
     @name('heard') select truck from Silence(not silent);",
    "@name('road') @alarm(off_delay='3 sec') select road, count(*) as level, last(truck) as latest
     from Fuel(litres < 30)#time(N sec) group by road having count(*) > 1;",
    "@name('overall') @alarm(level=1, on_delay='2 sec', off_delay='3 sec') select sum(litres) as total
     from Fuel#length(4) having sum(litres) < 60 * N;",
];

const CATALOG: &str = "version = 1\ndefault_model = 'truck'\nmodels.truck.silent_after = 'N s'";

/// For each second, each partition's entries.
pub(super) type Script = Vec<Vec<(u32, Kind)>>;

pub(super) fn write(mut dice: fastrand::Rng) -> Script {
    let (dice, mut changes) = (&mut dice, 0);
    let outage_from = dice.i64(5..BUSY_SECONDS);
    let mut silent_until = TRUCKS.map(|_| 0);
    let mut script = Script::new();
    for second in 0..ALL_SECONDS {
        let entries = script.push_mut(Vec::new());
        if (outage_from..outage_from + 5).contains(&second) {
            continue;
        }
        let (mut readings, now_ms) = (Readings::default(), START_MS + 1_000 * second);
        for (truck, silent_until) in TRUCKS.into_iter().zip(&mut silent_until) {
            if dice.u8(..25) == 0 {
                *silent_until = second + dice.i64(2..15);
            }
            if (*silent_until..BUSY_SECONDS).contains(&second) {
                report(truck, now_ms, dice, &mut readings);
            }
        }
        entries.extend((0..PARTITIONS).map(|to| (to, Kind::Batch(batch(&readings, to, now_ms)))));
        if second < 2 || second < BUSY_SECONDS && dice.u8(..10) == 0 {
            changes += 1;
            let change = edit(changes, dice);
            entries.extend((0..PARTITIONS).map(|to| (to, Kind::Change(change.clone()))));
        }
    }
    script
}

/// One second's readings, now and then with a backlog that comes newest first.
fn report(truck: &str, now_ms: i64, dice: &mut fastrand::Rng, readings: &mut Readings) {
    let mut add = |ty, time_ms, fields: &[(&str, Value)]| {
        let names = fields.iter().map(|(name, _)| *name).chain(["truck"]);
        let mut reading = Reading::new(Timestamp::from_millis(time_ms), Shape::new(ty, names));
        reading.entity = truck.into();
        reading.id = format!("{now_ms}-{}", readings.len()).as_str().into();
        readings.push(reading, fields.iter().map(|(_, value)| value.clone()).chain([truck.into()]));
    };
    let late = if dice.u8(..40) == 0 { 20..28 } else { 0..0 };
    for seconds_ago in [0].into_iter().chain(late) {
        let road = Value::from(["E4", "E6", "E20"][dice.usize(..3)]);
        let fields = [("road", road), ("litres", f64::from(dice.u8(..100)).into())];
        add("Fuel", now_ms - 1_000 * seconds_ago - 500 * dice.i64(0..2), &fields);
    }
    if dice.u8(..6) == 0 {
        add("Door", now_ms, &[("open", dice.bool().into())]);
    }
}

fn batch(readings: &Readings, partition: u32, arrival_ms: i64) -> ReadingBatch {
    let mut table = TableWriter::default();
    let is_own = |reading: &Reading| partition_of(reading.entity.as_str(), PARTITIONS) == partition;
    let own = readings.iter().filter(|(reading, _)| is_own(reading));
    own.for_each(|(reading, values)| table.push(reading, values));
    ReadingBatch {
        readings: Some(table.take()),
        clock: Clock::Live.into(),
        arrival_ms,
        grace_ms: Some(2_000),
        key_field: "truck".to_owned(),
        ..ReadingBatch::default()
    }
}

fn edit(number: u64, dice: &mut fastrand::Rng) -> Change {
    let kind = if number % 4 == 2 {
        let source = CATALOG.replace('N', &dice.u8(3..6).to_string());
        change::Kind::Catalog(Catalog { version: number, source })
    } else {
        let mut vary = |rule: &str| match dice.u8(..8) {
            0 => String::new(),
            other => rule.replace('N', if other < 6 { "3" } else { "2" }),
        };
        change::Kind::RuleSet(RuleSet {
            name: "fleet".to_owned(),
            version: number,
            source: SCHEMAS.to_owned() + &RULES.map(&mut vary).concat(),
            key_field: "truck".to_owned(),
            ..RuleSet::default()
        })
    };
    Change { number, kind: Some(kind), ..Change::default() }
}
