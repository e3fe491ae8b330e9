//! Parses and validates a mapping file into its sources.
//!
//! A **source** describes the messages of one kind of device. Its **selectors**, such as
//! `$.tank.level`, say where each part of a reading is found in a message.

use std::collections::BTreeMap;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;

use super::selector::Selector;
use super::topic::{MQTT, NATS, Topic, TopicFilter, TopicSyntax};
use super::unmatched::SelectorStats;
use crate::cell::MAX_FIELDS;
use crate::error::{Hint, Quoted, Setting, quoted_list};
use crate::options::ReadOptions;
use crate::syntax::format::Format;
use crate::time::notation::{Notation, TimeName};

/// A parsed mapping file: its sources, in the order they are written.
#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub(crate) sources: Vec<Arc<Source>>,
}

/// Why a mapping file is invalid.
#[derive(Clone, Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct MappingError {
    line: usize,
    message: String,
}

/// How to read the messages of one kind of device.
#[derive(Debug, Default)]
pub(crate) struct Source {
    pub(crate) name: String,
    /// The MQTT and NATS topic filters that select this source's messages.
    filters: Vec<TopicFilter>,
    pub(crate) format: Option<Format>,
    pub(crate) options: ReadOptions,
    /// The column names of a CSV table that has no header.
    pub(crate) columns: Vec<String>,
    /// The path of an array or object that gives one reading for each element.
    pub(crate) each: Option<Selector>,
    /// All selectors of the source. `time`, `ty`, `entity`, `id` and `fields` are ranges of this
    /// list.
    pub(crate) selectors: Vec<Selector>,
    pub(crate) time: SelectorRange,
    /// The time unit and zone that are implied by the names in the time's selectors, such as
    /// `time_ms`.
    pub(crate) notation: Notation,
    pub(crate) ty: SelectorRange,
    pub(crate) entity: SelectorRange,
    pub(crate) id: SelectorRange,
    /// The mapped fields. If there are none, a row's own members are its fields.
    pub(crate) fields: Vec<(String, SelectorRange)>,
    /// Which selectors have matched so far, for warnings about those that never do.
    pub(super) stats: SelectorStats,
}

/// A range of [`Source::selectors`] whose values are joined into one part of a reading. Empty if
/// the part is not mapped.
pub(crate) type SelectorRange = Range<usize>;

/// An error's byte offset in the mapping's text, and its message.
type ParseFault = (usize, String);

/// A mapping file as serde reads it, before validation.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MappingToml {
    version: Spanned<u32>,
    sources: BTreeMap<Spanned<String>, SourceToml>,
}

/// An optional TOML value, with its position in the file for error messages.
type OptionalValue = Option<Spanned<toml::Value>>;
/// An optional TOML string, with its position in the file for error messages.
type OptionalText = Option<Spanned<String>>;

/// One source as serde reads it, before validation. Serde quotes the `expecting` text in its error
/// if a source is not a TOML table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of settings for one source")]
struct SourceToml {
    /// One MQTT topic filter, or an array of them.
    mqtt: OptionalValue,
    /// One NATS subject filter, or an array of them.
    nats: OptionalValue,
    format: OptionalText,
    #[serde(default)]
    columns: Vec<String>,
    /// The path of an array or object that gives one reading for each element.
    each: OptionalText,
    entity: OptionalValue,
    r#type: OptionalValue,
    time: OptionalValue,
    id: OptionalValue,
    time_unit: OptionalText,
    time_zone: OptionalText,
    date_order: OptionalText,
    /// The decimal mark: `comma` or `point`.
    decimal: OptionalText,
    /// Which pass through the hour that repeats when clocks go back is meant: `first` or `second`.
    repeated_hour: OptionalText,
    #[serde(default)]
    fields: BTreeMap<Spanned<String>, Spanned<toml::Value>>,
}

impl Mapping {
    /// The maximum size of a mapping file.
    pub const MAX_BYTES: usize = 1 << 20;

    /// Reads and checks the text of a mapping file.
    pub fn parse(text: &str) -> Result<Self, MappingError> {
        parse(text).map_err(|(at, message)| {
            let before = &text.as_bytes()[..at.min(text.len())];
            MappingError { line: 1 + memchr::memchr_iter(b'\n', before).count(), message }
        })
    }

