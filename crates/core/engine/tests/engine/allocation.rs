//! Tests that the engine allocates nothing once its buffers have grown to fit the traffic.

use portent_engine::Engine;
use portent_event::Batch;
use portent_plan::Program;

use crate::support::options;
use crate::traffic::{self, RULES};

const KEY_COUNT: usize = 70;
/// The time between the starts of two rounds of traffic.
const ROUND_MS: i64 = 60_000;
/// How many rounds a rule may take to stop allocating.
const MAX_ROUNDS: i64 = 40;

/// One round of traffic, in which every key gets the same events. Keys reuse one another's buffers,
/// so under uneven traffic each buffer would keep growing until it had been used by the busiest
/// key.
fn even_traffic(program: &Program, round: i64) -> Batch {
    let mut batch = Batch::default();
    for record in traffic::events(program, 1, 120, round * ROUND_MS).iter() {
        let Some(event) = record.event else { continue };
        for key in 0..KEY_COUNT {
            let others = event.values[1..].iter().cloned();
            batch.push_event(record.time, event.ty, [traffic::key(key)].into_iter().chain(others));
        }
    }
    batch
}

#[test]
fn the_steady_state_allocates_nothing() {
    for rule in RULES {
        let program = traffic::program(rule);
        let mut engine = Engine::new(&program, &options(true));
        let mut round = |number| {
            let (events, mut outputs) = (even_traffic(&program, number), 0);
            let work = || engine.handle_batch(&events, &mut |_| outputs += 1);
            let allocations = allocation_counter::measure(work).count_total;
            assert!(outputs > 0, "{rule} gave nothing");
            allocations
        };
        assert_ne!(round(0), 0, "allocations are not being counted");
        // One round without allocations is proof enough: the rounds are alike, so an allocation
        // that an event always needs would show in all of them.
        assert!((1..MAX_ROUNDS).any(|number| round(number) == 0), "{rule} goes on allocating");
    }
}
