//! The values of a line that fits a [template](crate::json::templates) to a reading.

use std::sync::Arc;

use portent_event::{Reading, Shape, Text, Timestamp, Value};

use super::rows::{Envelope, MAX_NAME_BYTES, Rows, check_length};
use crate::cell::Cell;
use crate::infer::entity_text;
use crate::json::scalar::{Content, Scalar};
use crate::layout::Layout;
use crate::time;

/// What becomes of the lines of one template, where nothing around them has a say.
pub(super) struct ReadingPlan {
    shape: Arc<Shape>,
    /// The column of each field.
    columns: Box<[usize]>,
    time: Option<usize>,
    key: Option<usize>,
    id: Option<usize>,
    width: usize,
}

impl ReadingPlan {
    /// The plan for lines like the one that was just added, unless their values could make them
    /// ticks or give them other shapes.
    #[cold]
    pub(super) fn new(cells: &[Cell<'_>], layout: &Layout, rows: &Rows) -> Option<Self> {
        let roles = layout.roles.as_deref()?;
        let columns: Box<_> = roles.field_columns().collect();
        let is_settled = match roles.ty {
            Some(ty) => !roles.type_name(cells).is_empty() && !columns.contains(&ty),
            None => !layout.is_tick(cells),
        };
        if !is_settled || !layout.time.is_simple() || rows.options.decimal_mark.is_some() {
            return None;
        }
        Some(Self {
            shape: roles.latest_shape.clone()?,
            time: layout.has_time.then_some(layout.time.main),
            key: roles.key.map(|place| columns[place]),
            id: roles.id,
            width: cells.len(),
            columns,
        })
    }

    /// Adds the reading, unless something is wrong with it.
    #[inline(always)]
    pub(super) fn follow(
        &self,
        line: &str,
        scalars: &[Scalar],
        envelope: &Envelope<'_>,
        rows: &mut Rows,
    ) -> Option<()> {
        check_length(line).ok()?;
        let time = self.time(line, scalars, envelope, rows)?;
        let own_id = self.id.map(|at| scalars[at].cell(line)).filter(|cell| !cell.is_blank());
        let id = own_id.as_ref().map_or(envelope.id, |cell| &cell.text);
        let inference = &mut rows.assembler.inference;
        let entity = match self.key.map(|at| &scalars[at]) {
            Some(key) if matches!(key.content, Content::String) => inference.text(key.text(line)),
            Some(key) => entity_text(&inference.scalar(key, line)),
            None => Text::default(),
        };
        if id.len().max(entity.as_bytes().len()) > MAX_NAME_BYTES {
            return None;
        }

        let mut reading = Reading::new(time, self.shape.clone());
        (reading.entity, reading.id) = (entity, id.into());
        if self.time.is_none() {
            rows.note_default_time(&reading, envelope);
        }
        let inference = &mut rows.assembler.inference;
        let values = self.columns.iter().map(|&at| inference.scalar(&scalars[at], line));
        rows.readings.push(reading, values);
        rows.output_bytes += size_of::<Reading>() + size_of::<Value>() * self.width;
        Some(())
    }

    #[inline(always)]
    fn time(
        &self,
        line: &str,
        scalars: &[Scalar],
        envelope: &Envelope<'_>,
        rows: &Rows,
    ) -> Option<Timestamp> {
        let time = match self.time {
            Some(at) => time::read_scalar_alone(&scalars[at], line, &rows.options)?,
            None => envelope.default_time()?,
        };
        let is_valid = |(earliest, latest)| (earliest..=latest).contains(&time);
        envelope.valid_times.is_none_or(is_valid).then_some(time)
    }
}
