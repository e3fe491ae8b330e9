//! The engine, tested through its interface. One binary, since each takes seconds to link.

mod aggregates;
mod allocation;
mod batches;
mod checkpoint;
mod condition;
mod conformance;
mod lanes;
mod support;
mod traffic;
