//! The result type of analysis. Errors are recorded as they are found, so analysis can continue and
//! report further errors.

/// A marker that an error has already been recorded as a diagnostic. Callers only need to stop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reported;

/// The result of a check that reports its own errors.
pub(crate) type Check<T> = Result<T, Reported>;

/// Checks every item even after one has failed, so that all their errors are reported.
pub(crate) fn try_all<T>(results: impl IntoIterator<Item = Check<T>>) -> Check<Vec<T>> {
    results.into_iter().collect::<Vec<_>>().into_iter().collect()
}
