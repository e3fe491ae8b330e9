//! Keeps a partition's rules within their room, which is their part of the space for checkpoints.
//!
//! Checkpoints are stored in the NATS stream `blobs`. A quarter of it must stay free, and a
//! checkpoint is stored twice while it is being replaced, which leaves 12 parts in 32. Of these,
//! journals get 4, local rules get 4, rules that are partitioned by a key other than the entity get
//! 1, and rules that run in a single partition get 1. The other services get the last 2.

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
/// The local rules' part of the stream `blobs`, out of [`PARTS`].
const LOCAL_PARTS: u64 = 4;

/// A rule or an entity must hold more than about `1 / NOTABLE_DIVISOR` of the room to be preferred
/// for eviction.
const NOTABLE_DIVISOR: usize = 64;

/// The size of one rule's state.
struct RuleSize {
    /// The index of the rule's runner among the partition's runners.
    runner: usize,
    /// The index of the rule in that runner.
    rule: usize,
    bytes: usize,
    /// How many bytes the state may have grown since `bytes` was measured.
    growth_bytes: usize,
}

fn rule_sizes(runners: &[&mut Runner]) -> Vec<RuleSize> {
    let of_runner = |(runner, own): (usize, &&mut Runner)| {
        let size =
            move |(rule, (bytes, growth_bytes))| RuleSize { runner, rule, bytes, growth_bytes };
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

    /// Measures the rules' state if it may have outgrown the room, and then evicts until an eighth
    /// of the room is free.
    pub(crate) fn make_room(&mut self, room_bytes: usize, results: &mut Results) {
        let estimates = self.runners_mut().flat_map(|runner| runner.engine.size_estimates());
        let mut total: usize = estimates.map(|(bytes, growth_bytes)| bytes + growth_bytes).sum();
        if total <= room_bytes {
            return;
        }
        let mut runners = Vec::from_iter(self.runners_mut());
        let most_bytes = room_bytes / 8 * 7;
        let mut stale = rule_sizes(&runners);
        stale.sort_by_key(|size| Reverse(size.growth_bytes));
        for RuleSize { runner, rule, bytes, growth_bytes } in stale {
            total = total - bytes - growth_bytes + runners[runner].engine.estimate_size(rule);
            if total <= most_bytes {
                return;
            }
        }
        while evict_once(&mut runners, most_bytes, results) {}
    }
}

/// Evicts state from one rule. It prefers a rule of a shadow set, then a rule in which an entity is
/// over its share, and then the largest rule. Returns false if the rules already fit in
/// `most_bytes`.
fn evict_once(runners: &mut [&mut Runner], most_bytes: usize, results: &mut Results) -> bool {
    let rule_sizes = rule_sizes(runners);
    let total: usize = rule_sizes.iter().map(|size| size.bytes).sum();
    let Some(surplus @ 1..) = total.checked_sub(most_bytes) else { return false };
    let is_notable = |bytes: &usize| *bytes > most_bytes / NOTABLE_DIVISOR;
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
        // Measure all of the engine's rules again: those that share stores with this one may have
        // lost state too.
        (0..engine.size_estimates().count()).for_each(|rule| _ = engine.estimate_size(rule));
    });
    true
}
