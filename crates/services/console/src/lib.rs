//! The API for operators.

use portent_runtime::Platform;

/// The service's flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "console")]
pub struct Args {}

/// Runs the service until shutdown.
pub async fn serve(_platform: Platform, _args: Args) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
