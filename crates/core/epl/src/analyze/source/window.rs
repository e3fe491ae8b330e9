//! Checks and plans data windows, such as `#time(1 min)`. `docs/internals/contributing.md` lists
//! the steps to add one.

use std::ops::RangeInclusive;

use portent_event::{Timestamp, Type};
use portent_plan::{BatchWindow, DataWindows, ExpiryPolicy, Expr, SortKey, WindowBuffer};

use crate::analyze::scope::ClauseKind;
use crate::analyze::{Check, RulePlanner, StatementContext, try_all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{self, Name, Stream};

/// Stands for no limit on the number of a window's arguments.
const UNLIMITED: usize = usize::MAX;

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
    ("unique", 1..=UNLIMITED, "field"),
    ("firstunique", 1..=UNLIMITED, "field"),
    ("sort", 2..=UNLIMITED, "10, field desc"),
    ("groupwin", 1..=UNLIMITED, "field"),
];

/// Esper's windows that Portent lacks. They are reported as unsupported rather than unknown.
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
pub(crate) fn examples() -> impl Iterator<Item = (&'static str, &'static str)> {
    WINDOWS.into_iter().map(|(name, _, example)| (name, example))
}

/// One checked `#name(…)` after a stream.
enum WindowPart {
    /// `#groupwin`, with its keys.
    GroupBy(Vec<Expr>),
    /// Any other window.
    Buffer(WindowBuffer),
}

impl RulePlanner<'_, '_> {
    /// Checks a stream's windows, and combines them by intersection or union.
    pub(crate) fn windows(&mut self, written: &ast::Windows) -> Check<DataWindows> {
        let parts = self.in_clause(ClauseKind::Row("a window"), |planner| {
            try_all(written.parts.iter().map(|w| planner.window(w)))
        })?;
        let ast::Windows { parts: all_written, retain_union } = written;
        let mut windows = DataWindows::default();
        for (position, (part, written)) in parts.into_iter().zip(all_written).enumerate() {
            let refuse = |message: &str, help| self.cx.fail("window", written.span, message, help);
            match (part, windows.buffers.last_mut()) {
                (WindowPart::GroupBy(keys), _) if position == 0 && all_written.len() > 1 => {
                    windows.group_by = keys
                }
                (WindowPart::GroupBy(_), _) => {
                    let message = "`groupwin` comes first, with a window after it";
                    return refuse(message, "write `#groupwin(field)#length(10)`");
                }
                (WindowPart::Buffer(buffer), None) => windows.buffers.push(buffer),
                (WindowPart::Buffer(buffer), Some(earlier)) if *retain_union => {
                    if buffer.batch.is_some() || earlier.batch.is_some() {
                        return self.cx.unsupported(written.span, "batch windows in a union");
                    }
                    windows.buffers.push(buffer);
                }
                (WindowPart::Buffer(buffer), Some(earlier)) => {
                    if buffer.batch.is_some() && earlier.batch.is_some() {
                        let message = "a stream can have only one batch window";
                        return refuse(message, "`#time_length_batch` limits both");
                    }
                    earlier.policies.extend(buffer.policies);
                    earlier.batch = earlier.batch.take().or(buffer.batch);
                }
            }
        }
        Ok(windows)
    }

    fn window(&mut self, window: &ast::Window) -> Check<WindowPart> {
        let name = self.window_name(window)?;
        let arg = |position: usize| &window.args[position].value;
        let size = |it: &mut Self, at| it.exprs.constant_count(arg(at), 1, "a window's size");
        let period = |it: &mut Self, at| it.exprs.period(arg(at), "a window's period");
        let policy = |policy| WindowBuffer { policies: vec![policy], batch: None };
        let batch = |batch| WindowBuffer { policies: Vec::new(), batch: Some(batch) };
        Ok(WindowPart::Buffer(match name {
            "groupwin" => return self.window_keys(&window.args).map(WindowPart::GroupBy),
            "keepall" => WindowBuffer::default(),
            "length" => policy(ExpiryPolicy::Length(size(self, 0)?)),
            "lastevent" => policy(ExpiryPolicy::Length(1)),
            "time" => policy(ExpiryPolicy::Time(period(self, 0)?)),
            "time_accum" => policy(ExpiryPolicy::Inactivity(period(self, 0)?)),
            "ext_timed" => policy(ExpiryPolicy::ExternalTime(
                self.exprs.typed(arg(0), &Type::Long)?,
                period(self, 1)?,
            )),
            "firstevent" => policy(ExpiryPolicy::FirstLength(1)),
            "firstlength" => policy(ExpiryPolicy::FirstLength(size(self, 0)?)),
            "firsttime" => policy(ExpiryPolicy::FirstTime(period(self, 0)?)),
            "unique" => policy(ExpiryPolicy::Unique(self.window_keys(&window.args)?)),
            "firstunique" => policy(ExpiryPolicy::FirstUnique(self.window_keys(&window.args)?)),
            "sort" => {
                let keys = self.window_keys(&window.args[1..])?.into_iter().zip(&window.args[1..]);
                let keys = keys.map(|(value, arg)| SortKey { value, descending: arg.descending });
                policy(ExpiryPolicy::Sort(size(self, 0)?, keys.collect()))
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
                let clock = Some(self.exprs.typed(arg(0), &Type::Long)?);
                let period = Some(period(self, 1)?);
                let origin = self.batch_options(&window.args[2..])?.origin;
                batch(BatchWindow { clock, period, origin, ..BatchWindow::default() })
            }
            _ => unreachable!("every window in the table has an arm"),
        }))
    }

