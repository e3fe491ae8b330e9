//! `portent simulate`: prints a simulated fleet's events as JSON lines or sends them to ingest, and
//! writes the labels of its incidents as CSV.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use portent_event::{Batch, Reading, Readings, Schema, Shape, Timestamp, Value};
use portent_formats::Json;
use portent_simulator::{Fleet, FleetOptions, Label, Scenario};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::credentials::Credentials;
use crate::flags::parse_duration;
use crate::report::{counted, write_json};
use crate::send::{self, IngestAddress, ReadingQueue, RetryArgs};

pub(crate) const MAX_TRUCKS: i64 = 100_000;

#[derive(clap::Args)]
pub(crate) struct SimulateArgs {
    /// The scenario, which decides what incidents happen to the trucks
    #[arg(long, value_name = "S", value_parser = scenario_parser())]
    #[arg(default_value = Scenario::default().name())]
    scenario: Scenario,

    /// The number of simulated trucks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_TRUCKS))]
    #[arg(default_value_t = FleetOptions::default().trucks)]
    trucks: u32,

    /// The random seed; the same seed gives the same events
    #[arg(long, value_name = "S", default_value_t = FleetOptions::default().seed)]
    seed: u64,

    /// How much time to simulate, such as 90s, 10min or 2h
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "30min")]
    duration: Duration,

    /// Write the simulated incidents to this CSV file of labels: start,end,vehicle,kind
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,

    /// Send the events to ingest at this URL as they happen, instead of printing them
    #[arg(long, value_name = "URL")]
    to: Option<IngestAddress>,

    /// How many times faster than real time to send, or `max`
    #[arg(long, value_name = "N", value_parser = parse_speed, default_value = "1", requires = "to")]
    speed: f64,

    /// The simulated start time [default: 2025-03-03T07:00:00Z; with --to, now, or early enough
    /// that no event is dated in the future at this --speed]
    #[arg(long, value_name = "TIME")]
    start: Option<jiff::Timestamp>,

    #[command(flatten)]
    credentials: Credentials,

    #[command(flatten)]
    retry: RetryArgs,
}

pub(crate) fn simulate(args: SimulateArgs) -> anyhow::Result<()> {
    let Some(to) = args.to.clone() else {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        run_fleet(&args, FleetOptions::default().start, |fleet, batch| {
            Ok(write_events(&mut out, fleet, batch)?)
        })?;
        return Ok(out.flush()?);
    };
    let credentials = args.credentials.clone();
    let ((), counts) =
        send::send_all(to, &credentials, args.retry, move |queue| send_paced(&args, queue))?;
    send::report_counts(&counts)
}

/// Sends the fleet's events at `--speed`. A fleet that runs faster than real time starts in the
/// past, so that no event is dated ahead of the wall clock.
fn send_paced(args: &SimulateArgs, queue: &ReadingQueue) -> anyhow::Result<()> {
    let head_start_ms = args.duration.as_secs_f64() * (1.0 - 1.0 / args.speed).max(0.0) * 1e3;
    let start = Timestamp::from_millis(portent_runtime::now_ms() - head_start_ms as i64);
    let began = Instant::now();
    let mut seconds = 0.0;
    run_fleet(args, start, |fleet, batch| {
        seconds += 1.0;
        let due = Duration::from_secs_f64(seconds / args.speed);
        std::thread::sleep(due.saturating_sub(began.elapsed()));
        queue.send(readings_of(fleet, batch))
    })
}

/// Runs the simulation, and passes each second's events to `on_second`.
fn run_fleet(
    args: &SimulateArgs,
    default_start: Timestamp,
    mut on_second: impl FnMut(&Fleet, &Batch) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut options = FleetOptions::default();
    options.scenario = args.scenario;
    options.trucks = args.trucks;
    options.seed = args.seed;
    options.start =
        args.start.map_or(default_start, |start| Timestamp::from_millis(start.as_millisecond()));
    let mut fleet = Fleet::new(&options);

    let mut label_file = args.labels.as_deref().map(LabelFile::create).transpose()?;
    let mut batch = Batch::default();
    let (mut events, mut incidents) = (0, 0);
    // Each `fleet.step` simulates one second, so round the duration up to whole seconds.
    for _ in 0..args.duration.as_nanos().div_ceil(Duration::from_secs(1).as_nanos()) {
        batch.clear();
        let labels = fleet.step(&mut batch);
        if let Some(file) = &mut label_file {
            file.append(labels)?;
        }
        incidents += labels.len() as u64;
        events += batch.len() as u64;
        on_second(&fleet, &batch)?;
    }

    eprintln!(
        "Simulated {} for {}: {}, {}.",
        counted(args.trucks.into(), "truck"),
        humantime::format_duration(args.duration),
        counted(events, "event"),
        counted(incidents, "incident"),
    );
    Ok(())
}

