//! A fast path from JSON lines straight to records, without cells.
//!
//! A template is a line's text with its values left out (a [skeleton](crate::json::skeleton)),
//! except for the event type's name. So all lines that fit it can be converted in the same way: by
//! the template's *plan*. A line that fits no template, or that its plan declines, is left to the
//! general path, which alone reports faults.

use portent_event::Value;

use crate::json::document::keys_and_values;
use crate::json::scalar::{Content, Scalar};
use crate::json::skeleton::{Separators, SkeletonTrie};
use crate::text::lines::Lines;
use crate::value::infer;

/// After this many consecutive lines fit no template, the fast path is off until the next attempt
/// to learn a template. This avoids scanning every line twice.
const MAX_MISSES_IN_A_ROW: u32 = 32;

/// The most lines between attempts to learn a template, which is slow and may never help. It is
/// prime, so that attempts do not always hit the same kind of line in periodic input.
const MAX_LEARN_INTERVAL: u32 = 1009;

/// The templates of earlier lines, each with its plan.
pub(crate) struct Templates<Plan> {
    /// The templates, in a trie that matches a line against all of them at once.
    skeletons: SkeletonTrie<Plan>,
    /// The current line's values by column, sized for the widest template. The event type's column
    /// is not filled in, since it is part of the template.
    scalars: Vec<Scalar>,
    /// How many consecutive lines no template could read.
    misses_in_a_row: u32,
    /// How many more lines take the general path before the next attempt to learn a template.
    misses_until_learning: u32,
    /// The next value of `misses_until_learning`. It grows with each attempt.
    learn_interval: u32,
}

impl<Plan> Default for Templates<Plan> {
    fn default() -> Self {
        Self {
            skeletons: SkeletonTrie::default(),
            scalars: Vec::new(),
            misses_in_a_row: 0,
            misses_until_learning: 0,
            learn_interval: 0,
        }
    }
}

impl<Plan> Templates<Plan> {
    /// If the next line fits a template, passes the plan, the line and its values to `apply`.
    /// Advances `lines` only if `apply` returns `Some`.
    #[inline(always)]
    pub(crate) fn read<T>(
        &mut self,
        lines: &mut Lines<'_>,
        apply: impl FnOnce(&Plan, &str, &mut [Scalar]) -> Option<T>,
    ) -> Option<T> {
        if self.misses_in_a_row >= MAX_MISSES_IN_A_ROW {
            return None;
        }
        self.misses_in_a_row += 1;
        let text = lines.rest;
        let scalars = self.scalars.as_mut_slice();
        let (skeleton, length) = self.skeletons.scan(text, |column, mut scalar| {
            if let Content::OtherNumber = scalar.content {
                scalar.content = parse_number(scalar.text(text));
            }
            scalars[column] = scalar;
        })?;
        let (line, rest) = text.split_at(length);
        let outcome = apply(self.skeletons.data(skeleton), line, scalars)?;
        (lines.rest, lines.number) = (rest, lines.number + 1);
        self.misses_in_a_row = 0;
        Some(outcome)
    }

    /// Counts a line that took the general path. Returns whether to [learn](Self::learn) from it.
    #[inline]
    pub(crate) fn should_learn(&mut self) -> bool {
        if self.misses_until_learning > 0 {
            self.misses_until_learning -= 1;
            return false;
        }
        self.misses_until_learning = self.learn_interval;
        self.learn_interval = (self.learn_interval + 1).min(MAX_LEARN_INTERVAL - 1);
        self.misses_in_a_row = 0;
        true
    }

    /// Adds a template for the first of `lines`. The value in `type_column` becomes part of the
    /// template, so that only lines of the same event type match it.
    pub(crate) fn learn(&mut self, mut lines: Lines<'_>, type_column: Option<usize>, plan: Plan) {
        let line = lines.next().unwrap_or_default();
        let Ok(parts) = keys_and_values(line) else { return };
        let members = parts.as_chunks().0;
        let values = members.iter().map(|[_, value]| *value).enumerate();
        let separators =
            Separators::around(line, values.filter(|&(at, _)| Some(at) != type_column));
        if self.skeletons.find(&separators).is_none() {
            self.skeletons.insert(&separators, plan);
            self.scalars.resize(self.scalars.len().max(members.len()), Scalar::default());
        }
    }
}

#[inline(never)]
fn parse_number(text: &str) -> Content {
    match infer::json_number(text) {
        Some(Value::Int(number)) => Content::Integer(number),
        Some(Value::Double(number)) => Content::Double(number),
        _ => Content::OtherNumber,
    }
}
