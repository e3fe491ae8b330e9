//! Errors, from one bad value to an unreadable input, and the hints that go with them.

use std::fmt::{self, Write};

/// What is wrong, and the setting that would fix it if there is one.
///
/// The same setting may be a command-line flag, a key in a mapping or a field in the console. So
/// `cause` never names one, and each caller [formats](Problem::to_message) the hint in its own
/// terms.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// What is wrong, without the name of any setting.
    pub cause: String,
    /// The setting that would fix the problem.
    pub hint: Option<Hint>,
}

/// A setting that the user should give or check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hint {
    /// The setting to give or check.
    pub setting: Setting,
    /// The values that could be right. Empty if they cannot be listed.
    pub choices: &'static [&'static str],
}

/// An option that a [`Hint`] can refer to: one of the [`ReadOptions`](crate::ReadOptions), or the
/// choice of a mapping's source.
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
    /// Whether to sort the input by time.
    Sort,
    /// The choice of a mapping's source.
    Source,
}

/// A line that was skipped or had a bad value. Reading continues after it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadLine {
    /// The line number, counted from 1. In Parquet, the row number.
    pub line: u64,
    /// What is wrong with the line.
    pub problem: Problem,
    /// True if the line gave no record, and false if only one of its values was lost.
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
    /// The underlying file or stream could not be read, or is damaged.
    Io,
    /// The input is not in a supported format.
    Format,
    /// The input has no usable time column, or no event type that the schemas declare.
    Columns,
    /// A value can be read in two ways, and the rest of the input does not show which is meant.
    Ambiguous,
    /// Too much of the input is out of time order.
    Unordered,
    /// The input exceeds a size limit.
    TooLarge,
}

impl Problem {
    /// A problem whose hint names a setting, and lists no choices.
    pub(crate) fn with_hint(cause: impl Into<String>, setting: Setting) -> Self {
        Self { cause: cause.into(), hint: Some(Hint { setting, choices: &[] }) }
    }

    /// The message for the user: the cause, followed by the hint as `describe_hint` words it.
    pub fn to_message(&self, describe_hint: impl FnOnce(Hint) -> String) -> String {
        match self.hint {
            Some(hint) => format!("{}; {}", self.cause, describe_hint(hint)),
            None => self.cause.clone(),
        }
    }

    /// Prefixes the cause with the name of the column.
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
    /// A bad line that gave no record.
    pub(crate) fn skipped(line: u64, problem: impl Into<Problem>) -> Self {
        Self { line, problem: problem.into(), is_skipped: true }
    }
}

impl ReadError {
    pub(crate) fn new(kind: ErrorKind, line: Option<u64>, problem: impl Into<Problem>) -> Self {
        Self { kind, line, problem: problem.into() }
    }

    /// The category of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The line where the error was found, if it has one.
    pub fn line(&self) -> Option<u64> {
        self.line
    }

    /// What is wrong, and any setting that would fix it.
    pub fn problem(&self) -> &Problem {
        &self.problem
    }
}

/// The error from parsing invalid text as an option, such as a time unit or a date order.
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected {expected}")]
pub struct InvalidOption {
    /// A description of the valid values, for the message.
    pub(crate) expected: &'static str,
}

/// Why a row or a value could not be read. Boxed, so that results on the hot path stay small.
#[derive(Debug)]
pub(crate) struct Fault(Box<(Recovery, Problem)>);

/// How a reader recovers from a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovery {
    /// Drop the value or, if the row needs it, the whole row.
    Skip,
    /// Like `Skip`, for a word such as `nan` that stands for a missing value. It is not reported as
    /// an error.
    SkipMarker,
    /// Like `Skip`, for a row whose time is outside the accepted range.
    TimeOutOfRange,
    /// Scan later rows to resolve the ambiguity, then read the row again.
    LookAhead(Ambiguity),
    /// Stop reading the input.
    Stop(ErrorKind),
}

/// Something that one row leaves ambiguous and later rows may resolve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ambiguity {
    /// Whether the year is first or last in a date such as `24/06/14`.
    YearOrder,
    /// Whether the day or the month is first in a date such as `03/04/2024`.
    DayOrder,
    /// Whether the mark in `1,234` is a decimal mark or a thousands separator.
    DecimalMark,
    /// Which occurrence of a local time is meant when the clocks go back.
    RepeatedHour,
}

impl Fault {
    #[cold]
    pub(crate) fn new(recovery: Recovery, problem: impl Into<Problem>) -> Self {
        Self(Box::new((recovery, problem.into())))
    }

    /// A fault that drops the value or the row, after which reading continues.
    #[cold]
    pub(crate) fn bad_line(problem: impl Into<Problem>) -> Self {
        Self::new(Recovery::Skip, problem)
    }

    /// A fault with a cause such as "`abc` is not a number", where `text` is `abc` and `predicate`
    /// is "is not a number".
    #[cold]
    pub(crate) fn bad_value(text: &str, predicate: impl fmt::Display) -> Self {
        Self::about(Recovery::Skip, text, predicate)
    }

    /// A fault whose cause is `text` in backticks, followed by `predicate`.
    #[cold]
    pub(crate) fn about(recovery: Recovery, text: &str, predicate: impl fmt::Display) -> Self {
        Self::new(recovery, format!("{} {predicate}", Quoted(text)))
    }

    /// A fault that stops reading, because no later row could show what `text` means.
    #[cold]
    pub(crate) fn ambiguous(text: &str, predicate: impl fmt::Display) -> Self {
        Self::about(Recovery::Stop(ErrorKind::Ambiguous), text, predicate)
    }

    /// A fault that starts a lookahead, because later rows may show what `text` means.
    #[cold]
    pub(crate) fn look_ahead(ambiguity: Ambiguity, text: &str, predicate: &str) -> Self {
        Self::about(Recovery::LookAhead(ambiguity), text, predicate)
    }

    /// Adds the setting that would fix the fault, and its possible values.
    pub(crate) fn hint(mut self, setting: Setting, choices: &'static [&'static str]) -> Self {
        self.0.1.hint = Some(Hint { setting, choices });
        self
    }

    /// Prefixes the cause with the name of the column.
    #[cold]
    pub(crate) fn in_column(self, name: &str) -> Self {
        let (recovery, problem) = *self.0;
        Self::new(recovery, problem.in_column(name))
    }

    pub(crate) fn recovery(&self) -> Recovery {
        self.0.0
    }

    pub(crate) fn into_problem(self) -> Problem {
        self.0.1
    }
}

/// Displays text from the input in a message: in backticks, truncated, and with control characters
/// escaped.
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

/// Quotes the first few names and joins them with commas, for a message.
pub(crate) fn quoted_list(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_NAMES: usize = 12;
    let mut names = names.into_iter().map(|name| Quoted(name.as_ref()).to_string());
    let mut shown: Vec<_> = names.by_ref().take(MAX_NAMES).collect();
    shown.extend(names.next().map(|_| "…".to_owned()));
    shown.join(", ")
}
