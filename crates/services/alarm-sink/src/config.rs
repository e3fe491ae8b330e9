//! The operator's flags and file, which are the only source of destinations.
//!
//! An address may hold a token, so no message here repeats a value.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use portent_runtime::streams::fits_destination;
use reqwest::Url;
use reqwest::header::HeaderValue;
use serde::Deserialize;

use crate::destination::{Destination, Limits, Protocol, Route, Signer};

const RESOLVE_AFTER: Duration = Duration::from_secs(5 * 60);
const LONGEST_PERIOD: Duration = Duration::from_secs(90 * 24 * 3_600);
const MAX_NAME_BYTES: usize = 64;

/// The service's flags.
#[derive(Clone, Default, clap::Args)]
#[group(id = "alarm-sink")]
#[command(next_help_heading = "Alarm sink")]
pub struct Args {
    /// Post each alarm here as a signed CloudEvent
    #[arg(long, env = "PORTENT_WEBHOOK", value_name = "URL", hide_env_values = true)]
    webhook: Option<String>,

    /// A file with the webhook's `whsec_` secret [default: the secret in $PORTENT_WEBHOOK_SECRET]
    #[arg(long, env = "PORTENT_WEBHOOK_SECRET_FILE", value_name = "FILE", requires = "webhook")]
    webhook_secret_file: Option<PathBuf>,

    /// Every replica of an Alertmanager, separated by commas
    #[arg(long, env = "PORTENT_ALERTMANAGER", value_name = "URL", hide_env_values = true)]
    #[arg(value_delimiter = ',')]
    alertmanager: Vec<String>,

    /// A TOML file of further destinations
    #[arg(long, env = "PORTENT_DESTINATIONS", value_name = "FILE")]
    destinations: Option<PathBuf>,

    /// Deliver alarms even on the replay clock
    #[arg(long, env = "PORTENT_NOTIFY_ON_REPLAY")]
    notify_on_replay: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: u32,
    #[serde(default)]
    webhooks: BTreeMap<String, Settings>,
    #[serde(default)]
    alertmanagers: BTreeMap<String, Settings>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    url: Option<Source>,
    secret: Option<Source>,
    authorization: Option<Source>,
    resolve_after: Option<String>,
    give_up_after: Option<String>,
    timeout: Option<String>,
    concurrency: Option<usize>,
    group_floods: Option<String>,
    rule_sets: Option<Choice>,
    rules: Option<Choice>,
    min_level: Option<u32>,
    #[serde(default)]
    attributes: BTreeMap<String, Choice>,
}

/// A route's value in the file: one value, or a list of alternatives.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, a number, true, false or a list of those")]
enum Choice {
    Text(String),
    Whole(i64),
    Number(f64),
    Truth(bool),
    List(Vec<Choice>),
}

/// A setting's text, given in the file itself, in another file or in an environment variable.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected text, { file = \"PATH\" } or { env = \"NAME\" }")]
enum Source {
    Text(String),
    List(Vec<String>),
    File { file: PathBuf },
    Variable { env: String },
}

impl Args {
    pub(crate) fn destinations(&self) -> anyhow::Result<Vec<Destination>> {
        let (mut all, here) = (Vec::new(), Path::new(""));
        if let Some(url) = self.webhook.clone().filter(|url| !url.is_empty()) {
            let secret = Some(match self.webhook_secret_file.clone() {
                Some(file) => Source::File { file },
                None => Source::Variable { env: "PORTENT_WEBHOOK_SECRET".to_owned() },
            });
            let settings = Settings { url: Some(Source::Text(url)), secret, ..Settings::default() };
            all.push(settings.webhook("webhook", here).context("--webhook")?);
        }
        if self.alertmanager.iter().any(|url| !url.is_empty()) {
            let url = Some(Source::List(self.alertmanager.clone()));
            let settings = Settings { url, ..Settings::default() };
            all.extend(settings.alertmanager("alertmanager", here).context("--alertmanager")?);
        }
        if let Some(path) = &self.destinations {
            let text = std::fs::read_to_string(path).map_err(anyhow::Error::from);
            let listed = text.and_then(|text| parse(&text, path.parent().unwrap_or(here)));
            all.extend(listed.with_context(|| path.display().to_string())?);
        }
        let mut names = BTreeSet::new();
        for Destination { name, hears_replays, .. } in &mut all {
            ensure!(
                names.insert(&*name),
                "two destinations are called `{name}`; rename or drop one"
            );
            *hears_replays = self.notify_on_replay;
        }
        Ok(all)
    }
}

