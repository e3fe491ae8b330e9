//! Real servers for tests and benchmarks, each on free loopback ports and gone when dropped.

mod nats;
mod net;
mod process;
mod wait;

pub use nats::Nats;
pub use net::{free_address, http_get};
pub use process::{Process, Signal};
pub use wait::{WAIT_TIMEOUT, wait_for};
