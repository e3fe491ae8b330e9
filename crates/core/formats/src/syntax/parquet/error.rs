//! Errors for damaged and oversized Parquet files.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parquet::errors::{ParquetError, Result as Parsed};

use crate::error::{ErrorKind, ReadError};

/// The error for a damaged file. `cause` is shortened, and stripped of control characters.
pub(super) fn damaged(cause: impl Display) -> ReadError {
    let cause = String::from_iter(cause.to_string().chars().filter(|c| !c.is_control()).take(200));
    ReadError::new(ErrorKind::Io, None, format!("the Parquet file cannot be read: {cause}"))
}

/// The error for a file that exceeds a limit. `cause` completes "the Parquet file has".
pub(super) fn too_large(cause: &str) -> ReadError {
    ReadError::new(ErrorKind::TooLarge, None, format!("the Parquet file has {cause}"))
}

/// Runs a call into the `parquet` crate. A panic there means a damaged file, so it becomes an error
/// and is not printed.
pub(super) fn catch_panics<T>(call: impl FnOnce() -> Parsed<T>) -> Result<T, ReadError> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    /// Installs, once, a panic hook that prints nothing while `IS_GUARDED` is set.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                print(panic)
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(call));
    IS_GUARDED.set(false);
    outcome.map_err(|_| damaged("it is damaged"))?.map_err(|error| match error {
        ParquetError::General(cause) | ParquetError::EOF(cause) => damaged(cause),
        other => damaged(other),
    })
}
