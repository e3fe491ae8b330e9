//! Semantic analysis: resolves the names in a syntax tree, checks its types and builds the plan.
//!
//! [`analyze`] lists the passes. The first pass plans each statement with the types below, each of
//! which contains the next. A *slot* is the position of a value in a row.
//!
//! | type | job |
//! | --- | --- |
//! | [`RulePlanner`] | builds one rule: `statement/`, `source/`, `clause/` |
//! | [`ExprChecker`] | types expressions, and collects accumulators: `expr/` |
//! | [`Scope`](scope::Scope) | resolves names: `scope/` |
//! | [`RowLayout`](scope::RowLayout) | gives slots to the fields that are read |
//!
//! They read declarations and report errors through the [`Environment`].
//! The [`Analyzer`] owns it, and collects the finished rules.
//!
//! | to add | change |
//! | --- | --- |
//! | a scalar function | `FUNCTIONS` in `portent-plan`, and nothing here |
//! | a function with its own syntax or state | `ExprChecker::call` in `expr/call.rs` |
//! | an aggregate | `AGGREGATES` and `ExprChecker::aggregate` in `expr/aggregate.rs` |
//! | a window | `source/window.rs`, and the files that `docs/internals/contributing.md` lists |
//! | a clause of `select` | a file in `clause/`, called from `RulePlanner::clauses_with` |
//! | a statement | a file in `statement/`, called from `Analyzer::plan_statement` |
//! | an annotation | `KNOWN` and `AnnotationReader::annotation` in `annotation/mod.rs` |
//! | a warning | `lint.rs` |
//!
//! A new clause or statement also needs a parser in `syntax/`. Anything new in the plan also needs
//! an operator in `portent-engine`.

mod alarm;
mod analyzer;
mod annotation;
mod build;
mod check;
mod clause;
mod environment;
mod expr;
mod forecast;
mod foreign;
mod limits;
mod lint;
mod placement;
mod planner;
mod scope;
mod source;
mod statement;
mod statement_context;
mod storage;
mod store;
mod symbols;
mod types;
pub(crate) mod vocabulary;

use portent_plan::Program;

pub(crate) use self::analyzer::Analyzer;
pub(crate) use self::check::{Check, Reported, try_all};
pub(crate) use self::environment::Environment;
pub(crate) use self::expr::ExprChecker;
pub(crate) use self::planner::RulePlanner;
pub(crate) use self::statement_context::StatementContext;
use crate::diagnostic::Diagnostic;
use crate::options::Options;
use crate::syntax::Parsed;

/// Checks a parsed file and plans its rules. The program is usable only if no diagnostic is an
/// error.
pub(crate) fn analyze(
    source: &str,
    parsed: &Parsed,
    options: &Options,
) -> (Program, Vec<Diagnostic>) {
    let mut analyzer = Analyzer::new(source, parsed, options);

    // The passes, in order. The first declares names and plans rules, one statement at a time.
    analyzer.add_statements(&parsed.statements);
    // The remaining passes need all the rules.
    analyzer.complete_stores();
    analyzer.link_alarms();
    analyzer.drop_disabled_alarms();
    analyzer.env.report_node_limit();
    let cascade = analyzer.split_off_cascade();
    analyzer.find_alarm_criteria();
    analyzer.refuse_clearing_across_predictions();
    analyzer.refuse_unknown_settings();
    lint::warn_of_empty_file(&analyzer.env, parsed);

    let Analyzer { env, rules, variables, .. } = analyzer;
    (Program::new(env.schemas, rules, cascade, variables), env.diagnostics.into_inner())
}
