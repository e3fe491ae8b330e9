//! A rule's tags (names for events, like `a` in `a=A`), and the layout of its row. A *slot* is the
//! position of a value in the row.

use portent_event::EventType;
use portent_plan::{Binding, ListBinding, Node, Pattern, StepSet};

/// The tags of a rule, and the slots of its row. A tagged field gets a slot when an expression
/// first reads it.
#[derive(Default)]
pub(crate) struct RowLayout<'a> {
    pub(crate) tags: Vec<Tag<'a>>,
    /// The tagged fields that are read, each with its slot.
    pub(crate) slots: Vec<(TagField, usize)>,
    /// How many slots the row has so far.
    pub(crate) width: usize,
}

/// The name of a step's event, of a join's stream, or of a `match_recognize` variable.
pub(crate) struct Tag<'a> {
    pub(crate) name: &'a str,
    pub(crate) ty: EventType,
    /// The steps whose event the tag names: several if branches of an `or` use the same tag. In a
    /// join or a `match_recognize`, the bit is that of the side or the variable.
    pub(crate) steps: StepSet,
    /// If the tag stands for a list: the pattern node that repeats it (0 in `match_recognize`).
    pub(crate) repeated_by: Option<usize>,
}

/// What a slot of the row holds: one field of a tagged event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct TagField {
    /// The tag's index in [`RowLayout::tags`].
    pub(crate) tag: usize,
    /// The field's position in the event. `None` if the slot only records that the event occurred.
    pub(crate) field: Option<usize>,
    /// Whether the slot holds a list, with the field of each repetition.
    pub(crate) listed: bool,
}

impl<'a> RowLayout<'a> {
    pub(crate) fn add_tag(&mut self, name: &'a str, ty: EventType, steps: StepSet) {
        self.tags.push(Tag { name, ty, steps, repeated_by: None });
    }

    pub(crate) fn find_tag(&self, name: &str) -> Option<usize> {
        self.tags.iter().position(|tag| tag.name == name)
    }

    /// The slot that holds a tagged field, if any expression reads that field.
    pub(crate) fn find_slot(&self, wanted: TagField) -> Option<usize> {
        self.slots.iter().find(|(tagged, _)| *tagged == wanted).map(|(_, slot)| *slot)
    }

    /// Adds a slot to the end of the row, and returns its index. The caller decides what it holds.
    pub(crate) fn claim_slot(&mut self) -> usize {
        self.width += 1;
        self.width - 1
    }

    pub(crate) fn find_or_add_slot(&mut self, wanted: TagField) -> usize {
        if let Some(slot) = self.find_slot(wanted) {
            return slot;
        }
        if wanted.listed {
            self.find_or_add_slot(TagField { listed: false, ..wanted });
            self.find_or_add_slot(TagField { listed: false, field: None, ..wanted });
        }
        let slot = self.claim_slot();
        self.slots.push((wanted, slot));
        slot
    }

    /// The tagged field that a slot holds, if it holds one.
    pub(crate) fn field_in(&self, slot: usize) -> Option<TagField> {
        self.slots.iter().find(|(_, own)| *own == slot).map(|(field, _)| *field)
    }

    /// The steps that can fill a slot. One of them must be taken before the slot has a value.
    pub(crate) fn steps_filling(&self, slot: usize) -> StepSet {
        self.field_in(slot).map_or(0, |tagged| self.tags[tagged.tag].steps)
    }

    /// The fields that a step must copy from its event into the row. Call this after all
    /// expressions are checked.
    pub(crate) fn bindings(&self, step: usize) -> Vec<Binding> {
        let own = self.slots.iter().filter(|(_, slot)| self.steps_filling(*slot) & 1 << step != 0);
        let single = own.filter(|(tagged, _)| !tagged.listed);
        single.map(|&(tagged, slot)| Binding { field: tagged.field, slot }).collect()
    }

    /// Makes each step and repeat of a pattern fill the slots that the statement reads. Call this
    /// after all expressions are checked.
    pub(crate) fn bind_pattern(&mut self, mut pattern: Pattern) -> Pattern {
        for (step, atom) in pattern.atoms.iter_mut().enumerate() {
            atom.bindings = self.bindings(step);
        }
        for (tagged, slot) in self.slots.clone() {
            if let Some(repeat) = self.tags[tagged.tag].repeated_by.filter(|_| tagged.listed)
                && let Node::Repeat { lists, .. } = &mut pattern.nodes[repeat]
            {
                let item = TagField { listed: false, ..tagged };
                let present = self.find_or_add_slot(TagField { field: None, ..item });
                lists.push(ListBinding { present, item: self.find_or_add_slot(item), list: slot });
            }
        }
        Pattern { width: self.width, ..pattern }
    }
}
