//! The console's settings.

use std::path::PathBuf;
use std::sync::Arc;

use crate::origin::Origins;
use crate::web::MapArgs;

/// The console's settings, apart from where it listens.
#[derive(Clone, Default, clap::Args)]
#[group(id = "console-options")]
pub struct Options {
    #[command(flatten)]
    pub(crate) origins: Origins,

    #[command(flatten)]
    pub(crate) map: MapArgs,

    #[arg(skip)]
    pub(crate) files: WatchedFiles,

    /// The simulated fleet of `portent demo`. If it is set, the web page has buttons that start
    /// incidents in it.
    #[arg(skip)]
    pub incidents: Option<Arc<dyn Incidents>>,
}

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Console")]
pub(crate) struct WatchedFiles {
    /// Watch this folder, and deploy each file SET.epl in it as the read-only rule set SET
    #[arg(long, env = "PORTENT_RULES_DIR", value_name = "FOLDER")]
    pub(crate) rules_dir: Option<PathBuf>,

    /// Watch this file, and deploy it as the catalog, which is then read-only
    #[arg(long, env = "PORTENT_CATALOG_FILE", value_name = "FILE")]
    pub(crate) catalog_file: Option<PathBuf>,
}

/// A simulated fleet in which incidents, such as a fuel theft, can be started.
pub trait Incidents: Send + Sync {
    /// Starts an incident on `entity`, or on any entity if that is `None`. Returns the entity's
    /// name, or why it is not possible.
    fn start(&self, incident: &str, entity: Option<&str>) -> Result<String, String>;
}
