//! What one statement's expressions can see, and the slots that they have claimed.

use portent_event::{EventType, Field, Type};

use super::declare::Context;
use super::{Check, Checker, Reported};
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::{Binding, Expr, Lane, Op, Prior, StepSet, Windows, Wording};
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
    pub(super) tags: Vec<Tag<'a>>,
    /// Tags whose type is unknown. Their uses need no error of their own.
    pub(super) broken_tags: Vec<&'a str>,
    /// What each slot of a pattern's row holds.
    pub(super) slots: Vec<(TagField, usize)>,
    pub(super) width: usize,
    pub(super) windows: Windows,
    pub(super) group_by: Vec<Expr>,
    pub(super) lanes: Vec<Lane>,
    pub(super) priors: Vec<Prior>,
    pub(super) wording: Wording,
    /// The arguments of the declared expression being expanded.
    pub(super) parameters: Vec<(&'a str, Argument)>,
    pub(super) depth: usize,
    /// How many nodes have been planned, which expansion could otherwise multiply without end.
    pub(super) size: usize,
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
        let mut scope = Self::without_context(checker, statement);
        if let Some(name) = &statement.context {
            let found = checker.contexts.iter().find(|context| context.name == name.text);
            scope.context = Some(found.ok_or_else(|| {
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
        Ok(scope)
    }

    pub(super) fn without_context(checker: &'c Checker<'a>, statement: &'a Statement) -> Self {
        Self {
            checker,
            statement,
            context: None,
            place: Place::Filter,
            event: None,
            keys: Vec::new(),
            tags: Vec::new(),
            broken_tags: Vec::new(),
            slots: Vec::new(),
            width: 0,
            windows: Windows::default(),
            group_by: Vec::new(),
            lanes: Vec::new(),
            priors: Vec::new(),
            wording: Wording::default(),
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
            Owner::Tag(tag) => {
                let listed = self.tags[tag].listed_by.is_some();
                let slot = self.slot(TagField { tag, field, listed });
                let op =
                    if self.place == Place::Filter { Op::Bound(slot) } else { Op::Field(slot) };
                Expr::leaf(op, if listed { Type::List(Box::new(ty)) } else { ty })
            }
            Owner::Item(tag, pick, mut args) => {
                args.insert(0, self.read(Owner::Tag(tag), field));
                Expr::new(pick, args, ty)
            }
        }
    }

    pub(super) fn type_of(&self, owner: &Owner) -> EventType {
        match *owner {
            Owner::Event(ty) => ty,
            Owner::Tag(tag) | Owner::Item(tag, ..) => self.tags[tag].ty,
        }
    }
}
