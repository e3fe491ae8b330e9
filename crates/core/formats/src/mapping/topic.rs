//! MQTT and NATS topics, and topic filters whose wildcards may have names.

use crate::error::Quoted;

/// A pattern of topics, such as `fleet/{vehicle}/#`.
#[derive(Debug)]
pub(crate) struct TopicFilter {
    syntax: &'static TopicSyntax,
    levels: Vec<Level>,
}

/// A protocol's separator between topic segments, and its two wildcards.
#[derive(Debug, PartialEq)]
pub(super) struct TopicSyntax {
    separator: &'static str,
    /// The wildcard that matches one segment.
    one_level: &'static str,
    /// The wildcard that matches all remaining segments.
    rest: &'static str,
}

pub(super) const MQTT: TopicSyntax = TopicSyntax { separator: "/", one_level: "+", rest: "#" };
pub(super) const NATS: TopicSyntax = TopicSyntax { separator: ".", one_level: "*", rest: ">" };

/// One segment of a topic filter.
#[derive(Debug, PartialEq)]
enum Level {
    /// A segment that must equal this text.
    Exactly(String),
    /// A single-level wildcard with its name, which may be empty.
    Any(String),
    /// The multi-level wildcard.
    Rest,
}

impl<'a> Topic<'a> {
    /// The protocol's syntax, and the topic's text.
    fn parts(self) -> (&'static TopicSyntax, &'a str) {
        match self {
            Self::Mqtt(topic) => (&MQTT, topic),
            Self::Nats(subject) => (&NATS, subject),
        }
    }
}

impl TopicFilter {
    pub(super) fn parse(text: &str, syntax: &'static TopicSyntax) -> Result<Self, String> {
        let TopicSyntax { separator, one_level, rest } = *syntax;
        let quoted = Quoted(text);
        let level = |word: &str| match word.strip_prefix('{').and_then(|w| w.strip_suffix('}')) {
            Some(name) if !name.contains(['{', '}']) => Ok(Level::Any(name.to_owned())),
            None if word == one_level => Ok(Level::Any(String::new())),
            None if word == rest => Ok(Level::Rest),
            None if !["{", "}", one_level, rest].iter().any(|mark| word.contains(mark)) => {
                Ok(Level::Exactly(word.to_owned()))
            }
            _ => Err(format!("in {quoted}, a wildcard or a {{name}} must be a whole segment")),
        };
        let levels: Vec<_> = text.split(separator).map(level).collect::<Result<_, _>>()?;
        if levels.iter().rev().skip(1).any(|level| *level == Level::Rest) {
            return Err(format!("{quoted} goes on after its {rest}"));
        }
        Ok(Self { syntax, levels })
    }

    pub(super) fn is_mqtt(&self) -> bool {
        *self.syntax == MQTT
    }

    /// The filter in the protocol's own syntax, without wildcard names.
    pub(super) fn subscription(&self) -> String {
        let words = self.levels.iter().map(|level| match level {
            Level::Exactly(word) => word,
            Level::Any(_) => self.syntax.one_level,
            Level::Rest => self.syntax.rest,
        });
        words.collect::<Vec<_>>().join(self.syntax.separator)
    }

    pub(super) fn matches(&self, topic: Topic<'_>) -> bool {
        let (syntax, text) = topic.parts();
        let mut words = text.split(syntax.separator);
        let agrees = |level: &Level| match level {
            Level::Exactly(word) => words.next() == Some(word),
            Level::Any(_) => words.next().is_some(),
            // Only MQTT's multi-level wildcard also matches zero levels.
            Level::Rest => words.by_ref().count() > 0 || self.is_mqtt(),
        };
        syntax == self.syntax && self.levels.iter().all(agrees) && words.next().is_none()
    }

    /// Whether the filter has a wildcard called `name`.
    pub(super) fn captures(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// The segment that the wildcard `name` captures in a matching topic.
    pub(super) fn segment<'a>(&self, name: &str, topic: Topic<'a>) -> Option<&'a str> {
        topic.parts().1.split(self.syntax.separator).nth(self.position(name)?)
    }

    /// The index of the segment that is the wildcard called `name`.
    fn position(&self, name: &str) -> Option<usize> {
        self.levels.iter().position(|level| matches!(level, Level::Any(known) if known == name))
    }
}

/// Where a message was published.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic<'a> {
    /// An MQTT topic, with segments separated by slashes.
    Mqtt(&'a str),
    /// A NATS subject, with segments separated by dots.
    Nats(&'a str),
}
