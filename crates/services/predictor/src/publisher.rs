//! Publishes a model's output as forecast reports and early warnings.

use std::collections::BTreeMap;

use portent_forecast::AttemptUpdate;
use portent_forecast::model::Notice;
use portent_proto::alarm::v1::{Alarm, TransitionLog, Warning, WarningState};
use portent_proto::forecast::v1::report::Kind;
use portent_proto::forecast::v1::{ForecastLog, Outcome, Report, Withdrawal};
use portent_proto::r#match::v1::{Match, MatchLog, Verdict, match_entry};
use portent_proto::progress::v1::{AnticipatedRule, Feeds, ProgressLog, Step};
use portent_proto::reading::v1::DeadLetter;
use portent_runtime::streams::{
    FORECASTS, MATCHES, PREDICTOR, PROGRESS, TRANSITIONS, predictor_partition_of,
};
use portent_runtime::{Outbox, PartitionInfo};

use crate::messages::forecast_message;

/// Publishes all output that one input message causes.
pub(crate) struct Publisher<'a> {
    partition_info: &'a PartitionInfo,
    /// The id of the input message, from which the outputs' ids are made.
    input_id: String,
    /// The number that ends the next output's id.
    next_number: usize,
    outbox: &'a mut Outbox,
}

/// What has been published about a rule's open attempts, kept in order to report their outcomes.
#[derive(Default)]
pub(crate) struct Published {
    /// The entity of each attempt that has a forecast, by attempt id.
    pub(crate) entities: BTreeMap<u64, String>,
    /// The early warnings that are still raised, by attempt id.
    pub(crate) warnings: BTreeMap<u64, Alarm>,
}

impl<'a> Publisher<'a> {
    pub(crate) fn new(
        partition_info: &'a PartitionInfo,
        input_id: String,
        outbox: &'a mut Outbox,
    ) -> Self {
        Self { partition_info, input_id, next_number: 0, outbox }
    }

    /// A new, unique id for an output. The letter `prefix` tells the kinds of output apart.
    fn next_id(&mut self, prefix: char) -> String {
        self.next_number += 1;
        format!("{prefix}{}-{}", self.input_id, self.next_number - 1)
    }

    pub(crate) fn send_match(&mut self, row: Match) {
        let row = Match { id: self.next_id('p'), ..row };
        self.send_to_alarm_sink(match_entry::Kind::Match(row));
    }

    pub(crate) fn send_to_alarm_sink(&mut self, entry: match_entry::Kind) {
        let log = MatchLog::of(PREDICTOR, None, entry);
        self.outbox.send(MATCHES.subject(self.partition_info.partition, PREDICTOR), &log);
    }

    /// Logs a failure, and makes a dead letter of it.
    pub(crate) fn report_fault(&mut self, reason: String) {
        tracing::error!("{reason}");
        let source = PREDICTOR.to_owned();
        self.outbox.reject(DeadLetter { reason, source, ..DeadLetter::default() });
    }

    /// Sends feeds to the partition that runs their rule set's cascade.
    pub(crate) fn send_feeds(&mut self, feeds: Feeds) {
        let PartitionInfo { partition, partitions, .. } = *self.partition_info;
        let target = predictor_partition_of(&feeds.rule_set, "", partitions);
        let subject = PROGRESS.subject(target, format_args!("{PREDICTOR}-{partition}"));
        self.outbox.send(subject, &ProgressLog { feeds: vec![feeds], ..ProgressLog::default() });
    }

    /// Publishes a model's forecast, outcome or withdrawal as a report, with an early warning if
    /// one is due. `step` is the rule's progress that caused the notice, or `None` if a timer or a
    /// withdrawal did.
    pub(crate) fn publish_notice(
        &mut self,
        notice: Notice,
        rule: &AnticipatedRule,
        step: Option<&Step>,
        sent: &mut Published,
    ) {
        let attempt = u64::from(notice.attempt);
        let time_ms = notice.time.millis();
        let id = self.next_id('f');
        let (kind, entity) = match notice.update {
            AttemptUpdate::Forecast(estimate) => {
                let entity = step.map(|step| step.entity.clone()).unwrap_or_default();
                sent.entities.insert(attempt, entity.clone());
                (Kind::Forecast(forecast_message(estimate, &rule.columns)), Some(entity))
            }
            AttemptUpdate::Outcome { fired } => {
                (Kind::Outcome(Outcome { fired }), sent.entities.remove(&attempt))
            }
            AttemptUpdate::Withdrawal(reason) => {
                let withdrawal = Withdrawal { reason: reason.to_owned() };
                (Kind::Withdrawal(withdrawal), sent.entities.get(&attempt).cloned())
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
        let partition = self.partition_info.partition;
        if let Some(alarm) =
            report.predicted.then(|| self.update_warning(&report, step, sent)).flatten()
        {
            let log = TransitionLog { alarms: vec![alarm], ..TransitionLog::default() };
            self.outbox.send(TRANSITIONS.subject(0, format_args!("{PREDICTOR}-{partition}")), &log);
        }
        let subject = format!("{}.{partition}", FORECASTS.name);
        self.outbox.send(subject, &ForecastLog { reports: vec![report] });
    }

    /// The update of an early warning that `report` causes, if any. A prediction raises a warning.
    /// The attempt's outcome or the forecast's withdrawal, whichever comes first, ends it.
    fn update_warning(
        &self,
        report: &Report,
        step: Option<&Step>,
        sent: &mut Published,
    ) -> Option<Alarm> {
        let id = format!("{}-{}", self.partition_info.installation, report.id);
        let time_ms = report.time_ms;
        let Some(Kind::Forecast(forecast)) = &report.kind else {
            let mut alarm = sent.warnings.remove(&report.attempt)?;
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
        sent.warnings.insert(report.attempt, alarm.clone());
        Some(alarm)
    }
}