    /// Phrases a hint as advice on what to set in a mapping file.
    pub fn describe_hint(Hint { setting, choices }: Hint) -> String {
        let key = match setting {
            Setting::TimeField => return "call one member `time`, or name it in a mapping".into(),
            Setting::TypeField => return "call one member `type`, or name it in a mapping".into(),
            Setting::Sort => return "send them in time order".into(),
            Setting::Source => return "name the mapping's source".into(),
            Setting::TimeUnit => "time_unit",
            Setting::TimeZone => "time_zone",
            Setting::DateOrder => "date_order",
            Setting::DecimalMark => "decimal",
            Setting::RepeatedHour => "repeated_hour",
        };
        match choices {
            [] => format!("check `{key}` in a mapping"),
            _ => format!("set `{key}` to {} in a mapping", choices.join(" or ")),
        }
    }

    /// The MQTT topic filters of all the mapping's sources.
    pub fn mqtt_topics(&self) -> Vec<String> {
        self.filters().filter(|filter| filter.is_mqtt()).map(TopicFilter::subscription).collect()
    }

    /// The NATS subjects of all the mapping's sources.
    pub fn nats_subjects(&self) -> Vec<String> {
        self.filters().filter(|filter| !filter.is_mqtt()).map(TopicFilter::subscription).collect()
    }

    /// The names of the mapping's sources.
    pub fn sources(&self) -> impl ExactSizeIterator<Item = &str> {
        self.sources.iter().map(|source| source.name.as_str())
    }

    /// Fails if there is no source of this name. The error lists the sources.
    pub fn check_source(&self, name: &str) -> Result<(), String> {
        self.position(name).map(drop)
    }

    /// The index of the source with this name, or an error that lists the sources.
    pub(crate) fn position(&self, name: &str) -> Result<usize, String> {
        let quoted = Quoted(name);
        self.sources().position(|known| known == name).ok_or_else(|| match self.sources.len() {
            0 => format!("there is no source {quoted}, as there is no mapping"),
            _ => {
                format!("the mapping has no source {quoted}, only {}", quoted_list(self.sources()))
            }
        })
    }

    /// The index of the first source with a filter that matches this topic.
    pub(crate) fn position_for(&self, topic: Topic<'_>) -> Option<usize> {
        self.sources.iter().position(|source| source.filter_for(topic).is_some())
    }

    fn filters(&self) -> impl Iterator<Item = &TopicFilter> {
        self.sources.iter().flat_map(|source| &source.filters)
    }
}

fn parse(text: &str) -> Result<Mapping, ParseFault> {
    if text.len() > Mapping::MAX_BYTES {
        return Err((0, "the mapping is over the limit of 1 MiB".to_owned()));
    }
    let file: MappingToml = toml::from_str(text)
        .map_err(|error| (error.span().map_or(0, |span| span.start), error.message().to_owned()))?;
    if *file.version.get_ref() != 1 {
        return Err((file.version.span().start, "this release reads only `version = 1`".into()));
    }
    let sources = in_written_order(file.sources).map(|(name, written)| Source::new(name, written));
    Ok(Mapping { sources: sources.map(|source| source.map(Arc::new)).collect::<Result<_, _>>()? })
}

/// The entries of a TOML table, in the order in which the file lists them.
fn in_written_order<T>(
    table: BTreeMap<Spanned<String>, T>,
) -> impl Iterator<Item = (Spanned<String>, T)> {
    let mut entries: Vec<_> = table.into_iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries.into_iter()
}

/// Parses an optional setting, such as `format` or `time_zone`, from its text.
fn parse_setting<T: FromStr<Err: ToString>>(given: OptionalText) -> Result<Option<T>, ParseFault> {
    let parse = |text: Spanned<String>| {
        text.get_ref().parse().map_err(|error: T::Err| (text.span().start, error.to_string()))
    };
    given.map(parse).transpose()
}