/// Parses a destinations file. Paths in it are relative to `folder`.
fn parse(text: &str, folder: &Path) -> anyhow::Result<Vec<Destination>> {
    let file: File = portent_runtime::parse_private_toml(text)?;
    ensure!(file.version == 1, "it has version {}, and this release reads 1", file.version);
    for name in file.webhooks.keys().chain(file.alertmanagers.keys()) {
        ensure!(
            (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(fits_destination),
            "the name {name:?} must be 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`"
        );
    }
    let mut all = Vec::new();
    for (name, settings) in &file.webhooks {
        all.push(settings.webhook(name, folder).with_context(|| format!("[webhooks.{name}]"))?);
    }
    for (name, settings) in &file.alertmanagers {
        let replicas = settings.alertmanager(name, folder);
        all.extend(replicas.with_context(|| format!("[alertmanagers.{name}]"))?);
    }
    Ok(all)
}

impl Settings {
    fn webhook(&self, name: &str, folder: &Path) -> anyhow::Result<Destination> {
        ensure!(self.resolve_after.is_none(), "`resolve_after` is for Alertmanager; remove it");
        let Ok([url]) = <[Url; 1]>::try_from(self.urls(folder)?) else {
            bail!("a webhook has one `url`; give each its own name");
        };
        let secret = self.secret.as_ref().context("`secret` is missing")?.secret(folder);
        let signer = secret.and_then(|secret| Signer::new(&secret)).context("the secret")?;
        self.destination(name.to_owned(), url, Protocol::Webhook(signer), folder)
    }

    /// Each replica is a destination of its own, named after its address so that order is free.
    fn alertmanager(&self, name: &str, folder: &Path) -> anyhow::Result<Vec<Destination>> {
        const ALERTS: &str = "/api/v2/alerts";
        ensure!(self.secret.is_none(), "`secret` is for webhooks; use `authorization`");
        ensure!(self.group_floods.is_none(), "`group_floods` is for webhooks; remove it");
        let resolve_after = period("resolve_after", &self.resolve_after, RESOLVE_AFTER)?;
        let replica = |mut url: Url| {
            let base = url.path().trim_end_matches('/').trim_end_matches(ALERTS).to_owned();
            url.set_path(&(base + ALERTS));
            let host = url.host_str().unwrap_or_default().replace(|c| !fits_destination(c), "-");
            let name = format!("{name}-{host}-{}", url.port_or_known_default().unwrap_or_default());
            self.destination(name, url, Protocol::Alertmanager { resolve_after }, folder)
        };
        self.urls(folder)?.into_iter().map(replica).collect()
    }

    fn urls(&self, folder: &Path) -> anyhow::Result<Vec<Url>> {
        let text =
            self.url.as_ref().context("`url` is missing")?.read(folder).context("the URL")?;
        ensure!(!text.is_empty(), "the URL is empty");
        let parse = |text| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.context("the URL must be a whole one that starts with http:// or https://")
        };
        text.split_whitespace().map(parse).collect()
    }

    fn destination(
        &self,
        name: String,
        url: Url,
        protocol: Protocol,
        folder: &Path,
    ) -> anyhow::Result<Destination> {
        let usual = Limits::default();
        let grouping = period("group_floods", &self.group_floods, Duration::ZERO)?;
        let limits = Limits {
            group_floods: Some(grouping).filter(|interval| !interval.is_zero()),
            concurrency: self.concurrency.unwrap_or(usual.concurrency),
            timeout: period("timeout", &self.timeout, usual.timeout)?,
            give_up_after: period("give_up_after", &self.give_up_after, usual.give_up_after)?,
        };
        ensure!((1..=256).contains(&limits.concurrency), "`concurrency` must be from 1 to 256");
        let header = |source: &Source| anyhow::Ok(HeaderValue::try_from(source.secret(folder)?)?);
        let authorization = self.authorization.as_ref().map(header).transpose();
        let authorization = authorization.context("`authorization`")?;
        Destination::new(name, url, protocol, authorization, limits, self.route()?)
    }

    fn route(&self) -> anyhow::Result<Route> {
        let min_level = self.min_level.unwrap_or(0);
        ensure!(min_level <= 6, "`min_level` must be from 0 to 6");
        let listed = |key: &str, choice: &Choice| {
            let texts = Some(choice.texts()).filter(|texts| !texts.is_empty());
            texts.with_context(|| format!("`{key}` is empty, so no alarm would pass"))
        };
        let attributes =
            self.attributes.iter().map(|(name, c)| Ok((name.clone(), listed(name, c)?)));
        Ok(Route {
            rule_sets: self.rule_sets.as_ref().map(|sets| listed("rule_sets", sets)).transpose()?,
            rules: self.rules.as_ref().map(|rules| listed("rules", rules)).transpose()?,
            min_level,
            attributes: attributes.collect::<anyhow::Result<_>>()?,
        })
    }
}

