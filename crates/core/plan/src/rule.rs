use portent_event::{EventType, Field};
use serde::Serialize;

use crate::{
    AccumulatorSpec, Alarm, Budget, Comparison, DataWindows, Expr, ForecastSpec, Join, Op,
    OutputClause, Pattern, Recognize, RemovalOrder, Role, SourceText, Steps, StoreDeps, Write,
};

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    /// Whether its rows are results, or only feed other rules.
    pub reports: bool,
    pub role: Role,
    pub placement: Placement,
    /// Input `i` feeds atom or step `i`. Any beyond those only bring a key's state into being.
    pub inputs: Vec<Input>,
    pub matching: MatchSpec,
    pub windowing: WindowSpec,
    pub output: OutputSpec,
    pub forecast_spec: Option<ForecastSpec>,
    pub alarm: Option<Alarm>,
    pub text: SourceText,
    pub budget: Budget,
    pub stores: StoreDeps,
}

/// How a rule's state is divided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Placement {
    /// Each event is judged alone.
    Stateless,
    /// Each value of these fields has its own state and timers.
    PerKey(Vec<String>),
    /// All events share one state, for this reason.
    Shared(&'static str),
}

#[derive(Clone, Debug)]
pub struct Input {
    pub ty: EventType,
    /// Conditions on the event alone, all of which must be true.
    pub filter: Vec<Expr>,
    /// Those that also read stores, or the partition of a context that begins and ends.
    pub guard: Vec<Expr>,
    /// The event's slots that hold the key, or none if the event goes to every key.
    pub key: Option<Vec<usize>>,
    /// Whether the event matters to a key that has no state yet.
    pub opens: bool,
}

#[derive(Clone, Debug, Serialize)]
pub enum MatchSpec {
    /// Each event is a row.
    Stream,
    Pattern(Pattern),
    /// The `CONDITION` form.
    Steps(Steps),
    Join(Join),
    Recognize(Box<Recognize>),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct WindowSpec {
    /// How many slots a row has, those of `priors` included.
    pub width: usize,
    pub priors: Vec<Prior>,
    pub windows: DataWindows,
    /// The slots that are still read after a row's arrival, and so are stored with it.
    pub stored_slots: Vec<usize>,
    /// Whether an inquiry shows its rows.
    pub is_traced: bool,
    /// Whether anything uses `prev` or its kin.
    pub uses_prev: bool,
    /// The `where` clause.
    pub filter: Option<Expr>,
    /// Whether the rule has a `group by`, even one that the placement has made needless.
    pub grouped: bool,
    pub group_by: Vec<Expr>,
    /// For each level of a rollup, a bit for each key that it leaves out. Empty without one.
    pub rollup_levels: Vec<u32>,
    pub accumulators: Vec<AccumulatorSpec>,
    pub removal_order: RemovalOrder,
}

/// `prior(back, value)`
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prior {
    pub back: usize,
    pub value: Expr,
    pub slot: usize,
}

#[derive(Clone, Debug)]
pub struct OutputSpec {
    /// One row for each group that changed, rather than one for each event.
    pub per_group: bool,
    pub having: Option<Expr>,
    pub columns: Vec<Field>,
    pub values: Vec<Expr>,
    pub streams: StreamSelector,
    pub insert: Option<Insert>,
    pub write: Option<Write>,
    pub clause: Option<OutputClause>,
}

/// The rule's columns are exactly the fields of this type.
#[derive(Clone, Copy, Debug)]
pub struct Insert {
    pub streams: StreamSelector,
    pub ty: EventType,
}

/// Which of the rows that enter and leave a window are wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamSelector {
    Insert,
    Remove,
    Both,
}

impl OutputSpec {
    /// A row for each event, which feeds no rule.
    pub fn plain(columns: Vec<Field>, values: Vec<Expr>) -> Self {
        let (streams, insert, write, delivery) = (StreamSelector::Insert, None, None, None);
        Self {
            per_group: false,
            having: None,
            columns,
            values,
            streams,
            insert,
            write,
            clause: delivery,
        }
    }

    /// Whether it holds results back.
    pub fn has_state(&self) -> bool {
        self.clause.as_ref().is_some_and(OutputClause::has_state)
    }

    /// Every expression that is evaluated for a result.
    pub fn results(&self) -> impl Iterator<Item = &Expr> {
        let order = self.clause.iter().flat_map(|delivery| &delivery.order);
        self.values.iter().chain(&self.having).chain(order.map(|key| &key.value))
    }
}

impl MatchSpec {
    /// How many of its rule's inputs are steps.
    pub fn steps(&self) -> usize {
        match self {
            Self::Stream | Self::Recognize(_) => 1,
            Self::Join(_) => 0,
            Self::Pattern(pattern) => pattern.atoms.len(),
            Self::Steps(steps) => steps.steps.len(),
        }
    }

    pub fn as_join(&self) -> Option<&Join> {
        if let Self::Join(join) = self { Some(join) } else { None }
    }
}

impl Input {
    pub fn new(ty: EventType, filter: Vec<Expr>, key: Option<Vec<usize>>) -> Self {
        Self { ty, filter, guard: Vec::new(), key, opens: true }
    }

    /// The slots that the filter allows just one value.
    pub fn fixed_slots(&self) -> impl Iterator<Item = usize> {
        let comparisons = self.filter.iter().filter_map(Expr::as_field_comparison);
        comparisons
            .filter(|(_, how, other)| *how == Comparison::Equal && other.as_const().is_some())
            .map(|(slot, ..)| slot)
    }
}

impl WindowSpec {
    /// Whether one row can affect the output for a later one.
    pub fn has_state(&self) -> bool {
        !(self.priors.is_empty() && self.windows.buffers.is_empty() && self.accumulators.is_empty())
    }
}

impl Rule {
    /// A rule that gives a row for each event of its inputs, and reports none.
    pub fn stateless(name: &str, inputs: Vec<Input>, output: OutputSpec) -> Self {
        Self {
            name: name.to_owned(),
            reports: false,
            role: Role::Plain,
            placement: Placement::Stateless,
            inputs,
            matching: MatchSpec::Stream,
            windowing: WindowSpec { width: output.columns.len(), ..WindowSpec::default() },
            output,
            forecast_spec: None,
            alarm: None,
            text: SourceText::default(),
            budget: Budget::default(),
            stores: StoreDeps::default(),
        }
    }

    /// One whose rows are the events that pass a filter.
    pub fn relay(name: &str, ty: EventType, fields: &[Field], filter: Vec<Expr>) -> Self {
        let value = |(slot, field): (usize, &Field)| Expr::leaf(Op::Field(slot), field.ty.clone());
        let output =
            OutputSpec::plain(fields.to_vec(), fields.iter().enumerate().map(value).collect());
        Self::stateless(name, vec![Input::new(ty, filter, Some(Vec::new()))], output)
    }

    /// Whether it has an `order by`.
    pub fn is_ordered(&self) -> bool {
        self.output.clause.as_ref().is_some_and(|delivery| !delivery.order.is_empty())
    }

    /// Whether anything takes the rows of the remove stream.
    pub fn uses_remove_stream(&self) -> bool {
        let inserted = match self.output.write {
            Some(Write::Insert(_, streams)) => Some(streams),
            _ => self.output.insert.map(|insert| insert.streams),
        };
        self.output.streams != StreamSelector::Insert
            || inserted.is_some_and(|s| s != StreamSelector::Insert)
    }
}
