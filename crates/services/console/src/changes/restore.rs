//! Puts back the versions that the log of changes has lost, from the checkpoints that run with them.

use portent_bus::{BusError, persist};
use portent_proto::console::v1::ChangeOptions;
use portent_proto::control::v1::change::Kind;
use portent_proto::state::v1::{LocalState, SemanticState};
use portent_runtime::streams::{LOCAL_MATCHER, SEMANTIC};
use prost::Message;
use tonic::{Code, Status};

use super::{Changes, Document, Index, index, rollout};
use crate::roles::Authorship;
use crate::status::patiently;

const NOTE: &str = "restored from a checkpoint, as NATS has lost it";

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

    /// Stores each version that runs and is later than the log's. What has been changed since the
    /// loss stays as it is.
    pub(crate) async fn restore(&self, loss_ms: i64, author: &str) -> Result<(), Status> {
        for mut content in patiently(self.running()).await? {
            let (document, running) = (Document::of(&content), *index::number_of(&mut content));
            let is_lost = |index: &Index| {
                let latest = index.latest(&document).map(|latest| &latest.version);
                latest.is_none_or(|it| it.number < running && it.time_ms < loss_ms)
            };
            let from_file =
                |index: &Index| index.latest(&document).is_some_and(|it| it.version.from_file);
            let Some(from_file) = self.ask(|it| Ok(is_lost(it).then(|| from_file(it)))).await?
            else {
                continue;
            };
            let options = ChangeOptions { note: NOTE.to_owned(), wait_ms: Some(0) };
            let by = Authorship { author: author.to_owned(), from_file };
            let allow = |index: &Index| is_lost(index).then_some(()).ok_or(Status::aborted(""));
            match self.make_after(running, content, options, by, allow).await {
                Err(status) if status.code() != Code::Aborted => return Err(status),
                _ => {}
            }
        }
        Ok(())
    }

    /// The catalog and the rule sets of the partition that has come furthest.
    async fn running(&self) -> Result<Vec<Kind>, BusError> {
        let partition = persist(|| rollout::foremost_partition(&self.platform)).await?;
        // One that is damaged is its stage's to report, and has nothing to give.
        let saved =
            async |stage| self.platform.saved_state(stage, partition).await.unwrap_or_default();
        let catalog = SemanticState::decode(saved(SEMANTIC).await).unwrap_or_default().catalog;
        let rules = LocalState::decode(saved(LOCAL_MATCHER).await).unwrap_or_default().deployment;
        let sets = rules.unwrap_or_default().sets.into_iter().filter_map(|set| set.rule_set);
        let catalog = catalog.filter(|catalog| catalog.version > 0).map(Kind::Catalog);
        Ok(catalog.into_iter().chain(sets.map(Kind::RuleSet)).collect())
    }
}
