//! What is wrong with the values of one event. Each costs its field, and no more.

use std::collections::BTreeMap;

use portent_event::{EventType, Field, Value};

use crate::error::{Fault, Problem, Question, Quoted, Remedy};
use crate::units::Unit;
use crate::value::Outcome;

/// A value that has been read as null.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BadValue {
    /// The type of its event.
    pub ty: EventType,
    /// The position of its field.
    pub slot: usize,
    /// What is wrong with it. This names the field.
    pub problem: Problem,
    /// Whether it is one such as `nan` or `unavailable`, by which a device says that it has none.
    pub is_marker: bool,
}

/// Collects what reading an event's fields gives besides their values.
#[derive(Default)]
pub(crate) struct Flaws {
    faults: Vec<(usize, Fault)>,
    units: Vec<(usize, Unit)>,
    /// For each field, the first unit of each quantity. Absent where events must not bear on others.
    first_units: Option<BTreeMap<(EventType, usize), Vec<Unit>>>,
}

impl Flaws {
    /// One that also refuses `1.2 kW` after `900 W`.
    pub(crate) fn comparing_units() -> Self {
        Self { first_units: Some(BTreeMap::new()), ..Self::default() }
    }

    #[inline(always)]
    pub(crate) fn note(&mut self, slot: usize, outcome: Outcome) {
        if !matches!(outcome, Ok(None)) {
            self.keep(slot, outcome);
        }
    }

    /// Takes in the units that the columns' names give to an event's values.
    #[inline]
    pub(crate) fn note_named(&mut self, ty: EventType, units: &[(usize, Unit)], values: &[Value]) {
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

    #[cold]
    fn keep(&mut self, slot: usize, outcome: Outcome) {
        match outcome {
            Ok(unit) => self.units.extend(unit.map(|unit| (slot, *unit))),
            Err(fault) => self.faults.push((slot, fault)),
        }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.faults.is_empty() && self.units.is_empty()
    }

    /// Forgets the event, which is to be read again.
    pub(crate) fn clear(&mut self) {
        self.faults.clear();
        self.units.clear();
    }

    /// Fails, and forgets the event, if later rows may make sense of a value.
    pub(crate) fn ask(&mut self, fields: &[Field]) -> Result<(), Fault> {
        let is_open =
            |(_, it): &(_, Fault)| it.remedy() == Remedy::ReadAhead(Question::DecimalMark);
        let Some(at) = self.faults.iter().position(is_open) else { return Ok(()) };
        let (slot, fault) = self.faults.swap_remove(at);
        self.clear();
        Err(fault.in_column(&fields[slot].name))
    }

    /// Ends the event: makes its bad values null, and appends them to `found`.
    #[cold]
    pub(crate) fn settle(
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
            let is_marker = fault.remedy() == Remedy::SkipMarker;
            let problem = fault.into_problem().in_column(&fields[slot].name);
            found.push(BadValue { ty, slot, problem, is_marker });
        }
    }
}
