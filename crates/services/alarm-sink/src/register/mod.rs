//! The register: the one stage that sees every partition's alarm updates. It adds serial numbers,
//! entities' attributes and the ids of floods (bursts of one rule's alarms), and writes the audit
//! trail.

mod floods;
mod shelved_alarms;

use std::sync::LazyLock;

use anyhow::Context;
use bytes::Bytes;
use opentelemetry::metrics::Gauge;
use portent_catalog::Catalog;
use portent_proto::alarm::v1::{Alarm, AlarmLog, AlarmState, Change, TransitionLog};
use portent_proto::state::v1::RegisterState;
use portent_proto::text_of;
use portent_runtime::streams::{ALARMS, REGISTER, TRANSITIONS, partition_of};
use portent_runtime::{OpenAlarms, Outbox, Stage, StageError, StageInput, StageSpec, telemetry};
use prost::Message;

use self::floods::FloodDetector;
use self::shelved_alarms::ShelvedAlarms;
use crate::inventory;

pub(crate) const STAGE: StageSpec = StageSpec {
    name: REGISTER,
    input: |partition| TRANSITIONS.partition(partition),
    open: |_, saved| Ok(Box::new(Register::open(saved)?)),
    repartition,
};

static OPEN_ALARMS_GAUGE: LazyLock<Gauge<u64>> = LazyLock::new(|| {
    let about = "Alarms that are not closed, and early warnings that are still active";
    telemetry::meter().u64_gauge("portent.alarm.open").with_description(about).build()
});

struct Register {
    /// The serial number given to the latest update.
    serial: u64,
    /// The open alarms. They need no limit here, as each partition's `lifecycle` stage has one.
    open: OpenAlarms,
    floods: FloodDetector,
    shelved_alarms: ShelvedAlarms,
    catalog: Catalog,
    catalog_source: String,
}

/// Recomputes each open alarm's partition, to which the console sends operators' actions.
fn repartition(saved: Vec<Bytes>, partitions: u32) -> anyhow::Result<Vec<Vec<u8>>> {
    let mut state = RegisterState::decode(saved.into_iter().next().unwrap_or_default())?;
    for alarm in state.open.iter_mut().filter(|alarm| alarm.warning.is_none()) {
        alarm.partition = partition_of(&alarm.shard, partitions);
    }
    Ok(vec![state.encode_to_vec()])
}

fn parse_catalog(source: &str) -> anyhow::Result<Catalog> {
    let parsed = (!source.is_empty()).then(|| Catalog::parse(source)).transpose();
    Ok(parsed.context("this release cannot read the catalog")?.unwrap_or_default())
}

impl Register {
    fn open(saved: Bytes) -> anyhow::Result<Self> {
        let mut saved = RegisterState::decode(saved)?;
        let open = OpenAlarms::restore(&mut saved);
        let mut shelved_alarms = ShelvedAlarms::default();
        OPEN_ALARMS_GAUGE.record(open.iter().len() as u64, &[]);
        open.iter().for_each(|alarm| shelved_alarms.update(alarm));
        let RegisterState { serial, rates, catalog: catalog_source, .. } = saved;
        let floods = FloodDetector::restore(rates);
        let catalog = parse_catalog(&catalog_source)?;
        Ok(Self { serial, open, floods, shelved_alarms, catalog, catalog_source })
    }

    /// Fills in the fields that only the register knows: serial number, attributes, flood id and so
    /// on. The attributes, the flood and whether an early warning is shelved are decided at an
    /// alarm's first update, so that all its updates go to the same destinations.
    fn complete(&mut self, alarm: &mut Alarm, stored_ms: i64) {
        self.serial += 1;
        alarm.serial = self.serial;
        let before = self.open.get(alarm.thread_id());
        if alarm.warning.is_some() {
            let shelved = before.map_or_else(|| self.shelved_alarms.covers(alarm), Alarm::is_quiet);
            alarm.warning.iter_mut().for_each(|warning| warning.shelved = shelved);
        }
        if let Some(before) = before {
            (alarm.attributes, alarm.flood) = (before.attributes.clone(), before.flood.clone());
            alarm.end_revision = before.end_revision;
        } else {
            if !alarm.entity.is_empty() {
                let attributes = self.catalog.attributes_of(&alarm.entity);
                alarm.attributes =
                    attributes.map(|(name, value)| (name.to_owned(), text_of(value))).collect();
            }
            if alarm.is_firing() {
                alarm.flood = self.floods.note_raised(alarm, stored_ms);
            }
        }
        let change = alarm.update.as_ref().map(|update| update.change());
        let is_correction = matches!(change, Some(Change::Corrected | Change::Cancelled));
        if alarm.is_firing() {
            alarm.end_revision = 0;
        } else if matches!(alarm.state(), AlarmState::Cleared | AlarmState::Closed)
            && (alarm.end_revision == 0 || is_correction)
        {
            alarm.end_revision = alarm.revision;
        }
    }
}

impl Stage for Register {
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError> {
        let TransitionLog { mut alarms, mut catalogs, mut inventories } =
            TransitionLog::decode(input.payload.clone())?;
        if let Some(latest) = catalogs.pop() {
            self.catalog = parse_catalog(&latest.source)?;
            self.catalog_source = latest.source;
        }
        self.floods.advance(input.stored_ms);
        if let Some(latest) = inventories.pop() {
            alarms.extend(inventory::close_missing(&self.open, latest, &alarms, input.stored_ms));
        }
        let count = alarms.len();
        for mut alarm in alarms {
            self.complete(&mut alarm, input.stored_ms);
            outbox.send(format!("{}.all", ALARMS.name), &AlarmLog { alarms: vec![alarm.clone()] });
            self.shelved_alarms.update(&alarm);
            self.open.apply(alarm);
        }
        OPEN_ALARMS_GAUGE.record(self.open.iter().len() as u64, &[]);
        Ok(count)
    }

