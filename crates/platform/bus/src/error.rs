//! The error of every bus operation.

/// Why a bus operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BusError {
    /// The subject's last message is not the expected one. Nothing was stored.
    #[error("another writer was first")]
    Conflict,
    /// The named stream is at its size limit. Nothing was stored.
    #[error("the stream `{0}` is full")]
    Full(String),
    /// There was no answer. A write may have been stored, or may yet be.
    #[error("NATS is unavailable: {0}")]
    Unavailable(String),
    /// The named stream no longer has the last message that the reader read: it was trimmed, has
    /// expired, or was lost in a power loss.
    #[error("the stream `{0}` no longer has the place that it was being read from")]
    BookmarkLost(String),
    /// A permanent error: trying again will not help.
    #[error("{0}")]
    Refused(String),
}

/// The result of a bus operation.
pub type BusResult<T> = Result<T, BusError>;

pub(crate) fn unavailable(error: impl ToString) -> BusError {
    BusError::Unavailable(error.to_string())
}