impl Choice {
    /// The alternatives as text, spelt as an alarm's attributes are.
    fn texts(&self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![text.clone()],
            Self::Whole(number) => vec![number.to_string()],
            Self::Number(number) => vec![number.to_string()],
            Self::Truth(truth) => vec![truth.to_string()],
            Self::List(items) => items.iter().flat_map(Self::texts).collect(),
        }
    }
}

fn period(key: &str, given: &Option<String>, default: Duration) -> anyhow::Result<Duration> {
    let Some(text) = given else { return Ok(default) };
    let period = humantime::parse_duration(text).ok();
    period.filter(|period| !period.is_zero() && *period <= LONGEST_PERIOD).with_context(|| {
        format!("`{key}` must be a period of up to 90 days, such as \"30s\", \"5min\" or \"3d\"")
    })
}

impl Source {
    fn read(&self, folder: &Path) -> anyhow::Result<String> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::List(items) => items.join(" "),
            Self::File { file } => std::fs::read_to_string(folder.join(file))
                .with_context(|| format!("cannot read {}", folder.join(file).display()))?,
            Self::Variable { env } => {
                std::env::var(env).ok().with_context(|| format!("the variable {env} is not set"))?
            }
        };
        Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
    }

    fn secret(&self, folder: &Path) -> anyhow::Result<String> {
        ensure!(
            matches!(self, Self::File { .. } | Self::Variable { .. }),
            "keep it out of this file: write {{ file = \"PATH\" }} or {{ env = \"NAME\" }}"
        );
        self.read(folder)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(body: &str) -> String {
        format!("{:#}", parse(&format!("version = 1\n{body}"), Path::new("/absent")).err().unwrap())
    }

    #[test]
    fn each_replica_of_an_alertmanager_is_a_destination() {
        let text = "version = 1\n[alertmanagers.ops]\n\
                    url = ['http://127.0.0.1:9093/', 'http://[::1]/am/api/v2/alerts']";
        let names = parse(text, Path::new("")).unwrap().into_iter().map(|replica| replica.name);
        assert_eq!(names.collect::<Vec<_>>(), ["ops-127-0-0-1-9093", "ops----1--80"]);
    }

    #[test]
    fn faults_are_named_and_values_are_not_repeated() {
        let hook = "[webhooks.a]\nurl = 'http://127.0.0.1/hunter2'\n";
        let manager = "[alertmanagers.a]\nurl = 'http://127.0.0.1/hunter2'\n";
        for (body, expected) in [
            (format!("{hook}secret = 'hunter2'"), "[webhooks.a]: the secret: keep it out"),
            (format!("{hook}secret = {{ file = 'key' }}"), "cannot read /absent/key"),
            (format!("{hook}secret = {{ path = 'hunter2' }}"), "line 4: expected text, { file"),
            (format!("{hook}secrets = 'hunter2'"), "line 4: unknown field `secrets`"),
            (hook.to_owned(), "`secret` is missing"),
            ("[webhooks]\na = 'http://127.0.0.1/hunter2'".to_owned(), "line 3: expected"),
            ("[webhooks.a]\nurl = hunter2".to_owned(), "line 3: "),
            ("[webhooks.a]\nurl = '127.0.0.1/hunter2'".to_owned(), "starts with http://"),
            (format!("{manager}min_level = 7"), "`min_level` must be from 0 to 6"),
            (format!("{manager}rules = []"), "`rules` is empty"),
            (format!("{manager}attributes.fleet.x = 'hunter2'"), "line 4: expected text, a number"),
            (format!("{manager}group_floods = '1min'"), "is for webhooks"),
            ("[webhooks.'a.>']".to_owned(), "must be 1 to 64 letters"),
        ] {
            let refusal = refusal(&body);
            assert!(refusal.contains(expected) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