fn parse_speed(text: &str) -> Result<f64, &'static str> {
    let speed = if text == "max" { Some(f64::INFINITY) } else { text.parse().ok() };
    speed.filter(|&speed| speed >= 0.001).ok_or("expected a number from 0.001 up, or `max`")
}

fn scenario_parser() -> impl TypedValueParser<Value = Scenario> {
    PossibleValuesParser::new(Scenario::ALL.iter().map(|scenario| scenario.name()))
        .map(|name| Scenario::from_name(&name).expect("one of the possible values"))
}

/// Converts a fleet's events to readings, which carry their type's and fields' names.
pub(crate) fn readings_of(fleet: &Fleet, batch: &Batch) -> Readings {
    let shape_of = |(_, schema): (_, &Schema)| {
        Shape::new(&schema.name, schema.fields.iter().map(|field| &field.name))
    };
    let shapes: Vec<_> = fleet.schemas().iter().map(shape_of).collect();
    let mut readings = Readings::default();
    for record in batch.iter() {
        let Some(event) = record.event else { continue };
        let reading = Reading::new(record.time, shapes[event.ty.index()].clone());
        readings.push(reading, event.values.iter().cloned());
    }
    readings
}

fn write_events(out: &mut impl Write, fleet: &Fleet, batch: &Batch) -> io::Result<()> {
    for record in batch.iter() {
        let Some(event) = record.event else { continue };
        let schema = &fleet.schemas()[event.ty];
        let line = FlatEvent { schema, time: record.time, values: event.values };
        write_json(out, &line)?;
    }
    Ok(())
}

/// An event that serialises as one flat JSON object: `type`, `time`, then its fields.
struct FlatEvent<'a> {
    schema: &'a Schema,
    time: Timestamp,
    values: &'a [Value],
}

impl Serialize for FlatEvent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("type", &self.schema.name)?;
        object.serialize_entry("time", &self.time.millis())?;
        for (field, value) in self.schema.fields.iter().zip(self.values) {
            object.serialize_entry(&field.name, &Json(value))?;
        }
        object.end()
    }
}

/// The CSV file of labels. It is unbuffered: labels are few, and the file stays whole if whoever
/// reads the events stops early.
struct LabelFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> LabelFile<'a> {
    fn create(path: &'a Path) -> anyhow::Result<Self> {
        let file = File::create(path).with_context(|| write_error_message(path))?;
        let mut labels = Self { path, file };
        labels.write("start,end,vehicle,kind\n")?;
        Ok(labels)
    }

    fn append(&mut self, labels: &[Label]) -> anyhow::Result<()> {
        labels.iter().try_for_each(|Label { start, end, vehicle, kind, .. }| {
            self.write(&format!("{},{},{vehicle},{}\n", start.millis(), end.millis(), kind.name()))
        })
    }

    fn write(&mut self, row: &str) -> anyhow::Result<()> {
        self.file.write_all(row.as_bytes()).with_context(|| write_error_message(self.path))
    }
}

fn write_error_message(path: &Path) -> String {
    format!("cannot write labels to {}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_flat_json_lines() {
        let mut fleet = Fleet::new(&FleetOptions::default());
        let mut batch = Batch::default();
        fleet.step(&mut batch);
        let mut out = Vec::new();
        write_events(&mut out, &fleet, &batch).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert_eq!(text.lines().count(), batch.len());
        let reading = concat!(
            r#"{"type":"Sensor","time":1740985200007,"vehicle":"TRK-00001","mac":"AAA0","#,
            r#""sensorValue":81.1,"battery":2.96,"thermistor":43.1}"#
        );
        assert_eq!(text.lines().nth(1), Some(reading));
    }
}
