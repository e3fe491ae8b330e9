//! The parts of the scheduler that only programs with stores need.
//!
//! A store is a rule that holds rows for later rules. For one event or one instant's timers:
//!
//! 1. Rules run in written order. A change to a table shows at once.
//! 2. A join runs once all of its inputs have had the event.
//! 3. Rows that wait to enter named windows do so, and after each the windows' readers run.
//! 4. Derived events are dispatched.

mod contexts;
pub(super) mod graph;
mod mutations;
mod propagation;
