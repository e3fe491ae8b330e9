//! What can go wrong, from one line to the whole input.

use std::fmt::{self, Write};

/// A line that was left out. Reading goes on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadLine {
    /// Its number, counted from 1.
    pub line: u64,
    /// What is wrong with it.
    pub reason: String,
}

/// Why reading stopped. The message names the cause and the fix, but not the line.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ReadError {
    kind: ErrorKind,
    line: Option<u64>,
    message: String,
}

/// The broad cause of a [`ReadError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The source failed, or its compression is damaged.
    Io,
    /// The input is neither JSON lines nor CSV with a header.
    Format,
    /// The input has no time or no type that fits the schemas.
    Columns,
    /// A value can be read in two ways, and the rest of the input does not tell which.
    Ambiguous,
    /// Too much of the input is out of time order.
    Unordered,
    /// There is more to sort than [`sort_limit`](crate::ReadOptions::sort_limit) allows.
    TooLarge,
}

impl ReadError {
    pub(crate) fn new(kind: ErrorKind, line: Option<u64>, message: impl Into<String>) -> Self {
        Self { kind, line, message: message.into() }
    }

    /// The broad cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The line that shows the fault, if one does.
    pub fn line(&self) -> Option<u64> {
        self.line
    }
}

/// Text that is not a value of the option it was parsed for.
#[derive(Clone, Debug, thiserror::Error)]
#[error("expected {expected}")]
pub struct InvalidOption {
    pub(crate) expected: &'static str,
}

/// Why one row gave no record. Boxed, so that results on the hot path stay small.
#[derive(Debug)]
pub(crate) struct Fault(Box<(Remedy, String)>);

/// What to do about a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    SkipLine,
    ReadAhead(Question),
    Stop(ErrorKind),
}

/// Something that one row leaves open and later rows may settle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Question {
    DateOrder,
    DecimalMark,
    RepeatedHour,
}

impl Fault {
    #[cold]
    pub(crate) fn new(remedy: Remedy, message: impl Into<String>) -> Self {
        Self(Box::new((remedy, message.into())))
    }

    #[cold]
    pub(crate) fn bad_line(reason: impl Into<String>) -> Self {
        Self::new(Remedy::SkipLine, reason)
    }

    /// A bad line, for a reason such as "`abc` is not a number".
    #[cold]
    pub(crate) fn bad_value(text: &str, predicate: impl fmt::Display) -> Self {
        Self::bad_line(format!("{} {predicate}", Quoted(text)))
    }

    #[cold]
    pub(crate) fn in_column(mut self, name: &str) -> Self {
        self.0.1 = format!("in {}, {}", Quoted(name), self.0.1);
        self
    }

    pub(crate) fn into_parts(self) -> (Remedy, String) {
        *self.0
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
