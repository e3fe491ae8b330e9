//! Runs a plan over events.
