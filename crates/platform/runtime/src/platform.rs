//! [`Platform`], a process's handle on an installation: one deployment of Portent, with its streams
//! and settings in NATS.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use portent_bus::{Bus, BusResult, KvEntry, StreamUsage, now_ms, retry_while_unavailable};
use portent_proto::state::v1::Cursor;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::bus_clock::BusClock;
use crate::creation::create_streams;
use crate::health::Health;
use crate::log::Reader;
use crate::settings::{CREATION, ID_BASE, INSTALLATION, PARTITIONS};
use crate::status::WorkStats;
use crate::streams::{STATE, Stream};
use crate::telemetry;

/// The format version of streams, subjects and headers.
const FORMAT: &str = "1";

const DEFAULT_PARTITIONS: &str = "16";
/// How often [`Platform::watch_fill`] polls a stream's size.
const USAGE_INTERVAL: Duration = Duration::from_secs(1);

/// How to join an installation, or to create it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlatformOptions {
    /// The number of partitions of a new installation, by default 16. It is an error if an existing
    /// installation has a different number.
    pub partitions: Option<u32>,
    /// The size limit of the `readings` stream when it is created. The others are in proportion.
    pub stream_bytes: u64,
    /// Whether a partition starts with an empty state if its stage cannot open its checkpoint.
    pub accept_gaps: bool,
}

impl Default for PlatformOptions {
    fn default() -> Self {
        Self { partitions: None, stream_bytes: 1 << 30, accept_gaps: false }
    }
}

/// What every service needs: the bus, the installation's settings, health and shutdown.
#[derive(Clone)]
pub struct Platform {
    bus: Arc<dyn Bus>,
    partitions: u32,
    /// The installation's random name.
    installation: Arc<str>,
    /// This process's random name.
    replica: Arc<str>,
    /// The settings read so far, kept so that they can be restored if NATS loses them.
    pub(crate) settings: Arc<Mutex<BTreeMap<String, String>>>,
    clock: BusClock,
    pub(crate) health: Health,
    shutdown: CancellationToken,
    /// See [`PlatformOptions::accept_gaps`].
    pub(crate) accept_gaps: bool,
    /// An offset that is added to a message's sequence when ids are made from it, so that a
    /// restored installation reuses no id.
    pub(crate) id_base: u64,
    /// Whether the stages are processing their remaining input before a repartition. They then
    /// checkpoint as soon as they can.
    pub(crate) is_draining: bool,
    pub(crate) stats: WorkStats,
}

pub(crate) fn random_name() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}

impl Platform {
    /// Creates the streams that are missing, and reads the installation's settings.
    pub async fn open(
        bus: Arc<dyn Bus>,
        options: &PlatformOptions,
        health: Health,
    ) -> anyhow::Result<Self> {
        create_streams(&*bus, options).await?;
        let platform =
            Self { accept_gaps: options.accept_gaps, health, ..Self::without_settings(bus) };
        if let Some(command) = platform.unfinished_maintenance().await? {
            bail!("`portent {command}` has not finished; wait for it, or run it again");
        }
        platform.load_settings(options.partitions).await
    }

    /// A handle that has not yet [loaded the settings](Self::load_settings).
    pub(crate) fn without_settings(bus: Arc<dyn Bus>) -> Self {
        Self {
            bus,
            partitions: 0,
            installation: Arc::default(),
            replica: random_name().into(),
            settings: Arc::default(),
            clock: BusClock::default(),
            health: Health::default(),
            shutdown: CancellationToken::new(),
            accept_gaps: false,
            id_base: 0,
            is_draining: false,
            stats: WorkStats::default(),
        }
    }

