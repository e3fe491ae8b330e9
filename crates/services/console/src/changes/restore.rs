//! Puts back the versions that the log of changes has lost, from the checkpoints that run with them.

use portent_bus::{BusError, persist};
use portent_proto::console::v1::ChangeOptions;
use portent_proto::control::v1::change::Kind;
use portent_proto::state::v1::{LocalState, SemanticState};
use portent_runtime::streams::{LOCAL_MATCHER, SEMANTIC};
use prost::Message;
use tonic::{Code, Status};

use super::{Changes, Document, Index, rollout};
use crate::roles::Authorship;
use crate::status::patiently;

const NOTE: &str = "restored from a checkpoint, as NATS has lost it";

/// A version as a checkpoint has it.
struct Running {
    content: Kind,
    version: u64,
    from_file: bool,
}

impl Running {
    /// Whether the log lacks it, and has no change of its document since a time.
    fn is_lost(&self, index: &Index, since_ms: i64) -> bool {
        let latest = index.latest(&Document::of(&self.content)).map(|latest| &latest.version);
        latest.is_none_or(|it| it.number < self.version && it.time_ms < since_ms)
    }
}

impl Changes {
    /// Whether the checkpoints that [`Self::restore`] reads have come as far as a time.
    pub(crate) async fn are_checkpoints_past(&self, time_ms: i64) -> Result<bool, BusError> {
        let partition = persist(|| rollout::foremost_partition(&self.platform)).await?;
        for stage in [SEMANTIC, LOCAL_MATCHER] {
            if self.platform.saved_until_ms(stage, partition).await? < time_ms {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The names of the documents that run in a later version than the log's.
    pub(crate) async fn lost_documents(&self) -> Result<Vec<String>, BusError> {
        let mut running = self.running().await?;
        self.catch_up().await?;
        running.retain(|it| it.is_lost(&self.index.borrow(), i64::MAX));
        Ok(running.iter().map(|it| Document::of(&it.content).to_string()).collect())
    }

    /// Stores those versions again. What has been changed since the loss stays as it is.
    pub(crate) async fn restore(&self, loss_ms: i64, author: &str) -> Result<(), Status> {
        for running in patiently(self.running()).await? {
            if !self.ask(|index| Ok(running.is_lost(index, loss_ms))).await? {
                continue;
            }
            let options = ChangeOptions { note: NOTE.to_owned(), wait_ms: Some(0) };
            let by = Authorship { author: author.to_owned(), from_file: running.from_file };
            let allow = |index: &Index| {
                running
                    .is_lost(index, loss_ms)
                    .then_some(())
                    .ok_or(Status::aborted("changed meanwhile"))
            };
            match self
                .make_after(running.version, running.content.clone(), options, by, allow)
                .await
            {
                Err(status) if status.code() != Code::Aborted => return Err(status),
                _ => {}
            }
        }
        Ok(())
    }

    /// The catalog and the rule sets of the partition that has come furthest.
    async fn running(&self) -> Result<Vec<Running>, BusError> {
        let partition = persist(|| rollout::foremost_partition(&self.platform)).await?;
        // One that is damaged is its stage's to report, and has nothing to give.
        let saved =
            async |stage| self.platform.saved_state(stage, partition).await.unwrap_or_default();
        let catalog = SemanticState::decode(saved(SEMANTIC).await).unwrap_or_default().catalog;
        let rules = LocalState::decode(saved(LOCAL_MATCHER).await).unwrap_or_default().deployment;
        // A catalog's file takes it over by itself.
        let catalog = catalog.filter(|it| it.version > 0);
        let catalog = catalog.map(|it| Running {
            version: it.version,
            content: Kind::Catalog(it),
            from_file: false,
        });
        let sets = rules.unwrap_or_default().sets.into_iter().filter_map(|saved| {
            let set = saved.rule_set?;
            Some(Running {
                version: set.version,
                content: Kind::RuleSet(set),
                from_file: saved.from_file,
            })
        });
        Ok(catalog.into_iter().chain(sets).collect())
    }
}
