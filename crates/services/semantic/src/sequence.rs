//! Drops the readings whose sequence numbers their sender has used before. On the replay clock it
//! also gives the remaining readings their stamps, which order all events.
//!
//! Every partition is told the first and last number of every batch, even if it gets none of the
//! readings, so all partitions number the events in the same way.

use std::collections::BTreeMap;

use portent_event::{Reading, Timestamp};
use portent_proto::event::v1::{Clock, Stamp};
use portent_proto::reading::v1::ReadingBatch;
use portent_proto::state::v1::{FormerNumbers, Sender};
use portent_runtime::streams::partition_of;

/// The most senders that are remembered. Beyond this, the one quiet for longest is forgotten.
const MAX_SENDERS: usize = 1_000;

/// A checkpoint of format 1 lacks a sender's latest reading time. That time is then assumed to be
/// this long after the sender's last arrival.
const ASSUMED_LEAD_MS: i64 = 60_000;

/// The sequence numbers that each sender has used, and the replay clock's position.
#[derive(Default)]
pub(crate) struct Sequencer {
    pub(crate) senders: BTreeMap<String, Sender>,
    /// On the replay clock, the stamp of the last reading of any partition.
    pub(crate) watermark: Option<Stamp>,
}

/// How to number the readings of one batch, and which are retries.
pub(crate) struct BatchNumbering {
    /// The highest number that the sender had used before this batch. `None` if the batch names no
    /// sender.
    used: Option<u64>,
    /// For each earlier repartition, the sender's last number in each of the old partitions.
    former: Vec<FormerNumbers>,
    /// On the replay clock: the watermark before this batch, and the sender's number that
    /// corresponds to that watermark. The batch's readings are numbered on from there.
    replay_origin: Option<(Stamp, u64)>,
}

impl Sequencer {
    /// Starts the replay clock at the batch's first reading, if it has not started yet. Returns
    /// whether this batch started it.
    pub(crate) fn start(&mut self, batch: &ReadingBatch) -> bool {
        let first =
            batch.first.filter(|_| batch.clock() == Clock::Replay && self.watermark.is_none());
        self.watermark = self.watermark.or(first.map(|first| Stamp { number: 0, ..first }));
        first.is_some()
    }

    /// Records a batch's sequence numbers, and returns how to number its readings. `dated` has
    /// those of the batch's readings whose times came from the sender.
    pub(crate) fn accept<'r>(
        &mut self,
        batch: &ReadingBatch,
        dated: impl Iterator<Item = &'r Reading>,
    ) -> BatchNumbering {
        let is_live = batch.clock() != Clock::Replay && !batch.sender.is_empty();
        let latest_ms = is_live.then(|| self.detect_restart(&batch.sender, dated));
        let (first, last) = (batch.first.unwrap_or_default(), batch.last.unwrap_or_default());
        let former =
            self.senders.get(&batch.sender).map(|it| it.former.clone()).unwrap_or_default();
        let used =
            (!batch.sender.is_empty()).then(|| self.record_sender(batch, last.number, latest_ms));
        let start = used.unwrap_or(0).max(first.number.saturating_sub(1));
        let before = self.watermark.filter(|_| batch.clock() == Clock::Replay);
        if let Some(before) = before.filter(|_| last.number > start) {
            let number = before.number.saturating_add(last.number - start);
            self.watermark = Some(Stamp { time_ms: before.time_ms.max(last.time_ms), number });
        }
        BatchNumbering { used, former, replay_origin: before.map(|before| (before, start)) }
    }

    /// Forgets a sender whose numbering has restarted. That shows as an already used number on a
    /// reading that is dated later than all of the sender's earlier readings. Returns the sender's
    /// latest reading time, including the `dated` readings.
    fn detect_restart<'r>(&mut self, name: &str, dated: impl Iterator<Item = &'r Reading>) -> i64 {
        let sender = self.senders.get(name);
        let known_ms = sender.map_or(i64::MIN, latest_ms);
        let (mut latest_ms, mut has_restarted) = (known_ms, false);
        for reading in dated.filter(|reading| reading.time.millis() > known_ms) {
            latest_ms = latest_ms.max(reading.time.millis());
            has_restarted |= sender.is_some_and(|it| is_used(reading, it.last_number, &it.former));
        }
        if has_restarted {
            self.senders.remove(name);
        }
        latest_ms
    }

    /// Records that a batch's sender has used the numbers up to `number`. Returns the highest
    /// number that it had used before.
    fn record_sender(&mut self, batch: &ReadingBatch, number: u64, latest_ms: Option<i64>) -> u64 {
        if self.senders.len() >= MAX_SENDERS && !self.senders.contains_key(&batch.sender) {
            let quietest = self.senders.iter().min_by_key(|(_, sender)| sender.arrival_ms);
            self.senders.remove(&quietest.map(|(name, _)| name.clone()).unwrap_or_default());
        }
        let sender = self.senders.entry(batch.sender.clone()).or_default();
        (sender.arrival_ms, sender.latest_ms) = (batch.arrival_ms, latest_ms);
        let used = sender.last_number;
        sender.last_number = used.max(number);
        sender.former.retain(|former| former.by_partition.iter().any(|last| *last > number));
        used
    }
}

/// An upper bound on the times of the readings that a sender has sent.
pub(crate) fn latest_ms(sender: &Sender) -> i64 {
    sender.latest_ms.unwrap_or(sender.arrival_ms.saturating_add(ASSUMED_LEAD_MS))
}