    /// Reads the installation's settings, and stores those that are missing. Fails if `partitions`
    /// differs from the stored number.
    pub(crate) async fn load_settings(mut self, partitions: Option<u32>) -> anyhow::Result<Self> {
        let found = self.init_setting("format", None, FORMAT).await?;
        ensure!(
            found == FORMAT,
            "the streams have format {found}, and this release reads {FORMAT}"
        );
        let given = partitions.map(|partitions| partitions.to_string());
        let partitions =
            self.init_setting(PARTITIONS, given.as_deref(), DEFAULT_PARTITIONS).await?;
        self.partitions = partitions.parse().context(
            "`state.setting.partitions` has been written over; publish the number of partitions to it",
        )?;
        let name = self.init_setting(INSTALLATION, None, &random_name()).await?;
        let creation =
            self.init_setting(CREATION, None, &format!("{:015} {name}", now_ms())).await?;
        self.installation = creation.split_once(' ').map_or(&*name, |(_, name)| name).into();
        let id_base = self.init_setting(ID_BASE, None, "0").await?.parse();
        self.id_base = id_base.context("the stored base of ids")?;
        Ok(self)
    }

    /// A small value in the stream `state`, which outlives the process. `key` is one or more
    /// subject tokens.
    pub fn kv_entry(&self, key: &str) -> KvEntry {
        KvEntry::new(self.bus.clone(), format!("{}.{key}", STATE.name))
    }

    /// Replaces a key's value, whatever the current value is.
    pub(crate) async fn overwrite(&self, key: &str, value: impl Into<Bytes>) -> BusResult<()> {
        let mut entry = self.kv_entry(key);
        entry.read().await?;
        entry.write(value.into()).await
    }

    /// The sequence of the last message that matches a filter, or 0 if none does.
    pub async fn end_of(&self, filter: &str) -> BusResult<u64> {
        Ok(retry_while_unavailable(|| self.bus.last(filter)).await?.map_or(0, |last| last.sequence))
    }

    /// A stream's size and limit. Retries while the bus is unavailable.
    pub async fn usage_of(&self, stream: Stream) -> BusResult<StreamUsage> {
        retry_while_unavailable(|| self.bus.usage(stream.name)).await
    }

    /// Reads the messages that match a filter, from a cursor. The default cursor is the beginning.
    pub fn read(&self, filter: &str, cursor: Cursor) -> Reader {
        Reader::new(self.bus.clone(), filter, cursor)
    }

    /// The fraction of a stream's size limit that is in use. Also records it as a metric.
    pub async fn fill_of(&self, stream: Stream) -> BusResult<f64> {
        let fraction = self.bus.usage(stream.name).await?.fill();
        telemetry::record_stream_fill(stream.name, fraction);
        Ok(fraction)
    }

    /// Polls [`Self::fill_of`] for as long as the receiver lives.
    pub fn watch_fill(&self, stream: Stream) -> watch::Receiver<f64> {
        let (fill, watcher) = watch::channel(0.0);
        let platform = self.clone();
        tokio::spawn(async move {
            while !fill.is_closed() {
                if let Ok(fraction) = platform.fill_of(stream).await {
                    fill.send_replace(fraction);
                }
                tokio::time::sleep(USAGE_INTERVAL).await;
            }
        });
        watcher
    }

    /// The bus that holds the streams.
    pub fn bus(&self) -> &Arc<dyn Bus> {
        &self.bus
    }

    /// How many partitions each stage has.
    pub fn partitions(&self) -> u32 {
        self.partitions
    }

    /// A random name that the installation was given when it was created.
    pub fn installation(&self) -> &str {
        &self.installation
    }

    /// A random name for this process, which is one subject token.
    pub fn replica(&self) -> &str {
        &self.replica
    }

    /// The clock, which is checked against NATS's while a component [reports its
    /// status](Self::report_while).
    pub fn clock(&self) -> &BusClock {
        &self.clock
    }

    /// Where to report health conditions.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// The throughput and lag that the component [reports](Self::report_while).
    pub fn stats(&self) -> &WorkStats {
        &self.stats
    }

    /// A token that is cancelled when the process is to hand over its work and exit.
    pub fn shutdown(&self) -> &CancellationToken {
        &self.shutdown
    }
}
