//! One rule, as a pipeline from its inputs to its output.

use std::collections::BTreeSet;

use portent_event::{EventType, Field};

use crate::alarm::AlarmSpec;
use crate::budget::Budget;
use crate::expr::aggregate::{AccumulatorSpec, RemovalOrder};
use crate::expr::{Expr, Op};
use crate::forecast::{ForecastSpec, PredictionRole};
use crate::join::Join;
use crate::output::{OutputClause, StreamSelector};
use crate::pattern::{Pattern, Steps};
use crate::recognize::Recognize;
use crate::source_text::SourceText;
use crate::store::{StoreDeps, Write};
use crate::window::{DataWindows, Prior};

/// One compiled rule. The [crate's documentation](crate) shows how its parts fit together.
#[derive(Clone, Debug, Default)]
pub struct Rule {
    /// The rule's unique name. See [`Program::rule_name`](crate::Program::rule_name).
    pub name: String,
    /// Whether the rule's rows are reported as results. If not, they only feed other rules.
    pub is_reported: bool,
    /// Whether the rule produces or consumes predictions that pass between rules.
    pub role: PredictionRole,
    /// Whether the rule is stateless, has a state for each key, or has one for all events.
    pub placement: Placement,
    /// The events that the rule takes. Input `i` feeds step `i`. An event of any further input
    /// matches no step, and only causes its key's state to be created.
    pub inputs: Vec<Input>,
    /// How events become rows.
    pub matching: MatchSpec,
    /// The rule's windows, `where`, grouping and aggregation.
    pub windowing: WindowSpec,
    /// The columns that the rule selects, and where its results go.
    pub output: OutputSpec,
    /// How to forecast the rule, if its form allows that. See [`Self::forecast`].
    pub forecast_spec: Option<ForecastSpec>,
    /// How the rule's matches raise or clear alarms, if they do.
    pub alarm: Option<AlarmSpec>,
    /// The conditions as they were written, for evidence and explanations.
    pub text: SourceText,
    /// The rule's resource limits.
    pub budget: Budget,
    /// The stores that the rule holds, reads and writes.
    pub stores: StoreDeps,
}

/// Whether a rule has state, and whether that state is divided by a key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// The rule remembers nothing between events.
    #[default]
    Stateless,
    /// Each value of these fields has its own state and timers.
    PerKey(Vec<String>),
    /// All events share one state. The text tells the user why it cannot be divided.
    Shared(&'static str),
}

/// One type of event that a rule takes, with its filter and its key.
#[derive(Clone, Debug)]
pub struct Input {
    /// The event type.
    pub ty: EventType,
    /// Conditions on the event alone, all of which must be true.
    pub filter: Vec<Expr>,
    /// Conditions on the event that read stores or the context partition. They are tested after
    /// `filter`, when the rule processes the event.
    pub guard: Vec<Expr>,
    /// The event's slots that hold the rule's key. With `None`, every key's state gets the event.
    pub key: Option<Vec<usize>>,
    /// Whether an event whose key has no state yet causes that state to be created.
    pub creates_state: bool,
}

/// How a rule turns events into rows.
#[derive(Clone, Debug, Default)]
pub enum MatchSpec {
    /// Each event is a row.
    #[default]
    Stream,
    /// Each match of a pattern is a row.
    Pattern(Pattern),
    /// Each match of a `CONDITION` is a row.
    Steps(Steps),
    /// Rows come from stores, and the rule has no inputs.
    Join(Join),
    /// Each match of a `match_recognize` is a row, which has the values of its `measures` clause.
    Recognize(Box<Recognize>),
}

/// What happens to rows between matching and output: windows, `where`, grouping and aggregation.
#[derive(Clone, Debug, Default)]
pub struct WindowSpec {
    /// How many slots a row has, including the slots of `priors`.
    pub width: usize,
    /// The values that `prior` keeps from earlier rows.
    pub priors: Vec<Prior>,
    /// The windows that hold the rows.
    pub windows: DataWindows,
    /// The slots that are still read after a row's arrival, and so are stored with it.
    pub stored_slots: Vec<usize>,
    /// Whether the rule runs for a why query, which inspects the rows in its windows.
    pub is_traced: bool,
    /// Whether any expression calls a function of the `prev` family.
    pub uses_prev: bool,
    /// The `where` clause.
    pub filter: Option<Expr>,
    /// Whether the rule has a `group by`, even if `group_by` is empty because all its fields have
    /// become the rule's key.
    pub grouped: bool,
    /// `group by`, without the fields that have become the rule's key.
    pub group_by: Vec<Expr>,
    /// For each level of a `group by rollup`, a bit for each grouping key that the level leaves
    /// out. Empty without a rollup.
    pub rollup_levels: Vec<u32>,
    /// The state that each group keeps for the aggregates.
    pub accumulators: Vec<AccumulatorSpec>,
    /// The order in which rows leave a group.
    pub removal_order: RemovalOrder,
}

