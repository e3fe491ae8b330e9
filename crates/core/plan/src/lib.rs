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

pub use aggregate::{Fold, Lane, MAX_LANES, Reading, Retention};
pub use alarm::{Alarm, AlarmKey, AlarmPart, Clearing, Criterion, Judged, Threshold};
pub use anticipation::{
    Anticipation, Attribute, Cascade, Gate, Horizon, Outline, OutlineStep, Role, Watch,
};
pub use budget::Budget;
pub use delivery::{Delivery, Pick, Rate, Stretch};
pub use dissection::Dissection;
pub use expr::{Expr, Op, Previous};
pub use function::Function;
pub use function::{Form, Signature};
pub use group::{Group, Site};
pub use join::{Action, Branch, Effect, Join, Link, Probe, Side};
pub use operator::text_of;
pub use operator::{Arithmetic, Bitwise, Bounds, Comparison, TextPattern, decide, wrap};
pub use pattern::{
    Atom, Binding, Distinct, Listing, MAX_STEPS, Node, Pattern, Step, StepSet, Steps,
};
pub use program::Program;
pub use recognize::{Automaton, Capture, Position, Recognize, Skip};
pub use rule::{Input, Insert, Output, Placement, Prior, Rule, Source, Stage, Streams};
pub use shape::{PATTERN_DISTANCE, normalised};
pub use silence::Silence;
pub use store::{Lifetimes, Lookup, LookupForm, Store, StoreKind, StoreRef, Target, Ties, Write};
pub use variable::Variable;
pub use window::{Batch, Limit, Pane, SortKey, Windows};
pub use wording::{Clause, Condition, StepWording, Wording};
