//! Runs the rules.

/// Runs the service until shutdown.
pub async fn serve(_platform: portent_runtime::Platform) -> anyhow::Result<()> {
    anyhow::bail!("not built yet")
}
