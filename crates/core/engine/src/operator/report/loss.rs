//! Reports which alarms depended on evicted state, since the rule's later results say nothing
//! reliable about them.

use portent_event::Value;
use portent_plan::{self as plan, Expr, Op, Placement};

use crate::context::{Loss, Output, Row, RuleContext};

/// What is evicted.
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

/// Reports the losses of one rule.
pub(crate) struct LossReporter {
    rule: usize,
    columns: Vec<KeyParts>,
    ends_its_alarms: bool,
    /// Whether each group's rows are all in one `groupwin` window.
    has_groups_in_windows: bool,
}

/// Which part of the rule's key, the group's key and the window's key a column equals.
struct KeyParts {
    key: Option<usize>,
    group: Option<usize>,
    window: Option<usize>,
}

impl LossReporter {
    /// `None` unless a loss of state could clear the rule's alarms, or another's.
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
