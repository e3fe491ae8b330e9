//! The EPL compiler: turns rule text into a [`portent_plan::Program`], with diagnostics.
//!
//! `syntax` parses the text into a syntax tree. `analyze` resolves names, checks types and builds
//! the plan; its module documentation says where to add a function, an aggregate, a window or a
//! clause.
//!
//! ```
//! let source = "create schema Tank(litres double); @name('low') select * from Tank(litres < 5);";
//! let program = portent_epl::compile(source, &Default::default()).program.unwrap();
//! assert_eq!(program.rule_name(0), "low");
//! ```

mod analyze;
mod diagnostic;
mod options;
mod syntax;
#[cfg(test)]
mod tests;

use portent_plan::Program;

pub use analyze::vocabulary::{Word, WordKind, vocabulary};
pub use diagnostic::{Diagnostic, Severity};
pub use options::Options;
pub use syntax::is_plain_name;

/// The longest rule text that [`compile`] accepts.
pub const MAX_SOURCE_BYTES: usize = 16 << 20;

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
        let diagnostics = vec![Diagnostic::without_span("limit", message)];
        return Compilation { program: None, diagnostics };
    }
    let (program, mut diagnostics) = analyze::analyze(source, &syntax::parse(source), options);
    diagnostics.sort_by_key(|diagnostic| diagnostic.span);
    diagnostics.dedup();
    let is_valid = diagnostics.iter().all(|diagnostic| diagnostic.severity() != Severity::Error);
    Compilation { program: is_valid.then_some(program), diagnostics }
}
