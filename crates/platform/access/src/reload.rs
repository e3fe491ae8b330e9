//! Reloads files that may be replaced while the process runs, such as a mounted Kubernetes Secret.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use portent_runtime::health::{Health, HealthCondition};
use tokio::sync::watch;

/// How often the files are read again.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_FILE_BYTES: usize = 16 << 20;

/// The latest value parsed from a set of watched files.
pub(crate) type Reloaded<T> = watch::Receiver<Arc<T>>;

/// Parses files, and polls them for changes. Fails if they are unusable now. If they become
/// unusable later, the last good value stays and `health` reports the fault. `inspect` is called
/// with the current value, now and after each poll.
pub(crate) fn watch_files<T: Send + Sync + 'static, const N: usize>(
    paths: [PathBuf; N],
    parse: fn([&str; N]) -> anyhow::Result<T>,
    health: &Health,
    inspect: impl Fn(&T) + Send + 'static,
) -> anyhow::Result<Reloaded<T>> {
    let unusable =
        health.indicator(HealthCondition::AccessFileUnusable, paths[0].display().to_string());
    let files = paths.each_ref().map(|path| path.display().to_string()).join(" and ");
    let read = move || {
        let texts = paths.iter().map(|path| {
            portent_formats::read_text(path, MAX_FILE_BYTES)
                .map_err(|error| format!("cannot read {}: {error}", path.display()))
        });
        texts.collect::<Result<Vec<_>, _>>()
    };
    let names = files.clone();
    let parse = move |texts: &Result<Vec<String>, String>| {
        let texts = texts.as_ref().map_err(|error| anyhow::anyhow!("{error}"))?;
        let value = parse(std::array::from_fn(|index| &*texts[index]));
        value.map(Arc::new).with_context(|| names.clone())
    };
    let mut seen = read();
    let (latest, reloaded) = watch::channel(parse(&seen)?);
    inspect(&latest.borrow());
    tokio::spawn(async move {
        while tokio::time::timeout(POLL_INTERVAL, latest.closed()).await.is_err() {
            let texts = read();
            if texts != seen {
                seen = texts;
                match parse(&seen) {
                    Ok(value) => {
                        latest.send_replace(value);
                        tracing::info!(files, "reloaded");
                        unusable.set(None);
                    }
                    Err(error) => {
                        tracing::error!("keeping what was read before: {error:#}");
                        let fault = "cannot use a changed file, and would not start again";
                        unusable.set(Some(format!("{fault}: {error:#}")));
                    }
                }
            }
            inspect(&latest.borrow());
        }
    });
    Ok(reloaded)
}
