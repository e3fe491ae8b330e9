//! Files that may be replaced while the process runs, as a mounted Secret's are.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::sync::watch;

const INTERVAL: Duration = Duration::from_secs(2);
const MAX_BYTES: usize = 16 << 20;

/// What some files say by now.
pub(crate) type Reloaded<T> = watch::Receiver<Arc<T>>;

/// Fails if the files are of no use now. If they become so later, the last good value stays.
pub(crate) fn follow<T: Send + Sync + 'static, const N: usize>(
    paths: [PathBuf; N],
    parse: fn([&str; N]) -> anyhow::Result<T>,
) -> anyhow::Result<Reloaded<T>> {
    let files = paths.each_ref().map(|path| path.display().to_string()).join(" and ");
    let read = move || {
        let texts = paths.iter().map(|path| {
            portent_formats::read_text(path, MAX_BYTES)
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
    tokio::spawn(async move {
        while tokio::time::timeout(INTERVAL, latest.closed()).await.is_err() {
            let texts = read();
            if texts == seen {
                continue;
            }
            seen = texts;
            match parse(&seen) {
                Ok(value) => {
                    latest.send_replace(value);
                    tracing::info!(files, "reloaded");
                }
                Err(error) => tracing::error!("keeping what was read before: {error:#}"),
            }
        }
    });
    Ok(reloaded)
}
