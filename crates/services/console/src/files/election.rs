//! Decides which edition (the contents of the watched files at one moment) is deployed while
//! replicas have different ones. Each replica that has the chosen edition regularly sends a
//! *keep-alive*, by incrementing the shared counter `FileEditions::heartbeat`.
//!
//! Files carry no version, so a replica that lags looks just like one that has been rolled back. An
//! edition that has never been seen is chosen at once. One that was replaced earlier needs evidence
//! that it is wanted again: its files have been rewritten, or it has long been the only edition.

use std::time::Duration;

use portent_bus::{BusError, KvEntry};
use portent_proto::state::v1::FileEditions;
use portent_runtime::{Platform, now_ms};
use prost::Message;

/// The time between two rounds of the election. In each round, a replica rereads its files.
pub(super) const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// How many replaced editions are remembered.
const MAX_EARLIER_EDITIONS: usize = 256;

/// After this long without a keep-alive, assume that no replica has the chosen edition.
const KEEP_ALIVE_TIMEOUT: Duration = POLL_INTERVAL.saturating_mul(5);

/// After this long without a keep-alive, an older edition is chosen even if its files were not
/// rewritten. This covers a Kubernetes rollout that was undone halfway. The timeout is longer than
/// Kubernetes takes to update a ConfigMap or to replace a pod.
pub(super) const OLD_EDITION_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The election's result for one replica's edition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EditionStatus {
    Chosen,
    /// A different edition is chosen, and another replica has it or had it moments ago.
    Outvoted,
    /// No replica has the chosen edition any more, but this replica's edition was replaced earlier,
    /// and there is no evidence yet that it is wanted again.
    Stale,
}

/// One replica's part in choosing the edition to deploy.
pub(super) struct Election {
    /// The `FileEditions` that all replicas share: the chosen edition, and those that it replaced.
    entry: KvEntry,
    /// The digest of this replica's edition, if it was the chosen one in the last round. If this
    /// replica's files then change, the change is real and not lag, so it is chosen at once.
    last_chosen: Option<u64>,
    /// The chosen edition's digest and keep-alive counter as last read, and how long they have been
    /// unchanged. That time is counted in rounds, so that an outage of NATS does not add to it.
    last_keep_alive: Option<((u64, u64), Duration)>,
}

impl Election {
    pub(super) fn new(platform: &Platform, name: &str) -> Self {
        let entry = platform.kv_entry(&format!("files.{name}"));
        Self { entry, last_chosen: None, last_keep_alive: None }
    }

    /// Reads the shared entry. If it is missing or damaged, any edition may be chosen.
    async fn read(&mut self) -> Result<FileEditions, BusError> {
        Ok(FileEditions::decode(self.entry.read().await?.unwrap_or_default()).unwrap_or_default())
    }

    /// Runs one round for this replica's edition, and sends a keep-alive if it is `Chosen`. After
    /// any other result the caller must wait a [`POLL_INTERVAL`], since time is counted in rounds.
    pub(super) async fn run_round(
        &mut self,
        digest: u64,
        written_ms: i64,
    ) -> Result<EditionStatus, BusError> {
        loop {
            let mut editions = self.read().await?;
            let outcome = self.decide(&editions, digest, written_ms);
            if outcome != EditionStatus::Chosen {
                self.last_chosen = None;
                return Ok(outcome);
            }
            if editions.present != digest {
                editions.earlier.retain(|earlier| *earlier != digest);
                editions.earlier.push(editions.present);
                editions
                    .earlier
                    .drain(..editions.earlier.len().saturating_sub(MAX_EARLIER_EDITIONS));
                (editions.present, editions.since_ms) = (digest, now_ms());
            }
            editions.heartbeat += 1;
            match self.entry.write(editions.encode_to_vec().into()).await {
                Err(BusError::Conflict) => {}
                written => {
                    self.last_chosen = Some(digest);
                    return written.map(|()| EditionStatus::Chosen);
                }
            }
        }
    }

