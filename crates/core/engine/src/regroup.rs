//! Moves keys between engines of one program, as when the number of partitions changes.

use portent_event::Value;

use crate::engine::Engine;

// Shared with the matcher. It changes freely and is no part of the interface.
#[doc(hidden)]
impl Engine {
    /// Shares out every key among engines that have had no record. A suspended rule starts afresh.
    ///
    /// `heir_of` is given a rule's number and a key. `lanes` has, for each lane, the heirs that go
    /// on with its clock, each with the lane that it has there.
    pub fn bequeath(
        mut self,
        heirs: &mut [Self],
        heir_of: &dyn Fn(usize, &[Value]) -> usize,
        lanes: &[Vec<(usize, usize)>],
    ) {
        let mut moved = Vec::new();
        for (number, rule) in self.rules.iter_mut().enumerate() {
            let mut own = Vec::from_iter(heirs.iter_mut().map(|heir| &mut heir.rules[number]));
            moved.push(rule.bequeath(&mut own, |key| heir_of(number, key)));
        }
        for (lane, places) in self.lanes.iter().zip(lanes) {
            for &(heir, place) in places {
                let timer_there = |timer, rule: u32| {
                    let (to, timer) = *moved[rule as usize].get(&timer)?;
                    (to == heir).then_some(timer)
                };
                heirs[heir].lane(place).take_over(lane, timer_there);
            }
        }
        for heir in heirs {
            heir.clock.now = heir.clock.now.max(self.clock.now);
            heir.resume();
        }
    }
}
