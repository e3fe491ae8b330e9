//! The settings of one destination, from the flags or the destinations file.
//!
//! A URL may hold a token, so no error message here quotes a value.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use serde::Deserialize;

use super::route::AlarmRoute;
use super::{DeliveryLimits, Destination, Protocol};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_SETTING_PERIOD: Duration = Duration::from_secs(90 * 24 * 3_600);

/// One destination's entry in the destinations file. Each kind of destination refuses the keys that
/// it does not use. `docs/guides/delivery.md` describes the keys.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) url: Option<TextSource>,
    /// The key with which webhook requests are signed.
    pub(crate) secret: Option<TextSource>,
    /// The whole `Authorization` header.
    authorization: Option<TextSource>,
    /// How long an Alertmanager alert fires unless it is sent again, such as "5min".
    pub(super) resolve_after: Option<String>,
    /// How long to retry an update, such as "3d".
    give_up_after: Option<String>,
    timeout: Option<String>,
    /// The most requests at a time.
    concurrency: Option<usize>,
    /// The period, such as "1min", over which the updates of a flood (a burst of one rule's alarms)
    /// are collected and then sent together.
    pub(super) group_floods: Option<String>,
    rule_sets: Option<AllowedValues>,
    rules: Option<AllowedValues>,
    min_level: Option<u32>,
    #[serde(default)]
    attributes: BTreeMap<String, AllowedValues>,
}

/// The value of a filter key, such as `rules`: one value, or a list of which any may match.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, a number, true, false or a list of those")]
enum AllowedValues {
    Text(String),
    Integer(i64),
    Number(f64),
    Bool(bool),
    List(Vec<AllowedValues>),
}

/// A setting's text, given in the file itself, in another file or in an environment variable.
#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = "expected text, { file = \"PATH\" } or { env = \"NAME\" }")]
pub(crate) enum TextSource {
    Text(String),
    /// Several texts, which are joined with spaces.
    List(Vec<String>),
    File {
        file: PathBuf,
    },
    Variable {
        env: String,
    },
}

impl Settings {
    /// Parses the setting `url`, which may list several URLs. File paths are relative to `folder`.
    pub(super) fn urls(&self, folder: &Path) -> Result<Vec<Url>> {
        let text =
            self.url.as_ref().context("`url` is missing")?.read(folder).context("the URL")?;
        ensure!(!text.is_empty(), "the URL is empty");
        let parse = |text| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.context("the URL must be a whole one that starts with http:// or https://")
        };
        text.split_whitespace().map(parse).collect()
    }

    /// Builds the destination for one URL, with these settings' limits, filter and HTTP client.
    pub(super) fn destination(
        &self,
        name: String,
        url: Url,
        protocol: impl Protocol + 'static,
        folder: &Path,
    ) -> Result<Destination> {
        let defaults = DeliveryLimits::default();
        let grouping = period("group_floods", &self.group_floods, Duration::ZERO)?;
        let limits = DeliveryLimits {
            group_floods: Some(grouping).filter(|interval| !interval.is_zero()),
            concurrency: self.concurrency.unwrap_or(defaults.concurrency),
            timeout: period("timeout", &self.timeout, defaults.timeout)?,
            give_up_after: period("give_up_after", &self.give_up_after, defaults.give_up_after)?,
        };
        ensure!((1..=256).contains(&limits.concurrency), "`concurrency` must be from 1 to 256");
        let header =
            |source: &TextSource| anyhow::Ok(HeaderValue::try_from(source.secret(folder)?)?);
        let authorization = self.authorization.as_ref().map(header).transpose();
        let authorization = authorization.context("`authorization`")?;
        let route = self.route()?;
        let mut headers = HeaderMap::new();
        if let Some(mut authorization) = authorization {
            authorization.set_sensitive(true);
            headers.insert(AUTHORIZATION, authorization);
        }
        let client = portent_runtime::http_client(&url)
            .default_headers(headers)
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(limits.timeout);
        let client = client.build().context("cannot set up an HTTP client")?;
        let protocol = Box::new(protocol);
        Ok(Destination { name, limits, route, notifies_on_replay: false, url, protocol, client })
    }

    /// Builds the filter that selects the destination's alarms.
    fn route(&self) -> Result<AlarmRoute> {
        let min_level = self.min_level.unwrap_or(0);
        ensure!(min_level <= 6, "`min_level` must be from 0 to 6");
        let listed = |key: &str, choice: &AllowedValues| {
            let texts = Some(choice.texts()).filter(|texts| !texts.is_empty());
            texts.with_context(|| format!("`{key}` is empty, so no alarm would pass"))
        };
        let attributes =
            self.attributes.iter().map(|(name, c)| Ok((name.clone(), listed(name, c)?)));
        Ok(AlarmRoute {
            rule_sets: self.rule_sets.as_ref().map(|sets| listed("rule_sets", sets)).transpose()?,
            rules: self.rules.as_ref().map(|rules| listed("rules", rules)).transpose()?,
            min_level,
            attributes: attributes.collect::<Result<_>>()?,
        })
    }
}

impl AllowedValues {
    /// Formats each allowed value as text, the form in which alarms carry attribute values.
    fn texts(&self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![text.clone()],
            Self::Integer(number) => vec![number.to_string()],
            Self::Number(number) => vec![number.to_string()],
            Self::Bool(value) => vec![value.to_string()],
            Self::List(items) => items.iter().flat_map(Self::texts).collect(),
        }
    }
}

/// Parses the duration given for the setting `key`, or returns `default` if none is given.
pub(super) fn period(key: &str, given: &Option<String>, default: Duration) -> Result<Duration> {
    let Some(text) = given else { return Ok(default) };
    let period = humantime::parse_duration(text).ok();
    period.filter(|period| !period.is_zero() && *period <= MAX_SETTING_PERIOD).with_context(|| {
        format!("`{key}` must be a period of up to 90 days, such as \"30s\", \"5min\" or \"3d\"")
    })
}

impl TextSource {
    /// Reads the text, and trims it. File paths are relative to `folder`.
    fn read(&self, folder: &Path) -> Result<String> {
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

    /// Reads a secret. Fails if it is written in the destinations file itself.
    pub(super) fn secret(&self, folder: &Path) -> Result<String> {
        ensure!(
            matches!(self, Self::File { .. } | Self::Variable { .. }),
            "keep it out of this file: write {{ file = \"PATH\" }} or {{ env = \"NAME\" }}"
        );
        self.read(folder)
    }
}
