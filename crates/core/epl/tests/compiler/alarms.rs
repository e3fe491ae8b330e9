//! Tests how `@alarm` turns a rule's rows into alarm signals, and which arguments it rejects.

use portent_alarm::{Signal, Verdict};
use portent_epl::Compilation;
use portent_event::Value;
use portent_plan::{Program, Site};

const SCHEMAS: &str = "
    create schema Car(vehicle string, road string, mac string, speed double);
    create schema Open(vehicle string, road string);";

/// A rule that raises an alarm for each slow road, to be cleared by a rule named `free`.
const JAM: &str = "@name('jam') @alarm(level=2, cleared_by='free')
    select road, avg(speed) from Car#time(1 min) group by road having avg(speed) < 10;";

fn compile(rules: &str) -> Compilation {
    let mut options = portent_epl::Options::default();
    options.key_field = Some("vehicle".to_owned());
    portent_epl::compile(&format!("{SCHEMAS}\n{rules}"), &options)
}

fn program(rules: &str) -> Program {
    let compilation = compile(rules);
    compilation.program.unwrap_or_else(|| panic!("{:?}", compilation.diagnostics))
}

/// The alarm signal (key, verdict and alarms to clear) that `row` gives as output of the rule with
/// index `rule`.
fn signal(program: &Program, rule: usize, row: &[Value]) -> Signal {
    program.rules()[rule].alarm.as_ref().unwrap().signal(row)
}

#[test]
fn the_deadband_covers_values_just_short_of_the_alarm_limit() {
    use Verdict::{Abnormal, Deadband, Normal, Unknown};
    for (limit, sign) in [("above=90", 1.0), ("below=-90", -1.0)] {
        let program = program(&format!(
            "@name('a') @alarm(level=1, value='speed', {limit}, deadband=5) select speed from Car;"
        ));
        let judge = |speed: f64| signal(&program, 0, &[(sign * speed).into()]).verdict.unwrap();
        let verdicts = [90.1, 90.0, 85.1, 85.0, f64::NAN].map(judge);
        assert_eq!(verdicts, [Abnormal, Deadband, Deadband, Normal, Unknown]);
    }
}

#[test]
fn each_group_by_group_has_its_own_alarm() {
    for window in ["time(1 min)", "length(5)"] {
        let program = program(&format!(
            "@name('a') @alarm(level=1) select vehicle, mac, road as r, avg(speed)
             from Car#{window} group by vehicle, mac, road;"
        ));
        let signal = signal(&program, 0, &["T1".into(), "A".into(), "E6".into(), 1.0.into()]);
        assert_eq!([signal.sensor, signal.key], ["A", "r=E6"]);
    }
}

#[test]
fn a_clearing_rule_is_grouped_with_the_rule_that_raises_the_alarm() {
    let program = program(&format!("{JAM} @name('free') select road from Open;"));
    let [group] = &program.groups(Some("vehicle"))[..] else { panic!("they run apart") };
    assert!(matches!(&group.site, Site::Keyed(slots) if slots.values().eq(&[1, 1])));
    let Signal { verdict, clears, .. } = signal(&program, 1, &["E6".into()]);
    assert_eq!((verdict, &*clears[0].rule, &*clears[0].key), (None, "jam", "road=E6"));
}

#[test]
fn local_rules_stay_local_when_one_clears_the_others_alarm() {
    let program = program(
        "@name('silent') @alarm(level=2, cleared_by='heard')
         insert into Silent select a.vehicle as vehicle from pattern
         [every a=Car -> (timer:interval(10 min) and not Car(vehicle = a.vehicle))];
         @name('heard') select s.vehicle as vehicle from pattern
         [every s=Silent -> Car(vehicle = s.vehicle)];",
    );
    let sites = Vec::from_iter(program.groups(Some("vehicle")).into_iter().map(|it| it.site));
    assert_eq!(sites, [Site::Entity]);
}

#[test]
fn invalid_alarm_arguments_get_specific_errors() {
    let with = |arguments| {
        format!(
            "@name('a') @alarm(level=1, {arguments}) select vehicle from Car;
                 @name('b') select road from Open;"
        )
    };
    let reader = "@name('x') CONDITION Open AS o -> Car PARTITION BY vehicle WITHIN 1 min
        ACTION new Gone(o.vehicle); @name('c') select vehicle from PredictedGone;";
    for (rules, expected) in [
        (with("off_delay='soon'"), "a delay is a period"),
        (with("deadband=2"), "a limit needs `value`"),
        (with("value='speed', above=1, below=0"), "a limit needs `value`"),
        (with("value='speed', above=1, deadband=-1"), "a deadband is at least 0"),
        (with("value='speed', above=1"), "selects no number called `speed`"),
        (with("cleared_by='a'"), "there is no other rule `a`"),
        (with("cleared_by='b'"), "for which `vehicle`"),
        (format!("{JAM} @name('free') select vehicle from Open;"), "for which `road`"),
        (with("cleared_by='c'") + reader, "reads predictions"),
    ] {
        let Compilation { program, diagnostics, .. } = compile(&rules);
        let shown = format!("{diagnostics:?}");
        assert!(program.is_none() && shown.contains(expected), "{shown}");
    }
}
