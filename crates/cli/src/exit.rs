//! The exit statuses of failures that have already been reported.

/// An error whose cause has already been printed, and that only sets the program's exit status.
#[derive(Debug)]
pub(crate) enum Exit {
    /// A fault in the rules or the data.
    Fault = 1,
    /// Wrong command-line arguments.
    Usage = 2,
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{self:?}")
    }
}
