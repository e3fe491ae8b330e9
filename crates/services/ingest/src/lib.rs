//! Takes readings from devices, and stores them.

use portent_runtime::Platform;

/// The service's flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "ingest")]
pub struct Args {}

/// Runs the service until shutdown.
pub async fn serve(
    _platform: Platform,
    _args: Args,
    _nats: Option<async_nats::Client>,
) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
