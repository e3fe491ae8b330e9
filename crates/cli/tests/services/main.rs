//! The services as processes, on real servers.

mod delivery;
mod deployment;
mod edits;
mod faults;
mod forecasts;
mod harness;
mod ingest;
mod limits;
mod mqtt;
mod operation;
mod receiver;
mod replay;
mod simulation;
mod time;
mod tuning;
mod tutorial;
mod why;
