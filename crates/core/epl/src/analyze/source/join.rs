//! Plans joins: their streams, called *sides*, and the stores that hold those streams' rows.

use portent_event::Type;
use portent_plan::{
    Binding, Comparison, DataWindows, Expr, Input, Join, MatchSpec, Op, OutputSpec, Pattern, Rule,
    Side, StoreKind, StoreRef, StreamSelector, WindowSpec,
};

use crate::analyze::build::bool_constant;
use crate::analyze::scope::{ClauseKind, Tag, TagField};
use crate::analyze::source::probe::ProbePlanner;
use crate::analyze::symbols::NamedStore;
use crate::analyze::{Check, RulePlanner, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Name, Stream};

/// The most streams in a join. Each stream needs a way to look up rows in every other.
const MAX_SIDES: usize = 16;

/// A join's stream that has been checked and put in scope. It becomes a [`Side`] once it is known
/// which of its fields are read.
pub(crate) struct PendingSide<'c, 'a> {
    /// The stream's syntax.
    written: &'a Stream,
    planner: RulePlanner<'c, 'a>,
    /// The number of the stream's first tag in the join's row.
    first_tag: usize,
    /// Whether a change to this stream's rows triggers the join. If not, they are only searched.
    drives: bool,
    rows: SideRows,
}

/// Where the rows of one side of a join are held.
enum SideRows {
    /// In a named window or a table. The join uses only the rows that meet these conditions.
    NamedStore(StoreRef, Vec<Expr>),
    /// In a store that is created for this join, with these inputs, pattern and windows.
    Own(Vec<Input>, Option<Pattern>, DataWindows),
}

