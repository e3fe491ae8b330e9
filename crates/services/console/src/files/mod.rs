//! Keeps rule sets and the catalog in sync with files, such as those of a mounted ConfigMap.

mod edition;
mod election;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use opentelemetry::KeyValue;
use portent_proto::console::v1::*;
use portent_runtime::health::{HealthCondition, Indicator};
use portent_runtime::telemetry::meter;
use tokio::time::sleep;
use tonic::{Code, Result};

use self::edition::{Edition, EditionFile, WatchedPath};
use self::election::{EditionStatus, Election, OLD_EDITION_TIMEOUT, POLL_INTERVAL};
use crate::changes::{Document, Index};
use crate::options::WatchedFiles;
use crate::replica::Console;
use crate::roles::Authorship;
use crate::status::from_bus;

/// Files change one by one, so a new [`Edition`] is used only if it is unchanged after this long.
const DEBOUNCE: Duration = Duration::from_millis(200);

/// Follows the files until shutdown. Every replica runs this.
pub(crate) async fn follow(console: Arc<Console>) -> anyhow::Result<()> {
    let WatchedFiles { rules_dir, catalog_file } = console.options.files.clone();
    let paths = [catalog_file.map(WatchedPath::Catalog), rules_dir.map(WatchedPath::Rules)];
    let followers =
        paths.into_iter().flatten().map(|it| FileFollower::new(console.clone(), it).run());
    console.platform.shutdown().run_until_cancelled(join_all(followers)).await;
    Ok(())
}

/// Polls the folder of rules or the catalog's file, and deploys what changes.
struct FileFollower {
    console: Arc<Console>,
    watched: WatchedPath,
    election: Election,
    /// Each file as it was last applied, with the version number that its document had just before.
    applied: BTreeMap<Document, (EditionFile, u64)>,
    /// The raised health condition of each file or folder that cannot be deployed.
    faults: BTreeMap<PathBuf, Indicator>,
}

/// The options and authorship for a change that comes from a file. Such a change does not wait to
/// take effect, since there is no caller to answer.
fn file_change_options() -> (Option<ChangeOptions>, Authorship) {
    let options = ChangeOptions { wait_ms: Some(0), ..ChangeOptions::default() };
    (Some(options), Authorship { author: String::new(), from_file: true })
}

impl FileFollower {
    fn new(console: Arc<Console>, watched: WatchedPath) -> Self {
        let election = Election::new(&console.platform, watched.name());
        Self { console, watched, election, applied: BTreeMap::new(), faults: BTreeMap::new() }
    }

