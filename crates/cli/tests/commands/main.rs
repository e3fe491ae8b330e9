//! Tests of the `portent` commands that need no services, run as a user runs them. They share one
//! test binary, since each binary takes seconds to link.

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
