//! Runs stages: leases, fences, checkpoints and telemetry.
//!
//! A [`Stage`] is a deterministic function from one partition's input log to messages on other
//! logs. The runtime stores each of those messages exactly once, even if processes crash:
//!
//! - [`Platform::run_leased`] gives each partition to one replica at a time.
//! - A [`Writer`] marks each message with the input position that it covers, and appends it with
//!   compare-and-set. A replay finds that its positions are already stored, and drops its output.
//! - A checkpoint is stored only once all output before it has been. Input is trimmed only up to
//!   the checkpoint, and a [`Reader`] notices if anything is missing.
//! - What NATS has lost is [reported](Platform::report_loss), and the stage goes on.

mod bus_clock;
pub mod components;
mod creation;
pub mod health;
mod http;
mod lease;
mod log;
mod losses;
pub mod maintenance;
mod merge;
mod open_alarms;
mod platform;
mod power_loss;
mod secret_files;
mod settings;
mod stage;
mod status;
pub mod streams;
pub mod telemetry;
mod tls;

pub use bus_clock::{BusClock, MAX_SKEW_MS};
pub use http::{http_client, is_loopback};
pub use lease::Lease;
pub use log::{Entry, Position, Provenance, ReadOutcome, Reader, WriteBarrier, Writer, Writers};
pub use losses::describe_loss_period;
pub use merge::Merge;
pub use open_alarms::OpenAlarms;
pub use platform::{Platform, PlatformOptions};
pub use portent_bus::now_ms;
pub use secret_files::parse_private_toml;
pub use settings::{CLOCK, KEY_FIELD};
pub use stage::{Outbox, PartitionInfo, Stage, StageError, StageInput, StageSpec};
pub use status::{LAGGING_MS, STATUS_INTERVAL, WorkStats};
pub use tls::prepare_tls;
pub use tokio_util::sync::CancellationToken;
