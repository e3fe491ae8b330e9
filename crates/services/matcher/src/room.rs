//! Keeps a partition's rules within their room, which is their part of the space for checkpoints.
//!
//! Checkpoints are stored twice while they are replaced, and a quarter of `blobs` must stay free.
//! That leaves them 12 parts in 32. Journals get 4, local rules 4, rules that are divided by
//! another key 1, and undivided rules 1. The other stages get the last 2.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use portent_plan::Site;
use portent_proto::is_shadow;
use portent_runtime::streams::{LOCAL_MATCHER, partition_of};

use crate::deployment::Deployment;
use crate::partition_id::PartitionId;
use crate::results::Results;
use crate::runner::Runner;

/// The stream `blobs` is divided into this many parts, as the module's header describes.
const PARTS: u64 = 32;
/// How many of those parts the local rules get.
const LOCAL_PARTS: u64 = 4;

/// A rule or an entity that holds less than the room divided by this is not singled out for
/// eviction.
const NOTABLE_ONE_IN: usize = 64;

/// The size of one rule's state. The rule is given by its runner's index and its index there.
struct RuleSize {
    runner: usize,
    rule: usize,
    bytes: usize,
    /// How much the state may have grown since it was measured.
    gain: usize,
}

fn rule_sizes(runners: &[&mut Runner]) -> Vec<RuleSize> {
    let of_runner = |(runner, own): (usize, &&mut Runner)| {
        let size = move |(rule, (bytes, gain))| RuleSize { runner, rule, bytes, gain };
        Vec::from_iter(own.engine.size_estimates().enumerate().map(size))
    };
    runners.iter().enumerate().flat_map(of_runner).collect()
}

impl Deployment {
    /// This partition's room. `None` until a change has given the size limit of `blobs`.
    pub(crate) fn room_bytes(&self) -> Option<usize> {
        let PartitionId { stage, partition, partitions } = self.partition_id;
        let part = Some(self.blobs_bytes).filter(|it| *it > 0)? / PARTS;
        let bytes = if stage == LOCAL_MATCHER {
            LOCAL_PARTS * part / u64::from(partitions)
        } else {
            let undivided = self.sets.iter().filter(|(_, set)| set.has_site(&Site::Single));
            let homes = undivided.map(|(name, _)| partition_of(name, partitions));
            let homes = BTreeSet::from_iter(homes);
            let as_single_target = homes.contains(&partition).then(|| part / homes.len() as u64);
            part / u64::from(partitions) + as_single_target.unwrap_or(0)
        };
        Some(bytes.try_into().unwrap_or(usize::MAX))
    }

    /// Tells each runner how much state the other runners hold.
    pub(crate) fn update_sizes(&mut self) {
        let total: usize = self.runners_mut().map(|runner| runner.state_bytes()).sum();
        self.runners_mut().for_each(|runner| runner.others_bytes = total - runner.state_bytes());
    }

    /// Measures the rules if they may have outgrown the room, and evicts until an eighth of it is
    /// free.
    pub(crate) fn make_room(&mut self, room_bytes: usize, results: &mut Results) {
        let estimates = self.runners_mut().flat_map(|runner| runner.engine.size_estimates());
        let mut total: usize = estimates.map(|(bytes, gain)| bytes + gain).sum();
        if total <= room_bytes {
            return;
        }
        let mut runners = Vec::from_iter(self.runners_mut());
        let most_bytes = room_bytes / 8 * 7;
        let mut stale = rule_sizes(&runners);
        stale.sort_by_key(|size| Reverse(size.gain));
        for RuleSize { runner, rule, bytes, gain } in stale {
            total = total - bytes - gain + runners[runner].engine.estimate_size(rule);
            if total <= most_bytes {
                return;
            }
        }
        while evict_once(&mut runners, most_bytes, results) {}
    }
}

/// Evicts from one rule: one of a shadow set, or else one with an entity over its share, or else
/// the largest. Returns false if the rules already fit in `most_bytes`.
fn evict_once(runners: &mut [&mut Runner], most_bytes: usize, results: &mut Results) -> bool {
    let rule_sizes = rule_sizes(runners);
    let total: usize = rule_sizes.iter().map(|size| size.bytes).sum();
    let Some(surplus @ 1..) = total.checked_sub(most_bytes) else { return false };
    let is_notable = |bytes: &usize| *bytes > most_bytes / NOTABLE_ONE_IN;
    let rank = |&RuleSize { runner, rule, bytes, .. }: &RuleSize| {
        let own = Some(&*runners[runner]).filter(|_| is_notable(&bytes));
        let is_draft = own.is_some_and(|it| is_shadow(it.reporter.rule_set()));
        let over_share = own.map(|it| it.engine.bytes_over_share(rule)).filter(is_notable);
        (is_draft, over_share, bytes, runner, rule)
    };
    let Some((_, over_share, bytes, runner, rule)) = rule_sizes.iter().map(rank).max() else {
        return false;
    };
    let kept_bytes = bytes - surplus.min(over_share.unwrap_or(bytes.div_ceil(4)));
    runners[runner].between_messages(results, |engine, _, sink| {
        engine.shrink(rule, kept_bytes, sink);
        // Rules that share stores with this one may have lost state too.
        (0..engine.size_estimates().count()).for_each(|rule| _ = engine.estimate_size(rule));
    });
    true
}
