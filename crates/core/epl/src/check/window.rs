//! Windows, and what they must store.

use std::ops::RangeInclusive;

use portent_event::{Timestamp, Type};
use portent_plan::{
    AccumulatorSpec, BatchWindow, DataWindows, ExpiryPolicy, Expr, MatchSpec, Op, OutputMode,
    RemovalOrder, Rule, SortKey, StoreKind, WindowBuffer,
};

use super::scope::{Place, Scope};
use super::{Check, all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{self, Name};

const MANY: usize = usize::MAX;

/// Each window's name, how many arguments it takes, and an example of them.
const WINDOWS: [(&str, RangeInclusive<usize>, &str); 17] = [
    ("length", 1..=1, "10"),
    ("time", 1..=1, "30 sec"),
    ("length_batch", 1..=1, "10"),
    ("time_batch", 1..=3, "30 sec"),
    ("time_length_batch", 2..=3, "30 sec, 10"),
    ("time_accum", 1..=1, "30 sec"),
    ("ext_timed", 2..=2, "field, 30 sec"),
    ("ext_timed_batch", 2..=3, "field, 30 sec"),
    ("keepall", 0..=0, ""),
    ("lastevent", 0..=0, ""),
    ("firstevent", 0..=0, ""),
    ("firstlength", 1..=1, "10"),
    ("firsttime", 1..=1, "30 sec"),
    ("unique", 1..=MANY, "field"),
    ("firstunique", 1..=MANY, "field"),
    ("sort", 2..=MANY, "10, field desc"),
    ("groupwin", 1..=MANY, "field"),
];

const UNSUPPORTED: [&str; 11] = [
    "rank",
    "time_order",
    "timetolive",
    "expr",
    "expr_batch",
    "size",
    "uni",
    "linest",
    "correl",
    "weighted_avg",
    "merge",
];

/// Each window's name, with an example of its arguments.
pub(super) fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    WINDOWS.into_iter().map(|(name, _, example)| (name, example))
}

enum Part {
    GroupBy(Vec<Expr>),
    Pane(WindowBuffer),
}

impl Scope<'_, '_> {
    pub(super) fn windows(&mut self, written: &ast::Windows) -> Check<DataWindows> {
        let parts = self.at(Place::Row("a window"), |scope| {
            all(written.parts.iter().map(|w| scope.window(w)))
        })?;
        let ast::Windows { parts: all_written, retain_union } = written;
        let mut windows = DataWindows::default();
        for (position, (part, written)) in parts.into_iter().zip(all_written).enumerate() {
            let refuse =
                |message: &str, help| self.fail("window", written.span, message.to_owned(), help);
            match (part, windows.buffers.last_mut()) {
                (Part::GroupBy(keys), _) if position == 0 && all_written.len() > 1 => {
                    windows.group_by = keys
                }
                (Part::GroupBy(_), _) => {
                    return refuse(
                        "`groupwin` comes first, with a window after it",
                        "write `#groupwin(field)#length(10)`",
                    );
                }
                (Part::Pane(pane), None) => windows.buffers.push(pane),
                (Part::Pane(pane), Some(earlier)) if *retain_union => {
                    if pane.batch.is_some() || earlier.batch.is_some() {
                        return Err(self.report(Diagnostic::unsupported(
                            written.span,
                            "batch windows in a union",
                        )));
                    }
                    windows.buffers.push(pane);
                }
                (Part::Pane(pane), Some(earlier)) => {
                    if pane.batch.is_some() && earlier.batch.is_some() {
                        return refuse(
                            "a stream can have only one batch window",
                            "`#time_length_batch` limits both",
                        );
                    }
                    earlier.policies.extend(pane.policies);
                    earlier.batch = earlier.batch.take().or(pane.batch);
                }
            }
        }
        Ok(windows)
    }

