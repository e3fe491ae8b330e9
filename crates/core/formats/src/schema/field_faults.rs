//! Collects the bad values of one event. A bad value makes only its own field null.

use std::collections::BTreeMap;

use portent_event::{EventType, Field, Value};

use crate::error::{Ambiguity, Fault, Problem, Quoted, Recovery};
use crate::value::convert::Converted;
use crate::value::units::Unit;

/// A value that could not be read as its field's type, and was replaced by null.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadValue {
    /// The event's type.
    pub ty: EventType,
    /// The index of the field in the schema.
    pub slot: usize,
    /// What is wrong with the value. The cause names the field.
    pub problem: Problem,
    /// Whether the value was a marker such as `nan` or `unavailable`, by which a device says that
    /// it has no value.
    pub is_marker: bool,
}

/// The faults and the units found while converting one event's fields, each with its field's index.
#[derive(Default)]
pub(crate) struct FieldFaults {
    faults: Vec<(usize, Fault)>,
    /// The units written in the current event, each with its field's index.
    units: Vec<(usize, Unit)>,
    /// For each event type and field index, the first unit seen for each physical quantity, such as
    /// power. `None` disables the comparison of units, for callers whose events must not affect
    /// each other.
    first_units: Option<BTreeMap<(EventType, usize), Vec<Unit>>>,
}

impl FieldFaults {
    /// A collector that also rejects a change of unit, such as `1.2 kW` after `900 W`.
    pub(crate) fn comparing_units() -> Self {
        Self { first_units: Some(BTreeMap::new()), ..Self::default() }
    }

    /// Records the fault or the unit, if any, from converting the field with index `slot`.
    #[inline(always)]
    pub(crate) fn record(&mut self, slot: usize, outcome: Converted) {
        if !matches!(outcome, Ok(None)) {
            self.record_unusual(slot, outcome);
        }
    }

    /// Notes the units that column names such as `Temp (°C)` give to fields, so that a change of
    /// unit is detected.
    #[inline]
    pub(crate) fn record_units(
        &mut self,
        ty: EventType,
        units: &[(usize, Unit)],
        values: &[Value],
    ) {
        let Some(first_units) = self.first_units.as_mut().filter(|_| !units.is_empty()) else {
            return;
        };
        for (slot, unit) in units {
            let firsts = first_units.entry((ty, *slot)).or_default();
            if firsts.is_empty() {
                firsts.push(unit.clone());
            } else if firsts[0].clashes_with(unit) && values[*slot].as_double().is_some() {
                self.units.push((*slot, unit.clone()));
            }
        }
    }

    /// The slow path of [`Self::record`], for a conversion that gave a unit or a fault.
    #[cold]
    fn record_unusual(&mut self, slot: usize, outcome: Converted) {
        match outcome {
            Ok(unit) => self.units.extend(unit.map(|unit| (slot, *unit))),
            Err(fault) => self.faults.push((slot, fault)),
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.faults.is_empty() && self.units.is_empty()
    }

    /// Discards what was recorded for the current event.
    pub(crate) fn clear(&mut self) {
        self.faults.clear();
        self.units.clear();
    }

    /// Fails if a value has an ambiguous decimal mark. The event is then discarded, to be read
    /// again once later rows have shown the mark.
    pub(crate) fn fail_if_ambiguous(&mut self, fields: &[Field]) -> Result<(), Fault> {
        let is_ambiguous =
            |(_, it): &(_, Fault)| it.recovery() == Recovery::LookAhead(Ambiguity::DecimalMark);
        let Some(at) = self.faults.iter().position(is_ambiguous) else { return Ok(()) };
        let (slot, fault) = self.faults.swap_remove(at);
        self.clear();
        Err(fault.in_column(&fields[slot].name))
    }

    /// Finishes the event: checks its units, makes its bad values null, and appends them to
    /// `found`.
    #[cold]
    pub(crate) fn finish_event(
        &mut self,
        (ty, fields): (EventType, &[Field]),
        values: &mut [Value],
        found: &mut Vec<BadValue>,
    ) {
        for (slot, unit) in self.units.drain(..) {
            let Some(first_units) = &mut self.first_units else { continue };
            let firsts = first_units.entry((ty, slot)).or_default();
            match firsts.iter().find(|first| first.has_quantity_of(&unit)) {
                None => firsts.push(unit),
                Some(first) if first.clashes_with(&unit) => {
                    let [unit, first] = [&unit, first].map(|it| Quoted(it.written.as_str()));
                    let cause = format!("a value is in {unit}, but earlier ones are in {first}");
                    self.faults.push((slot, Fault::bad_line(cause)));
                }
                Some(_) => {}
            }
        }
        self.faults.sort_by_key(|(slot, _)| *slot);
        self.faults.dedup_by_key(|(slot, _)| *slot);
        for (slot, fault) in self.faults.drain(..) {
            values[slot] = Value::Null;
            let is_marker = fault.recovery() == Recovery::SkipMarker;
            let problem = fault.into_problem().in_column(&fields[slot].name);
            found.push(BadValue { ty, slot, problem, is_marker });
        }
    }
}
