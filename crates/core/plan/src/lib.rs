//! The checked plan: every name is a slot, every expression has a type, every constant is folded.
//!
//! A rule is a pipeline. Its [`Input`]s pick events and route them to the state of one key. There
//! a [`Source`] turns them into rows, a [`Stage`] windows and aggregates the rows, and an
//! [`Output`] selects what to report. Only the output is free of state.

#![allow(missing_docs)]

mod aggregate;
mod alarm;
mod anticipation;
mod budget;
mod delivery;
mod dissection;
mod expr;
mod function;
mod geo;
mod group;
mod join;
mod operator;
mod pattern;
mod program;
mod reads;
mod recognize;
mod rule;
mod shape;
mod silence;
mod store;
mod variable;
mod window;
mod wording;

pub use aggregate::{
    AccumulatorKind, AccumulatorSpec, AggregateFunction, MAX_ACCUMULATORS, RemovalOrder,
};
pub use alarm::{Alarm, AlarmKey, AlarmPart, Clearing, Criterion, EvaluatedOn, Threshold};
pub use anticipation::{
    Attribute, Cascade, ForecastSpec, Horizon, MeasuredFilter, Outline, OutlineStep, Role,
    ThresholdForecast,
};
pub use budget::Budget;
pub use delivery::{OutputClause, OutputInterval, OutputMode, OutputRate};
pub use dissection::TracePlan;
pub use expr::{Expr, Op, Previous};
pub use function::Function;
pub use function::{Form, Signature};
pub use group::{RuleGroup, Site};
pub use join::{Action, Effect, Join, MergeBranch, OuterLink, Probe, Side};
pub use operator::text_of;
pub use operator::{Arithmetic, Bitwise, Bounds, Comparison, TextPattern, decide, wrap};
pub use pattern::{
    Atom, Binding, Distinct, ListBinding, MAX_STEPS, Node, Pattern, Step, StepSet, Steps,
};
pub use program::Program;
pub use recognize::{Automaton, Capture, Position, Recognize, Skip};
pub use rule::{
    Input, Insert, MatchSpec, OutputSpec, Placement, Prior, Rule, StreamSelector, WindowSpec,
};
pub use shape::{PATTERN_DISTANCE, normalised};
pub use silence::AbsenceKind;
pub use store::{
    ContextSpec, InsertTarget, Lookup, LookupForm, Store, StoreDeps, StoreKind, StoreRef, Write,
};
pub use variable::Variable;
pub use window::{BatchWindow, DataWindows, ExpiryPolicy, SortKey, WindowBuffer};
pub use wording::{Clause, ConditionText, SourceText, StepText};
