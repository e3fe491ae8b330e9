//! Turns rule text into a checked plan, with diagnostics.
//!
//! ```
//! let source = "create schema Tank(litres double); @name('low') select * from Tank(litres < 5);";
//! let program = portent_epl::compile(source, &Default::default()).program.unwrap();
//! assert_eq!(program.rule_name(0), "low");
//! ```

mod check;
mod diagnostic;
mod syntax;
#[cfg(test)]
mod tests;

pub use check::vocabulary::{Word, WordKind, vocabulary};
pub use diagnostic::{Diagnostic, Severity};
use portent_plan::Program;

pub use syntax::is_plain_name;

/// The longest rule text that [`compile`] accepts.
pub const MAX_SOURCE_BYTES: usize = 16 << 20;

/// What the rule text alone does not settle.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Variables by name, with the text of the value that replaces their own.
    pub variables: Vec<(String, String)>,
    /// The field that names an event's entity, where that is known.
    pub key_field: Option<String>,
    /// Has the rules match as usual, but raise no alarms or early warnings.
    pub raises_no_alarms: bool,
    /// Variables that stay visible in the plan, for the tuner. They cannot stand for constants.
    #[doc(hidden)]
    pub unfolded: Vec<String>,
}

/// The result of [`compile`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Compilation {
    /// The program, unless there was an error.
    pub program: Option<Program>,
    /// Every error and warning, in source order.
    pub diagnostics: Vec<Diagnostic>,
}

/// Parses, checks and plans a set of rules.
pub fn compile(source: &str, options: &Options) -> Compilation {
    if source.len() > MAX_SOURCE_BYTES {
        let message = format!("the rules are longer than {} MiB", MAX_SOURCE_BYTES >> 20);
        return Compilation {
            program: None,
            diagnostics: vec![Diagnostic::unplaced("limit", message)],
        };
    }
    let (program, mut diagnostics) = check::check(source, &syntax::parse(source), options);
    diagnostics.sort_by_key(|diagnostic| diagnostic.span);
    diagnostics.dedup();
    let sound = diagnostics.iter().all(|diagnostic| diagnostic.severity() != Severity::Error);
    Compilation { program: sound.then_some(program), diagnostics }
}