    fn window(&mut self, window: &ast::Window) -> Check<Part> {
        let name = self.window_name(window)?;
        let arg = |position: usize| &window.args[position].value;
        let size = |scope: &mut Self, position| scope.count(arg(position), 1, "a window's size");
        let period = |scope: &mut Self, position| scope.period(arg(position), "a window's period");
        let limit = |limit| WindowBuffer { policies: vec![limit], batch: None };
        let batch = |batch| WindowBuffer { policies: Vec::new(), batch: Some(batch) };
        Ok(Part::Pane(match name {
            "groupwin" => return self.window_keys(&window.args).map(Part::GroupBy),
            "keepall" => WindowBuffer::default(),
            "length" => limit(ExpiryPolicy::Length(size(self, 0)?)),
            "lastevent" => limit(ExpiryPolicy::Length(1)),
            "time" => limit(ExpiryPolicy::Time(period(self, 0)?)),
            "time_accum" => limit(ExpiryPolicy::Inactivity(period(self, 0)?)),
            "ext_timed" => limit(ExpiryPolicy::ExternalTime(
                self.typed(arg(0), &Type::Long)?,
                period(self, 1)?,
            )),
            "firstevent" => limit(ExpiryPolicy::FirstLength(1)),
            "firstlength" => limit(ExpiryPolicy::FirstLength(size(self, 0)?)),
            "firsttime" => limit(ExpiryPolicy::FirstTime(period(self, 0)?)),
            "unique" => limit(ExpiryPolicy::Unique(self.window_keys(&window.args)?)),
            "firstunique" => limit(ExpiryPolicy::FirstUnique(self.window_keys(&window.args)?)),
            "sort" => {
                let keys = self.window_keys(&window.args[1..])?.into_iter().zip(&window.args[1..]);
                let keys = keys.map(|(value, arg)| SortKey { value, descending: arg.descending });
                limit(ExpiryPolicy::Sort(size(self, 0)?, keys.collect()))
            }
            "length_batch" => {
                batch(BatchWindow { length: Some(size(self, 0)?), ..BatchWindow::default() })
            }
            "time_batch" => batch(BatchWindow {
                period: Some(period(self, 0)?),
                ..self.batch_options(&window.args[1..])?
            }),
            "time_length_batch" => {
                let (period, length) = (Some(period(self, 0)?), Some(size(self, 1)?));
                let options = self.batch_options(&window.args[2..])?;
                batch(BatchWindow { period, length, ..options })
            }
            "ext_timed_batch" => {
                let (clock, period) =
                    (Some(self.typed(arg(0), &Type::Long)?), Some(period(self, 1)?));
                batch(BatchWindow {
                    clock,
                    period,
                    origin: self.batch_options(&window.args[2..])?.origin,
                    ..BatchWindow::default()
                })
            }
            _ => unreachable!("every window in the table has an arm"),
        }))
    }

    /// The window's name in lower case, once it is known to take this many arguments.
    fn window_name(&self, window: &ast::Window) -> Check<&'static str> {
        let Name { text, span } = &window.name;
        let lower = text.to_lowercase();
        match WINDOWS.iter().find(|(name, ..)| *name == lower) {
            Some((name, arity, _)) if arity.contains(&window.args.len()) => Ok(name),
            Some((name, _, example)) => Err(self.wrong_arguments(window.span, &format!("#{name}({example})"))),
            None if UNSUPPORTED.contains(&lower.as_str()) => {
                Err(self.report(Diagnostic::unsupported(*span, &format!("the window `#{lower}`"))))
            }
            None => Err(self.report(
                Diagnostic::error("unknown-window", *span, format!("there is no window `#{text}`"))
                    .help("`#length(10)` holds the last ten events, and `#time(30 sec)` the last 30 seconds")
                    .suggest(&lower, WINDOWS.iter().map(|(name, ..)| *name)),
            )),
        }
    }

    fn window_keys(&mut self, args: &[ast::SortKey]) -> Check<Vec<Expr>> {
        let keys = all(args.iter().map(|arg| self.expr(&arg.value)))?;
        // A row must have the same key when it leaves.
        match keys.iter().zip(args).find(|(key, _)| key.reads_stores()) {
            Some((_, arg)) => Err(self
                .report(Diagnostic::unsupported(arg.value.span, "a window whose key can change"))),
            None => Ok(keys),
        }
    }

    /// A point on the grid, and the keywords `FORCE_UPDATE` and `START_EAGER` in a string.
    fn batch_options(&mut self, args: &[ast::SortKey]) -> Check<BatchWindow> {
        let mut batch = BatchWindow::default();
        for ast::SortKey { value: arg, .. } in args {
            if self.expr(arg)?.ty != Type::Text {
                batch.origin = self
                    .constant(arg, &Type::Long, "a reference point")?
                    .as_int()
                    .map(Timestamp::from_millis);
                continue;
            }
            let keywords = self.constant(arg, &Type::Text, "a batch's keywords")?;
            for keyword in keywords.as_str().unwrap_or_default().split(',').map(str::trim) {
                match keyword.to_uppercase().as_str() {
                    "FORCE_UPDATE" => batch.force_update = true,
                    "START_EAGER" => (batch.force_update, batch.start_eager) = (true, true),
                    other => {
                        let error = Diagnostic::error(
                            "arguments",
                            arg.span,
                            format!("there is no keyword `{keyword}`"),
                        );
                        return Err(
                            self.report(error.suggest(other, ["FORCE_UPDATE", "START_EAGER"]))
                        );
                    }
                }
            }
        }
        Ok(batch)
    }
}