    /// Returns the window's name in lower case, after checking the name and the argument count.
    fn window_name(&self, window: &ast::Window) -> Check<&'static str> {
        let Name { text, span } = &window.name;
        let lower = text.to_lowercase();
        match WINDOWS.iter().find(|(name, ..)| *name == lower) {
            Some((name, arity, _)) if arity.contains(&window.args.len()) => Ok(name),
            Some((name, _, example)) => {
                Err(self.cx.wrong_arguments(window.span, &format!("#{name}({example})")))
            }
            None if UNSUPPORTED.contains(&lower.as_str()) => {
                self.cx.unsupported(*span, &format!("the window `#{lower}`"))
            }
            None => {
                let message = format!("there is no window `#{text}`");
                let help = "`#length(10)` holds the last ten events, \
                            and `#time(30 sec)` the last 30 seconds";
                let error = Diagnostic::error("unknown-window", *span, message).help(help);
                Err(self.cx.report(error.suggest(&lower, examples().map(|(name, _)| name))))
            }
        }
    }

    fn window_keys(&mut self, args: &[ast::SortKey]) -> Check<Vec<Expr>> {
        let keys = try_all(args.iter().map(|arg| self.exprs.expr(&arg.value)))?;
        // A row's key must not change while the row is in the window, so it cannot read a store.
        match keys.iter().zip(args).find(|(key, _)| key.reads_stores()) {
            Some((_, arg)) => self.cx.unsupported(arg.value.span, "a window whose key can change"),
            None => Ok(keys),
        }
    }

    /// Checks a batch window's optional arguments: a reference point in time, and a string with the
    /// keywords `FORCE_UPDATE` and `START_EAGER`.
    fn batch_options(&mut self, args: &[ast::SortKey]) -> Check<BatchWindow> {
        let mut batch = BatchWindow::default();
        for ast::SortKey { value: arg, .. } in args {
            if self.exprs.expr(arg)?.ty != Type::Text {
                let origin = self.exprs.constant(arg, &Type::Long, "a reference point")?;
                batch.origin = origin.as_int().map(Timestamp::from_millis);
                continue;
            }
            let keywords = self.exprs.constant(arg, &Type::Text, "a batch's keywords")?;
            for keyword in keywords.as_str().unwrap_or_default().split(',').map(str::trim) {
                match keyword.to_uppercase().as_str() {
                    "FORCE_UPDATE" => batch.force_update = true,
                    "START_EAGER" => (batch.force_update, batch.start_eager) = (true, true),
                    other => {
                        let message = format!("there is no keyword `{keyword}`");
                        let error = Diagnostic::error("arguments", arg.span, message);
                        let error = error.suggest(other, ["FORCE_UPDATE", "START_EAGER"]);
                        return Err(self.cx.report(error));
                    }
                }
            }
        }
        Ok(batch)
    }
}

impl StatementContext<'_, '_> {
    /// Fails if the stream has any window. `reason` says why it may have none.
    pub(crate) fn refuse_windows(&self, stream: &Stream, reason: &str) -> Check<()> {
        let Some(window) = stream.windows.parts.first() else { return Ok(()) };
        let message = format!("this stream takes no window: {reason}");
        self.fail("window", window.span, message, "remove it")
    }
}
