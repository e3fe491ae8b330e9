//! Reports *losses*: evictions of state that alarms depend on. After a loss, the rule's results say
//! nothing reliable about those alarms.

use portent_event::Value;
use portent_plan::{self as plan, Expr, Op, Placement};

use crate::context::{Loss, Output, Row, RuleContext};

/// How much of a rule's state has been evicted.
#[derive(Clone, Copy)]
pub(crate) enum LossScope<'a> {
    /// One of the rule's own keys, with all that it holds.
    Key,
    /// A group within a key, identified by its `group by` values.
    Group(&'a [Value]),
    /// A `groupwin` window within a key, identified by its values.
    Window(&'a [Value]),
    /// Something smaller within a key, such as a row or an attempt.
    Part,
}

/// Tells the alarms which of them depended on state that one rule has evicted.
pub(crate) struct LossReporter {
    rule: usize,
    /// For each output column, the key parts that it equals.
    columns: Vec<KeyParts>,
    /// Whether the rule's own results can end its alarms. If not, only another rule's match can.
    ends_its_alarms: bool,
    /// Whether each group's rows are all in one `groupwin` window, so that evicting a window loses
    /// whole groups and not parts of them.
    has_groups_in_windows: bool,
}

/// Which parts of the keys an output column equals, so that the column's value is known even after
/// an eviction. A field is `None` if the column equals no part of that kind of key.
struct KeyParts {
    /// An index into the rule's key.
    key: Option<usize>,
    /// An index into the `group by` values.
    group: Option<usize>,
    /// An index into the `groupwin` values.
    window: Option<usize>,
}

impl LossReporter {
    /// `None` if losing the rule's state cannot end an alarm wrongly: the rule ends no alarms,
    /// derives no events and uses no store.
    pub(crate) fn new(rule: usize, plan: &plan::Rule) -> Option<Self> {
        if !plan.ends_own_alarms() && !plan.clears_alarms() && !plan.may_feed() {
            return None;
        }
        let plan::WindowSpec { group_by, windows, .. } = &plan.windowing;
        let is_keyed = matches!(plan.placement, Placement::PerKey(_));
        let parts = |(column, value): (usize, &Expr)| {
            let value = match value.op {
                Op::GroupKey(part) => group_by.get(part).unwrap_or(value),
                _ => value,
            };
            KeyParts {
                key: plan.key_choice_of(column).filter(|_| is_keyed),
                group: group_by.iter().position(|part| part == value),
                window: windows.group_by.iter().position(|part| part == value),
            }
        };
        Some(Self {
            rule,
            columns: plan.output.values.iter().enumerate().map(parts).collect(),
            ends_its_alarms: plan.ends_own_alarms(),
            has_groups_in_windows: windows.group_by.iter().all(|it| group_by.contains(it)),
        })
    }

    /// Sends an [`Output::Loss`] that identifies the alarms which depended on the evicted state.
    #[cold]
    pub(crate) fn report(
        &self,
        (key, opener): (&[Value], Option<&Value>),
        lost: LossScope,
        cx: &mut RuleContext,
    ) {
        let value = |parts: &KeyParts| {
            let inner = match lost {
                LossScope::Key | LossScope::Part => None,
                LossScope::Group(key) => parts.group.and_then(|part| key.get(part)),
                LossScope::Window(key) => parts.window.and_then(|part| key.get(part)),
            };
            let value = parts.key.and_then(|part| key.get(part)).or(inner);
            (Value::from(value.cloned()), value.is_some())
        };
        let (values, known): (Vec<_>, Vec<_>) = self.columns.iter().map(value).unzip();
        let row = Row::new(self.rule, cx.now, key, &values);
        let is_whole = match lost {
            LossScope::Key | LossScope::Group(_) => true,
            LossScope::Window(_) => self.has_groups_in_windows,
            LossScope::Part => false,
        };
        let closes_alarms = is_whole && self.ends_its_alarms;
        (cx.sink)(Output::Loss(Loss { row, known: &known, opener, closes_alarms }));
    }
}
