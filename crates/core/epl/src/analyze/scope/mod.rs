//! Name resolution: what an alias, a tag, a field or a variable refers to.
//!
//! A *tag* names an event, like `a` in `a=A`. A field *needs no prefix* if it may be written
//! `speed` instead of `a.speed`. A *side* is one stream of a join.

mod row_layout;
mod unresolved;

use portent_event::{EventType, Field, Type};
use portent_plan::{Expr, Op};

pub(crate) use self::row_layout::{RowLayout, Tag, TagField};
use crate::analyze::build::{field_value, row_value};
use crate::analyze::symbols::{DeclaredVariable, KeyedType};
use crate::analyze::{Check, StatementContext};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{ExprDeclaration, Filter, Name, StatementKind};

/// What the names in an expression can refer to, at one point of a statement.
pub(crate) struct Scope<'c, 'a> {
    cx: StatementContext<'c, 'a>,
    pub(crate) row: RowLayout<'a>,
    pub(crate) clause: ClauseKind,
    /// The type and alias of the event whose fields need no prefix.
    pub(crate) event: Option<(EventType, Option<&'a str>)>,
    /// The `PARTITION BY` fields of a `CONDITION`, which need no prefix in its action.
    pub(crate) keys: Vec<Field>,
    /// The `measures` of a `match_recognize`: the fields that the enclosing `select` reads.
    pub(crate) measures: Vec<Field>,
    /// Inside a subquery, the row that it reads, whose fields take precedence over any others.
    pub(crate) subquery_row: Option<SubqueryRow>,
    /// The tags of a join's streams. A field that only one of them has needs no prefix.
    pub(crate) sides: Vec<usize>,
    /// The tag of the side that an unprefixed field refers to, if several sides have the field.
    pub(crate) preferred_side: Option<usize>,
    /// The aliases of a join's patterns, which may qualify a tag: the `p` of `p.a.speed`.
    pub(crate) pattern_aliases: Vec<&'a str>,
    /// Whether the tags are the variables of a `match_recognize`.
    pub(crate) in_recognize: bool,
    /// While checking `order by`: the name and value of each selected column.
    pub(crate) column_aliases: Vec<(String, Expr)>,
    /// The variables that an `on … set` has set so far, with their new values.
    pub(crate) assigned: Vec<(&'a str, Expr)>,
    /// Tags whose event type is unknown. Uses of these tags report no further error.
    pub(crate) broken_tags: Vec<&'a str>,
    /// The arguments of the declared expression that is being expanded.
    pub(crate) parameters: Vec<(&'a str, Argument)>,
}

/// The row of a subquery's own stream.
pub(crate) struct SubqueryRow {
    pub(crate) ty: EventType,
    pub(crate) alias: Option<String>,
    /// The clause that the subquery itself stands in.
    pub(crate) outer_clause: ClauseKind,
}

/// The kind of clause that an expression stands in, which decides what it may refer to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ClauseKind {
    /// A stream's or a step's filter, a guard or a timer.
    Filter,
    Where,
    /// A clause that allows aggregates: `select`, `having`, `order by` or `measures`.
    Select,
    AggregateArgument,
    /// A clause that sees just one row, with its name for error messages.
    Row(&'static str),
}

/// An event that an expression refers to as a whole, such as the `a` of `a.speed`.
#[derive(Clone)]
pub(crate) enum EventRef {
    /// The current event of a stream or a step.
    Event(EventType),
    /// The row of the enclosing subquery.
    SubqueryRow(EventType),
    /// A tagged event, by the tag's index in [`RowLayout::tags`].
    Tag(usize),
    /// One event of a repeated tag, as in `a[0]` or `a.lastOf()`: the tag's index, the operator
    /// that picks from the list, and that operator's other arguments.
    Item(usize, Op, Vec<Expr>),
}

/// What a parameter of a declared expression stands for.
#[derive(Clone)]
pub(crate) enum Argument {
    Event(EventRef),
    Value(Expr),
}

impl<'c, 'a> Scope<'c, 'a> {
    pub(crate) fn new(cx: StatementContext<'c, 'a>) -> Self {
        Self {
            cx,
            row: RowLayout::default(),
            clause: ClauseKind::Filter,
            event: None,
            keys: Vec::new(),
            measures: Vec::new(),
            subquery_row: None,
            sides: Vec::new(),
            preferred_side: None,
            pattern_aliases: Vec::new(),
            in_recognize: false,
            column_aliases: Vec::new(),
            assigned: Vec::new(),
            broken_tags: Vec::new(),
            parameters: Vec::new(),
        }
    }

    /// Makes the filter's event the one whose fields need no prefix.
    pub(crate) fn enter_stream(&mut self, filter: &'a Filter) -> Check<EventType> {
        self.event = None;
        let ty = self.cx.env.event_type(&filter.ty)?;
        self.event = Some((ty, filter.alias.as_ref().map(|alias| alias.text.as_str())));
        Ok(ty)
    }

    /// Builds an expression that reads `field` of an event. If `field` is `None`, the expression is
    /// `true` if the event is present, and otherwise null.
    pub(crate) fn read(&mut self, owner: EventRef, field: Option<usize>) -> Expr {
        let event_type = self.type_of(&owner);
        let ty = field.map_or(Type::Bool, |field| self.cx.fields(event_type)[field].ty.clone());
        match owner {
            EventRef::Event(_) => Expr::leaf(field.map_or(Op::Const(true.into()), Op::Field), ty),
            EventRef::SubqueryRow(_) => {
                Expr::leaf(field.map_or(Op::Const(true.into()), Op::LookupField), ty)
            }
            EventRef::Tag(tag) => {
                let listed = self.is_listed(tag);
                let clause =
                    self.subquery_row.as_ref().map_or(self.clause, |found| found.outer_clause);
                let slot = self.row.find_or_add_slot(TagField { tag, field, listed });
                let op =
                    if clause == ClauseKind::Filter { Op::Bound(slot) } else { Op::Field(slot) };
                Expr::leaf(op, if listed { Type::List(Box::new(ty)) } else { ty })
            }
            EventRef::Item(tag, pick, mut args) => {
                args.insert(0, self.read(EventRef::Tag(tag), field));
                Expr::new(pick, args, ty)
            }
        }
    }

    /// Whether a tag stands for a list here. Inside an aggregate of a `match_recognize`, a repeated
    /// variable stands for each of its rows in turn.
    pub(crate) fn is_listed(&self, tag: usize) -> bool {
        self.row.tags[tag].repeated_by.is_some()
            && !(self.in_recognize && self.clause == ClauseKind::AggregateArgument)
    }

    /// The key and filter that a plain `partition by` context declares for the type of the event in
    /// scope. `None` if there is no such context, or it does not list that type.
    pub(crate) fn context_member(&self) -> Option<&'c KeyedType> {
        self.cx.context?.member(self.event?.0)
    }

    /// The types whose fields need no prefix: that of the event in scope, and of a join's sides.
    pub(crate) fn unprefixed_types(&self) -> impl Iterator<Item = EventType> {
        let sides = self.sides.iter().map(|tag| self.row.tags[*tag].ty);
        self.event.map(|(ty, _)| ty).into_iter().chain(sides)
    }

    pub(crate) fn type_of(&self, owner: &EventRef) -> EventType {
        match *owner {
            EventRef::Event(ty) | EventRef::SubqueryRow(ty) => ty,
            EventRef::Tag(tag) | EventRef::Item(tag, ..) => self.row.tags[tag].ty,
        }
    }

    pub(crate) fn find_tag(&self, name: &str) -> Option<EventRef> {
        self.row.find_tag(name).map(EventRef::Tag)
    }

    /// The event that a parameter, an alias, a tag or a type's name stands for.
    pub(crate) fn find_event(&self, name: &str) -> Option<EventRef> {
        if let Some((_, argument)) = self.parameters.iter().find(|(known, _)| *known == name) {
            return if let Argument::Event(owner) = argument { Some(owner.clone()) } else { None };
        }
        if let Some(SubqueryRow { ty, alias, .. }) = &self.subquery_row
            && alias.as_ref().unwrap_or(&self.cx.env.schemas[*ty].name) == name
        {
            return Some(EventRef::SubqueryRow(*ty));
        }
        let of_type = |tag: &&usize| self.cx.env.schemas[self.row.tags[**tag].ty].name == name;
        let side = self.sides.iter().find(of_type).map(|tag| EventRef::Tag(*tag));
        let tag = self.find_tag(name).or(side);
        let Some((ty, alias)) = self.event else { return tag };
        let schema = &self.cx.env.schemas[ty];
        if schema.slot(name).is_some() && alias != Some(name) {
            None
        } else if alias == Some(name) || (tag.is_none() && schema.name == name) {
            Some(EventRef::Event(ty))
        } else {
            tag
        }
    }

    /// Resolves a field name that has no prefix. `None` if no event in scope has such a field.
    pub(crate) fn bare_field(&mut self, name: &str, span: Span) -> Check<Option<Expr>> {
        let schemas = &self.cx.env.schemas;
        let found = self.subquery_row.as_ref().map(|found| EventRef::SubqueryRow(found.ty));
        let event = self.event.map(|(ty, _)| EventRef::Event(ty));
        let first = [found, event, self.preferred_side.map(EventRef::Tag)];
        let slot = |owner: EventRef| Some((schemas[self.type_of(&owner)].slot(name)?, owner));
        let sides = Vec::from_iter(self.sides.iter().filter_map(|tag| slot(EventRef::Tag(*tag))));
        let (slot, owner) = match (first.into_iter().flatten().find_map(slot), &sides[..]) {
            (Some(field), _) => field,
            (None, [field]) => field.clone(),
            (None, [(_, EventRef::Tag(a)), (_, EventRef::Tag(b)), ..]) => {
                let [a, b] = [a, b].map(|tag| self.row.tags[*tag].name);
                let help = format!("write `{a}.{name}` or `{b}.{name}`");
                let message = format!("more than one stream has a field `{name}`");
                return self.cx.fail("ambiguous-field", span, message, &help);
            }
            _ => {
                let slot = self.measures.iter().position(|measure| measure.name == name);
                return Ok(slot.map(|slot| field_value(slot, &self.measures[slot])));
            }
        };
        Ok(Some(self.read(owner, Some(slot))))
    }

    /// Resolves `context.name`, the context's own name, and reports any other property as an error.
    /// [`Self::context_value`] resolves those that vary with the context partition.
    pub(crate) fn context_property(&self, Name { text, span }: &Name) -> Check<Expr> {
        let Some(context) = self.cx.context else {
            let help = "put `context Name` before `select`";
            return self.cx.fail("unknown-context", *span, "this rule has no context", help);
        };
        let keys = context.keys.iter().map(|key| key.name.as_str()).filter(|key| !key.is_empty());
        match text.as_str() {
            "name" => Ok(Expr::constant(context.name, Type::Text)),
            "id" => self.cx.unsupported_with(*span, "`context.id`", "use `context.key1`"),
            _ => Err(self.cx.report(
                Diagnostic::error("unknown-field", *span, format!("the context has no `{text}`"))
                    .suggest(text, keys.chain(["name"])),
            )),
        }
    }

    /// Resolves a dotted name that reads the context partition, such as `context.a.id`. Inside
    /// `create context` itself, `a.id` is accepted too.
    pub(crate) fn context_value(&self, name: &str) -> Option<Expr> {
        let context = self.cx.context?;
        let part = match name.split_once('.') {
            Some((first, rest)) if first.eq_ignore_ascii_case("context") => {
                let ending = context.dynamic.as_ref().map_or(&[][..], |it| &it.ending);
                if let Some(slot) = ending.iter().position(|field| field.name == rest) {
                    return Some(Expr::leaf(Op::TerminatingField(slot), ending[slot].ty.clone()));
                }
                context.keys.iter().position(|key| key.name == rest)
            }
            _ if matches!(self.cx.statement.kind, StatementKind::Context { .. }) => {
                let tagged = &context.dynamic.as_ref()?.tagged;
                tagged.iter().rfind(|(known, _)| known == name).map(|(_, part)| *part)
            }
            _ => None,
        }?;
        Some(Expr::leaf(Op::Key(part), context.keys[part].ty.clone()))
    }

    /// Reads a variable. `None` if there is no such variable.
    pub(crate) fn variable(&self, name: &str, span: Span) -> Option<Check<Expr>> {
        if let Some((_, value)) = self.assigned.iter().find(|(known, _)| *known == name) {
            return Some(Ok(value.clone()));
        }
        let DeclaredVariable { initial, store, .. } =
            self.cx.env.variables.iter().find(|it| it.name == name)?;
        let Some((store, context)) = store else { return Some(Ok(initial.clone())) };
        let store = self.cx.record_read(store, *context, span);
        Some(store.map(|store| row_value(store, 0, Vec::new(), 0, initial.clone())))
    }

    /// The declared expressions in scope: the statement's own, and then the file's.
    pub(crate) fn declarations(&self) -> impl Iterator<Item = &'a ExprDeclaration> {
        self.cx.statement.declarations.iter().chain(self.cx.env.declarations.iter().copied())
    }

    pub(crate) fn find_declaration(&self, name: &str) -> Option<&'a ExprDeclaration> {
        self.declarations().find(|declaration| declaration.name.text == name)
    }
}