    async fn run(mut self) {
        let path = self.watched.path().to_owned();
        let mut last_digest = None;
        loop {
            match self.watched.read() {
                // Report the error, but keep the rule sets. Treating an unreadable folder as empty
                // would remove them.
                Err(unreadable) => {
                    self.applied.clear();
                    self.set_fault(&path, Some(unreadable.to_string()));
                }
                Ok(edition) if last_digest.replace(edition.digest) != Some(edition.digest) => {
                    sleep(DEBOUNCE).await;
                    continue;
                }
                Ok(edition) => {
                    if let Err(status) = self.deploy_all(&edition).await {
                        self.applied.clear();
                        self.set_fault(&path, Some(status.message().to_owned()));
                    }
                }
            }
            self.record_fault_count();
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Runs an election round, and returns whether this edition is chosen. If not, forgets what was
    /// applied. Call this before each change, as another edition may have been chosen meanwhile.
    async fn is_chosen(&mut self, edition: &Edition) -> Result<bool> {
        let outcome =
            self.election.run_round(edition.digest, edition.written_ms).await.map_err(from_bus)?;
        if outcome != EditionStatus::Chosen {
            let path = self.watched.path().to_owned();
            let minutes = OLD_EDITION_TIMEOUT.as_secs() / 60;
            self.applied.clear();
            self.faults.retain(|faulty, _| *faulty == path);
            let fault = format!(
                "it is older than what runs, and counts only once no replica has had the newer \
                 for {minutes} min; to roll back sooner, write it again"
            );
            self.set_fault(&path, (outcome == EditionStatus::Stale).then_some(fault));
        }
        Ok(outcome == EditionStatus::Chosen)
    }

    async fn deploy_all(&mut self, edition: &Edition) -> Result<()> {
        if !self.is_chosen(edition).await? {
            return Ok(());
        }
        self.applied.retain(|document, _| edition.files.contains_key(document));
        self.faults.retain(|path, _| edition.files.values().any(|file| file.path == *path));
        let console = self.console.clone();
        let (changed_files, orphans) = (console.rules.changes)
            .query(|index| Ok((self.changed_files(edition, index), self.orphans(edition, index))))
            .await?;
        for (document, file) in changed_files {
            if !self.is_chosen(edition).await? {
                return Ok(());
            }
            self.deploy(document, file).await?;
        }
        for name in orphans {
            if !self.is_chosen(edition).await? {
                return Ok(());
            }
            let (options, by) = file_change_options();
            console.rules.remove(RemoveRuleSetRequest { name, options }, by).await?;
        }
        Ok(())
    }

    /// The files to deploy: those whose text, or whose document's latest version, has changed since
    /// the file was last applied.
    fn changed_files<'e>(
        &self,
        edition: &'e Edition,
        index: &Index,
    ) -> Vec<(&'e Document, &'e EditionFile)> {
        let is_applied = |document: &Document, file: &EditionFile| {
            let applied = self.applied.get(document);
            applied.is_some_and(|(then, version)| {
                then == file && *version == index.latest_number(document)
            })
        };
        edition.files.iter().filter(|(document, file)| !is_applied(document, file)).collect()
    }

    /// The names of the rule sets that came from files which no longer exist.
    fn orphans(&self, edition: &Edition, index: &Index) -> Vec<String> {
        let is_orphan = |name: &String| {
            matches!(self.watched, WatchedPath::Rules(_))
                && self.console.rules.is_read_only(index, name)
                && !edition.files.contains_key(&Document::RuleSet(name.clone()))
        };
        index.rule_sets().map(|(name, _)| name.to_owned()).filter(is_orphan).collect()
    }

    /// Deploys one file. If it has an error, reports that and leaves the running version in place.
    async fn deploy(&mut self, document: &Document, file: &EditionFile) -> Result<()> {
        // Read the version number before deploying. If another replica stores a version meanwhile,
        // the number read here is then outdated, so this file is checked again later.
        let changes = &self.console.rules.changes;
        let version = changes.query(|index| Ok(index.latest_number(document))).await?;
        let fault = match file.text.clone() {
            Err(unreadable) => Some(unreadable),
            Ok(source) => match self.apply(document.clone(), source).await {
                Ok(()) => None,
                Err(status) if status.code() == Code::Unavailable => return Err(status),
                Err(status) => Some(status.message().to_owned()),
            },
        };
        self.applied.insert(document.clone(), (file.clone(), version));
        self.set_fault(&file.path, fault);
        Ok(())
    }

    async fn apply(&self, document: Document, source: String) -> Result<()> {
        let (options, by) = file_change_options();
        let Document::RuleSet(name) = document else {
            let request = ApplyCatalogRequest { source, options, base_version: None };
            return self.console.catalogs.apply(request, by).await.map(drop);
        };
        let draft = Some(Draft { source, ..Draft::default() });
        let request = ApplyRuleSetRequest { name, draft, options, base_version: None };
        self.console.rules.apply(request, by).await.map(drop)
    }

    /// Raises the health condition for a file that cannot be deployed, or with `None` clears it.
    fn set_fault(&mut self, path: &Path, fault: Option<String>) {
        let Some(fault) = fault else { return drop(self.faults.remove(path)) };
        let text = format!("cannot deploy {}: {fault}", path.display());
        let indicator = self.faults.entry(path.to_owned()).or_insert_with(|| {
            tracing::error!("{text}");
            let health = self.console.platform.health();
            health.indicator(HealthCondition::FileNotDeployed, path.display().to_string())
        });
        indicator.set(Some(text));
    }

    fn record_fault_count(&self) {
        let about = "Files of rules or the catalog that cannot be deployed";
        let gauge =
            meter().u64_gauge("portent.console.faulty_files").with_description(about).build();
        gauge.record(self.faults.len() as u64, &[KeyValue::new("source", self.watched.name())]);
    }
}
