//! [`Layout`]: which columns of a row hold the time, the type and the fields.

use portent_event::EventType;

use super::assemble::ColumnRoles;
use super::nested::NestedFields;
use super::resolver::ColumnResolver;
use crate::cell::Cell;
use crate::time::columns::TimeColumns;
use crate::value::units::Unit;

/// The role of each column under one table header, or in JSON objects with one sequence of keys.
#[derive(Clone, Default)]
pub(crate) struct Layout {
    pub(crate) names: Vec<String>,
    pub(crate) time: TimeColumns,
    /// Whether there is a time column. Only a message may lack one; `time` then points at the first
    /// column.
    pub(crate) has_time: bool,
    /// The column that names the event type.
    pub(crate) ty: Option<usize>,
    /// A cache of the previous row's event type, set if that row spelt the type's name exactly.
    pub(crate) latest_type: Option<EventType>,
    /// Whether the names come from a table's header, so that missing values appear as blank cells.
    pub(crate) is_header: bool,
    /// Whether the choice of time column has yet to be checked against the layout's first row.
    pub(crate) is_new: bool,
    /// The units from a row below the header that lists them, by column.
    pub(super) row_units: Vec<(usize, Unit)>,
    /// Indexed by event type: the columns of its fields, once a row of that type has been read.
    pub(super) fields: Vec<Option<FieldColumns>>,
    /// The columns' roles in a reading. Used instead of `fields` where there are no schemas.
    pub(crate) roles: Option<Box<ColumnRoles>>,
}

/// Which columns supply the fields of one event type.
#[derive(Clone)]
pub(crate) struct FieldColumns {
    /// For each field, the column with the field's name, if there is one.
    pub(crate) columns: Box<[Option<usize>]>,
    /// The columns that hold JSON, each with the nested fields, such as `pos.lat`, to read from it.
    pub(crate) nested: Vec<(usize, NestedFields)>,
    /// The units that column names such as `Temp (°C)` give, each with its field's index.
    pub(crate) units: Vec<(usize, Unit)>,
}

impl FieldColumns {
    /// Whether any field is read from this column.
    pub(crate) fn uses(&self, column: usize) -> bool {
        self.columns.contains(&Some(column)) || self.nested.iter().any(|(at, _)| *at == column)
    }

    /// Whether any column supplies the field with index `slot`.
    pub(crate) fn supplies(&self, slot: usize) -> bool {
        self.columns[slot].is_some() || self.nested.iter().any(|(_, parent)| parent.holds(slot))
    }

    /// The fields that are read from inside this column's JSON. Adds an empty entry if there is
    /// none.
    pub(super) fn nested_in(&mut self, column: usize) -> &mut NestedFields {
        let index = self.nested.iter().position(|(at, _)| *at == column).unwrap_or_else(|| {
            self.nested.push((column, NestedFields::default()));
            self.nested.len() - 1
        });
        &mut self.nested[index].1
    }
}

impl Layout {
    /// The columns of the fields of `ty`, resolved on first use. `cells` is a row of that type,
    /// used for warnings about missing fields.
    #[inline]
    pub(crate) fn field_columns(
        &mut self,
        ty: EventType,
        cells: &[Cell<'_>],
        resolver: &mut ColumnResolver,
    ) -> &FieldColumns {
        self.fields[ty.index()].get_or_insert_with(|| {
            let mut resolved = resolver.find_field_columns(ty, &self.names);
            for (column, unit) in &self.row_units {
                let slot = resolved.columns.iter().position(|at| *at == Some(*column));
                resolved.units.extend(slot.map(|slot| (slot, unit.clone())));
            }
            let is_other = |at: &usize| !self.time.contains(*at) && Some(*at) != self.ty;
            let others = (0..cells.len()).filter(is_other).map(|at| (&*self.names[at], &cells[at]));
            resolver.check_fields(ty, others, |slot| resolved.supplies(slot), self.is_header);
            resolved
        })
    }

    /// Records the row of units below the header.
    pub(crate) fn learn_units(&mut self, cells: &[Cell<'_>]) {
        let unit = |cell: &Cell<'_>| Unit::parse(cell.text.trim_matches(['(', ')', '[', ']']));
        self.row_units = (0..cells.len()).filter_map(|at| Some((at, unit(&cells[at])?))).collect();
        self.fields.fill(None);
    }

    /// Like [`Self::field_columns`], but `None` if no row of this type has been read yet.
    #[inline]
    pub(crate) fn cached_field_columns(&self, ty: EventType) -> Option<&FieldColumns> {
        self.fields[ty.index()].as_ref()
    }

    /// Whether a row that names no type is a tick, because it has nothing but a time.
    pub(crate) fn is_tick(&self, cells: &[Cell<'_>]) -> bool {
        // If rows have a header or a type column, a blank cell counts as absent. Otherwise all
        // columns must be time columns, since a JSON object with a null member is still a reading.
        let has_spare_cells = self.is_header || self.ty.is_some();
        if has_spare_cells {
            return self.has_time && self.time.is_only_content_of(cells);
        }
        self.has_time && (0..cells.len()).all(|at| self.time.contains(at))
    }
}
