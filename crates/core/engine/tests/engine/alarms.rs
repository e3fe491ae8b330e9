//! Tests that alarms are raised, kept and cleared as their rules' conditions change.

use portent_alarm::{Conditions, Kind, Transition, Update};
use portent_engine::{AlarmRules, AlarmRun, Engine, Options, Output, Prefilter};
use portent_event::{Event, Period, Record, Timestamp, Value};
use portent_plan::Program;

use crate::conformance::cases;
use crate::support::{Seen, assert_same, rows, run};

/// A time in seconds, a sensor and its value. NaN stands for a missing value.
type Reading = (i64, &'static str, f64);

fn compile(rules: &str) -> Program {
    let mut options = portent_epl::Options::default();
    options.key_field = Some("dev".to_owned());
    let source = format!(
        "create schema T(dev string, mac string, c double);
         create context D partition by dev from T; @name('rule') {rules};"
    );
    let compilation = portent_epl::compile(&source, &options);
    compilation.program.unwrap_or_else(|| panic!("{:?}", compilation.diagnostics))
}

/// An engine that reports verdicts on alarm conditions.
fn engine(program: &Program) -> Engine {
    let mut options = Options::default();
    options.verdicts = true;
    Engine::new(program, &options)
}

/// The time this many seconds after the epoch.
fn at(second: i64) -> Timestamp {
    Timestamp::from_millis(second * 1_000)
}

/// Converts a reading to the field values of a `T` event from the device `d`.
fn values((_, mac, c): Reading) -> [Value; 3] {
    ["d".into(), mac.into(), Some(c).filter(|c| !c.is_nan()).into()]
}

/// Readings of sensor A with the value `c`, one for each second from `first` to `last`.
fn steady_readings(first: i64, last: i64, c: f64) -> Vec<Reading> {
    (first..=last).map(|second| (second, "A", c)).collect()
}

/// Asserts that [`updates_of`] gives `expected`.
#[track_caller]
fn check(rules: &str, readings: &[Reading], end: i64, expected: &[&str]) {
    assert_eq!(updates_of(rules, readings, end), expected, "{rules}");
}

/// Runs the rules on the readings until the second `end`. Returns each delivered alarm update as
/// its time in seconds and its kind of change, such as `10 Raised`.
fn updates_of(rules: &str, readings: &[Reading], end: i64) -> Vec<String> {
    let (program, mut updates) = (compile(rules), Vec::new());
    let (mut engine, mut alarms) = (engine(&program), AlarmRun::new(&program, Some("dev")));
    let listener = &mut |update: Update<()>| {
        let line = format!("{} {:?}", update.time.millis() / 1_000, update.change);
        updates.extend((!update.is_quiet).then_some(line));
    };
    let ty = program.schemas().find("T").unwrap();
    for reading in readings.iter().copied().map(Some).chain([None]) {
        let values = reading.map(values);
        let event = values.as_ref().map(|values| Event { ty, values });
        let record = Record { time: at(reading.map_or(end, |it| it.0)), event };
        alarms.begin_record(record, &mut engine);
        engine.handle(record, &mut |output| alarms.handle_output(output, |_| (), listener));
        alarms.end_record(listener);
    }
    updates
}

/// Rules that test for a reading above 30. Each text starts inside an annotation, so a test puts
/// `@alarm(` and its own arguments in front.
const HOT_RULES: [&str; 9] = [
    ") select dev from T(c > 30)",
    ") select dev from T where c between 30 and 99",
    ") select dev from T having c > 30",
    ", value='c', above=30) select dev, c from T",
    ") select dev from T(c > 30)#firstunique(dev)#time(1 hour)",
    ") context D select dev from T#length(1) having max(c) > 30",
    ") context D select dev from T#length(1) having max(c) > 30 output first every 1 hour",
    ") context D select dev from T where c > 30 + 0 * coalesce(prior(1, c), 0)",
    ") @anticipate(within='1 min') select dev from T(c > 30)",
];

#[test]
fn an_on_delay_needs_the_condition_throughout_and_elapses_without_further_events() {
    let blips = [
        steady_readings(0, 0, 40.0),
        steady_readings(1, 13, 20.0),
        steady_readings(14, 14, 40.0),
        steady_readings(15, 19, 20.0),
    ];
    for rule in HOT_RULES {
        let rule = format!("@alarm(level=4, on_delay='10 sec'{rule}");
        check(&rule, &blips.concat(), 60, &[]);
        check(&rule, &[(0, "A", 40.0)], 60, &["10 Raised"]);
        check(&rule, &[(0, "A", 40.0), (10, "A", 40.0)], 10, &["10 Raised"]);
        check(&rule, &[(0, "A", 40.0), (10, "A", 20.0)], 60, &[]);
    }
}

#[test]
fn an_off_delay_starts_with_a_normal_reading_and_not_with_a_missing_one() {
    let readings = [
        steady_readings(0, 5, 40.0),
        steady_readings(6, 20, f64::NAN),
        steady_readings(21, 21, 20.0),
    ]
    .concat();
    let relapse =
        [steady_readings(0, 0, 40.0), steady_readings(1, 7, 20.0), steady_readings(8, 20, 40.0)]
            .concat();
    for rule in HOT_RULES {
        let rule = format!("@alarm(level=4, off_delay='8 sec'{rule}");
        check(&rule, &readings, 60, &["0 Raised", "29 Cleared(Normal)"]);
        check(&rule, &relapse, 40, &["0 Raised"]);
    }
}

#[test]
fn without_readings_an_alarm_goes_stale_notifies_again_and_closes_after_a_day() {
    let rule = "@alarm(level=4, off_delay='8 sec') select dev from T(c > 30)";
    let slow = [0, 20, 40].map(|second| (second, "A", 40.0));
    check(rule, &slow, 100_000, &["0 Raised", "120 Stale", "86520 Closed(Stale)"]);
    let gap = [(0, "A", 40.0), (900, "A", 40.0)];
    check(rule, &gap, 901, &["0 Raised", "300 Stale", "900 Repeated"]);
    let regular = [steady_readings(0, 9, 20.0), steady_readings(10, 10, 40.0)].concat();
    check(rule, &regular, 99, &["10 Raised", "40 Stale"]);
}

#[test]
fn a_slow_sensor_on_a_busy_entity_is_not_stale_between_its_readings() {
    let reading =
        |second| if second % 120 == 60 { (second, "A", 40.0) } else { (second, "B", 1.0) };
    let readings = Vec::from_iter((0..900).map(reading));
    check("@alarm(level=4) select dev, mac from T(c > 30)", &readings, 900, &["60 Raised"]);
}

#[test]
fn a_normal_reading_from_another_sensor_does_not_end_an_alarm() {
    let readings = [(0, "A", 40.0), (1, "B", 20.0), (9, "B", 20.0), (12, "A", 20.0)];
    for rule in ["dev, mac from T(c > 30)", "dev from T(c > 30)", "dev from T(mac = 'A', c > 30)"] {
        let rule = format!("@alarm(level=4, on_delay='5 sec', off_delay='2 sec') select {rule}");
        check(&rule, &readings, 20, &["5 Raised", "14 Cleared(Normal)"]);
    }
}

#[test]
fn an_alarm_with_computed_level_and_quantity_escalates_deescalates_and_clears() {
    let rule =
        "@alarm(off_delay='1 sec') select dev, mac, case when c > 50 then 6 else 3 end as level,
        case when c > 30 then 'heat' else 'none' end as quantity from T(c > 30)";
    let readings = [(0, "A", 40.0), (1, "A", 60.0), (2, "A", 40.0), (3, "A", 20.0)];
    check(rule, &readings, 9, &["0 Raised", "1 Escalated", "2 Deescalated", "4 Cleared(Normal)"]);
}

#[test]
fn a_value_in_the_deadband_keeps_an_alarm_raised_but_cancels_no_running_off_delay() {
    let rule = "@alarm(level=4, value='c', above=30, deadband=2, off_delay='5 sec')
        select dev, c from T(c > 25)";
    let readings =
        [(0, "A", 29.0), (1, "A", 31.0), (2, "A", 29.0), (9, "A", 20.0), (10, "A", 29.0)];
    check(rule, &readings, 20, &["1 Raised", "14 Cleared(Normal)"]);
}

#[test]
fn expiring_rows_clear_no_alarm_until_a_normal_reading_arrives() {
    let start = "@alarm(level=4, off_delay='1 sec') select dev from";
    for rest in [
        "T(c > 30)#time(10 sec) group by dev having count(*) >= 2",
        "T(c > 30)#time(10 sec) group by dev having sum(c) > 70",
    ] {
        let (rule, hot) = (format!("{start} {rest}"), steady_readings(0, 1, 40.0));
        check(&rule, &hot, 60, &["1 Raised"]);
        check(
            &rule,
            &[hot, steady_readings(2, 3, 20.0)].concat(),
            60,
            &["1 Raised", "12 Cleared(Normal)"],
        );
    }
}

#[test]
fn an_alarm_with_no_lasting_condition_clears_one_off_delay_after_its_last_match() {
    for rule in [
        "select dev from T(mac = 'A')",
        "select a.dev as dev from pattern [every a=T(c > 30)]",
        "select dev from T#time(1 sec) group by dev having count(*) > 0",
    ] {
        let rule = format!("@alarm(level=4, off_delay='8 sec') {rule}");
        check(&rule, &steady_readings(0, 3, 40.0), 60, &["0 Raised", "11 Cleared(Lapsed)"]);
    }
}

#[test]
fn a_latched_alarm_is_never_stale_and_waits_for_its_clearing_rule() {
    let rules = "@alarm(level=4, on_delay='2 sec', cleared_by='cool') select dev from T(c > 30);
        @name('cool') select dev from T(c < 10)";
    let readings =
        [(0, "A", 40.0), (1, "A", 20.0), (5, "A", 40.0), (9, "A", 20.0), (999, "A", 5.0)];
    check(rules, &readings, 1_000, &["7 Raised", "999 Cleared(Matched)"]);
}

/// A rule that raises an alarm when ten seconds have fewer than five events.
const FEW_EVENTS_RULE: &str = "@alarm(level=2, off_delay='1 sec')
    select dev from T#time(10 sec) group by dev having count(*) < 5";

#[test]
fn a_window_that_is_still_filling_raises_no_alarm_for_lack_of_events() {
    check(FEW_EVENTS_RULE, &steady_readings(0, 30, 1.0), 30, &[]);
    check(FEW_EVENTS_RULE, &steady_readings(0, 1, 1.0), 200_000, &["10 Raised"]);
    let gap = [steady_readings(0, 30, 1.0), steady_readings(60, 70, 1.0)].concat();
    check(FEW_EVENTS_RULE, &gap, 70, &["36 Raised", "65 Cleared(Normal)"]);
}

/// Readings from sensor A each second up to 60, and from B each second from `first` to `last`.
fn readings_of_a_and_b(first: i64, last: i64) -> Vec<Reading> {
    let mut all = steady_readings(0, 60, 1.0);
    all.extend((first..=last).map(|second| (second, "B", 2.0)));
    all.sort_by_key(|(second, ..)| *second);
    all
}

#[test]
fn a_new_group_raises_no_alarm_for_lack_of_events_until_its_window_has_filled() {
    for (select, group) in [("dev, mac", "dev, mac"), ("mac", "mac"), ("dev", "dev, c * 2")] {
        let rule = |window: &str| {
            format!(
                "@alarm(level=2) select {select} from T#{window} group by {group} having count(*) < 5"
            )
        };
        check(&rule("time(10 sec)"), &readings_of_a_and_b(27, 60), 60, &[]);
        check(&rule("time_batch(10 sec)"), &readings_of_a_and_b(27, 60), 60, &[]);
        // If B really stops sending, the alarm is raised once B's window, or its first whole batch,
        // has covered a full period.
        check(&rule("time(10 sec)"), &readings_of_a_and_b(27, 28), 60, &["37 Raised"]);
        check(&rule("time_batch(10 sec)"), &readings_of_a_and_b(27, 31), 60, &["40 Raised"]);
        // B's window has filled before B stops, so the alarm comes as soon as the count is too low.
        check(&rule("time(10 sec)"), &readings_of_a_and_b(27, 45), 60, &["51 Raised"]);
        check(&rule("time_batch(10 sec)"), &readings_of_a_and_b(20, 41), 60, &["50 Raised"]);
    }
}

#[test]
fn the_wait_for_a_full_window_starts_at_the_first_event_that_passes_the_filter() {
    let rule =
        "@alarm(level=2) context D select dev from T(mac = 'B')#time(10 sec) having count(*) < 5";
    check(rule, &readings_of_a_and_b(27, 60), 60, &[]);
    check(rule, &readings_of_a_and_b(27, 28), 60, &["37 Raised"]);
}

#[test]
fn the_wait_for_a_full_window_restarts_after_an_outage_or_an_edit() {
    let program = compile(FEW_EVENTS_RULE);
    let (rules, ty) = (AlarmRules::new(&program), program.schemas().find("T").unwrap());
    let raisings = |interrupt: &dyn Fn(&mut Conditions<()>)| {
        let (mut conditions, mut raised) = (Conditions::default(), 0);
        let emit = &mut |it: Transition<()>| raised += usize::from(it.kind == Kind::Raised);
        for readings in [steady_readings(0, 30, 1.0), steady_readings(100, 130, 1.0)] {
            let mut engine = engine(&program);
            for reading in readings {
                let (time, values) = (at(reading.0), &values(reading));
                rules.watch(&conditions, &mut engine);
                conditions.note_event(time);
                let sink = &mut |it: Output| rules.handle_output(&mut conditions, it, |_| (), emit);
                engine.handle(Record { time, event: Some(Event { ty, values }) }, sink);
            }
            interrupt(&mut conditions);
        }
        raised
    };
    assert_eq!(raisings(&|it| it.cross_outage(Period::default())), 1);
    assert_eq!(raisings(&|it| it.note_outage(at(100))), 0);
    assert_eq!(raisings(&|it| rules.apply_edit(it, at(100), |_| true, &mut |_| {})), 0);
}

#[test]
fn a_reading_ends_its_own_sensors_alarms_without_scanning_the_entitys_others() {
    let program = compile(
        "@alarm(level=1, off_delay='1 sec') select dev, mac from T(c > 30);
         @name('severe') @alarm(level=5, off_delay='1 sec') select dev, mac from T(c > 40)",
    );
    let (rules, ty) = (AlarmRules::new(&program), program.schemas().find("T").unwrap());
    let (mut engine, mut conditions, mut ended) =
        (engine(&program), Conditions::default(), Vec::new());
    let emit = &mut |it: Transition<()>| {
        ended.extend((it.kind == Kind::Ended).then(|| it.subject.sensor.clone()));
    };
    for (sensor, c) in (0..2_000).map(|sensor| (sensor, 50.0)).chain([(777, 0.0)]) {
        let values = &["d".into(), sensor.to_string().as_str().into(), c.into()];
        rules.watch(&conditions, &mut engine);
        let sink = &mut |output: Output| rules.handle_output(&mut conditions, output, |_| (), emit);
        engine.handle(Record { time: at(0), event: Some(Event { ty, values }) }, sink);
    }
    conditions.advance(at(2), emit);
    assert_eq!(ended, ["777"; 2]);
    assert!(conditions.watched_rules().count() < 40);
}

#[test]
fn a_prefilter_passes_the_events_that_can_end_an_alarm() {
    let program = compile("@alarm(level=4) select dev from T(mac = 'A', c > 30)");
    let (mut prefilter, ty) = (Prefilter::new(&program), program.schemas().find("T").unwrap());
    let passes = |mac| prefilter.passes(Event { ty, values: &values((0, mac, 20.0)) }, at(0));
    assert_eq!(["A", "B"].map(passes), [true, false]);
}

#[test]
fn adding_alarms_to_the_conformance_cases_changes_no_result() {
    let mut verdicts = 0;
    for case in cases() {
        let source = case.source.replace("@name(", "@alarm(level=1) @name(");
        // Use the unchanged case if adding `@alarm` to its named statements does not compile.
        let program = portent_epl::compile(&source, &Default::default()).program;
        let program = program.unwrap_or_else(|| case.program.clone());
        let (mut engine, mut alarms) = (engine(&program), AlarmRun::new(&program, None));
        let mut seen = Vec::new();
        for record in case.events.iter() {
            alarms.begin_record(record, &mut engine);
            engine.handle(record, &mut |output| {
                match output {
                    Output::Verdict(_) => verdicts += 1,
                    _ => seen.push(Seen::from(output)),
                }
                alarms.handle_output(output, |_| (), &mut |_| {});
            });
            alarms.end_record(&mut |_| {});
        }
        assert_same(&rows(seen), &rows(run(&case.program, &case.events)), &case.name);
    }
    assert!(verdicts > 100, "{verdicts}");
}

#[test]
fn an_evicted_key_closes_its_own_alarm_and_never_clears_it() {
    let readings = [
        (0, "A", 90.0),
        (1, "B", 90.0),
        (2, "C", 0.0),
        (3, "B", 90.0),
        (4, "D", 0.0),
        (5, "B", 90.0),
        (6, "E", 0.0),
        (7, "B", 90.0),
        (8, "A", 20.0),
    ];
    let rules = [
        // Under `@limit(keys=4)`, the first two rules evict whole keys, with and without the entity
        // (`dev`) in the key. The third evicts a `groupwin` window within a key, and the fourth a
        // group.
        "T#groupwin(dev, mac)#time(1 hour) group by dev, mac",
        "T#groupwin(mac)#time(1 hour) group by dev, mac",
        "T#groupwin(mac || '')#time(1 hour) group by dev, mac || ''",
        "T group by dev, mac || ''",
    ];
    for from in rules {
        let mac = if from.contains("||") { "mac || ''" } else { "mac" };
        let rule = format!(
            "@alarm(level=4, off_delay='1 sec') select dev, {mac} as mac from {from} having avg(c) > 30"
        );
        check(&rule, &readings, 20, &["0 Raised", "1 Raised"]);
        let capped = format!("@limit(keys=4) {rule}");
        check(&capped, &readings, 20, &["0 Raised", "1 Raised", "6 Closed(Evicted)"]);
    }
}

#[test]
fn an_alarm_whose_rule_has_lost_a_part_of_its_state_is_never_cleared() {
    let alarm = "@alarm(level=4, off_delay='1500 msec') select dev";
    let average = "context D select dev from T#unique(mac) having avg(c) > 30";
    let rules = [
        format!("@alarm(level=4, off_delay='1500 msec') LIMIT {average}"),
        // In the next two cases the limit evicts a row upstream of the alarm's rule: in a named
        // window, and in the rule that derives the alarm rule's events.
        format!(
            "LIMIT create window W#unique(mac) as T; insert into W select * from T;
             @name('other') {alarm} from W having avg(c) > 30"
        ),
        format!(
            "LIMIT context D insert into Mean select dev, avg(c) as c from T#unique(mac);
             @name('other') {alarm} from Mean(c > 30)"
        ),
    ];
    let readings = [(0, "A", 90.0), (1, "B", 20.0), (2, "C", 20.0)];
    for rule in rules {
        let (whole, capped) = (rule.replace("LIMIT", ""), rule.replace("LIMIT", "@limit(keys=2)"));
        check(&whole, &readings, 3, &["0 Raised"]);
        let updates = updates_of(&capped, &readings, 4);
        let is_in_doubt = updates.len() == 2 && updates[1].ends_with("Closed(InDoubt)");
        assert!(is_in_doubt, "{capped}: {updates:?}");
    }
}

#[test]
fn an_alarm_closes_in_doubt_after_an_evicted_attempt_or_a_suspension() {
    let rule = "@alarm(level=4, off_delay='5 sec') select a.dev as dev
        from pattern [every a=T(c > 0) -> T(dev = a.dev, c + a.c = 0)]";
    let mut readings = vec![(0, "A", 1.0), (0, "A", -1.0)];
    readings.extend((2..3_000).map(|c| (1, "A", f64::from(c))));
    check(rule, &readings, 10, &["0 Raised", "5 Cleared(Lapsed)"]);
    for limit in ["attempts=10", "steps=2"] {
        let capped = format!("@limit({limit}) {rule}");
        check(&capped, &readings, 10, &["0 Raised", "5 Closed(InDoubt)"]);
    }
}

#[test]
fn an_evicted_window_raises_no_alarm_for_lack_of_events_while_it_refills() {
    let rule = "@limit(keys=2) @alarm(level=4) select dev, mac
        from T#groupwin(dev, mac)#time(10 sec) group by dev, mac having count(*) < 3";
    let readings = [
        steady_readings(0, 20, 1.0),
        vec![(20, "B", 1.0), (20, "C", 1.0)],
        steady_readings(21, 29, 1.0),
    ];
    check(rule, &readings.concat(), 29, &[]);
}

#[test]
fn a_clearing_rule_that_has_lost_state_clears_nothing() {
    let rules = "@alarm(level=4, cleared_by='cool') select dev from T(c > 50);
        @name('cool') LIMIT context D select dev from T#unique(mac) having max(c) < 50";
    let readings = [(0, "A", 90.0), (1, "B", 20.0), (2, "C", 20.0)];
    check(&rules.replace("LIMIT", ""), &readings, 4, &["0 Raised"]);
    let capped = rules.replace("LIMIT", "@limit(keys=2)");
    check(&capped, &readings, 4, &["0 Raised", "2 Closed(InDoubt)"]);
}
