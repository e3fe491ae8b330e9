//! Simulates devices' networks, which delay, batch, reorder and repeat messages.

use std::collections::BTreeMap;

use fastrand::Rng;
use portent_event::{Reading, Value};

/// One entity's readings of one instant, which travel together.
#[derive(Clone)]
pub(super) struct Message {
    /// Milliseconds from the simulation's start to when the message is sent. In the result of
    /// [`deliver`], to when it arrives.
    pub(super) after_ms: i64,
    pub(super) readings: Vec<(Reading, Vec<Value>)>,
}

impl Message {
    pub(super) fn entity(&self) -> &str {
        self.readings[0].0.entity.as_str()
    }
}

/// Sends each entity's messages over a random network of its own. Returns them in order of arrival.
pub(super) fn deliver(sent: &[Message], longest_ms: i64, rng: &mut Rng) -> Vec<Message> {
    let (mut networks, mut arrived) = (BTreeMap::new(), Vec::new());
    let span_ms = sent.iter().map(|message| message.after_ms).max().unwrap_or_default();
    for message in sent {
        // Do not delay events without an entity: the services restore order only within an entity.
        let longest_ms = if message.entity().is_empty() { 0 } else { longest_ms };
        let network = networks.entry(message.entity());
        let network = network.or_insert_with(|| Network::random(span_ms, longest_ms, rng));
        let delay_ms = network.delay_ms(message.after_ms, rng).min(longest_ms);
        let retry_ms = (rng.u8(..10) == 0).then(|| rng.i64(delay_ms..=longest_ms));
        for delay_ms in [delay_ms].into_iter().chain(retry_ms) {
            arrived.push(Message { after_ms: message.after_ms + delay_ms, ..message.clone() });
        }
    }
    arrived.sort_by_key(|message| message.after_ms);
    arrived
}

/// How one entity's messages are delayed.
enum Network {
    /// Every message arrives as it is sent.
    NoDelay,
    /// The device stores its readings, and uploads them once a period.
    Uploads { period_ms: i64, phase_ms: i64, is_newest_first: bool },
    /// Every message takes a random time, up to `max_delay_ms`.
    Jitter { max_delay_ms: i64 },
    /// One message in five takes a random time up to `max_delay_ms`. The rest are not delayed.
    Stragglers { max_delay_ms: i64 },
    /// The device is offline from `from_ms` to `to_ms`. The readings that it has stored arrive
    /// `wait_ms` after it is back.
    Tunnel { from_ms: i64, to_ms: i64, wait_ms: i64 },
    /// The delay rises to `peak_ms` at `peak_at_ms` and falls again, as in a queue that builds up
    /// and drains.
    Congested { peak_at_ms: i64, peak_ms: i64 },
}

impl Network {
    /// Picks a random network, for messages sent over `span_ms` and delayed by up to `longest_ms`.
    fn random(span_ms: i64, longest_ms: i64, rng: &mut Rng) -> Self {
        let (at_ms, length_ms) = (rng.i64(0..=span_ms), rng.i64(0..=longest_ms));
        match rng.u8(..9) {
            0 => Self::NoDelay,
            1..=3 => {
                let period_ms = length_ms.min(span_ms) + 1;
                let (phase_ms, is_newest_first) = (rng.i64(0..period_ms), rng.bool());
                Self::Uploads { period_ms, phase_ms, is_newest_first }
            }
            4 => Self::Jitter { max_delay_ms: length_ms },
            5 => Self::Stragglers { max_delay_ms: longest_ms },
            6 | 7 => {
                let wait_ms = if rng.bool() { rng.i64(0..=longest_ms) } else { 0 };
                Self::Tunnel { from_ms: at_ms, to_ms: at_ms + length_ms.min(span_ms), wait_ms }
            }
            _ => Self::Congested { peak_at_ms: at_ms, peak_ms: length_ms },
        }
    }

    fn delay_ms(&self, sent_ms: i64, rng: &mut Rng) -> i64 {
        match *self {
            Self::Uploads { period_ms, phase_ms, is_newest_first } => {
                let stored_ms = (phase_ms - sent_ms).rem_euclid(period_ms);
                stored_ms + i64::from(is_newest_first) * stored_ms / 20
            }
            Self::Jitter { max_delay_ms } => rng.i64(0..=max_delay_ms),
            Self::Stragglers { max_delay_ms } if rng.u8(..5) == 0 => rng.i64(0..=max_delay_ms),
            Self::Tunnel { from_ms, to_ms, wait_ms } if (from_ms..to_ms).contains(&sent_ms) => {
                to_ms + wait_ms - sent_ms
            }
            Self::Congested { peak_at_ms, peak_ms } => {
                (peak_ms - (sent_ms - peak_at_ms).abs() * 3 / 5).max(0)
            }
            _ => 0,
        }
    }
}
