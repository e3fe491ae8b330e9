//! What each component does on the bus. NATS permissions and `portent status` are derived from this
//! table.

use portent_bus::{Grant, blob, stream_of};

use crate::streams::*;

/// One of the services, with the streams and subjects that it uses.
#[derive(Debug)]
#[non_exhaustive]
pub struct Component {
    /// The name that `portent serve` takes.
    pub name: &'static str,
    /// The component's stages, each with its input stream.
    pub stages: &'static [(&'static str, Stream)],
    /// Filters for the subjects that the component writes, besides leases and checkpoints.
    writes: &'static [&'static str],
    /// The streams that the component reads, besides its stages' input.
    reads: &'static [Stream],
    /// The streams that the component removes messages from, besides its stages' input and blobs.
    trims: &'static [Stream],
}

/// A component that uses no stream, as the default for the entries of [`ALL`].
const EMPTY: Component = Component { name: "", stages: &[], writes: &[], reads: &[], trims: &[] };

/// Every component, in the order that a reading passes through them.
pub static ALL: [Component; 7] = [
    Component {
        name: "ingest",
        writes: &[
            "readings.*.*",
            "dead.*",
            "state.witnesses",
            "state.leases.mqtt",
            "state.mqtt-filters.>",
        ],
        ..EMPTY
    },
    Component {
        name: "semantic",
        stages: &[(SEMANTIC, READINGS)],
        writes: &["events.*.semantic", "devices.*"],
        ..EMPTY
    },
    Component {
        name: "matcher",
        stages: &[(LOCAL_MATCHER, EVENTS), (SHARED_MATCHER, FORWARDED)],
        writes: &[
            "forwarded.*.*",
            "matches.*.matcher",
            "matches.*.matcher-shared",
            "progress.*.*",
            "applied.>",
        ],
        ..EMPTY
    },
    Component {
        name: "predictor",
        stages: &[(PREDICTOR, PROGRESS)],
        writes: &["forecasts.*", "progress.*.*", "matches.*.predictor", "transitions.0.*"],
        ..EMPTY
    },
    Component {
        name: "alarm-sink",
        stages: &[(SINK, MATCHES), (REGISTER, TRANSITIONS)],
        writes: &["transitions.0.*", "alarms.all", "state.delivery.*", "state.leases.deliver.*"],
        reads: &[ALARMS],
        ..EMPTY
    },
    Component { name: "optimizer", writes: &[JOBS, "blobs.>"], reads: &[TUNING], ..EMPTY },
    Component {
        name: "console",
        stages: &[(RELAY, CONTROL)],
        writes: &[
            CHANGES,
            "readings.*.control",
            "matches.*.console",
            "progress.*.console",
            "transitions.0.control",
            "tuning.>",
            "state.files.*",
            "state.resend.*",
        ],
        reads: &[
            EVENTS,
            MATCHES,
            FORECASTS,
            TRANSITIONS,
            ALARMS,
            DEAD,
            DEVICES,
            APPLIED,
            STATUS,
            TUNING,
        ],
        trims: &[TUNING],
    },
];

/// How many partitions a stage has in an installation with `partitions` partitions. The stages
/// [`REGISTER`] and [`RELAY`] always have one.
pub fn partitions_of(stage: &str, partitions: u32) -> u32 {
    if [REGISTER, RELAY].contains(&stage) { 1 } else { partitions }
}

impl Component {
    /// Whether the component writes to `stream`, and must wait while it is full.
    pub fn waits_for(&self, stream: Stream) -> bool {
        stream.has_backpressure()
            && self.writes.iter().any(|filter| stream_of(filter) == stream.name)
    }

    /// Adds the bus access that the component needs to `grant`. Any process may be the first to
    /// start, so each is allowed to create the streams and the settings.
    pub fn add_to_grant(&self, grant: &mut Grant) {
        let Grant { writes, reads, trims, creates, subscribes, .. } = grant;
        creates.extend(crate::streams::ALL.map(|stream| stream.name));
        writes.extend(["state.setting.*".to_owned(), format!("status.{}.*", self.name)]);
        writes.extend(self.writes.iter().map(|filter| (*filter).to_owned()));
        reads.extend(self.reads.iter().map(|stream| stream.name));
        trims.extend(self.trims.iter().map(|stream| stream.name));
        for (stage, input) in self.stages {
            writes.extend([format!("state.leases.{stage}"), format!("state.checkpoint.{stage}.*")]);
            writes.extend(["dead.*", "blobs.>"].map(String::from));
            reads.push(input.name);
            trims.extend(input.has_backpressure().then_some(input.name));
            trims.push(blob::STREAM);
        }
        subscribes.extend((self.name == "ingest").then(|| "ingest.>".to_owned()));
    }
}

/// The bus access needed to back up, restore, repartition or raise a stream's limit. It covers
/// every stream of the installation.
pub fn maintenance_grant() -> Grant {
    let all = Vec::from(crate::streams::ALL.map(|stream| stream.name));
    let writes = all.iter().map(|name| format!("{name}.>")).collect();
    let [reads, trims, creates, edits] = [(); 4].map(|()| all.clone());
    Grant { writes, reads, trims, creates, edits, subscribes: Vec::new() }
}
