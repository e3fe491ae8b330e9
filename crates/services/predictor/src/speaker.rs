//! Turns what a model says into reports and early warnings.

use std::collections::BTreeMap;

use portent_forecast::News;
use portent_forecast::model::Notice;
use portent_proto::alarm::v1::{Alarm, TransitionLog, Warning, WarningState};
use portent_proto::forecast::v1::report::Kind;
use portent_proto::forecast::v1::{Forecast, ForecastLog, Outcome, Report, Withdrawal};
use portent_proto::r#match::v1::{Match, MatchLog, Verdict, match_entry};
use portent_proto::progress::v1::{AnticipatedRule, Feeds, ProgressLog, Step};
use portent_proto::reading::v1::DeadLetter;
use portent_runtime::streams::{
    FORECASTS, MATCHES, PREDICTOR, PROGRESS, TRANSITIONS, predictor_of,
};
use portent_runtime::{Outbox, Place};

/// Sends all that comes of one input message.
pub(crate) struct Speaker<'a> {
    place: &'a Place,
    input_id: String,
    sent: usize,
    outbox: &'a mut Outbox,
}

/// What has been said of a rule's open attempts, and must be said again when they end.
#[derive(Default)]
pub(crate) struct Said {
    pub(crate) entities: BTreeMap<u64, String>,
    pub(crate) warnings: BTreeMap<u64, Alarm>,
}

impl<'a> Speaker<'a> {
    pub(crate) fn new(place: &'a Place, input_id: String, outbox: &'a mut Outbox) -> Self {
        Self { place, input_id, sent: 0, outbox }
    }

    fn next_id(&mut self, stream: char) -> String {
        self.sent += 1;
        format!("{stream}{}-{}", self.input_id, self.sent - 1)
    }

    pub(crate) fn send_match(&mut self, row: Match) {
        let row = Match { id: self.next_id('p'), ..row };
        self.tell_sink(match_entry::Kind::Match(row));
    }

    pub(crate) fn tell_sink(&mut self, entry: match_entry::Kind) {
        let log = MatchLog::of(PREDICTOR, None, entry);
        self.outbox.send(MATCHES.subject(self.place.partition, PREDICTOR), &log);
    }

    pub(crate) fn reject(&mut self, reason: String) {
        tracing::error!("{reason}");
        self.outbox.reject(DeadLetter {
            reason,
            source: PREDICTOR.to_owned(),
            ..DeadLetter::default()
        });
    }

    /// Sends to the partition that runs the set's rules that read predictions.
    pub(crate) fn feed(&mut self, feeds: Feeds) {
        let target = predictor_of(&feeds.rule_set, "", self.place.partitions);
        let subject =
            PROGRESS.subject(target, format_args!("{PREDICTOR}-{}", self.place.partition));
        self.outbox.send(subject, &ProgressLog { feeds: vec![feeds], ..ProgressLog::default() });
    }

    /// `step` is the one that the model was given, if any.
    pub(crate) fn say(
        &mut self,
        notice: Notice,
        rule: &AnticipatedRule,
        step: Option<&Step>,
        said: &mut Said,
    ) {
        let (attempt, time_ms) = (u64::from(notice.attempt), notice.time.millis());
        let id = self.next_id('f');
        let (kind, entity) = match notice.news {
            News::Forecast(estimate) => {
                let entity = step.map(|step| step.entity.clone()).unwrap_or_default();
                said.entities.insert(attempt, entity.clone());
                (Kind::Forecast(Forecast::of(estimate, &rule.columns)), Some(entity))
            }
            News::Outcome { fired } => {
                (Kind::Outcome(Outcome { fired }), said.entities.remove(&attempt))
            }
            News::Withdrawal(reason) => {
                let withdrawal = Withdrawal { reason: reason.to_owned() };
                (Kind::Withdrawal(withdrawal), said.entities.get(&attempt).cloned())
            }
        };
        let report = Report {
            id,
            rule_set: rule.rule_set.clone(),
            rule_set_version: rule.rule_set_version,
            rule: rule.name.clone(),
            time_ms,
            entity: entity.unwrap_or_default(),
            attempt,
            predicted: notice.predicted,
            kind: Some(kind),
        };
        if let Some(alarm) = report.predicted.then(|| self.warning(&report, step, said)).flatten() {
            let subject =
                TRANSITIONS.subject(0, format_args!("{PREDICTOR}-{}", self.place.partition));
            self.outbox
                .send(subject, &TransitionLog { alarms: vec![alarm], ..TransitionLog::default() });
        }
        let subject = format!("{}.{}", FORECASTS.name, self.place.partition);
        self.outbox.send(subject, &ForecastLog { reports: vec![report] });
    }

    /// A prediction raises a warning. Its outcome or its withdrawal, whichever is first, ends it.
    fn warning(&self, report: &Report, step: Option<&Step>, said: &mut Said) -> Option<Alarm> {
        let (id, time_ms) = (format!("{}-{}", self.place.installation, report.id), report.time_ms);
        let Some(Kind::Forecast(forecast)) = &report.kind else {
            let mut alarm = said.warnings.remove(&report.attempt)?;
            let fired = matches!(report.kind, Some(Kind::Outcome(Outcome { fired: true })));
            let state = if fired { WarningState::Confirmed } else { WarningState::Withdrawn };
            alarm.warning.as_mut()?.set_state(state);
            return Some(Alarm { id, time_ms, ..alarm });
        };
        let signal =
            step?.alarm.clone().filter(|signal| signal.verdict() != Verdict::Unspecified)?;
        let warning = Warning {
            id: id.clone(),
            state: WarningState::Raised.into(),
            probability: forecast.probability,
            earliest_ms: forecast.earliest_ms,
            latest_ms: forecast.latest_ms,
            shelved: false,
        };
        let alarm = Alarm {
            id,
            time_ms,
            entity: report.entity.clone(),
            sensor: signal.sensor,
            quantity: signal.quantity,
            level: signal.level,
            rule_set: report.rule_set.clone(),
            rule_set_version: report.rule_set_version,
            rule: report.rule.clone(),
            fields: forecast.fields.clone(),
            warning: Some(warning),
            key: signal.key,
            ..Alarm::default()
        };
        said.warnings.insert(report.attempt, alarm.clone());
        Some(alarm)
    }
}