impl<'c, 'a> RulePlanner<'c, 'a> {
    /// Checks a join's streams, and gives their events tags.
    pub(crate) fn enter_sides(
        &mut self,
        streams: &[&'a Stream],
    ) -> Check<Vec<PendingSide<'c, 'a>>> {
        if let Some(extra) = streams.get(MAX_SIDES) {
            let message = format!("a join may have {MAX_SIDES} streams at most");
            return self.cx.fail("limit", extra.span, message, "split the rule in two");
        }
        let aliases =
            streams.iter().filter_map(|it| it.filter().map_or(&it.alias, |f| &f.alias).as_ref());
        self.cx.env.refuse_duplicates("a stream", aliases)?;
        let store = |stream: &Stream| self.cx.env.store_read_by(stream.filter()?);
        let is_table = |stream: &&Stream| store(stream).is_some_and(|it| it.table.is_some());
        let is_unidirectional = streams.iter().any(|stream| stream.is_unidirectional);
        let has_one_stream = streams.iter().filter(|stream| !is_table(stream)).count() == 1;
        let drivers = Vec::from_iter(streams.iter().map(|stream| {
            if is_unidirectional { stream.is_unidirectional } else { !is_table(stream) }
        }));
        let lacks_window = |it: &&&Stream| {
            it.windows.parts.is_empty() && !it.is_unidirectional && store(it).is_none()
        };
        if let Some(stream) = streams.iter().find(lacks_window).filter(|_| !has_one_stream) {
            let message = "each stream of a join needs a window";
            let help = "add one, such as `#lastevent`, or mark one stream `unidirectional`";
            return self.cx.fail("window-required", stream.span, message, help);
        }
        self.mark_rows_composed();
        let sides = streams.iter().zip(drivers).enumerate();
        try_all(sides.map(|(side, (it, drives))| self.enter_side(side, it, drives)))
    }

    /// Records that the rule's rows come from a join, a store or a `match_recognize`. Aggregates
    /// then treat the rule as having a window, though it has none of its own.
    pub(crate) fn mark_rows_composed(&mut self) {
        self.exprs.is_composed = true;
        self.exprs.windows.buffers = vec![Default::default()];
    }

    /// Checks one stream of a join, and puts its events in scope.
    fn enter_side(
        &mut self,
        side: usize,
        written: &'a Stream,
        drives: bool,
    ) -> Check<PendingSide<'c, 'a>> {
        let mut planner = self.sibling();
        let first_tag = self.row().tags.len();
        let steps = 1 << side;
        let filter = written.filter().filter(|_| !written.is_unidirectional);
        let named = filter.and_then(|filter| self.cx.env.store_read_by(filter));
        let rows = if let Some((named, filter)) = named.zip(filter) {
            self.cx.refuse_windows(written, "it holds its own rows")?;
            planner.exprs.scope.enter_stream(filter)?;
            let conditions = planner.exprs.conjuncts(&filter.conditions, ClauseKind::Filter)?;
            let store = self.record_side_read(named, drives, written.span)?;
            SideRows::NamedStore(store, conditions)
        } else {
            if written.is_unidirectional {
                self.cx.refuse_windows(written, "its events are not kept")?;
            }
            let (inputs, pattern) = planner.source(&written.source)?;
            SideRows::Own(inputs?, pattern, planner.windows(&written.windows)?)
        };
        if let Some((ty, alias)) = planner.exprs.scope.event {
            self.exprs.scope.sides.push(first_tag);
            let name = alias.unwrap_or(written.filter().map_or("", |filter| &filter.ty.text));
            self.row_mut().add_tag(name, ty, steps);
        }
        self.row_mut().tags.extend(planner.row().tags.iter().map(|tag| Tag { steps, ..*tag }));
        self.exprs.scope.pattern_aliases.extend(written.alias.iter().map(|alias| &*alias.text));
        Ok(PendingSide { written, planner, first_tag, drives, rows })
    }

    /// Records that the rule reads a named store as a side of its join. Fails if the rule's context
    /// does not allow that.
    fn record_side_read(&self, named: &NamedStore, drives: bool, span: Span) -> Check<StoreRef> {
        let is_keyed = self.cx.context.is_some_and(|context| context.dynamic.is_none());
        if drives && is_keyed && named.context.is_none() {
            let feature =
                "following a named window or a table from outside a `partition by` context";
            let help = "declare it in the context, or join it to a `unidirectional` stream";
            return self.cx.unsupported_with(span, feature, help);
        }
        self.cx.record_read(&named.store, named.context, span)
    }

    /// A join with one side, whose rows are those of a named store that pass a filter.
    pub(crate) fn single_store_join(
        &self,
        named: &NamedStore,
        filter: Vec<Expr>,
        span: Span,
    ) -> Check<Join> {
        let width = self.cx.fields(named.ty).len();
        let bindings = (0..width).map(|slot| Binding { field: Some(slot), slot }).collect();
        let store = self.record_side_read(named, true, span)?;
        let side = Side { store, drives: true, is_required: false, filter, bindings };

        Ok(Join { sides: vec![side], width, probe_orders: vec![Vec::new()], ..Join::default() })
    }

    /// Plans the rule that outputs each row entering or leaving a named window with an `@name`.
    pub(crate) fn window_changes_rule(self, name: &Name) -> Check<Rule> {
        let named = self.cx.env.find_store(name)?;
        let join = self.single_store_join(named, Vec::new(), name.span)?;
        let fields = self.cx.fields(named.ty);
        let windowing = WindowSpec { width: join.width, ..WindowSpec::default() };
        let output = OutputSpec { streams: StreamSelector::Both, ..OutputSpec::of_fields(fields) };
        let mut draft = self.draft(Vec::new(), MatchSpec::Join(join), windowing, output);
        self.placer().place_state(&mut draft).map(|()| draft)
    }

    /// Checks each side's `on` condition, and splits it at each `and`.
    pub(crate) fn join_conditions(&mut self, sides: &[PendingSide]) -> Check<Vec<Vec<Expr>>> {
        let written = sides.iter().map(|side| side.written.on.as_slice());
        try_all(written.map(|on| self.exprs.conjuncts(on, ClauseKind::Row("`on`"))))
    }

    /// Builds the join. Call this after all expressions are checked. `filter` holds the `where` on
    /// entry, and on return the conditions that must be tested on the joined row. `is_triggered` is
    /// true for an `on` statement.
    pub(crate) fn join(
        &mut self,
        entered: Vec<PendingSide<'c, 'a>>,
        mut on: Vec<Vec<Expr>>,
        filter: &mut Option<Expr>,
        is_triggered: bool,
    ) -> Check<Join> {
        let written = Vec::from_iter(entered.iter().map(|side| side.written));
        let sides = Vec::from_iter(
            entered.into_iter().enumerate().map(|(n, side)| self.finish_side(n, side)),
        );
        let is_unidirectional = written.iter().any(|stream| stream.is_unidirectional);
        let mut join =
            Join { sides, width: self.row().width, is_unidirectional, ..Join::default() };
        let mut probes = ProbePlanner { cx: self.cx, row: self.row(), join: &mut join };
        let is_outer = written.iter().any(|stream| stream.keeps_unmatched != (false, false));
        // In Esper, null equals null in the `on` of an outer join, or of a unidirectional join of
        // two streams.
        if !is_triggered && (is_outer || (is_unidirectional && written.len() == 2)) {
            let equalities =
                on.iter_mut().flatten().filter(|it| it.op == Op::Compare(Comparison::Equal));
            equalities.for_each(|it| it.op = Op::Is);
        }
        if is_triggered || is_outer {
            // With no `where` filter, a join outputs its aggregates even for a change that joins no
            // rows. Only an `on` statement (`is_triggered`) should do that, so give an outer join
            // that has no filter the filter `true`.
            *filter = filter.take().or((!is_triggered).then(|| bool_constant(true)));
            probes.join.links = vec![Vec::new(); written.len()];
            let links = on.into_iter().zip(&written).enumerate().skip(1);
            try_all(
                links.map(|(side, (on, it))| probes.add_outer_links(side, on, it, is_triggered)),
            )?;
        } else {
            let conditions =
                [on.concat(), filter.take().map(Expr::conjuncts).unwrap_or_default()].concat();
            let order = |side: usize| probes.probe_order(side, &conditions, written[side].span);
            join.probe_orders = try_all((0..written.len()).map(order))?;
            *filter = Some(Expr::new(Op::And, conditions, Type::Bool));
        }
        self.record_part_names();
        Ok(join)
    }

    /// Completes one side of a join: binds the fields that are read, and creates a store if needed.
    fn finish_side(&self, number: usize, entered: PendingSide) -> Side {
        let PendingSide { written, mut planner, first_tag, drives, rows } = entered;
        let row = self.row();
        let own = row.slots.iter().filter(|(_, slot)| row.steps_filling(*slot) == 1 << number);
        let bind = |&(tagged, slot): &(TagField, usize)| match written.source {
            ast::StreamSource::Stream(_) => Binding { field: tagged.field, slot },
            _ => Binding {
                field: Some(
                    planner
                        .row_mut()
                        .find_or_add_slot(TagField { tag: tagged.tag - first_tag, ..tagged }),
                ),
                slot,
            },
        };
        let bindings = own.map(bind).collect();
        let (store, filter) = match rows {
            SideRows::NamedStore(store, filter) => (store, filter),
            SideRows::Own(inputs, pattern, windows) => {
                let matching = planner.finish_matching(pattern);
                let is_kept = !windows.buffers.is_empty();
                let kind = if is_kept { StoreKind::JoinInput } else { StoreKind::Unidirectional };
                let windowing =
                    WindowSpec { width: planner.row().width, windows, ..WindowSpec::default() };
                (planner.helper_store(kind, inputs, matching, windowing), Vec::new())
            }
        };
        Side { store, drives, is_required: false, filter, bindings }
    }
}
