//! The fast path from a message's JSON line that fits a [template](crate::syntax::templates) to a
//! reading.

use std::sync::Arc;

use portent_event::{Reading, Shape, Text, Timestamp, Value};

use super::collector::{Collector, MAX_NAME_BYTES, check_length};
use super::envelope::Envelope;
use crate::cell::Cell;
use crate::json::scalar::{Content, Scalar};
use crate::schema::layout::Layout;
use crate::time::parser::read_scalar_standalone;
use crate::value::infer::entity_text;

/// How to build a reading from JSON lines that have the same keys and type name, when the line
/// itself gives its type and entity.
pub(super) struct ReadingPlan {
    shape: Arc<Shape>,
    /// The column of each field.
    columns: Box<[usize]>,
    /// The column of the time, if there is one.
    time: Option<usize>,
    /// The column of the key field, if there is one.
    key: Option<usize>,
    /// The column of the reading's id, if there is one.
    id: Option<usize>,
    /// The number of columns.
    width: usize,
}

impl ReadingPlan {
    /// Creates the plan for lines with the same keys and type name as the line just added. `None`
    /// if such a line could be a tick or have another type or other fields, or if its time or
    /// numbers need the general path.
    #[cold]
    pub(super) fn new(cells: &[Cell<'_>], layout: &Layout, collector: &Collector) -> Option<Self> {
        let roles = layout.roles.as_deref()?;
        let columns: Box<_> = roles.field_columns().collect();
        let has_fixed_shape = match roles.ty {
            Some(ty) => !roles.type_name(cells).is_empty() && !columns.contains(&ty),
            None => !layout.is_tick(cells),
        };
        if !has_fixed_shape || !layout.time.is_simple() || collector.options.decimal_mark.is_some()
        {
            return None;
        }
        Some(Self {
            shape: roles.latest_shape.clone()?,
            time: layout.has_time.then_some(layout.time.main),
            key: roles.key.map(|index| columns[index]),
            id: roles.id,
            width: cells.len(),
            columns,
        })
    }

    /// Adds the line's reading. Returns `None`, and adds nothing, if the line needs the general
    /// path.
    #[inline(always)]
    pub(super) fn apply(
        &self,
        line: &str,
        scalars: &[Scalar],
        envelope: &Envelope<'_>,
        collector: &mut Collector,
    ) -> Option<()> {
        check_length(line).ok()?;
        let time = self.time(line, scalars, envelope, collector)?;
        let own_id = self.id.map(|at| scalars[at].cell(line)).filter(|cell| !cell.is_blank());
        let id = own_id.as_ref().map_or(envelope.id, |cell| &cell.text);
        let inference = &mut collector.assembler.inference;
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
            collector.note_default_time(&reading, envelope);
        }
        let inference = &mut collector.assembler.inference;
        let values = self.columns.iter().map(|&at| inference.scalar(&scalars[at], line));
        collector.readings.push(reading, values);
        collector.output_bytes += size_of::<Reading>() + size_of::<Value>() * self.width;
        Some(())
    }

    /// The line's time, or the default if it has no time column. `None` if the line needs the
    /// general path, for example because the time is out of range.
    #[inline(always)]
    fn time(
        &self,
        line: &str,
        scalars: &[Scalar],
        envelope: &Envelope<'_>,
        collector: &Collector,
    ) -> Option<Timestamp> {
        let time = match self.time {
            Some(at) => read_scalar_standalone(&scalars[at], line, &collector.options)?,
            None => envelope.default_time()?,
        };
        let is_valid = |(earliest, latest)| (earliest..=latest).contains(&time);
        envelope.valid_times.is_none_or(is_valid).then_some(time)
    }
}
