//! Selects the alarm updates that one destination is sent: those that pass its route (its
//! configured filter), and none on the replay clock unless it asks for them.

use std::sync::Arc;

use portent_proto::alarm::v1::Alarm;
use portent_runtime::{CLOCK, Platform};

use crate::destination::Destination;

pub(super) struct UpdateFilter {
    destination: Arc<Destination>,
    /// Whether the installation runs on the replay clock. `None` until ingest first starts, which
    /// is before any alarm.
    is_replay: Option<bool>,
}

impl UpdateFilter {
    pub(super) fn new(destination: Arc<Destination>) -> Self {
        Self { destination, is_replay: None }
    }

    /// Reads whether the installation runs on the replay clock, if that is still unknown. The
    /// setting exists once any alarm does, so call this after reading alarms and before filtering
    /// them.
    pub(super) async fn load_clock_setting(&mut self, platform: &Platform) -> anyhow::Result<()> {
        if self.is_replay.is_none() {
            self.is_replay = platform.setting(CLOCK).await?.map(|clock| clock == "replay");
            if self.skips_replay() {
                let hint = "replayed alarms are sent only with --notify-on-replay";
                tracing::warn!(destination = self.destination.name, "{hint}");
            }
        }
        Ok(())
    }

    /// Whether nothing is sent, because the replay clock is on and `--notify-on-replay` is not.
    fn skips_replay(&self) -> bool {
        self.is_replay == Some(true) && !self.destination.notifies_on_replay
    }

    /// Whether the alarm passes the destination's route. Always false if [`Self::skips_replay`] is
    /// true.
    fn selects(&self, alarm: &Alarm) -> bool {
        !self.skips_replay() && self.destination.route.accepts(alarm)
    }

    /// Whether this update is to be sent to the destination.
    pub(super) fn wants(&self, update: &Alarm) -> bool {
        !update.is_quiet() && self.selects(update)
    }

    /// Whether the alarm is firing at this destination, and so must be resent periodically to keep
    /// the destination from marking it as resolved.
    pub(super) fn needs_reminder(&self, alarm: &Alarm) -> bool {
        alarm.is_firing() && self.selects(alarm)
    }
}