/// Whether the sender has already used a reading's number: it is at most `last_number`, or at most
/// the last number that its entity's partition had seen before a repartition.
#[inline]
fn is_used(reading: &Reading, last_number: u64, former: &[FormerNumbers]) -> bool {
    let was_used = |FormerNumbers { by_partition }: &FormerNumbers| {
        let partition = partition_of(reading.entity.as_str(), by_partition.len() as u32);
        reading.number <= by_partition[partition as usize]
    };
    reading.number <= last_number || former.iter().any(was_used)
}

impl BatchNumbering {
    /// The reading with its final number and time. `None` if it is a retry.
    #[inline]
    pub(crate) fn renumber(&self, reading: &Reading) -> Option<Reading> {
        if self.used.is_some_and(|used| is_used(reading, used, &self.former)) {
            return None;
        }
        let mut renumbered = reading.clone();
        if let Some((before, start)) = self.replay_origin {
            renumbered.number = before.number.saturating_add(reading.number.saturating_sub(start));
            // Move an event that is older than the replay clock (`before`) up to that clock's time,
            // as `portent run` does.
            renumbered.time = reading.time.max(Timestamp::from_millis(before.time_ms));
        }
        Some(renumbered)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;

    /// Sends readings with these sequence numbers, each dated at ten times its number. Returns the
    /// final time and number of each reading that is not dropped as a retry.
    fn send(
        sequencer: &mut Sequencer,
        sender: &str,
        numbers: RangeInclusive<u64>,
    ) -> Vec<(i64, u64)> {
        let stamp = |number: u64| Stamp { time_ms: 10 * number as i64, number };
        let batch = ReadingBatch {
            clock: Clock::Replay.into(),
            sender: sender.to_owned(),
            first: Some(stamp(*numbers.start())),
            last: Some(stamp(*numbers.end())),
            ..ReadingBatch::default()
        };
        sequencer.start(&batch);
        let numbering = sequencer.accept(&batch, std::iter::empty());
        let renumber = |number| {
            let mut reading = Reading::tick(stamp(number).time());
            reading.number = number;
            numbering.renumber(&reading).map(|it| (it.time.millis(), it.number))
        };
        numbers.filter_map(renumber).collect()
    }

    #[test]
    fn a_retry_is_dropped_even_if_it_is_split_into_different_batches() {
        let sequencer = &mut Sequencer::default();
        assert_eq!(send(sequencer, "a", 1..=2), [(10, 1), (20, 2)]);
        assert_eq!(send(sequencer, "a", 1..=1), []);
        assert_eq!(send(sequencer, "a", 2..=3), [(30, 3)]);
        assert_eq!(sequencer.watermark, Some(Stamp { time_ms: 30, number: 3 }));
    }

    #[test]
    fn after_a_repartition_a_retry_delivers_only_the_readings_that_an_old_partition_missed() {
        use portent_proto::state::v1::SemanticState;
        use prost::Message;

        let saved = [4, 2].map(|last_number| {
            let senders = [("a".to_owned(), Sender { last_number, ..Sender::default() })].into();
            SemanticState { senders, ..SemanticState::default() }.encode_to_vec().into()
        });
        let target = crate::repartition::repartition(saved.into(), 1).unwrap().remove(0);
        let senders = SemanticState::decode(&*target).unwrap().senders;
        let mut sequencer = Sequencer { senders, watermark: None };
        let last = Some(Stamp { time_ms: 0, number: 4 });
        let batch = ReadingBatch { sender: "a".to_owned(), last, ..ReadingBatch::default() };
        let numbering = sequencer.accept(&batch, std::iter::empty());
        let is_new = |(partition, number)| {
            let mut names = (0..).map(|it| format!("T{it}"));
            let mut reading = Reading::default();
            reading.entity =
                names.find(|it| partition_of(it, 2) == partition).unwrap().as_str().into();
            reading.number = number;
            numbering.renumber(&reading).is_some()
        };
        assert_eq!([(0, 1), (1, 2), (0, 3), (1, 4)].map(is_new), [false, false, false, true]);
        assert_eq!(sequencer.senders["a"].former, []);
    }

    #[test]
    fn on_the_live_clock_restarted_numbering_is_not_mistaken_for_a_retry() {
        let mut sequencer = Sequencer::default();
        let mut is_new = |(number, time_ms)| {
            let mut reading = Reading::tick(Timestamp::from_millis(time_ms));
            reading.number = number;
            let (stamp, sender) = (Some(Stamp::of(&reading)), "a".to_owned());
            let batch = ReadingBatch { sender, first: stamp, last: stamp, ..Default::default() };
            sequencer.accept(&batch, [&reading].into_iter()).renumber(&reading).is_some()
        };
        let first_run = [(1, 30), (2, 20), (1, 30), (2, 20)].map(&mut is_new);
        assert_eq!(first_run, [true, true, false, false]);
        let restarted = [(1, 40), (1, 40), (2, 25), (2, 25)].map(&mut is_new);
        assert_eq!(restarted, [true, false, true, false]);
    }

    #[test]
    fn a_second_senders_readings_are_numbered_after_those_of_the_first() {
        let sequencer = &mut Sequencer::default();
        send(sequencer, "a", 1..=2);
        assert_eq!(send(sequencer, "b", 1..=3), [(20, 3), (20, 4), (30, 5)]);
    }
}
