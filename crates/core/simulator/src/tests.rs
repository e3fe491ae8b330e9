//! Tests that the simulated events show each labelled incident, and are reproducible.

use std::collections::{BTreeMap, HashSet};

use portent_event::{Batch, Timestamp, Value};

use crate::fleet::Fleet;
use crate::label::{Incident, Label};
use crate::options::FleetOptions;
use crate::scenario::Scenario;

/// Half an hour, in seconds.
const HALF_HOUR: u32 = 1800;
/// The addresses of the suspension sensors.
const SUSPENSION: [&str; 4] = ["AAA4", "AAA5", "AAA6", "AAA7"];
/// The address of the fuel gauge.
const FUEL: &str = "AAA8";

/// One simulated event, with its fields by name.
#[derive(Debug, PartialEq)]
struct NamedEvent {
    time: Timestamp,
    ty: String,
    fields: BTreeMap<String, Value>,
}

/// The events and labels of one simulation.
#[derive(Debug, PartialEq)]
struct History {
    events: Vec<NamedEvent>,
    labels: Vec<Label>,
}

impl NamedEvent {
    fn text(&self, field: &str) -> &str {
        self.fields.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    fn number(&self, field: &str) -> f64 {
        self.fields[field].as_double().unwrap()
    }

    /// Whether the event is from the label's truck, and within its interval.
    fn is_inside(&self, label: &Label) -> bool {
        self.text("vehicle") == label.vehicle.as_str()
            && (label.start..=label.end).contains(&self.time)
    }
}

impl History {
    fn simulate(scenario: Scenario, trucks: u32, seed: u64, seconds: u32) -> Self {
        let mut fleet = Fleet::new(&FleetOptions { scenario, trucks, seed, ..Default::default() });
        let mut batch = Batch::default();
        let labels = (0..seconds).flat_map(|_| fleet.step(&mut batch).to_vec()).collect();
        let events = batch.iter().map(|record| {
            let event = record.event.unwrap();
            let schema = &fleet.schemas()[event.ty];
            assert_eq!(schema.fields.len(), event.values.len());
            let names = schema.fields.iter().map(|field| field.name.clone());
            let fields = names.zip(event.values.iter().cloned()).collect();
            NamedEvent { time: record.time, ty: schema.name.clone(), fields }
        });
        Self { events: events.collect(), labels }
    }

    /// Simulates one truck for half an hour.
    fn of_one_truck(scenario: Scenario) -> Self {
        Self::simulate(scenario, 1, 7, HALF_HOUR)
    }

    fn of_type(&self, ty: &str) -> Vec<&NamedEvent> {
        self.events.iter().filter(|event| event.ty == ty).collect()
    }

    fn labels(&self, kind: Incident) -> Vec<&Label> {
        self.labels.iter().filter(|label| label.kind == kind).collect()
    }

    /// The readings of these sensors whose change since their previous reading passes `test`.
    fn changes(&self, macs: &[&str], test: impl Fn(f64) -> bool) -> Vec<&NamedEvent> {
        let mut last = BTreeMap::new();
        let mut passes = |event: &NamedEvent| {
            let value = event.number("sensorValue");
            last.insert(event.text("mac").to_owned(), value).is_some_and(|last| test(value - last))
        };
        self.events.iter().filter(|it| macs.contains(&it.text("mac")) && passes(it)).collect()
    }

    fn readings(&self, test: impl Fn(&NamedEvent) -> bool) -> Vec<&NamedEvent> {
        self.events.iter().filter(|event| event.ty == "Sensor" && test(event)).collect()
    }

    /// Asserts that every label of this kind that has ended contains at least one of the `signal`
    /// events, and that each of those events lies within a label of this kind or at most `lag_ms`
    /// after one.
    #[track_caller]
    fn assert_labelled(&self, kind: Incident, signal: &[&NamedEvent], lag_ms: i64) {
        let labels = self.labels(kind);
        assert!(!labels.is_empty(), "no {kind:?}");
        let last = self.events.last().unwrap().time;
        for label in labels.iter().filter(|label| label.end <= last) {
            assert!(signal.iter().any(|event| event.is_inside(label)), "nothing shows {label:?}");
        }
        let trails =
            |it: &NamedEvent, label: &Label| (1..=lag_ms).contains(&(it.time - label.end).millis());
        for event in signal {
            let is_labelled = labels.iter().any(|it| event.is_inside(it) || trails(event, it));
            assert!(is_labelled, "unlabelled {event:?}");
        }
    }

