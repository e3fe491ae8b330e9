//! The services as processes, on real servers.

mod deployment;
mod faults;
mod harness;
mod operation;
mod replay;
