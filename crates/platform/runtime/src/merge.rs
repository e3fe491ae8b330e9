//! Merges the items that several partitions send into one order. Here a *sender* is one such
//! partition, a *stamp* is an event's time with a number that breaks ties, and a sender's
//! *watermark* is the stamp up to which it has sent everything.

use std::collections::BTreeMap;

use portent_proto::event::v1::Stamp;

/// Buffers items until no sender can send an earlier one.
pub struct Merge<T> {
    senders: usize,
    watermarks: BTreeMap<u32, Stamp>,
    /// The least of `watermarks`. Items up to this stamp can be released.
    watermark: Stamp,
    /// The buffered items. Those with equal stamps keep their order of arrival.
    buffered: BTreeMap<(Stamp, u64), T>,
    /// How many items have been added. This count orders items with equal stamps.
    added: u64,
}

/// The least of the watermarks. [`Stamp::START`] until every sender has sent one.
fn least(watermarks: &BTreeMap<u32, Stamp>, senders: usize) -> Stamp {
    let least = watermarks.values().min().filter(|_| watermarks.len() >= senders);
    least.copied().unwrap_or(Stamp::START)
}

impl<T> Merge<T> {
    /// If more items than this are waiting for a slow sender, the oldest are released early. The
    /// merge cannot stop reading instead, since the slow sender's messages come later in the same
    /// log.
    pub const MAX_BUFFERED: usize = 2_000_000;

    /// A merge of this many senders, with the watermarks that they have sent so far.
    pub fn new(senders: u32, watermarks: BTreeMap<u32, Stamp>) -> Self {
        let senders = senders as usize;
        let watermark = least(&watermarks, senders);
        Self { senders, watermarks, watermark, buffered: BTreeMap::new(), added: 0 }
    }

    /// Changes the number of senders, as after a repartition, and forgets their watermarks. The
    /// buffered items stay.
    pub fn restart(&mut self, senders: u32) {
        (self.senders, self.watermark) = (senders as usize, Stamp::START);
        self.watermarks.clear();
    }

    /// Buffers an item.
    pub fn add(&mut self, stamp: Stamp, item: T) {
        self.added += 1;
        self.buffered.insert((stamp, self.added), item);
    }

    /// Records that everything `sender` sends from now on has a stamp greater than `watermark`.
    pub fn advance_watermark(&mut self, sender: u32, watermark: Stamp) {
        let known = self.watermarks.entry(sender).or_insert(watermark);
        *known = watermark.max(*known);
        self.watermark = least(&self.watermarks, self.senders);
    }

    /// The stamp up to which every sender has sent everything.
    pub fn watermark(&self) -> Stamp {
        self.watermark
    }

    /// Removes the first item, if the watermark has reached it or the buffer is over its limit.
    pub fn release(&mut self) -> Option<(Stamp, T)> {
        let overflows = self.buffered.len() > Self::MAX_BUFFERED;
        let first = self.buffered.first_entry()?;
        let (stamp, _) = *first.key();
        if stamp > self.watermark {
            overflows.then(crate::telemetry::count_merge_overflow)?;
        }
        Some((stamp, first.remove()))
    }

    /// Each sender's watermark.
    pub fn watermarks(&self) -> &BTreeMap<u32, Stamp> {
        &self.watermarks
    }

    /// The buffered items, in order.
    pub fn buffered(&self) -> impl Iterator<Item = (Stamp, &T)> {
        self.buffered.iter().map(|((stamp, _), item)| (*stamp, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_wait_for_the_slowest_sender() {
        let at = |time_ms, number| Stamp { time_ms, number };
        let mut merge = Merge::new(2, BTreeMap::new());
        let released = |merge: &mut Merge<char>| {
            String::from_iter(std::iter::from_fn(|| Some(merge.release()?.1)))
        };
        merge.add(at(5, 2), 'b');
        merge.add(at(5, 2), 'c');
        merge.add(at(7, 4), 'e');
        merge.advance_watermark(0, at(7, 4));
        assert_eq!(released(&mut merge), "");
        merge.add(at(5, 1), 'a');
        merge.advance_watermark(1, at(5, 2));
        assert_eq!(released(&mut merge), "abc");
        merge.add(at(7, 3), 'd');
        merge.advance_watermark(1, at(7, 4));
        assert_eq!(released(&mut merge), "de");
    }
}
