//! Takes JSON lines straight to records, once an earlier line has settled what they mean.
//!
//! A template is a [shape](super::shapes) that includes the name of the type, so that all lines
//! that fit it can follow one plan. A line that fits none, or that its plan declines, is left as it
//! is for the general path, which alone reports faults.

use portent_event::Value;

use super::keys_and_values;
use super::scalar::{Content, Scalar};
use super::shapes::{Joints, Shapes};
use crate::infer;
use crate::text::Lines;

/// After this many misses in a row, lines are no longer scanned twice.
const MAX_MISSES_IN_A_ROW: u32 = 32;

/// Learning is slow, and may never help. A prime, so as not to keep step with input that repeats.
const MAX_MISSES_BETWEEN_LESSONS: u32 = 1009;

/// The templates of earlier lines, each with its plan.
pub(crate) struct Templates<Plan> {
    shapes: Shapes<Plan>,
    /// By column, with room for the widest template. The type's column is not filled in.
    scalars: Vec<Scalar>,
    misses_in_a_row: u32,
    misses_until_lesson: u32,
    lessons: u32,
}

impl<Plan> Default for Templates<Plan> {
    fn default() -> Self {
        Self {
            shapes: Shapes::default(),
            scalars: Vec::new(),
            misses_in_a_row: 0,
            misses_until_lesson: 0,
            lessons: 0,
        }
    }
}

impl<Plan> Templates<Plan> {
    /// Passes the next line and its values to `follow`, if it fits a template. Moves past the line
    /// unless that declines it.
    #[inline(always)]
    pub(crate) fn read<T>(
        &mut self,
        lines: &mut Lines<'_>,
        follow: impl FnOnce(&Plan, &str, &mut [Scalar]) -> Option<T>,
    ) -> Option<T> {
        if self.misses_in_a_row >= MAX_MISSES_IN_A_ROW {
            return None;
        }
        self.misses_in_a_row += 1;
        let (text, scalars) = (lines.rest, self.scalars.as_mut_slice());
        let (shape, length) = self.shapes.scan(text, |column, mut scalar| {
            if let Content::OtherNumber = scalar.content {
                scalar.content = parse_number(scalar.text(text));
            }
            scalars[column] = scalar;
        })?;
        let (line, rest) = text.split_at(length);
        let outcome = follow(self.shapes.meaning(shape), line, scalars)?;
        (lines.rest, lines.number) = (rest, lines.number + 1);
        self.misses_in_a_row = 0;
        Some(outcome)
    }

    /// Counts a line that the general path has read. Returns whether to [learn](Self::learn) it.
    #[inline]
    pub(crate) fn wants_lesson(&mut self) -> bool {
        if self.misses_until_lesson > 0 {
            self.misses_until_lesson -= 1;
            return false;
        }
        self.misses_until_lesson = self.lessons;
        self.lessons = (self.lessons + 1).min(MAX_MISSES_BETWEEN_LESSONS - 1);
        self.misses_in_a_row = 0;
        true
    }

    /// Makes a template of the first of `lines`, in which the value in `type_column` is fixed.
    pub(crate) fn learn(&mut self, mut lines: Lines<'_>, type_column: Option<usize>, plan: Plan) {
        let line = lines.next().unwrap_or_default();
        let Ok(parts) = keys_and_values(line) else { return };
        let members = parts.as_chunks().0;
        let values = members.iter().map(|[_, value]| *value).enumerate();
        let joints = Joints::around(line, values.filter(|&(at, _)| Some(at) != type_column));
        if self.shapes.find(&joints).is_none() {
            self.shapes.insert(&joints, plan);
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
