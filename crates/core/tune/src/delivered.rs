//! Scores the alarms that the alarm sink would deliver, rather than the matches behind them.

use hashbrown::HashSet;
use portent_alarm::{Change, Update};
use portent_engine::{AlarmRun, Engine, Options, Row};
use portent_event::Timestamp;
use portent_plan::Program;
use serde::Serialize;

use crate::backtest::{Delay, labels};
use crate::error::listed;
use crate::target::Target;
use crate::timeline::{Moments, Sample, Timeline, Truth};
use crate::{Episode, Error, History, RuleSet, Score, Scoring};

/// How the alarms did that an operator would have been sent.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Delivered {
    /// How many would have been raised.
    pub alarms: usize,
    /// Those of them raised within a label that already had one.
    pub repeats: usize,
    /// A label is found if an alarm is raised, escalated or repeated within it. An alarm is false if it
    /// never is within one.
    #[serde(flatten)]
    pub score: Score,
    /// From a label's start to that moment, if any label was found.
    pub delay: Option<Delay>,
    /// The labels that were not found.
    pub missed: Vec<Episode>,
    /// The false alarms, each at the time that it was raised.
    pub false_raises: Vec<Episode>,
}

/// A raising, an escalation or a repeat.
struct Notice {
    alarm: String,
    is_raising: bool,
    moment: Sample,
}

/// Runs the rules over the events, and scores what the life cycle of alarms makes of their matches.
pub fn backtest_delivered(
    rules: &RuleSet,
    history: History<'_>,
    scoring: &Scoring,
) -> Result<Delivered, Error> {
    let target = Target::choose(rules, history.labels, scoring)?;
    let timeline = Timeline::whole(rules, &target, history, scoring)?;
    let notices = notices(&timeline, &target, &with_clearers(rules, &target)?);

    let truth = Truth::new(&timeline.labels);
    let stretch = |notice: &Notice| truth.stretch(notice.moment.entity, notice.moment.time_ms);
    let raisings = || notices.iter().filter(|notice| notice.is_raising);
    let right: HashSet<_> =
        notices.iter().filter(|it| stretch(it).is_some()).map(|it| &it.alarm).collect();
    let episode = |Notice { moment, .. }: &Notice| {
        let (start, entity) =
            (Timestamp::from_millis(moment.time_ms), timeline.entities.name(moment.entity));
        Episode { start, end: start, entity, first_alarm: Some(start) }
    };
    let false_raises =
        Vec::from_iter(raisings().filter(|it| !right.contains(&it.alarm)).map(episode));
    let labelled = Vec::from_iter(raisings().filter_map(stretch));
    let (found, missed): (Vec<_>, Vec<_>) =
        labels(&timeline, Moments::new(notices.iter().map(|notice| notice.moment)))
            .partition(|label| label.first_alarm.is_some());
    Ok(Delivered {
        alarms: raisings().count(),
        repeats: labelled.len() - HashSet::<_>::from_iter(&labelled).len(),
        score: Score::new(found.len(), false_raises.len(), timeline.labels.len()),
        delay: Delay::of(&found),
        missed,
        false_raises,
    })
}

/// The program of the target's rules, and of those that clear their alarms.
fn with_clearers(rules: &RuleSet, target: &Target) -> Result<Program, Error> {
    let plan = rules.program().rules();
    let raising = || plan.iter().filter(|it| it.raises_alarms() && target.names.contains(&it.name));
    if raising().next().is_none() {
        let names = listed(&target.names);
        return Err(Error::Invalid(format!("no alarm comes of {names}; add `@alarm(level=4)`")));
    }
    let clearers = raising().filter_map(|rule| rule.alarm.as_ref()?.cleared_by.clone());
    let names = target.names.iter().cloned().chain(clearers).collect();
    Ok(Target { names }.isolate(rules.program().clone()))
}

fn notices(timeline: &Timeline<'_>, target: &Target, program: &Program) -> Vec<Notice> {
    let mut options = Options::default();
    options.verdicts = true;
    let mut engine = Engine::new(program, &options);
    let mut alarms = AlarmRun::new(program, timeline.entities.field.as_deref());
    let (mut notices, mut latest) = (Vec::new(), 0);
    let listener = &mut |Update { identity, alarm, change, time, .. }: Update<u32>| {
        if let Change::Raised | Change::Escalated | Change::Repeated = change
            && target.names.contains(&identity.subject.rule)
        {
            let moment = Sample { time_ms: time.millis(), entity: alarm.detail };
            let is_raising = change == Change::Raised;
            notices.push(Notice { alarm: alarm.id.clone(), is_raising, moment });
        }
    };
    for (record, sample) in timeline.records() {
        let entity = |row: Row| {
            let near = sample.filter(|_| row.time >= record.time).unwrap_or(latest);
            let owner = timeline.entities.owner(&program.rules()[row.rule]);
            timeline.entities.of_row(&row, owner, timeline.samples[near as usize].entity)
        };
        alarms.begin(record, &mut engine);
        engine.handle(record, &mut |output| alarms.take(output, entity, listener));
        alarms.end(listener);
        latest = sample.unwrap_or(latest);
    }
    notices
}
