//! An engine's options.

/// What an engine does besides matching.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Report what the forecaster needs: the steps and ends of attempts, how near thresholds are,
    /// and when rules fire.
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
