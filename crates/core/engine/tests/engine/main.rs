//! Tests of the engine through its public interface. They form one binary, since each test binary
//! takes seconds to link.

mod aggregates;
mod alarms;
mod allocation;
mod batches;
mod checkpoint;
mod condition;
mod conformance;
mod entity_clocks;
mod evidence;
mod filters;
mod limits;
mod memory;
mod operators;
mod ranges;
mod recognize;
mod shares;
mod stores;
mod support;
mod traffic;
mod why;
mod windows;
