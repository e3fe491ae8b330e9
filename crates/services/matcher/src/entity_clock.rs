//! A reference to one entity's clock in the engines, and to its alarm conditions.

use portent_alarm::Conditions;
use portent_event::Text;
use portent_proto::AlarmDetail;
use smallvec::SmallVec;

/// One entity's alarm conditions in one rule set.
pub(crate) type AlarmConditions = Conditions<AlarmDetail>;

/// One entity's alarm conditions, by rule set index. It may be shorter than the number of sets: the
/// remaining sets have no conditions.
pub(crate) type ConditionsBySet = SmallVec<[AlarmConditions; 1]>;

/// An entity, with the id of its clock in the engines and its alarm conditions.
pub(crate) struct EntityClockRef<'a, A = ConditionsBySet> {
    pub(crate) id: usize,
    pub(crate) entity: &'a Text,
    pub(crate) alarms: &'a mut A,
}

/// An entity clock, with the alarm conditions of only one rule set.
pub(crate) type ClockInSet<'a> = EntityClockRef<'a, AlarmConditions>;

impl EntityClockRef<'_> {
    /// The same entity, with only the conditions of the rule set with this index.
    #[inline]
    pub(crate) fn in_set(&mut self, set: usize) -> ClockInSet<'_> {
        if self.alarms.len() <= set {
            self.alarms.resize_with(set + 1, Conditions::default);
        }
        EntityClockRef { id: self.id, entity: self.entity, alarms: &mut self.alarms[set] }
    }
}

/// Where a repartition moves entity clocks. For each clock id of an old partition, it lists the new
/// partitions that take the clock, each with the clock's id there.
pub(crate) type ClockMoves = Vec<Vec<(usize, usize)>>;
