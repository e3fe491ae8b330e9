//! What can go wrong, from one value to the whole input.

use std::fmt::{self, Write};

/// What is wrong, and the setting that would put it right if there is one.
///
/// A setting is a flag on the command line, a key in a mapping and a field in the console, so each
/// of them [words](Problem::worded) the hint for itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// It names no setting.
    pub cause: String,
    /// The way out.
    pub hint: Option<Hint>,
}

/// A setting for the user to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hint {
    /// Which one.
    pub setting: Setting,
    /// The values that could be right. Empty if only the user knows.
    pub choices: &'static [&'static str],
}

/// One of the [`ReadOptions`](crate::ReadOptions), or the source of a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is named like the option that it stands for")]
pub enum Setting {
    TimeField,
    TimeUnit,
    TimeZone,
    TypeField,
    DateOrder,
    DecimalMark,
    RepeatedHour,
    Sort,
    Source,
}

/// A line with a fault. Reading goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadLine {
    /// Its number, counted from 1. In Parquet, that of the row.
    pub line: u64,
    /// What is wrong with it.
    pub problem: Problem,
    /// Whether it gave no record. Otherwise only one of its values is lost.
    pub is_skipped: bool,
}

/// Why reading stopped. It displays as its cause, without the line and the hint.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", problem.cause)]
pub struct ReadError {
    kind: ErrorKind,
    line: Option<u64>,
    problem: Problem,
}

/// The broad cause of a [`ReadError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The source failed, or is damaged.
    Io,
    /// The input is in no format that is read.
    Format,
    /// The input has no time or no type that fits the schemas.
    Columns,
    /// A value can be read in two ways, and the rest of the input does not tell which.
    Ambiguous,
    /// Too much of the input is out of time order.
    Unordered,
    /// The input is past a limit.
    TooLarge,
}

impl Problem {
    pub(crate) fn hinted(
        cause: impl Into<String>,
        setting: Setting,
        choices: &'static [&'static str],
    ) -> Self {
        Self { cause: cause.into(), hint: Some(Hint { setting, choices }) }
    }

    /// The cause, and then the hint as `advice` puts it.
    pub fn worded(&self, advice: impl FnOnce(Hint) -> String) -> String {
        match self.hint {
            Some(hint) => format!("{}; {}", self.cause, advice(hint)),
            None => self.cause.clone(),
        }
    }

    pub(crate) fn in_column(mut self, name: &str) -> Self {
        self.cause = format!("in {}, {}", Quoted(name), self.cause);
        self
    }
}

impl<T: Into<String>> From<T> for Problem {
    fn from(cause: T) -> Self {
        Self { cause: cause.into(), hint: None }
    }
}

impl BadLine {
    pub(crate) fn skipped(line: u64, problem: impl Into<Problem>) -> Self {
        Self { line, problem: problem.into(), is_skipped: true }
    }
}

impl ReadError {
    pub(crate) fn new(kind: ErrorKind, line: Option<u64>, problem: impl Into<Problem>) -> Self {
        Self { kind, line, problem: problem.into() }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The line that shows the fault, if one does.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// The cause, with its hint.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }
}

/// Text that is not a value of the option it was parsed for.
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected {expected}")]
pub struct InvalidOption {
    pub(crate) expected: &'static str,
}

/// Why a row or a value could not be read. Boxed, so that results on the hot path stay small.
#[derive(Debug)]
pub(crate) struct Fault(Box<(Remedy, Problem)>);

/// What to do about a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// Leave out the value or, if the row cannot do without it, the row.
    Skip,
    /// As `Skip`, for a marker such as `nan`, which is no mistake in the input.
    SkipMarker,
    /// As `Skip`, for a time that the live clock does not accept.
    Quarantine,
    ReadAhead(Question),
    Stop(ErrorKind),
}

/// Something that one row leaves open and later rows may settle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Question {
    YearOrder,
    DayOrder,
    DecimalMark,
    RepeatedHour,
}

impl Fault {
    #[cold]
    pub(crate) fn new(remedy: Remedy, problem: impl Into<Problem>) -> Self {
        Self(Box::new((remedy, problem.into())))
    }

    #[cold]
    pub(crate) fn bad_line(problem: impl Into<Problem>) -> Self {
        Self::new(Remedy::Skip, problem)
    }

    /// For a cause such as "`abc` is not a number".
    #[cold]
    pub(crate) fn bad_value(text: &str, predicate: impl fmt::Display) -> Self {
        Self::about(Remedy::Skip, text, predicate)
    }

    #[cold]
    pub(crate) fn about(remedy: Remedy, text: &str, predicate: impl fmt::Display) -> Self {
        Self::new(remedy, format!("{} {predicate}", Quoted(text)))
    }

    pub(crate) fn hint(mut self, setting: Setting, choices: &'static [&'static str]) -> Self {
        self.0.1.hint = Some(Hint { setting, choices });
        self
    }

    #[cold]
    pub(crate) fn in_column(self, name: &str) -> Self {
        let (remedy, problem) = *self.0;
        Self::new(remedy, problem.in_column(name))
    }

    pub(crate) fn remedy(&self) -> Remedy {
        self.0.0
    }

    pub(crate) fn into_problem(self) -> Problem {
        self.0.1
    }
}

/// Shows text from the input in a message: in backticks, short and safe for a terminal.
pub(crate) struct Quoted<'a>(pub(crate) &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_CHARS: usize = 60;
        let mut chars = self.0.chars();
        f.write_char('`')?;
        for c in chars.by_ref().take(MAX_CHARS) {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }?;
        }
        f.write_str(if chars.next().is_some() { "…`" } else { "`" })
    }
}

/// Lists names in a message.
pub(crate) fn quoted_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_NAMES: usize = 12;
    let mut names = names.into_iter().map(|name| Quoted(name.as_ref()).to_string());
    let mut shown: Vec<_> = names.by_ref().take(MAX_NAMES).collect();
    shown.extend(names.next().map(|_| "…".to_owned()));
    shown.join(", ")
}
