//! Keeps a partition's rules within their part of the room for checkpoints.
//!
//! Checkpoints are stored twice while they are replaced, and a quarter of `blobs` is to stay free.
//! That leaves them 12 parts in 32. Journals have 4, local rules 4, rules that are divided by
//! another key 1, and undivided ones 1. The other stages have the last 2.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use portent_plan::Site;
use portent_proto::is_shadow;
use portent_runtime::streams::{LOCAL_MATCHER, partition_of};

use crate::deployment::Deployment;
use crate::results::Results;
use crate::runner::Runner;

const PARTS: u64 = 32;
const LOCAL_PARTS: u64 = 4;

/// What holds under one part in this many of the room is not worth singling out.
const NOTABLE_ONE_IN: usize = 64;

/// A rule, by the position of its runner and its number there.
struct Holder {
    runner: usize,
    rule: usize,
    bytes: usize,
    /// What it may have gained since it was weighed.
    gain: usize,
}

fn holders(runners: &[&mut Runner]) -> Vec<Holder> {
    let of_runner = |(runner, own): (usize, &&mut Runner)| {
        let holder = move |(rule, (bytes, gain))| Holder { runner, rule, bytes, gain };
        Vec::from_iter(own.engine.weights().enumerate().map(holder))
    };
    runners.iter().enumerate().flat_map(of_runner).collect()
}

impl Deployment {
    /// `None` until a change has told of the stream's limit.
    pub(crate) fn room_bytes(&self) -> Option<usize> {
        let (place, part) = (self.place(), Some(self.blobs_bytes).filter(|it| *it > 0)? / PARTS);
        let bytes = if place.stage == LOCAL_MATCHER {
            LOCAL_PARTS * part / u64::from(place.partitions)
        } else {
            let undivided = self.sets.iter().filter(|(_, set)| set.has_site(&Site::Single));
            let homes = undivided.map(|(name, _)| partition_of(name, place.partitions));
            let homes = BTreeSet::from_iter(homes);
            let as_home = homes.contains(&place.partition).then(|| part / homes.len() as u64);
            part / u64::from(place.partitions) + as_home.unwrap_or(0)
        };
        Some(bytes.try_into().unwrap_or(usize::MAX))
    }

    /// Tells each runner what the others weigh.
    pub(crate) fn note_weights(&mut self) {
        let total: usize = self.runners_mut().map(|runner| runner.weight()).sum();
        self.runners_mut().for_each(|runner| runner.others_bytes = total - runner.weight());
    }

    /// Weighs the rules if they may have outgrown the room, and leaves an eighth of it free.
    pub(crate) fn make_room(&mut self, room_bytes: usize, results: &mut Results) {
        let weights = self.runners_mut().flat_map(|runner| runner.engine.weights());
        let mut total: usize = weights.map(|(bytes, gain)| bytes + gain).sum();
        if total <= room_bytes {
            return;
        }
        let (mut runners, most_bytes) = (Vec::from_iter(self.runners_mut()), room_bytes / 8 * 7);
        let mut doubtful = holders(&runners);
        doubtful.sort_by_key(|holder| Reverse(holder.gain));
        for Holder { runner, rule, bytes, gain } in doubtful {
            total = total - bytes - gain + runners[runner].engine.weigh(rule);
            if total <= most_bytes {
                return;
            }
        }
        while take_back(&mut runners, most_bytes, results) {}
    }
}

/// Takes from a draft in shadow, or else from an entity that is over its share, or else from the
/// rule that holds most. Returns false if the rules fit.
fn take_back(runners: &mut [&mut Runner], most_bytes: usize, results: &mut Results) -> bool {
    let holders = holders(runners);
    let total: usize = holders.iter().map(|holder| holder.bytes).sum();
    let Some(surplus @ 1..) = total.checked_sub(most_bytes) else { return false };
    let is_notable = |bytes: &usize| *bytes > most_bytes / NOTABLE_ONE_IN;
    let rank = |&Holder { runner, rule, bytes, .. }: &Holder| {
        let own = Some(&*runners[runner]).filter(|_| is_notable(&bytes));
        let is_draft = own.is_some_and(|it| is_shadow(it.reporter.rule_set()));
        let over_share = own.map(|it| it.engine.bytes_over_share(rule)).filter(is_notable);
        (is_draft, over_share, bytes, runner, rule)
    };
    let Some((_, over_share, bytes, runner, rule)) = holders.iter().map(rank).max() else {
        return false;
    };
    let kept_bytes = bytes - surplus.min(over_share.unwrap_or(bytes.div_ceil(4)));
    runners[runner].between_messages(results, |engine, _, sink| {
        engine.shrink(rule, kept_bytes, sink);
        // The rules that it is tied to may have lost state too.
        (0..engine.weights().count()).for_each(|rule| _ = engine.weigh(rule));
    });
    true
}
