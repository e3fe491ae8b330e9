//! Scores the alarms that would be delivered to a person, rather than the matches behind them.

use hashbrown::HashSet;
use portent_alarm::{Change, Update};
use portent_engine::{AlarmRun, Engine, Options, Row};
use portent_event::Timestamp;
use portent_plan::Program;
use serde::Serialize;

use crate::backtest::{Delay, Score, ScoredEpisode, found_and_missed};
use crate::error::{Error, Result, quote_names};
use crate::labels::History;
use crate::rules::RuleSet;
use crate::target::{Scoring, Target, isolate};
use crate::timeline::{LabelledSpans, Sample, TimeIndex, Timeline};

/// The score of the alarms that a person would have been sent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct DeliveredBacktest {
    /// How many alarms would have been raised.
    pub alarms: usize,
    /// How many of the alarms were raised within a label that already had one.
    pub repeats: usize,
    /// The score by labels. A label is found if an alarm is raised, escalated or repeated within
    /// it. An alarm is false if it is never raised, escalated or repeated within a label.
    #[serde(flatten)]
    pub score: Score,
    /// The delay from a label's start until it was found. `None` if no label was found.
    pub delay: Option<Delay>,
    /// The labels that were not found.
    pub missed: Vec<ScoredEpisode>,
    /// The false alarms, each at the time that it was raised.
    pub false_raises: Vec<ScoredEpisode>,
}

/// A notification that an alarm was raised, escalated or repeated.
struct Notification {
    /// The alarm's id.
    alarm: String,
    /// Whether the alarm was raised, rather than escalated or repeated.
    is_raising: bool,
    /// When the notification was sent, and for which entity.
    moment: Sample,
}

/// Runs the rules and the alarm life cycle over the events, and scores the resulting alarms.
pub fn backtest_delivered(
    rules: &RuleSet,
    history: History,
    scoring: &Scoring,
) -> Result<DeliveredBacktest> {
    let target = Target::new(rules, history.labels, scoring)?;
    let timeline = Timeline::whole(&target, history)?;
    let notifications = notifications(&timeline, &target, &with_clearers(rules, &target)?);

    let spans = LabelledSpans::new(&timeline.labels);
    let span_at = |it: &Notification| spans.span_at(it.moment.entity, it.moment.time_ms);
    let raisings = || notifications.iter().filter(|it| it.is_raising);
    let right: HashSet<_> =
        notifications.iter().filter(|it| span_at(it).is_some()).map(|it| &it.alarm).collect();
    let episode = |Notification { moment, .. }: &Notification| {
        let start = Timestamp::from_millis(moment.time_ms);
        let entity = timeline.entities.name_of(moment.entity);
        ScoredEpisode { start, end: start, entity, first_alarm: Some(start) }
    };
    let false_raises =
        Vec::from_iter(raisings().filter(|it| !right.contains(&it.alarm)).map(episode));
    let labelled = Vec::from_iter(raisings().filter_map(span_at));
    let times = TimeIndex::new(notifications.iter().map(|it| it.moment));
    let (found, missed) = found_and_missed(&timeline, times);
    Ok(DeliveredBacktest {
        alarms: raisings().count(),
        repeats: labelled.len() - HashSet::<_>::from_iter(&labelled).len(),
        score: Score::new(found.len(), false_raises.len(), timeline.labels.len()),
        delay: Delay::of(&found),
        missed,
        false_raises,
    })
}

/// A program with the rules that are scored (`target`), and the rules that clear their alarms.
fn with_clearers(rules: &RuleSet, target: &Target) -> Result<Program> {
    let plan = rules.program().rules();
    let raising = || plan.iter().filter(|it| it.raises_alarms() && target.names.contains(&it.name));
    if raising().next().is_none() {
        let names = quote_names(&target.names);
        return Err(Error::Invalid(format!("no alarm comes of {names}; add `@alarm(level=4)`")));
    }
    let clearers = raising().filter_map(|rule| rule.alarm.as_ref()?.cleared_by.clone());
    let names = Vec::from_iter(target.names.iter().cloned().chain(clearers));
    Ok(isolate(&names, rules.program().clone()))
}

/// Runs `program` and the alarm life cycle over the events. Returns the target's notifications.
fn notifications(timeline: &Timeline, target: &Target, program: &Program) -> Vec<Notification> {
    let mut options = Options::default();
    options.verdicts = true;
    let mut engine = Engine::new(program, &options);
    let mut alarms = AlarmRun::new(program, timeline.entities.field.as_deref());
    let (mut notifications, mut latest) = (Vec::new(), 0);
    let listener = &mut |Update { identity, alarm, change, time, .. }: Update<u32>| {
        if let Change::Raised | Change::Escalated | Change::Repeated = change
            && target.names.contains(&identity.subject.rule)
        {
            let moment = Sample { time_ms: time.millis(), entity: alarm.detail };
            let is_raising = change == Change::Raised;
            notifications.push(Notification { alarm: alarm.id.clone(), is_raising, moment });
        }
    };
    for (record, sample) in timeline.records() {
        let entity = |row: Row| {
            let near = sample.filter(|_| row.time >= record.time).unwrap_or(latest);
            let source = timeline.entities.location_in(&program.rules()[row.rule]);
            timeline.entities.of_row(&row, source, timeline.samples[near as usize].entity)
        };
        alarms.begin_record(record, &mut engine);
        engine.handle(record, &mut |output| alarms.handle_output(output, entity, listener));
        alarms.end_record(listener);
        latest = sample.unwrap_or(latest);
    }
    notifications
}
