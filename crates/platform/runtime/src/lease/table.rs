//! Assigns partitions to replicas. There is no coordinator: each replica edits one shared table by
//! compare-and-set.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use portent_proto::state::v1::Leases;
use tokio::time::Instant;

/// A replica whose heartbeat counter does not change for this long loses its partitions.
pub(super) const LEASE_TIME: Duration = Duration::from_secs(5);

/// One replica's view of the lease table. It measures the other replicas' silence with its own
/// clock, so the replicas' clocks need not agree.
pub(super) struct LeaseMember {
    name: String,
    partitions: u32,
    /// Each replica's heartbeat counter, and when that value was first seen.
    last_heartbeats: BTreeMap<String, (u64, Instant)>,
    /// When this replica last found that NATS had lost the table.
    table_lost: Option<Instant>,
}

impl LeaseMember {
    pub(super) fn new(name: &str, partitions: u32) -> Self {
        let last_heartbeats = BTreeMap::new();
        Self { name: name.to_owned(), partitions, last_heartbeats, table_lost: None }
    }

    /// Restarts the timers for the other replicas' heartbeats. Called after a NATS outage, during
    /// which no replica could send any.
    pub(super) fn reset_heartbeat_timers(&mut self) {
        self.last_heartbeats.clear();
    }

    pub(super) fn owns(&self, table: &Leases, partition: u32) -> bool {
        table.owners.get(partition as usize) == Some(&self.name)
    }

    /// Reclaims a running partition that has no owner in the table. NATS has then lost the table,
    /// and perhaps the checkpoint, so this replica may hold the only copy of the state.
    pub(super) fn reclaim(&mut self, table: &mut Leases, partition: u32, now: Instant) {
        table.owners.resize(self.partitions as usize, String::new());
        if table.owners[partition as usize].is_empty() {
            table.owners[partition as usize].clone_from(&self.name);
            self.table_lost = Some(now);
        }
    }

    /// Increments this replica's heartbeat counter, claims or frees partitions to reach its fair
    /// number, and returns the partitions to run. A partition in `busy` is still running, and stays
    /// owned until its job has stopped.
    pub(super) fn renew(
        &mut self,
        table: &mut Leases,
        busy: &BTreeSet<u32>,
        leaving: bool,
        now: Instant,
    ) -> BTreeSet<u32> {
        *table.heartbeats.entry(self.name.clone()).or_default() += 1;
        self.remove_silent(table, now);
        let fair_count = if leaving { 0 } else { self.fair_count(table) };

        let all = 0..self.partitions;
        let (own, others): (Vec<_>, Vec<_>) = all.partition(|&p| self.owns(table, p));
        // If NATS has lost the table, take no free partition for `LEASE_TIME`, so that the other
        // replicas can reclaim theirs.
        let may_take = self.table_lost.is_none_or(|lost| now - lost > LEASE_TIME);
        let is_free = |p: &u32| may_take && table.owners[*p as usize].is_empty();
        let free = others.into_iter().filter(is_free);
        let wanted: BTreeSet<u32> = own.iter().copied().chain(free).take(fair_count).collect();
        for &partition in own.iter().filter(|partition| !busy.contains(partition)) {
            table.owners[partition as usize].clear();
        }
        for &partition in &wanted {
            table.owners[partition as usize].clone_from(&self.name);
        }
        if leaving && busy.is_empty() {
            table.heartbeats.remove(&self.name);
        }
        wanted
    }

    /// Removes the replicas that have been silent for [`LEASE_TIME`], and frees their partitions.
    fn remove_silent(&mut self, Leases { heartbeats, owners }: &mut Leases, now: Instant) {
        self.last_heartbeats.retain(|name, (beat, _)| heartbeats.get(name) == Some(beat));
        heartbeats.retain(|name, beat| {
            let (_, since) = self.last_heartbeats.entry(name.clone()).or_insert((*beat, now));
            *name == self.name || now - *since < LEASE_TIME
        });
        owners.resize(self.partitions as usize, String::new());
        owners.iter_mut().filter(|owner| !heartbeats.contains_key(*owner)).for_each(String::clear);
    }

    /// How many partitions this replica gets when they are divided evenly among the live replicas.
    fn fair_count(&self, table: &Leases) -> usize {
        let (partitions, members) = (self.partitions as usize, table.heartbeats.len());
        let rank = table.heartbeats.keys().take_while(|name| **name != self.name).count();
        partitions / members + usize::from(rank < partitions % members)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulated replicas that share one lease table. Their jobs stop as soon as they are told to.
    struct Cluster {
        table: Leases,
        members: Vec<(LeaseMember, BTreeSet<u32>)>,
        now: Instant,
    }

    impl Cluster {
        fn with_members(names: &[&str]) -> Self {
            let members = names.iter().map(|name| (LeaseMember::new(name, 16), BTreeSet::new()));
            Self { table: Leases::default(), members: members.collect(), now: Instant::now() }
        }

        /// Renews every member `count` times, a second apart. Returns how many partitions each
        /// runs.
        fn rounds(&mut self, count: usize) -> Vec<usize> {
            for _ in 0..count {
                self.now += Duration::from_secs(1);
                for index in 0..self.members.len() {
                    let (member, busy) = &mut self.members[index];
                    *busy = member.renew(&mut self.table, busy, false, self.now);
                    let all: Vec<_> = self.members.iter().flat_map(|(_, busy)| busy).collect();
                    assert_eq!(all.iter().collect::<BTreeSet<_>>().len(), all.len(), "run twice");
                }
            }
            self.members.iter().map(|(_, busy)| busy.len()).collect()
        }
    }

    #[test]
    fn partitions_are_shared_evenly() {
        assert_eq!(Cluster::with_members(&["a"]).rounds(1), [16]);
        assert_eq!(Cluster::with_members(&["c", "a", "b"]).rounds(4), [5, 6, 5]);
        let mut seven = Cluster::with_members(&["a", "b", "c", "d", "e", "f", "g"]);
        assert_eq!(seven.rounds(4), [3, 3, 2, 2, 2, 2, 2]);
    }

    #[test]
    fn a_silent_member_keeps_its_partitions_for_the_lease_time() {
        let mut cluster = Cluster::with_members(&["a", "b"]);
        cluster.rounds(4);
        cluster.members.pop();
        assert_eq!(cluster.rounds(5), [8]);
        assert_eq!(cluster.rounds(1), [16]);
    }

    #[test]
    fn a_leaving_member_frees_its_partitions_once_they_have_stopped() {
        let mut cluster = Cluster::with_members(&["a", "b"]);
        cluster.rounds(4);
        let (mut leaver, busy) = cluster.members.pop().unwrap();
        assert!(leaver.renew(&mut cluster.table, &busy, true, cluster.now).is_empty());
        assert_eq!(cluster.rounds(1), [8]);
        leaver.renew(&mut cluster.table, &BTreeSet::new(), true, cluster.now);
        assert_eq!(cluster.rounds(1), [16]);
    }

    #[test]
    fn each_replica_keeps_its_partitions_when_the_lease_table_is_lost() {
        let mut members = ["a", "b"].map(|name| LeaseMember::new(name, 2));
        let (mut table, now) = (Leases::default(), Instant::now());
        for (member, partition) in members.iter_mut().zip([1, 0]) {
            member.reclaim(&mut table, partition, now);
            let busy = BTreeSet::from([partition]);
            assert_eq!(member.renew(&mut table, &busy, false, now), busy);
        }
    }
}
