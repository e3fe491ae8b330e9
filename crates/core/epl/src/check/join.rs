//! Joins: their streams, and the indexes by which each finds its partners.

use portent_event::Type;
use portent_plan::{
    Binding, Comparison, DataWindows, Expr, Input, Join, MatchSpec, Op, OuterLink, OutputSpec,
    Pattern, Probe, Side, StepSet, StoreKind, StoreRef, StreamSelector, WindowSpec,
};

use super::scope::{Place, Scope, Tag, TagField};
use super::store::{Named, every_field};
use super::{Check, Draft, all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Name, Stream};

/// A row of each side may have to be joined with all the others.
const MAX_SIDES: usize = 16;

/// A stream of a join, until it is known which of its fields are read.
pub(super) struct Entered<'c, 'a> {
    written: &'a Stream,
    scope: Scope<'c, 'a>,
    /// Where the join's tags for it begin.
    first_tag: usize,
    drives: bool,
    holder: Holder,
}

enum Holder {
    Named(StoreRef, Vec<Expr>),
    Own(Vec<Input>, Option<Pattern>, DataWindows),
}

impl<'c, 'a> Scope<'c, 'a> {
    /// Gives each stream's events a tag.
    pub(super) fn enter_sides(&mut self, streams: &[&'a Stream]) -> Check<Vec<Entered<'c, 'a>>> {
        if let Some(extra) = streams.get(MAX_SIDES) {
            let message = format!("a join may have {MAX_SIDES} streams at most");
            return self.fail("limit", extra.span, message, "split the rule in two");
        }
        let aliases =
            streams.iter().filter_map(|it| it.filter().map_or(&it.alias, |f| &f.alias).as_ref());
        self.checker.refuse_duplicates("a stream", aliases)?;
        let is_table =
            |stream: &&Stream| self.named_by(stream).is_some_and(|it| it.table.is_some());
        let is_unidirectional = streams.iter().any(|stream| stream.is_unidirectional);
        let has_one_stream = streams.iter().filter(|stream| !is_table(stream)).count() == 1;
        let drivers = Vec::from_iter(streams.iter().map(|stream| {
            if is_unidirectional { stream.is_unidirectional } else { !is_table(stream) }
        }));
        let lacks_window = |it: &&&Stream| {
            it.windows.parts.is_empty() && !it.is_unidirectional && self.named_by(it).is_none()
        };
        if let Some(stream) = streams.iter().find(lacks_window).filter(|_| !has_one_stream) {
            let message = "each stream of a join needs a window".to_owned();
            let help = "add one, such as `#lastevent`, or mark one stream `unidirectional`";
            return self.fail("window-required", stream.span, message, help);
        }
        self.hold_rows_elsewhere();
        all(streams
            .iter()
            .zip(drivers)
            .enumerate()
            .map(|(side, (it, drives))| self.enter_side(side, it, drives)))
    }

    fn named_by(&self, stream: &Stream) -> Option<&'c Named<'a>> {
        self.checker.named(self.checker.schemas.find(&stream.filter()?.ty.text)?)
    }

    /// Lets aggregates take the rows to be in a window, though the stage has none.
    pub(super) fn hold_rows_elsewhere(&mut self) {
        self.is_composed = true;
        self.windows.buffers = vec![Default::default()];
    }

    pub(super) fn refuse_windows(&self, stream: &Stream, reason: &str) -> Check<()> {
        let Some(window) = stream.windows.parts.first() else { return Ok(()) };
        self.fail(
            "window",
            window.span,
            format!("this stream takes no window: {reason}"),
            "remove it",
        )
    }

    fn enter_side(
        &mut self,
        side: usize,
        written: &'a Stream,
        drives: bool,
    ) -> Check<Entered<'c, 'a>> {
        let (mut scope, first_tag, steps) = (self.sibling(), self.tags.len(), 1 << side);
        let named = self.named_by(written).filter(|_| !written.is_unidirectional);
        let holder = if let Some((named, filter)) = named.zip(written.filter()) {
            self.refuse_windows(written, "it holds its own rows")?;
            scope.enter_stream(filter)?;
            let conditions = scope.conjuncts(&filter.conditions, Place::Filter)?;
            let store = self.reach_side(named, drives, written.span)?;
            Holder::Named(store, conditions)
        } else {
            if written.is_unidirectional {
                self.refuse_windows(written, "its events are not kept")?;
            }
            let (inputs, pattern) = scope.source(&written.source)?;
            Holder::Own(inputs?, pattern, scope.windows(&written.windows)?)
        };
        if let Some((ty, alias)) = scope.event {
            self.sides.push(first_tag);
            let name = alias.unwrap_or(written.filter().map_or("", |filter| &filter.ty.text));
            self.tags.push(Tag { name, ty, steps, listed_by: None });
        }
        self.tags.extend(scope.tags.iter().map(|tag| Tag { steps, ..*tag }));
        self.pattern_aliases.extend(written.alias.iter().map(|alias| alias.text.as_str()));
        Ok(Entered { written, scope, first_tag, drives, holder })
    }

    fn reach_side(&self, named: &Named, drives: bool, span: Span) -> Check<StoreRef> {
        let is_keyed = self.context.is_some_and(|context| context.lifetimes.is_none());
        if drives && is_keyed && named.context.is_none() {
            let feature =
                "following a named window or a table from outside a `partition by` context";
            let error = Diagnostic::unsupported(span, feature);
            return Err(self.report(
                error.help("declare it in the context, or join it to a `unidirectional` stream"),
            ));
        }
        self.reach(&named.store, named.context, span)
    }

    /// The rows of one store that pass a filter, whole.
    pub(super) fn follow(&self, named: &Named, filter: Vec<Expr>, span: Span) -> Check<Join> {
        let width = self.fields(named.ty).len();
        let bindings = (0..width).map(|slot| Binding { field: Some(slot), slot }).collect();
        let side = Side {
            store: self.reach_side(named, true, span)?,
            drives: true,
            is_required: false,
            filter,
            bindings,
        };
        let (ways, links) = (vec![Vec::new()], Vec::new());
        Ok(Join {
            sides: vec![side],
            width,
            probe_orders: ways,
            links,
            is_unidirectional: false,
            effect: None,
        })
    }

    /// What a named window reports if it has an `@name`.
    pub(super) fn every_change(self, name: &Name) -> Check<Draft> {
        let named = self.checker.store_called(name)?;
        let (join, fields) = (self.follow(named, Vec::new(), name.span)?, self.fields(named.ty));
        let stage = WindowSpec { width: join.width, ..WindowSpec::default() };
        let output = OutputSpec { streams: StreamSelector::Both, ..every_field(fields) };
        let mut draft = self.draft(Vec::new(), MatchSpec::Join(join), stage, output);
        self.place_state(&mut draft).map(|()| draft)
    }

    /// Each side's `on`.
    pub(super) fn join_conditions(&mut self, sides: &[Entered]) -> Check<Vec<Vec<Expr>>> {
        all(sides.iter().map(|side| self.conjuncts(side.written.on.as_slice(), Place::Row("`on`"))))
    }

    /// Once every expression has been checked. Conditions that no probe tests go to `filter`.
    pub(super) fn join(
        &mut self,
        entered: Vec<Entered<'c, 'a>>,
        mut on: Vec<Vec<Expr>>,
        filter: &mut Option<Expr>,
        is_triggered: bool,
    ) -> Check<Join> {
        let written = Vec::from_iter(entered.iter().map(|side| side.written));
        let sides =
            Vec::from_iter(entered.into_iter().enumerate().map(|(n, side)| self.side(n, side)));
        let is_unidirectional = written.iter().any(|stream| stream.is_unidirectional);
        let (ways, links, width) = (Vec::new(), Vec::new(), self.width);
        let mut join =
            Join { sides, width, probe_orders: ways, links, is_unidirectional, effect: None };
        let is_outer = written.iter().any(|stream| stream.keeps != (false, false));
        // In Esper, null equals null in the `on` of such a join.
        if !is_triggered && (is_outer || (is_unidirectional && written.len() == 2)) {
            on.iter_mut()
                .flatten()
                .filter(|it| it.op == Op::Compare(Comparison::Equal))
                .for_each(|it| it.op = Op::Is);
        }
        if is_triggered || is_outer {
            // Aggregates with no filter report even on a change that has no rows, as `on` does.
            *filter = filter.take().or((!is_triggered).then(|| Expr::constant(true, Type::Bool)));
            join.links = vec![Vec::new(); written.len()];
            let links = on.into_iter().zip(&written).enumerate().skip(1);
            all(links.map(|(side, (on, written))| {
                self.link(&mut join, side, on, written, is_triggered)
            }))?;
        } else {
            let conditions =
                [on.concat(), filter.take().map(Expr::conjuncts).unwrap_or_default()].concat();
            let ways = (0..written.len())
                .map(|side| self.way(&join.sides, side, &conditions, written[side].span));
            join.probe_orders = all(ways)?;
            *filter = Some(Expr::new(Op::And, conditions, Type::Bool));
        }
        self.word_parts();
        Ok(join)
    }

    fn side(&self, number: usize, entered: Entered) -> Side {
        let Entered { written, mut scope, first_tag, drives, holder } = entered;
        let own = self.slots.iter().filter(|(_, slot)| self.steps_behind(*slot) == 1 << number);
        let bind = |&(held, slot): &(TagField, usize)| match written.source {
            ast::Source::Stream(_) => Binding { field: held.field, slot },
            _ => Binding {
                field: Some(scope.slot(TagField { tag: held.tag - first_tag, ..held })),
                slot,
            },
        };
        let bindings = own.map(bind).collect();
        let (store, filter) = match holder {
            Holder::Named(store, filter) => (store, filter),
            Holder::Own(inputs, pattern, windows) => {
                let source = scope.bound(pattern);
                let kind = if windows.buffers.is_empty() {
                    StoreKind::Unidirectional
                } else {
                    StoreKind::JoinInput
                };
                let stage = WindowSpec { width: scope.width, windows, ..WindowSpec::default() };
                (scope.helper(kind, inputs, source, stage), Vec::new())
            }
        };
        Side { store, drives, is_required: false, filter, bindings }
    }

    fn sides_read(&self, expr: &Expr) -> StepSet {
        expr.fields().fold(0, |sides, slot| sides | self.steps_behind(slot))
    }

    /// The equalities between a side and those that are bound: on its store's row, and on the join's.
    fn keys(
        &self,
        sides: &[Side],
        side: usize,
        bound: StepSet,
        conditions: &[Expr],
    ) -> Vec<(Expr, Expr, bool)> {
        let binding = |expr: &Expr| {
            let binding = sides[side].bindings.iter().find(|it| expr.op == Op::Field(it.slot))?;
            let op = binding.field.map_or(Op::Const(true.into()), Op::Field);
            Some(Expr::leaf(op, expr.ty.clone()))
        };
        let key = |condition: &Expr| {
            let (mut own, other) = condition.as_keys().find(|(own, other)| {
                own.reads_only(|op| matches!(op, Op::Field(_)))
                    && self.sides_read(own) == 1 << side
                    && self.sides_read(other) & !bound == 0
            })?;
            own.replace(&mut &binding);
            Some((own, other, condition.op == Op::Is))
        };
        conditions.iter().filter_map(key).collect()
    }

    fn probe(
        &self,
        sides: &[Side],
        side: usize,
        bound: StepSet,
        conditions: &[Expr],
        span: Span,
    ) -> Check<Probe> {
        let (own, key, finds_null) =
            self.keys(sides, side, bound, conditions).into_iter().collect();
        let index = self.checker.index_on(&sides[side].store, own, span)?;
        let is_ready = |condition: &&Expr| {
            let read = self.sides_read(condition);
            read & !(bound | 1 << side) == 0 && (read & 1 << side != 0 || bound.count_ones() == 1)
        };
        let conditions = conditions.iter().filter(is_ready).cloned().collect();
        Ok(Probe { side, index, key, finds_null, conditions })
    }

    /// Goes next to a side that an equality leads to, wherever there is one.
    fn way(
        &self,
        sides: &[Side],
        first: usize,
        conditions: &[Expr],
        span: Span,
    ) -> Check<Vec<Probe>> {
        let (mut bound, mut way) = (1 << first, Vec::new());
        // A side that drives nothing is gone through only to see all of the join, from the first.
        while let Some(side) =
            (0..sides.len()).rev().filter(|side| bound & 1 << side == 0).max_by_key(|side| {
                let keys = self.keys(sides, *side, bound, conditions);
                keys.iter().any(|(_, other, _)| self.sides_read(other) != 0)
            })
            && (sides[first].drives || first == 0)
        {
            way.push(self.probe(sides, side, bound, conditions, span)?);
            bound |= 1 << side;
        }
        Ok(way)
    }

    fn link(
        &self,
        join: &mut Join,
        side: usize,
        on: Vec<Expr>,
        written: &Stream,
        is_triggered: bool,
    ) -> Check<()> {
        let (earlier, span) = ((1 << side) - 1, written.span);
        let others = on.iter().fold(0, |read, it| read | self.sides_read(it)) & !(1 << side);
        if others & !earlier != 0 || others.count_ones() > 1 || (others == 0 && side > 1) {
            let message =
                "in an outer join, `on` ties a stream to one of those before it".to_owned();
            return self.fail("misplaced", span, message, "move any other condition to `where`");
        }
        let partner = others.checked_ilog2().unwrap_or(0) as usize;
        if written.keeps == (false, false) {
            [partner, side].into_iter().for_each(|side| join.sides[side].is_required = true);
        }
        let (keeps_earlier, keeps_own) = written.keeps;
        let ways = [(partner, side, keeps_earlier), (side, partner, keeps_own)];
        for (from, to, is_optional) in ways.into_iter().take(if is_triggered { 1 } else { 2 }) {
            let probe = self.probe(&join.sides, to, 1 << from, &on, span)?;
            join.links[from].push(OuterLink { probe, is_optional });
        }
        Ok(())
    }
}
