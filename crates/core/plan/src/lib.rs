//! The logical plan: what a set of rules computes, with every name resolved to a slot, every
//! expression typed and every constant folded. `portent-epl` builds it, and `portent-engine`
//! chooses the operators that run it.
//!
//! A [`Program`] is a list of [`Rule`]s, and each rule is a pipeline:
//!
//! 1. Its [`Input`]s filter events, and route each to the state of one key ([`Placement`]).
//! 2. A [`MatchSpec`] turns events into rows: one for each event, for each match of a [`Pattern`],
//!    of [`Steps`] or of a [`Recognize`], or for each combination in a [`Join`].
//! 3. A [`WindowSpec`] holds the rows in windows, applies `where`, groups and aggregates.
//! 4. An [`OutputSpec`] applies `having`, selects the columns, and reports the results, derives
//!    events from them or writes them to a [`Store`].
//!
//! A *slot* is a position in an event or a row. An [`Expr`] reads slots, never names.
//!
//! For example, [`Program::display_rule`] shows the plan of
//!
//! ```text
//! @name('hot') select vehicle, avg(celsius) as mean from Engine(rpm > 0)#time(5 min)
//! group by vehicle having avg(celsius) > 90;
//! ```
//!
//! with the last operator first. The `group by` has become the key:
//!
//! ```text
//! Rule hot: per key (vehicle)
//!   Select: vehicle, avg(celsius) as mean; per group
//!     Having: avg(celsius) > 90.0
//!       Aggregate: Sum(celsius)
//!         Window: #time(5 min)
//!           Input Engine: filter rpm > 0; key vehicle
//! ```
//!
//! The crate also has the meaning of the operators ([`Op::apply`]) and of the scalar
//! [`Function`]s, and the analyses of a finished plan, such as [`Program::groups`] and
//! [`Program::trace_plan`].

mod absence;
mod alarm;
mod budget;
mod display;
mod expr;
mod field_usage;
mod forecast;
mod group;
mod join;
mod output;
mod pattern;
mod program;
mod recognize;
mod rule;
mod source_text;
mod store;
mod trace;
mod variable;
mod window;

pub use absence::AbsenceKind;
pub use alarm::{AlarmKey, AlarmPart, AlarmSpec, Clearing, Criterion, EvaluatedOn, Threshold};
pub use budget::Budget;
pub use expr::aggregate::{
    AccumulatorKind, AccumulatorSpec, AggregateFunction, MAX_ACCUMULATORS, RemovalOrder,
};
pub use expr::function::{CallForm, Function, Signature};
pub use expr::lookup::{Lookup, LookupForm, StoreRef};
pub use expr::operator::{
    Arithmetic, Bitwise, Bounds, Comparison, TextPattern, java_text, three_valued, wrap_to_type,
};
pub use expr::pattern_distance::{PATTERN_DISTANCE, normalised};
pub use expr::{Expr, Op, Previous};
pub use forecast::{
    Attribute, Cascade, ForecastHorizon, ForecastSpec, MeasuredFilter, OutlineStep, PredictionRole,
    RuleOutline, ThresholdForecast,
};
pub use group::{RuleGroup, Site};
pub use join::{Effect, Join, MergeAction, MergeBranch, OuterLink, Probe, Side};
pub use output::{OutputClause, OutputInterval, OutputMode, OutputRate, StreamSelector};
pub use pattern::{
    Atom, Binding, Distinct, ListBinding, MAX_STEPS, Node, Pattern, Step, StepSet, Steps,
};
pub use program::Program;
pub use recognize::{AfterMatchSkip, Automaton, AutomatonPosition, Capture, Recognize};
pub use rule::{Input, Insert, MatchSpec, OutputSpec, Placement, Rule, WindowSpec};
pub use source_text::{Clause, ConditionText, SourceText, StepText};
pub use store::{ContextSpec, InsertTarget, Store, StoreDeps, StoreKind, Write};
pub use trace::TracePlan;
pub use variable::Variable;
pub use window::{BatchWindow, DataWindows, ExpiryPolicy, Prior, SortKey, WindowBuffer};