/// What a rule selects, and where its results go.
#[derive(Clone, Debug, Default)]
pub struct OutputSpec {
    /// Whether there is one result for each group that changed, rather than one for each row.
    pub per_group: bool,
    /// The `having` clause.
    pub having: Option<Expr>,
    /// The names and types of a result's columns.
    pub columns: Vec<Field>,
    /// The expression of each column.
    pub values: Vec<Expr>,
    /// Whether the insert stream, the remove stream or both are reported.
    pub streams: StreamSelector,
    /// The `insert into` that turns the results into derived events, if any.
    pub insert: Option<Insert>,
    /// How the results change a store, if they do.
    pub write: Option<Write>,
    /// The rule's `output`, `order by`, `limit` and `distinct` clauses, if it has any.
    pub clause: Option<OutputClause>,
}

/// `insert into` an event type, whose fields are exactly the rule's columns.
#[derive(Clone, Copy, Debug)]
pub struct Insert {
    /// Whether the insert stream, the remove stream or both become events.
    pub streams: StreamSelector,
    /// The derived type.
    pub ty: EventType,
}

impl OutputSpec {
    /// An output with one result for each inserted row, and no `having` or other clause.
    pub fn plain(columns: Vec<Field>, values: Vec<Expr>) -> Self {
        Self { columns, values, ..Self::default() }
    }

    /// A [plain](Self::plain) output that selects each of these fields unchanged.
    pub fn of_fields(fields: &[Field]) -> Self {
        let value = |(slot, field): (usize, &Field)| Expr::leaf(Op::Field(slot), field.ty.clone());
        Self::plain(fields.to_vec(), fields.iter().enumerate().map(value).collect())
    }

    /// Whether there is an `output` clause that keeps state between events.
    pub fn has_state(&self) -> bool {
        self.clause.as_ref().is_some_and(OutputClause::has_state)
    }

    /// The expressions of the select list, `having` and `order by`.
    pub fn result_exprs(&self) -> impl Iterator<Item = &Expr> {
        let order = self.clause.iter().flat_map(|clause| &clause.order);
        self.values.iter().chain(&self.having).chain(order.map(|key| &key.value))
    }
}

impl MatchSpec {
    /// How many of the rule's [inputs](Rule::inputs), from the first, feed events to the match
    /// operator. Any further inputs only create a key's state. A join has none, because it reads its
    /// rows from stores.
    pub fn matched_input_count(&self) -> usize {
        match self {
            Self::Stream | Self::Recognize(_) => 1,
            Self::Join(_) => 0,
            Self::Pattern(pattern) => pattern.atoms.len(),
            Self::Steps(steps) => steps.steps.len(),
        }
    }

    /// The [`Join`], if the rule's rows come from one.
    pub fn as_join(&self) -> Option<&Join> {
        if let Self::Join(join) = self { Some(join) } else { None }
    }
}

impl Input {
    /// An input with only a filter and a key, whose events create their key's state.
    pub fn new(ty: EventType, filter: Vec<Expr>, key: Option<Vec<usize>>) -> Self {
        Self { ty, filter, guard: Vec::new(), key, creates_state: true }
    }
}

impl WindowSpec {
    /// Whether one row can affect the output for a later one.
    pub fn has_state(&self) -> bool {
        !(self.priors.is_empty() && self.windows.buffers.is_empty() && self.accumulators.is_empty())
    }
}

impl Rule {
    /// A stateless rule that computes `output` for each event of its inputs. Its rows are not
    /// reported as results.
    pub fn stateless(name: &str, inputs: Vec<Input>, output: OutputSpec) -> Self {
        let windowing = WindowSpec { width: output.columns.len(), ..WindowSpec::default() };
        Self { name: name.to_owned(), inputs, windowing, output, ..Self::default() }
    }

    /// A rule whose rows are the events that pass a filter, unchanged.
    pub fn pass_through(name: &str, ty: EventType, fields: &[Field], filter: Vec<Expr>) -> Self {
        let output = OutputSpec::of_fields(fields);
        Self::stateless(name, vec![Input::new(ty, filter, Some(Vec::new()))], output)
    }

    /// Whether the rule has an `order by`.
    pub fn is_ordered(&self) -> bool {
        self.output.clause.as_ref().is_some_and(|clause| !clause.order.is_empty())
    }

    /// Whether the rows of the remove stream (retractions) are reported, derive events or are
    /// written to a store.
    pub fn uses_remove_stream(&self) -> bool {
        let inserted = match self.output.write {
            Some(Write::Insert(_, streams)) => Some(streams),
            _ => self.output.insert.map(|insert| insert.streams),
        };
        self.output.streams != StreamSelector::Insert
            || inserted.is_some_and(|s| s != StreamSelector::Insert)
    }

    /// Whether this rule's derived events or stored rows reach `reader` directly.
    pub fn feeds(&self, reader: &Self) -> bool {
        let is = |rule: &Self, among: &BTreeSet<usize>| {
            rule.stores.own.as_ref().is_some_and(|store| among.contains(&store.id))
        };
        self.derived_types().any(|ty| reader.inputs.iter().any(|input| input.ty == ty))
            || is(self, &reader.stores.reads)
            || is(reader, &self.stores.writes)
    }

    /// The types of the events that the rule derives.
    pub fn derived_types(&self) -> impl Iterator<Item = EventType> {
        let merged = self.matching.as_join().into_iter().flat_map(|join| join.derived_types());
        self.output.insert.map(|insert| insert.ty).into_iter().chain(merged)
    }
}
