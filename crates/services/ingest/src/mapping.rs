//! Loads the mapping file, and watches for its selectors (paths to fields of a message) that find
//! nothing in any message.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Context as _;
use portent_formats::Mapping;
use portent_runtime::Platform;
use portent_runtime::health::HealthCondition;

/// Reads a mapping file.
pub fn load_mapping(path: &Path) -> anyhow::Result<Mapping> {
    let text = portent_formats::read_text(path, Mapping::MAX_BYTES);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Mapping::parse(&text).with_context(|| path.display().to_string())
}

/// Until shutdown, logs each of the mapping's selectors that finds nothing, and raises a health
/// condition for those that look misspelt.
pub(crate) async fn watch_mapping(platform: Platform, mapping: Mapping) {
    const POLL_PERIOD: Duration = Duration::from_secs(1);
    /// A field that is merely absent is logged only after this many readings, as it may be rare. A
    /// field that looks misspelt is logged at once.
    const ENOUGH_READINGS: u64 = 100;
    let indicator = platform.health().indicator(HealthCondition::FieldNeverArrives, "mapping");
    let mut logged = HashSet::new();
    while platform.shutdown().run_until_cancelled(tokio::time::sleep(POLL_PERIOD)).await.is_some() {
        let mut misspelt = mapping.unmatched_selectors(1);
        misspelt.retain(|selector| selector.looks_misspelt);
        let fault = misspelt.first().map(|it| format!("has a fault in its mapping: {}", it.text));
        indicator.set(fault);
        for selector in misspelt.into_iter().chain(mapping.unmatched_selectors(ENOUGH_READINGS)) {
            if logged.insert(selector.text.clone()) {
                tracing::warn!("{}", selector.text);
            }
        }
    }
}