    /// Decides the status of this replica's edition from the shared entry. Call this exactly once
    /// per round, as it also counts the rounds since the last keep-alive.
    fn decide(&mut self, editions: &FileEditions, digest: u64, written_ms: i64) -> EditionStatus {
        let keep_alive = (editions.present, editions.heartbeat);
        let before = self.last_keep_alive.filter(|(last, _)| *last == keep_alive);
        let unchanged_for =
            before.map_or(Duration::ZERO, |(_, unchanged_for)| unchanged_for + POLL_INTERVAL);
        self.last_keep_alive = Some((keep_alive, unchanged_for));
        let has_changed_here = self.last_chosen == Some(editions.present);
        let is_rewritten = written_ms > editions.since_ms;
        if has_changed_here || !editions.earlier.contains(&digest) {
            EditionStatus::Chosen
        } else if unchanged_for < KEEP_ALIVE_TIMEOUT {
            EditionStatus::Outvoted
        } else if is_rewritten || unchanged_for >= OLD_EDITION_TIMEOUT {
            EditionStatus::Chosen
        } else {
            EditionStatus::Stale
        }
    }
}

#[cfg(test)]
mod tests {
    use super::EditionStatus::{Chosen, Outvoted, Stale};
    use super::*;
    use crate::testing::installation;

    const OLD_DIGEST: u64 = 1;
    const NEW_DIGEST: u64 = 2;
    /// A file modification time that is before any election.
    const LONG_AGO: i64 = 0;
    /// A file modification time that is after every election.
    const JUST_NOW: i64 = i64::MAX;

    /// Sets up two replicas in mid-rollout: the first has the old edition, and the second has the
    /// new edition, which is chosen.
    async fn rollout() -> (Platform, Election, Election) {
        let (platform, _) = installation().await;
        let [mut old, mut new] = [(); 2].map(|()| Election::new(&platform, "rules"));
        assert_eq!(old.run_round(OLD_DIGEST, LONG_AGO).await, Ok(Chosen));
        assert_eq!(new.run_round(NEW_DIGEST, LONG_AGO).await, Ok(Chosen));
        assert_eq!(old.run_round(OLD_DIGEST, LONG_AGO).await, Ok(Outvoted));
        (platform, old, new)
    }

    /// How long it takes for the old edition to be chosen, and its status just before that.
    async fn time_until_chosen(
        replica: &mut Election,
        written_ms: i64,
    ) -> (Duration, EditionStatus) {
        let mut waited = Duration::ZERO;
        let mut last = Chosen;
        while let outcome @ (Outvoted | Stale) =
            replica.run_round(OLD_DIGEST, written_ms).await.unwrap()
        {
            (waited, last) = (waited + POLL_INTERVAL, outcome);
        }
        (waited, last)
    }

    #[tokio::test(start_paused = true)]
    async fn an_old_edition_is_never_chosen_while_a_replica_has_the_new_one() {
        let (platform, mut old, mut new) = rollout().await;
        let mut replacement = Election::new(&platform, "rules");
        for _ in 0..2 * OLD_EDITION_TIMEOUT.as_secs() / POLL_INTERVAL.as_secs() {
            assert_eq!(new.run_round(NEW_DIGEST, LONG_AGO).await, Ok(Chosen));
            assert_eq!(old.run_round(OLD_DIGEST, LONG_AGO).await, Ok(Outvoted));
            assert_eq!(replacement.run_round(OLD_DIGEST, JUST_NOW).await, Ok(Outvoted));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_old_edition_with_unchanged_files_is_chosen_only_after_a_long_wait() {
        let (platform, ..) = rollout().await;
        let mut restarted = Election::new(&platform, "rules");
        assert_eq!(time_until_chosen(&mut restarted, LONG_AGO).await, (OLD_EDITION_TIMEOUT, Stale));
    }

    #[tokio::test(start_paused = true)]
    async fn a_rollback_is_chosen_at_once_in_a_running_replica_and_after_a_timeout_in_a_new_one() {
        let (platform, _, mut new) = rollout().await;
        assert_eq!(new.run_round(OLD_DIGEST, LONG_AGO).await, Ok(Chosen));
        assert_eq!(new.run_round(NEW_DIGEST, LONG_AGO).await, Ok(Chosen));

        let mut successor = Election::new(&platform, "rules");
        assert_eq!(
            time_until_chosen(&mut successor, JUST_NOW).await,
            (KEEP_ALIVE_TIMEOUT, Outvoted)
        );
    }
}
