//! A topic filter whose wildcards may have names.

use crate::Topic;
use crate::error::Quoted;

#[derive(Debug)]
pub(crate) struct Filter {
    syntax: &'static Syntax,
    levels: Vec<Level>,
}

#[derive(Debug, PartialEq)]
struct Syntax {
    separator: &'static str,
    one_level: &'static str,
    rest: &'static str,
}

const MQTT: Syntax = Syntax { separator: "/", one_level: "+", rest: "#" };
const NATS: Syntax = Syntax { separator: ".", one_level: "*", rest: ">" };

#[derive(Debug, PartialEq)]
enum Level {
    Exactly(String),
    /// Its name may be empty.
    Any(String),
    Rest,
}

impl<'a> Topic<'a> {
    fn parts(self) -> (&'static Syntax, &'a str) {
        match self {
            Self::Mqtt(topic) => (&MQTT, topic),
            Self::Nats(subject) => (&NATS, subject),
        }
    }
}

impl Filter {
    pub(super) fn mqtt(text: &str) -> Result<Self, String> {
        Self::parse(text, &MQTT)
    }

    pub(super) fn nats(text: &str) -> Result<Self, String> {
        Self::parse(text, &NATS)
    }

    fn parse(text: &str, syntax: &'static Syntax) -> Result<Self, String> {
        let Syntax { separator, one_level, rest } = *syntax;
        let level = |word: &str| match word.strip_prefix('{').and_then(|w| w.strip_suffix('}')) {
            Some(name) if !name.contains(['{', '}']) => Ok(Level::Any(name.to_owned())),
            None if word == one_level => Ok(Level::Any(String::new())),
            None if word == rest => Ok(Level::Rest),
            None if !["{", "}", one_level, rest].iter().any(|mark| word.contains(mark)) => {
                Ok(Level::Exactly(word.to_owned()))
            }
            _ => Err(format!(
                "in {}, a wildcard or a {{name}} must be a whole segment",
                Quoted(text)
            )),
        };
        let levels: Vec<_> = text.split(separator).map(level).collect::<Result<_, _>>()?;
        if levels.iter().rev().skip(1).any(|level| *level == Level::Rest) {
            return Err(format!("{} goes on after its {rest}", Quoted(text)));
        }
        Ok(Self { syntax, levels })
    }

    pub(super) fn is_mqtt(&self) -> bool {
        *self.syntax == MQTT
    }

    /// As the protocol writes it.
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
            // Only MQTT's also stands for nothing.
            Level::Rest => words.by_ref().count() > 0 || self.is_mqtt(),
        };
        syntax == self.syntax && self.levels.iter().all(agrees) && words.next().is_none()
    }

    pub(super) fn captures(&self, name: &str) -> bool {
        self.position(name).is_some()
    }

    /// The named segment of a topic that matches.
    pub(super) fn segment<'a>(&self, name: &str, topic: Topic<'a>) -> Option<&'a str> {
        topic.parts().1.split(self.syntax.separator).nth(self.position(name)?)
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.levels.iter().position(|level| matches!(level, Level::Any(known) if known == name))
    }
}