    fn speeds_during(&self, kind: Incident) -> Vec<f64> {
        let labels = self.labels(kind);
        let inside = |event: &&NamedEvent| labels.iter().any(|label| event.is_inside(label));
        self.of_type("Position").into_iter().filter(inside).map(|it| it.number("speed")).collect()
    }
}

/// Runs a fleet for this many seconds, and returns it with all its events.
fn run(options: &FleetOptions, seconds: u32) -> (Fleet, Batch) {
    let mut fleet = Fleet::new(options);
    let mut batch = Batch::default();
    (0..seconds).for_each(|_| _ = fleet.step(&mut batch));
    (fleet, batch)
}

/// Runs a fleet for this many seconds, and returns only its labels.
fn labels_of(options: &FleetOptions, seconds: u32) -> Vec<Label> {
    let mut fleet = Fleet::new(options);
    let mut batch = Batch::default();
    let mut step = |_| {
        batch.clear();
        fleet.step(&mut batch).to_vec()
    };
    (0..seconds).flat_map(&mut step).collect()
}

#[test]
fn the_same_seed_gives_the_same_history_and_another_seed_does_not() {
    let history = |seed| History::simulate(Scenario::Mixed, 3, seed, 120);
    assert_eq!(history(1), history(1));
    assert_ne!(history(1).events, history(2).events);
}

#[test]
fn the_default_history_is_the_same_on_every_platform() {
    let (_, batch) = run(&FleetOptions::default(), HALF_HOUR);
    let numbers = batch.iter().flat_map(|record| record.event.unwrap().values);
    let digest = numbers
        .filter_map(Value::as_double)
        .fold(0_u64, |digest, number| digest.rotate_left(5).wrapping_add(number.to_bits()));
    assert_eq!((batch.len(), digest), (117_159, 9_838_479_817_924_582_076));
}

#[test]
fn a_trucks_events_do_not_depend_on_the_size_of_the_fleet() {
    let second_truck = |trucks| {
        let mut events = History::simulate(Scenario::Mixed, trucks, 1, 200).events;
        events.retain(|event| event.text("vehicle") == "TRK-00002");
        events
    };
    assert!(second_truck(2).len() > 1000);
    assert_eq!(second_truck(2), second_truck(9));
}

#[test]
fn events_come_in_time_order_from_the_given_start() {
    let start = Timestamp::from_millis(5_000);
    let (fleet, batch) = run(&FleetOptions { trucks: 300, start, ..Default::default() }, 20);
    assert!(batch.iter().map(|record| record.time).is_sorted());
    assert!(batch.iter().all(|record| (start..fleet.now()).contains(&record.time)));
    assert_eq!(fleet.now().millis(), 25_000);
}

#[test]
fn sensors_report_at_their_rates() {
    let history = History::simulate(Scenario::Normal, 1, 1, 100);
    let count = |digit| history.readings(|event| event.text("mac") == format!("AAA{digit}")).len();
    assert_eq!(Vec::from_iter((0..10).map(count)), [10, 10, 10, 10, 100, 100, 100, 100, 100, 10]);
    assert_eq!(history.of_type("Position").len(), 100);
}

#[test]
fn trucks_drive_around_goteborg_without_jumping() {
    let history = History::simulate(Scenario::Normal, 1, 3, 2 * HALF_HOUR);
    let positions = history.of_type("Position");
    for pair in positions.windows(2) {
        assert!((57.55..57.95).contains(&pair[1].number("latitude")));
        assert!((11.75..12.35).contains(&pair[1].number("longitude")));
        let moved = |field| pair[1].number(field) - pair[0].number(field);
        let metres = (moved("latitude") * 111_400.0).hypot(moved("longitude") * 59_600.0);
        assert!(metres <= pair[1].number("speed") / 3.6 + 1.5, "{pair:?}");
    }
    let places: HashSet<_> = positions.iter().map(|event| &event.fields["latitude"]).collect();
    assert!(places.len() > 1000);
}

#[test]
fn cab_events_go_door_belt_engine_unless_the_driver_abandons_the_start() {
    let (fleet, batch) = run(&FleetOptions { trucks: 1, ..Default::default() }, 12 * HALF_HOUR);
    let names = batch.iter().map(|it| fleet.schemas()[it.event.unwrap().ty].name.as_str());
    let cab_events = Vec::from_iter(names.filter(|name| !["Sensor", "Position"].contains(name)));
    let successions: HashSet<_> = cab_events.windows(2).map(|pair| (pair[0], pair[1])).collect();
    let expected = HashSet::from([
        ("DoorOpened", "BeltFastened"),
        ("BeltFastened", "EngineOn"),
        ("EngineOn", "EngineOff"),
        ("EngineOff", "DoorOpened"),
        ("DoorOpened", "DoorOpened"),
        ("BeltFastened", "DoorOpened"),
    ]);
    assert_eq!(successions, expected);
}

#[test]
fn normal_driving_has_no_labels_and_no_jumps_in_readings() {
    let history = History::of_one_truck(Scenario::Normal);
    assert_eq!(history.labels, []);
    assert!(history.changes(&[FUEL], |litres| litres.abs() > 3.5).is_empty());
    assert!(history.changes(&SUSPENSION, |mm| mm.abs() > 12.0).is_empty());
}

#[test]
fn sensor_values_stay_in_range_for_days_of_normal_driving() {
    let scenario = Scenario::Normal;
    let mut fleet = Fleet::new(&FleetOptions { scenario, trucks: 1, ..Default::default() });
    let sensor = fleet.schemas().find("Sensor").unwrap();
    let slot = fleet.schemas()[sensor].slot("sensorValue").unwrap();
    let mut batch = Batch::default();
    for _ in 0..96 * HALF_HOUR {
        batch.clear();
        assert!(fleet.step(&mut batch).iter().all(|label| label.kind == Incident::Refuelling));
        for event in batch.iter().filter_map(|record| record.event).filter(|e| e.ty == sensor) {
            assert!((25.0..602.0).contains(&event.values[slot].as_double().unwrap()), "{event:?}");
        }
    }
}

#[test]
fn thieves_drain_parked_trucks() {
    let history = History::of_one_truck(Scenario::FuelTheft);
    let drops = history.changes(&[FUEL], |litres| litres < -3.2);
    history.assert_labelled(Incident::FuelTheft, &drops, 0);
    assert!(history.speeds_during(Incident::FuelTheft).iter().all(|&speed| speed == 0.0));
}

#[test]
fn siphons_drain_parked_trucks_too_slowly_to_show_between_readings() {
    let history = History::of_one_truck(Scenario::Siphoning);
    let label = history.labels(Incident::Siphoning)[0];
    let fuel = history.readings(|event| event.text("mac") == FUEL && event.is_inside(label));
    let levels = Vec::from_iter(fuel.iter().map(|event| event.number("sensorValue")));
    assert!((7.5..23.0).contains(&(levels[0] - levels[levels.len() - 1])));
    assert!(levels.windows(2).all(|pair| (pair[0] - pair[1]).abs() < 0.8));
    assert!(history.speeds_during(Incident::Siphoning).iter().all(|&speed| speed == 0.0));
}

#[test]
fn rough_roads_shake_moving_trucks() {
    let history = History::of_one_truck(Scenario::RoughRoad);
    let jolts = history.changes(&SUSPENSION, |mm| mm.abs() > 20.0);
    history.assert_labelled(Incident::RoughRoad, &jolts, 1000);
    assert!(history.speeds_during(Incident::RoughRoad).iter().all(|&speed| speed >= 20.0));
}

#[test]
fn refuelling_raises_the_fuel_level_without_overfilling() {
    let history = History::of_one_truck(Scenario::Refuelling);
    let fuel = history.readings(|event| event.text("mac") == FUEL);
    let gain = |run: &&[&NamedEvent]| run[3].number("sensorValue") - run[0].number("sensorValue");
    let rises: Vec<_> = fuel.windows(4).filter(|run| gain(run) > 5.0).map(|run| run[3]).collect();
    history.assert_labelled(Incident::Refuelling, &rises, 1000);
    assert!(fuel.iter().all(|event| event.number("sensorValue") < 602.0));
}

#[test]
fn slosh_swings_the_fuel_gauge_but_loses_no_fuel() {
    let history = History::of_one_truck(Scenario::Slosh);
    let swings = history.changes(&[FUEL], |litres| litres.abs() > 5.0);
    history.assert_labelled(Incident::Slosh, &swings, 1000);
    let fuel = history.readings(|event| event.text("mac") == FUEL);
    let used = fuel[0].number("sensorValue") - fuel.last().unwrap().number("sensorValue");
    assert!(used < 30.0, "{used}");
}

#[test]
fn a_sensor_reads_zero_during_a_dropout() {
    let history = History::of_one_truck(Scenario::SensorDropout);
    let zeros = history.readings(|event| event.number("sensorValue") == 0.0);
    history.assert_labelled(Incident::SensorDropout, &zeros, 0);
}

#[test]
fn brake_washer_battery_and_heat_faults_show_only_within_their_labels() {
    let history = History::simulate(Scenario::Mixed, 9, 1, 300);
    let low = |macs: &[&str]| {
        history.readings(|event| {
            macs.contains(&event.text("mac")) && (0.1..20.0).contains(&event.number("sensorValue"))
        })
    };
    history.assert_labelled(Incident::WornBrake, &low(&["AAA0", "AAA1", "AAA2", "AAA3"]), 0);
    history.assert_labelled(Incident::WasherLeak, &low(&["AAA9"]), 0);
    let weak = history.readings(|event| event.number("battery") < 2.8);
    history.assert_labelled(Incident::WeakBattery, &weak, 0);
    let hot = history.readings(|event| event.number("thermistor") > 60.0);
    history.assert_labelled(Incident::Overheating, &hot, 0);
}

#[test]
fn a_fleet_of_one_truck_has_each_scenarios_incident_within_half_an_hour() {
    let others = [Scenario::Normal, Scenario::Mixed, Scenario::Siphoning];
    let named = || Scenario::ALL.iter().filter(|scenario| !others.contains(scenario));
    for seed in 0..25 {
        let labels = |scenario| {
            labels_of(&FleetOptions { scenario, trucks: 1, seed, ..Default::default() }, HALF_HOUR)
        };
        let mixed = labels(Scenario::Mixed);
        assert!(mixed.windows(2).all(|pair| pair[0].end < pair[1].start), "seed {seed}");
        for &scenario in named() {
            let is_named = |label: &Label| label.kind.name() == scenario.name();
            assert!(mixed.iter().any(is_named), "no {scenario:?} in mixed, seed {seed}");
            assert!(labels(scenario).iter().any(is_named), "no {scenario:?}, seed {seed}");
        }
    }
}

#[test]
fn most_of_a_large_mixed_fleet_has_no_incident() {
    let labels = labels_of(&FleetOptions { trucks: 100, ..Default::default() }, 400);
    let troubled: HashSet<_> = labels.iter().map(|label| &label.vehicle).collect();
    assert_eq!(troubled.len(), 18);
}

#[test]
fn scenarios_are_found_by_name() {
    for &scenario in Scenario::ALL {
        assert_eq!(Scenario::from_name(scenario.name()), Some(scenario));
    }
    assert_eq!(Scenario::from_name("Mixed"), None);
}

#[test]
fn the_example_rules_declare_the_same_schemas_in_the_same_order() {
    let rules = include_str!("../../../../examples/fleet.epl");
    let declared: Vec<_> = rules.lines().filter(|line| line.starts_with("create schema")).collect();
    let fleet = Fleet::new(&FleetOptions::default());
    let expected = fleet.schemas().iter().map(|(_, schema)| {
        let fields = schema.fields.iter().map(|field| format!("{} {}", field.name, field.ty));
        format!("create schema {}({});", schema.name, Vec::from_iter(fields).join(", "))
    });
    assert_eq!(declared, Vec::from_iter(expected));
}

#[test]
fn an_injected_incident_happens_to_the_truck_that_was_chosen() {
    for incident in [Incident::FuelTheft, Incident::RoughRoad, Incident::Overheating] {
        let (mut fleet, mut batch) = run(&FleetOptions::default(), 100);
        assert_eq!(fleet.inject_incident(incident, Some("nobody")), None);
        let truck = fleet.inject_incident(incident, None).unwrap();
        let mut labels = (0..60).flat_map(|_| fleet.step(&mut batch).to_vec());
        assert_eq!(labels.find(|label| label.vehicle == truck).unwrap().kind, incident);
        assert_eq!(fleet.inject_incident(incident, Some(truck.as_str())), None, "it is busy");
    }
}
