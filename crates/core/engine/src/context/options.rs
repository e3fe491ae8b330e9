//! An engine's options.

/// Switches for an engine's optional output, and for its choice of operators.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Report what the forecaster needs: each attempt's progress and outcome, how close each
    /// threshold is to being crossed, and when rules fire.
    pub progress: bool,
    /// Attach [`Evidence`](crate::Evidence) to the matches of rules that raise alarms.
    pub evidence: bool,
    /// Report, for the rules that are [watched](crate::Engine::watch), whether each event makes the
    /// alarm's condition true or false.
    pub verdicts: bool,
    /// Use the general operators even where a specialised one fits. The matches are the same, so
    /// tests compare the two.
    pub general_operators: bool,
}