/// Settles in what order rows leave their groups, and which of their values are stored.
pub(super) fn plan_storage(rule: &mut Rule) {
    if rule.stores.own.as_ref().is_some_and(|store| store.kind != StoreKind::AggregateTable) {
        return;
    } else if let MatchSpec::Join(join) = &rule.matching {
        rule.windowing.removal_order = join.removal_order();
    }
    let is_delivered = rule.output.clause.is_some();
    let shows_leaving_rows = rule.output.per_group || rule.uses_remove_stream() || is_delivered;
    let Rule { windowing: stage, output, .. } = rule;
    let is_shown = !output.per_group
        && output.clause.as_ref().is_some_and(|it| it.has_mode(OutputMode::Snapshot));
    let results = || output.results();
    let lanes = stage.accumulators.iter().flat_map(AccumulatorSpec::exprs);
    let everything: Vec<&Expr> = results().chain(lanes).chain(&stage.filter).collect();
    let previous = everything
        .iter()
        .flat_map(|expr| expr.walk())
        .filter(|expr| matches!(expr.op, Op::Previous(_)));

    let mut read: Vec<&Expr> = previous.map(|previous| &previous.args[0]).collect();
    stage.uses_prev = !read.is_empty();
    if !stage.uses_prev
        && !is_shown
        && matches!(stage.windows.buffers.as_slice(), [WindowBuffer { policies: limits, batch: None }] if limits.is_empty())
    {
        // Nothing ever leaves `#keepall`, and nothing looks into it.
        stage.windows = DataWindows::default();
    }
    if stage.windows.buffers.is_empty() {
        return;
    }
    read.extend(stage.windows.policies().flat_map(ExpiryPolicy::exprs).chain(&stage.group_by));
    if stage.windows.batch().is_some() || is_shown {
        read.extend(everything);
    } else if shows_leaving_rows {
        read.extend(results().chain(stage.filter.iter().filter(|filter| filter.looks_back())));
    }
    stage.stored_slots = read.into_iter().flat_map(Expr::fields).collect();
    stage.stored_slots.sort_unstable();
    stage.stored_slots.dedup();

    let reorders =
        |limit: &ExpiryPolicy| matches!(limit, ExpiryPolicy::Unique(_) | ExpiryPolicy::Sort(..));
    let panes_in_order = stage.windows.batch().is_some()
        || (stage.windows.buffers.len() == 1 && !stage.windows.policies().any(reorders));
    let group_has_one_pane = stage
        .windows
        .group_by
        .iter()
        .all(|key| stage.rollup_levels.is_empty() && stage.group_by.contains(key));
    stage.removal_order = if panes_in_order && group_has_one_pane {
        RemovalOrder::OldestFirst
    } else {
        RemovalOrder::AnyOrder
    };
}
