//! What one statement's expressions can see, and the slots that they have claimed.

use portent_event::{EventType, Field, Type};
use portent_plan::{
    AccumulatorSpec, Binding, DataWindows, Expr, Input, MatchSpec, Op, OutputSpec, Placement,
    Prior, SourceText, StepSet, StoreDeps, WindowSpec,
};

use super::context::Context;
use super::{Check, Checker, Draft, Reported};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Filter, Statement};

pub(super) struct Scope<'c, 'a> {
    pub(super) checker: &'c Checker<'a>,
    pub(super) statement: &'a Statement,
    pub(super) context: Option<&'c Context<'a>>,
    pub(super) place: Place,
    /// The event whose fields need no prefix, and its alias.
    pub(super) event: Option<(EventType, Option<&'a str>)>,
    /// The `PARTITION BY` fields of a `CONDITION`, which need no prefix in its action.
    pub(super) keys: Vec<Field>,
    /// The measures of a `match_recognize`, which are the row of the statement around it.
    pub(super) measures: Vec<Field>,
    /// In a subquery, its own row, whose fields come before any others.
    pub(super) found: Option<Found>,
    pub(super) tags: Vec<Tag<'a>>,
    /// The tags of a join's streams, whose fields need no prefix if they alone have them.
    pub(super) sides: Vec<usize>,
    /// The one that needs none even if others do.
    pub(super) preferred: Option<usize>,
    /// The names of a join's patterns, which may stand before their tags.
    pub(super) pattern_aliases: Vec<&'a str>,
    /// Whether its rows are put together from others, so that none is the one before.
    pub(super) is_composed: bool,
    /// Whether the tags are the variables of a `match_recognize`.
    pub(super) recognizes: bool,
    /// In `order by`, the columns.
    pub(super) aliases: Vec<(String, Expr)>,
    /// The variables that an `on … set` has set so far.
    pub(super) assigned: Vec<(&'a str, Expr)>,
    /// Tags whose type is unknown. Their uses need no error of their own.
    pub(super) broken_tags: Vec<&'a str>,
    /// What each slot of a pattern's row holds.
    pub(super) slots: Vec<(TagField, usize)>,
    pub(super) width: usize,
    pub(super) windows: DataWindows,
    pub(super) group_by: Vec<Expr>,
    pub(super) lanes: Vec<AccumulatorSpec>,
    pub(super) priors: Vec<Prior>,
    pub(super) wording: SourceText,
    /// The arguments of the declared expression being expanded.
    pub(super) parameters: Vec<(&'a str, Argument)>,
    pub(super) depth: usize,
    /// How many nodes have been planned, which expansion could otherwise multiply without end.
    pub(super) size: usize,
}

pub(super) struct Found {
    pub(super) ty: EventType,
    pub(super) alias: Option<String>,
    /// Where the subquery itself stands.
    pub(super) outer_place: Place,
}

/// The clause that an expression stands in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// A stream's or a step's filter, a guard or a timer.
    Filter,
    Where,
    /// `select` or `having`.
    Select,
    AggregateArgument,
    /// Somewhere that sees just one row, by this name.
    Row(&'static str),
}

/// The name of a step's event.
pub(super) struct Tag<'a> {
    pub(super) name: &'a str,
    pub(super) ty: EventType,
    /// The steps that bind it. Alternatives may share a tag.
    pub(super) steps: StepSet,
    /// The repeat that has turned it into a list, as a node of the pattern.
    pub(super) listed_by: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TagField {
    pub(super) tag: usize,
    /// None stands for the event's presence.
    pub(super) field: Option<usize>,
    pub(super) listed: bool,
}

/// An event that an expression refers to as a whole.
#[derive(Clone)]
pub(super) enum Owner {
    Event(EventType),
    Found(EventType),
    Tag(usize),
    /// One event of a repeated tag, by an operator that picks from a list and its other arguments.
    Item(usize, Op, Vec<Expr>),
}

#[derive(Clone)]
pub(super) enum Argument {
    Event(Owner),
    Value(Expr),
}

impl<'c, 'a> Scope<'c, 'a> {
    pub(super) fn new(checker: &'c Checker<'a>, statement: &'a Statement) -> Check<Self> {
        let mut context = None;
        if let Some(name) = &statement.context {
            let found = checker.contexts.iter().find(|context| context.name == name.text);
            context = Some(found.ok_or_else(|| {
                let message = format!("there is no context `{}`", name.text);
                let error = Diagnostic::error("unknown-context", name.span, message)
                    .help(format!(
                        "declare it first: `create context {} partition by … from …;`",
                        name.text
                    ))
                    .suggest(&name.text, checker.contexts.iter().map(|context| context.name));
                checker.unknown(&name.text, error)
            })?);
        }
        Ok(Self::within(checker, statement, context))
    }

    pub(super) fn within(
        checker: &'c Checker<'a>,
        statement: &'a Statement,
        context: Option<&'c Context<'a>>,
    ) -> Self {
        let lifetimes = context.and_then(|context| context.lifetimes.as_ref());
        checker.stores.borrow_mut().statement.reads.extend(lifetimes.map(|it| it.store.id));
        Self { context, ..Self::without_context(checker, statement) }
    }

    /// For another rule of the same statement.
    pub(super) fn sibling(&self) -> Self {
        Self { depth: self.depth, ..Self::within(self.checker, self.statement, self.context) }
    }

    /// A rule that has yet to be placed.
    pub(super) fn draft(
        &self,
        inputs: Vec<Input>,
        source: MatchSpec,
        stage: WindowSpec,
        output: OutputSpec,
    ) -> Draft {
        let lifetimes = self.context.and_then(|context| context.lifetimes.as_ref());
        let ties =
            StoreDeps { context: lifetimes.map(|it| it.store.clone()), ..StoreDeps::default() };
        let (placement, wording) = (Placement::Stateless, self.wording.clone());
        Draft { placement, inputs, source, stage, output, anticipation: None, wording, ties }
    }

    pub(super) fn without_context(checker: &'c Checker<'a>, statement: &'a Statement) -> Self {
        Self {
            checker,
            statement,
            context: None,
            place: Place::Filter,
            event: None,
            keys: Vec::new(),
            measures: Vec::new(),
            found: None,
            tags: Vec::new(),
            sides: Vec::new(),
            preferred: None,
            pattern_aliases: Vec::new(),
            is_composed: false,
            recognizes: false,
            aliases: Vec::new(),
            assigned: Vec::new(),
            broken_tags: Vec::new(),
            slots: Vec::new(),
            width: 0,
            windows: DataWindows::default(),
            group_by: Vec::new(),
            lanes: Vec::new(),
            priors: Vec::new(),
            wording: SourceText::default(),
            parameters: Vec::new(),
            depth: 0,
            size: 0,
        }
    }

    pub(super) fn report(&self, diagnostic: Diagnostic) -> Reported {
        self.checker.report(diagnostic)
    }

    pub(super) fn fail<T>(
        &self,
        code: &'static str,
        span: Span,
        message: String,
        help: &str,
    ) -> Check<T> {
        Err(self.report(Diagnostic::error(code, span, message).help(help)))
    }

    /// Makes the filter's event the one whose fields need no prefix.
    pub(super) fn enter_stream(&mut self, filter: &'a Filter) -> Check<EventType> {
        self.event = None;
        let ty = self.checker.event_type(&filter.ty)?;
        self.event = Some((ty, filter.alias.as_ref().map(|alias| alias.text.as_str())));
        Ok(ty)
    }

    pub(super) fn at<T>(&mut self, place: Place, inside: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.place, place);
        let result = inside(self);
        self.place = outer;
        result
    }

    pub(super) fn fields(&self, ty: EventType) -> &'c [Field] {
        &self.checker.schemas[ty].fields
    }

    pub(super) fn claim_slot(&mut self) -> usize {
        self.width += 1;
        self.width - 1
    }

    pub(super) fn slot(&mut self, wanted: TagField) -> usize {
        if let Some((_, slot)) = self.slots.iter().find(|(held, _)| *held == wanted) {
            return *slot;
        }
        if wanted.listed {
            self.slot(TagField { listed: false, ..wanted });
            self.slot(TagField { listed: false, field: None, ..wanted });
        }
        let slot = self.claim_slot();
        self.slots.push((wanted, slot));
        slot
    }

    pub(super) fn held_in(&self, slot: usize) -> Option<TagField> {
        self.slots.iter().find(|(_, held)| *held == slot).map(|(field, _)| *field)
    }

    /// The steps of which one must be taken before a slot has a value.
    pub(super) fn steps_behind(&self, slot: usize) -> StepSet {
        self.held_in(slot).map_or(0, |held| self.tags[held.tag].steps)
    }

    /// What a step must copy from its event, once every expression has been checked.
    pub(super) fn bindings(&self, step: usize) -> Vec<Binding> {
        self.slots
            .iter()
            .filter(|(held, slot)| !held.listed && self.steps_behind(*slot) & (1 << step) != 0)
            .map(|&(held, slot)| Binding { field: held.field, slot })
            .collect()
    }

    /// A field of a whole event, or with no field, something that is null if the event is absent.
    pub(super) fn read(&mut self, owner: Owner, field: Option<usize>) -> Expr {
        let event_type = self.type_of(&owner);
        let ty = field.map_or(Type::Bool, |field| self.fields(event_type)[field].ty.clone());
        match owner {
            Owner::Event(_) => Expr::leaf(field.map_or(Op::Const(true.into()), Op::Field), ty),
            Owner::Found(_) => {
                Expr::leaf(field.map_or(Op::Const(true.into()), Op::LookupField), ty)
            }
            Owner::Tag(tag) => {
                let listed = self.is_listed(tag);
                let place = self.found.as_ref().map_or(self.place, |found| found.outer_place);
                let slot = self.slot(TagField { tag, field, listed });
                let op = if place == Place::Filter { Op::Bound(slot) } else { Op::Field(slot) };
                Expr::leaf(op, if listed { Type::List(Box::new(ty)) } else { ty })
            }
            Owner::Item(tag, pick, mut args) => {
                args.insert(0, self.read(Owner::Tag(tag), field));
                Expr::new(pick, args, ty)
            }
        }
    }

    /// An aggregate of a `match_recognize` takes a variable's rows one by one.
    pub(super) fn is_listed(&self, tag: usize) -> bool {
        self.tags[tag].listed_by.is_some()
            && !(self.recognizes && self.place == Place::AggregateArgument)
    }

    pub(super) fn type_of(&self, owner: &Owner) -> EventType {
        match *owner {
            Owner::Event(ty) | Owner::Found(ty) => ty,
            Owner::Tag(tag) | Owner::Item(tag, ..) => self.tags[tag].ty,
        }
    }
}