/// The items of an array, or else the value alone.
fn items(value: &toml::Value) -> &[toml::Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

impl Source {
    fn new(name: Spanned<String>, written: SourceToml) -> Result<Self, ParseFault> {
        let at = name.span().start;
        let mut source = Self {
            name: name.into_inner(),
            format: parse_setting(written.format)?,
            columns: written.columns,
            options: ReadOptions {
                time_unit: parse_setting(written.time_unit)?,
                time_zone: parse_setting(written.time_zone)?,
                date_order: parse_setting(written.date_order)?,
                decimal_mark: parse_setting(written.decimal)?,
                repeated_hour: parse_setting(written.repeated_hour)?,
                ..ReadOptions::default()
            },
            ..Self::default()
        };
        source.add_filters(written.mqtt, &MQTT)?;
        source.add_filters(written.nats, &NATS)?;
        if !source.columns.is_empty() && *source.format.get_or_insert(Format::Csv) != Format::Csv {
            return Err((at, "`columns` is for `format = \"csv\"`".to_owned()));
        }
        if let Some(each) = written.each {
            let path = Selector::path(each.get_ref()).and_then(|path| {
                let whole = "`each` starts with `$`, the whole message";
                if path.is_per_element() { Err(whole.to_owned()) } else { Ok(path) }
            });
            source.each = Some(path.map_err(|message| (each.span().start, message))?);
        }
        source.time = source.add_selectors("time", written.time)?;
        for name in source.selectors.iter().filter_map(Selector::last_name) {
            let earlier = std::mem::replace(&mut source.notation, TimeName::parse(name).notation);
            source.notation.complete_from(earlier);
        }
        source.ty = source.add_selectors("type", written.r#type)?;
        source.entity = source.add_selectors("entity", written.entity)?;
        source.id = source.add_selectors("id", written.id)?;
        if written.fields.len() > MAX_FIELDS {
            return Err((at, format!("there are over {MAX_FIELDS} fields, the limit")));
        }
        for (name, value) in in_written_order(written.fields) {
            let range = source.add_selectors("", Some(value))?;
            source.fields.push((name.into_inner(), range));
        }
        if source.fields.is_empty() && source.format == Some(Format::Text) {
            return Err((at, "text has no names; add `fields = { value = \"$\" }`".to_owned()));
        }
        source.stats = SelectorStats::new(source.selectors.len());
        Ok(source)
    }

    /// Parses and appends the topic filters that a source's `mqtt` or `nats` key gives.
    fn add_filters(
        &mut self,
        given: OptionalValue,
        syntax: &'static TopicSyntax,
    ) -> Result<(), ParseFault> {
        let Some(given) = given else { return Ok(()) };
        for item in items(given.get_ref()) {
            let text = item.as_str().ok_or_else(|| "a topic is text in quotes".to_owned());
            let filter = text.and_then(|text| TopicFilter::parse(text, syntax));
            self.filters.push(filter.map_err(|why| (given.span().start, why))?);
        }
        Ok(())
    }

    /// Parses and appends the selectors for one part of a reading, and returns their range. `role`
    /// is `time`, `type`, `entity` or `id`, or empty for a field.
    fn add_selectors(
        &mut self,
        role: &str,
        given: OptionalValue,
    ) -> Result<SelectorRange, ParseFault> {
        let start = self.selectors.len();
        let Some(given) = given else { return Ok(start..start) };
        for item in items(given.get_ref()) {
            let selector = Selector::parse(item, role == "type").and_then(|it| self.check(it));
            self.selectors.push(selector.map_err(|why| (given.span().start, why))?);
        }
        let range = start..self.selectors.len();
        let is_fixed = self.selectors[range.clone()].iter().all(Selector::is_constant);
        if is_fixed && matches!(role, "time" | "id") {
            return Err((given.span().start, format!("every reading would have the same {role}")));
        }
        Ok(range)
    }

    /// Returns the selector if it is valid in this source. Fails if it uses `@` and the source has
    /// no `each`, or if it names a segment that not all of the source's topic filters capture.
    fn check(&self, selector: Selector) -> Result<Selector, String> {
        if selector.is_per_element() && self.each.is_none() {
            return Err("`@` is an element of `each`; add `each`, or start with `$`".to_owned());
        }
        let is_captured = |name: &&str| {
            !self.filters.is_empty() && self.filters.iter().all(|filter| filter.captures(name))
        };
        if let Some(name) = selector.segments().find(|name| !is_captured(name)) {
            return Err(format!("{{{name}}} must be a segment of each of the source's topics"));
        }
        Ok(selector)
    }

    /// Whether the source reads a top-level array as one message, rather than as a batch.
    pub(crate) fn takes_arrays(&self) -> bool {
        self.selectors.iter().chain(&self.each).any(Selector::indexes_message)
            || self.each.as_ref().is_some_and(|each| each.locate("[]").is_some())
    }

    pub(crate) fn filter_for(&self, topic: Topic<'_>) -> Option<&TopicFilter> {
        self.filters.iter().find(|filter| filter.matches(topic))
    }
}
