//! The result type of analysis, which lets it go on after an error and report others.

/// Proof that an error has been recorded, so that callers need only stop.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reported;

/// The result of a check that reports its own errors.
pub(crate) type Check<T> = Result<T, Reported>;

/// Checks every item even after one has failed, so that all their errors are reported.
pub(crate) fn try_all<T>(results: impl IntoIterator<Item = Check<T>>) -> Check<Vec<T>> {
    results.into_iter().collect::<Vec<_>>().into_iter().collect()
}
