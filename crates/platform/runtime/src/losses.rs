//! Reports messages that NATS had stored and no longer has.
//!
//! The process that notices a loss continues, and writes a dead letter about it. The console raises
//! the health condition from that letter, so the condition outlives the process.

use std::time::{Duration, SystemTime};

use portent_bus::BusResult;
use portent_proto::reading::v1::{DeadLetter, DeadLetterLog, Loss};
use prost::Message;

use crate::platform::{Platform, random_name};
use crate::streams::LOSSES;

/// Formats the period of a loss as `from TIME to TIME`, or `before TIME` if its start is unknown.
pub fn describe_loss_period(loss: &Loss) -> String {
    let time = |ms: i64| {
        let since_epoch = Duration::from_millis(ms.clamp(0, 1 << 46) as u64);
        humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + since_epoch)
    };
    match loss.from_ms {
        0 => format!("before {}", time(loss.to_ms)),
        from_ms => format!("from {} to {}", time(from_ms), time(loss.to_ms)),
    }
}

impl Platform {
    /// Describes a suspected loss in `stream`, of the input from `from_ms` until now. A `from_ms`
    /// of 0 means that the start is unknown.
    pub fn possible_loss(&self, stream: &str, from_ms: i64) -> Loss {
        Loss { stream: stream.to_owned(), from_ms, to_ms: self.clock().now_ms(), is_certain: false }
    }

    /// Logs a loss and writes its dead letter. `source` names who noticed it; `symptom` says how.
    pub async fn report_loss(&self, source: &str, symptom: &str, loss: Loss) -> BusResult<()> {
        let verb = if loss.is_certain { "is" } else { "may be" };
        let period = describe_loss_period(&loss);
        let reason =
            format!("{symptom}, so what came of input that was acknowledged {period} {verb} lost");
        tracing::error!(source, "{reason}");
        let letter = DeadLetter {
            id: format!("lost-{}", random_name()),
            time_ms: self.clock().now_ms(),
            reason,
            source: source.to_owned(),
            loss: Some(loss),
            ..DeadLetter::default()
        };
        let log = DeadLetterLog { letters: vec![letter] };
        self.append_once(LOSSES, log.encode_to_vec().into()).await
    }
}
