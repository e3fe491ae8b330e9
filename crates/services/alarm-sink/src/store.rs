//! The stage that turns matches into alarms.

use portent_proto::alarm::v1::{Alarm, AlarmLog};
use portent_proto::r#match::v1::{Match, MatchLog};
use portent_runtime::streams::{ALARMS, MATCHES};
use portent_runtime::{Input, Outbox, Platform, Stage, StageError, StageSpec};
use prost::Message;

use crate::NAME;

const MAX_LEVEL: u32 = 6;

struct Store {
    installation: String,
    subject: String,
}

pub(crate) async fn serve(platform: Platform) -> anyhow::Result<()> {
    let input = |partition| MATCHES.partition(partition);
    let spec = StageSpec { name: NAME, partitions: platform.partitions(), input };
    let installation = platform.installation().to_owned();
    let open = move |partition, _| {
        let subject = format!("{}.{partition}", ALARMS.name);
        Ok(Store { installation: installation.clone(), subject })
    };
    platform.run_stage(spec, open).await
}

impl Store {
    fn alarm(&self, row: Match) -> Option<Alarm> {
        let signal = row.alarm.filter(|_| !row.retraction)?;
        Some(Alarm {
            id: format!("{}-{}", self.installation, row.id),
            time_ms: row.time_ms,
            entity: row.entity,
            sensor: signal.sensor,
            quantity: signal.quantity,
            level: signal.level.min(MAX_LEVEL),
            rule_set: row.rule_set,
            rule_set_version: row.rule_set_version,
            rule: row.rule,
            fields: row.fields,
            warning: None,
        })
    }
}

impl Stage for Store {
    fn handle(&mut self, input: &Input, outbox: &mut Outbox) -> Result<usize, StageError> {
        let matches = Vec::from_iter(MatchLog::decode(input.payload.clone())?.into_matches());
        let count = matches.len();
        let alarms: Vec<_> = matches.into_iter().filter_map(|row| self.alarm(row)).collect();
        if !alarms.is_empty() {
            outbox.send(self.subject.clone(), &AlarmLog { alarms });
        }
        Ok(count)
    }

    fn save(&self) -> Vec<u8> {
        Vec::new()
    }
}
