//! Scores the alarms that the alarm sink would deliver, rather than the matches behind them.

use hashbrown::HashSet;
use portent_alarm::{Board, Change, Match, Update};
use portent_engine::{Engine, Output};
use portent_epl::Program;
use portent_event::Timestamp;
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
    /// A label is found if an alarm is raised or escalated within it. An alarm is false if it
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

/// A raising or an escalation.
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
    let plan = rules.program().plan();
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
    let (mut engine, mut board) = (Engine::new(program, &Default::default()), Board::default());
    let (mut notices, mut matches, mut latest) = (Vec::new(), 0_u64, 0);
    let listener = &mut |Update { alarm, change, time, .. }: Update<u32>| {
        if let Change::Raised | Change::Escalated { .. } = change {
            let moment = Sample { time_ms: time.millis(), entity: alarm.detail };
            let is_raising = change == Change::Raised;
            notices.push(Notice { alarm: alarm.id.clone(), is_raising, moment });
        }
    };
    for (record, sample) in timeline.records() {
        engine.handle(record, &mut |output| {
            let Output::Match(row) = output else { return };
            let rule = &program.plan()[row.rule];
            let Some(mut signal) = rule.alarm.as_ref().map(|it| it.signal(row.values)) else {
                return;
            };
            signal.verdict = signal.verdict.filter(|_| target.names.contains(&rule.name));
            let near = sample.filter(|_| row.time >= record.time).unwrap_or(latest);
            let (owner, likely) = (timeline.entities.owner(rule), timeline.samples[near as usize]);
            matches += 1;
            board.advance(row.time, listener);
            let row = Match {
                id: matches.to_string(),
                time: row.time,
                rule: rule.name.clone(),
                entity: timeline.entities.name_in(&row, owner, likely.entity),
                signal,
                detail: timeline.entities.of_row(&row, owner, likely.entity),
                ..Match::default()
            };
            board.handle_match(row, listener);
        });
        board.advance(record.time, listener);
        latest = sample.unwrap_or(latest);
    }
    notices
}
