//! Why a backtest or a tuning gave no result.

use portent_epl::{Diagnostic, Severity};
use portent_formats::ReadError;

/// Why a backtest or a tuning failed. The message names the cause and, where there is one, the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The rules do not compile.
    #[error("the rules have an error: {}", first_error(.0))]
    Rules(Vec<Diagnostic>),
    /// A labels file cannot be read.
    #[error(transparent)]
    LabelFile(#[from] ReadError),
    /// The labels cannot be scored against these events. The text says why.
    #[error("{0}")]
    Labels(String),
    /// No tunable variable affects the rule.
    #[error("{0}")]
    NothingToTune(String),
    /// An option or a `@tune` range cannot be used, or a limit is exceeded.
    #[error("{0}")]
    Invalid(String),
    /// The progress callback asked to stop.
    #[error("the tuning was cancelled")]
    Cancelled,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

fn first_error(diagnostics: &[Diagnostic]) -> &str {
    let error = diagnostics.iter().find(|diagnostic| diagnostic.severity() == Severity::Error);
    error.map_or("", Diagnostic::message)
}

/// Quotes user-supplied names for a message. Limits their number and length, and replaces control
/// characters.
pub(crate) fn quote_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MAX_NAMES: usize = 12;
    const MAX_CHARS: usize = 60;
    let quoted = |name: &str| {
        let shown =
            name.chars().take(MAX_CHARS).map(|c| if c.is_control() { '\u{fffd}' } else { c });
        format!("`{}`", shown.collect::<String>())
    };
    let mut names = names.into_iter().map(|name| quoted(name.as_ref()));
    let mut shown: Vec<String> = names.by_ref().take(MAX_NAMES).collect();
    shown.extend(names.next().map(|_| "…".to_owned()));
    shown.join(", ")
}

/// Formats a time as a UTC date and time, or as bare milliseconds if it is out of range for that.
pub(crate) fn format_utc(epoch_ms: i64) -> String {
    jiff::Timestamp::from_millisecond(epoch_ms)
        .map_or_else(|_| epoch_ms.to_string(), |time| time.strftime("%F %T").to_string())
}
