//! The `portent` binary, run as a user runs it. One test binary, since each takes seconds to link.

mod devices;
mod examples;
mod exit_status;
mod fleet;
mod forecasts;
mod fuel;
mod input;
mod language;
mod limits;
mod support;
mod tuning;
mod why;
