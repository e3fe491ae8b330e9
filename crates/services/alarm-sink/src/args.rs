//! The alarm sink's command-line flags. Destinations are configured only by these flags and by the
//! file that `--destinations` names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::destination::Destination;
use crate::destination::kinds::{alertmanager, parse, webhook};
use crate::destination::settings::{Settings, TextSource};

/// The alarm sink's command-line flags.
#[derive(Clone, Default, clap::Args)]
#[group(id = "alarm-sink")]
#[command(next_help_heading = "Alarm sink")]
pub struct Args {
    /// The URL of a webhook to which each alarm update is posted as a signed CloudEvent
    #[arg(long, env = "PORTENT_WEBHOOK", value_name = "URL", hide_env_values = true)]
    webhook: Option<String>,

    /// A file that holds the webhook's `whsec_` signing secret [default: $PORTENT_WEBHOOK_SECRET]
    #[arg(long, env = "PORTENT_WEBHOOK_SECRET_FILE", value_name = "FILE", requires = "webhook")]
    webhook_secret_file: Option<PathBuf>,

    /// Send alarms to Alertmanager; list the URLs of all its replicas, separated by commas
    #[arg(long, env = "PORTENT_ALERTMANAGER", value_name = "URL", hide_env_values = true)]
    #[arg(value_delimiter = ',')]
    alertmanager: Vec<String>,

    /// A TOML file that defines more webhooks and Alertmanagers to send alarms to
    #[arg(long, env = "PORTENT_DESTINATIONS", value_name = "FILE")]
    destinations: Option<PathBuf>,

    /// Deliver alarms to their destinations even when running on the replay clock
    #[arg(long, env = "PORTENT_NOTIFY_ON_REPLAY")]
    notify_on_replay: bool,
}

impl Args {
    /// Every destination that the flags and the destinations file configure.
    pub(crate) fn destinations(&self) -> anyhow::Result<Vec<Destination>> {
        let mut all = Vec::new();
        let here = Path::new("");
        if let Some(url) = self.webhook.clone().filter(|url| !url.is_empty()) {
            let secret = Some(match self.webhook_secret_file.clone() {
                Some(file) => TextSource::File { file },
                None => TextSource::Variable { env: "PORTENT_WEBHOOK_SECRET".to_owned() },
            });
            let mut settings = Settings::default();
            (settings.url, settings.secret) = (Some(TextSource::Text(url)), secret);
            all.extend(webhook::configure(&settings, "webhook", here).context("--webhook")?);
        }
        if self.alertmanager.iter().any(|url| !url.is_empty()) {
            let mut settings = Settings::default();
            settings.url = Some(TextSource::List(self.alertmanager.clone()));
            let replicas = alertmanager::configure(&settings, "alertmanager", here);
            all.extend(replicas.context("--alertmanager")?);
        }
        if let Some(path) = &self.destinations {
            let text = std::fs::read_to_string(path).map_err(anyhow::Error::from);
            let listed = text.and_then(|text| parse(&text, path.parent().unwrap_or(here)));
            all.extend(listed.with_context(|| path.display().to_string())?);
        }
        let mut names = BTreeSet::new();
        for Destination { name, notifies_on_replay, .. } in &mut all {
            let is_new = names.insert(&*name);
            ensure!(is_new, "two destinations are called `{name}`; rename or drop one");
            *notifies_on_replay = self.notify_on_replay;
        }
        Ok(all)
    }
}
