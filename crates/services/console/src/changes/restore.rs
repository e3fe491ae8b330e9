//! Restores versions that the log of changes has lost, from the checkpoints of the stages that run
//! them.

use portent_bus::{BusError, retry_while_unavailable};
use portent_proto::console::v1::ChangeOptions;
use portent_proto::control::v1::change::Kind;
use portent_proto::state::v1::{LocalState, SemanticState};
use portent_runtime::streams::{LOCAL_MATCHER, SEMANTIC};
use prost::Message;
use tonic::{Code, Result, Status};

use super::{Changes, Document, Index, rollout};
use crate::roles::Authorship;
use crate::status::with_timeout;

/// The note that is shown with a restored version in its document's history.
const RESTORED_NOTE: &str = "restored from a checkpoint, as NATS has lost it";

/// A version of a document, as found in a checkpoint.
struct RunningVersion {
    content: Kind,
    version: u64,
    /// Whether the version came from a watched file, and not through the API.
    from_file: bool,
}

impl RunningVersion {
    /// Whether this version should be restored: the log lacks it, and its document has not been
    /// changed since `since_ms`.
    fn is_lost(&self, index: &Index, since_ms: i64) -> bool {
        let latest = index.latest(&Document::of(&self.content)).map(|latest| &latest.version);
        latest.is_none_or(|it| it.number < self.version && it.time_ms < since_ms)
    }
}

impl Changes {
    /// Whether the checkpoints that [`Self::restore`] reads have reached `time_ms`.
    pub(crate) async fn are_checkpoints_past(&self, time_ms: i64) -> Result<bool, BusError> {
        let partition =
            retry_while_unavailable(|| rollout::most_advanced_partition(&self.platform)).await?;
        for stage in [SEMANTIC, LOCAL_MATCHER] {
            if self.platform.saved_until_ms(stage, partition).await? < time_ms {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The names of the documents for which a checkpoint holds a later version than the log does.
    pub(crate) async fn names_with_lost_versions(&self) -> Result<Vec<String>, BusError> {
        let mut running = self.running_versions().await?;
        self.catch_up().await?;
        running.retain(|it| it.is_lost(&self.index.borrow(), i64::MAX));
        Ok(running.iter().map(|it| Document::of(&it.content).to_string()).collect())
    }

    /// Stores the log's lost versions again, except for documents changed since `loss_ms`.
    pub(crate) async fn restore(&self, loss_ms: i64, author: &str) -> Result<()> {
        for running in with_timeout(self.running_versions()).await? {
            if !self.query(|index| Ok(running.is_lost(index, loss_ms))).await? {
                continue;
            }
            let options = ChangeOptions { note: RESTORED_NOTE.to_owned(), wait_ms: Some(0) };
            let by = Authorship { author: author.to_owned(), from_file: running.from_file };
            let allow = |index: &Index| {
                let is_lost = running.is_lost(index, loss_ms);
                is_lost.then_some(()).ok_or(Status::aborted("changed meanwhile"))
            };
            let content = running.content.clone();
            match self.commit_above(running.version, content, options, by, allow).await {
                Err(status) if status.code() != Code::Aborted => return Err(status),
                _ => {}
            }
        }
        Ok(())
    }

    /// The catalog and rule sets in the checkpoints of the partition that has the latest change.
    async fn running_versions(&self) -> Result<Vec<RunningVersion>, BusError> {
        let partition =
            retry_while_unavailable(|| rollout::most_advanced_partition(&self.platform)).await?;
        // Treat a damaged checkpoint as empty. The stage that owns it reports the damage.
        let saved =
            async |stage| self.platform.saved_state(stage, partition).await.unwrap_or_default();
        let catalog = SemanticState::decode(saved(SEMANTIC).await).unwrap_or_default().catalog;
        let rules = LocalState::decode(saved(LOCAL_MATCHER).await).unwrap_or_default().deployment;
        // The checkpoint does not say whether the catalog came from a file, so assume that it did
        // not. If it did, the task that watches the file deploys it again.
        let catalog = catalog.filter(|it| it.version > 0);
        let catalog = catalog.map(|it| RunningVersion {
            version: it.version,
            content: Kind::Catalog(it),
            from_file: false,
        });
        let sets = rules.unwrap_or_default().sets.into_iter().filter_map(|saved| {
            let set = saved.rule_set?;
            Some(RunningVersion {
                version: set.version,
                content: Kind::RuleSet(set),
                from_file: saved.from_file,
            })
        });
        Ok(catalog.into_iter().chain(sets).collect())
    }
}