    fn save(&self) -> Vec<u8> {
        let state = RegisterState {
            serial: self.serial,
            rates: self.floods.save(),
            catalog: self.catalog_source.clone(),
            ..self.open.save()
        };
        state.encode_to_vec()
    }
}

impl Drop for Register {
    /// Zeroes the gauge of open alarms, which the replica that takes over reports from now on.
    fn drop(&mut self) {
        OPEN_ALARMS_GAUGE.record(0, &[]);
    }
}

#[cfg(test)]
mod tests {
    use portent_proto::alarm::v1::{Update, Warning, WarningState};

    use super::*;

    /// Restores a register from `saved`, gives it one message, and saves it again. Returns the
    /// updates that it stores.
    fn handle(saved: &mut Bytes, log: TransitionLog) -> Vec<Alarm> {
        let mut register = Register::open(saved.clone()).unwrap();
        let mut outbox = Outbox::default();
        let input = StageInput { payload: log.encode_to_vec().into(), ..StageInput::default() };
        register.handle(&input, &mut outbox).unwrap();
        *saved = register.save().into();
        outbox.drain().flat_map(|(_, log)| AlarmLog::decode(log).unwrap().alarms).collect()
    }

    /// Passes one update through the register, and returns it as it is stored.
    fn complete(saved: &mut Bytes, alarm: Alarm) -> Alarm {
        handle(saved, TransitionLog { alarms: vec![alarm], ..TransitionLog::default() }).remove(0)
    }

    /// An update of the alarm with the id "a".
    fn update(revision: u32, change: Change, state: AlarmState) -> Alarm {
        let (id, entity, sensor) = ("a".to_owned(), "T1".to_owned(), "AAA8".to_owned());
        let update = Some(Update { change: change.into(), ..Update::default() });
        Alarm { id, entity, sensor, revision, update, state: state.into(), ..Alarm::default() }
    }

    #[test]
    fn an_alarm_that_its_partition_no_longer_has_is_closed() {
        let saved = &mut Bytes::new();
        let first = update(1, Change::Raised, AlarmState::Raised);
        let raised = |id: &str, partition| Alarm { id: id.to_owned(), partition, ..first.clone() };
        let alarms = vec![raised("kept", 0), raised("lost", 0), raised("elsewhere", 1)];
        handle(saved, TransitionLog { alarms, ..TransitionLog::default() });
        let alarms = vec![raised("new", 0)];
        let inventories = vec![inventory::from_ids(0, ["kept"].into_iter())];
        let sent = handle(saved, TransitionLog { alarms, inventories, ..TransitionLog::default() });
        let lines = sent.iter().map(|it| format!("{} {} {}", it.id, it.revision, it.change_name()));
        assert_eq!(Vec::from_iter(lines), ["new 1 raised", "lost 2 closed"]);
    }

    #[test]
    fn an_early_warning_that_begins_while_its_alarm_is_shelved_stays_silent_to_its_end() {
        let saved = &mut Bytes::new();
        let is_delivered = |saved: &mut Bytes, entity: &str, sensor: &str, state: WarningState| {
            let (id, state) = (format!("{entity}{sensor}"), state.into());
            let warning = Some(Warning { id, state, ..Warning::default() });
            let (entity, sensor) = (entity.to_owned(), sensor.to_owned());
            !complete(saved, Alarm { entity, sensor, warning, ..Alarm::default() }).is_quiet()
        };
        assert!(is_delivered(saved, "T1", "AAA8", WarningState::Raised));
        complete(saved, update(1, Change::Shelved, AlarmState::Shelved));
        assert!(is_delivered(saved, "T1", "AAA8", WarningState::Withdrawn));
        let all = [("T1", "AAA8"), ("T1", ""), ("T1", "AAA1"), ("T2", "AAA8")];
        let delivered =
            all.map(|(entity, sensor)| is_delivered(saved, entity, sensor, WarningState::Raised));
        assert_eq!(delivered, [false, false, true, true]);
        complete(saved, update(2, Change::Unshelved, AlarmState::Raised));
        assert!(!is_delivered(saved, "T1", "AAA8", WarningState::Confirmed));
        assert!(is_delivered(saved, "T1", "AAA8", WarningState::Raised));
    }

    #[test]
    fn an_alarm_is_listed_once_even_if_it_ends_several_times() {
        let (saved, mut trail) = (&mut Bytes::new(), Vec::new());
        for (change, state, expected) in [
            (Change::Raised, AlarmState::Raised, 1),
            (Change::Cleared, AlarmState::Cleared, 2),
            (Change::Acknowledged, AlarmState::Closed, 2),
            (Change::Corrected, AlarmState::Acknowledged, 4),
            (Change::Cleared, AlarmState::Closed, 5),
            (Change::Cancelled, AlarmState::Closed, 6),
        ] {
            let revision = trail.len() as u32 + 1;
            let alarm = Alarm { amended: revision > 3, ..update(revision, change, state) };
            trail.push(complete(saved, alarm));
            let open = &Register::open(saved.clone()).unwrap().open;
            let listed = trail.iter().filter(|it| open.listed_revision(it) == it.revision);
            assert_eq!(Vec::from_iter(listed.map(|it| it.revision)), [expected]);
        }
    }
}
