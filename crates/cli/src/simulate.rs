//! `portent simulate`: the fleet's events as JSON lines, and its labels as CSV.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use portent_event::{Batch, Schema, Timestamp, Value};
use portent_simulator::{Fleet, FleetOptions, Label, Scenario};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::json::members;
use crate::report::counted;

const MAX_TRUCKS: i64 = 100_000;

#[derive(clap::Args)]
pub(crate) struct SimulateArgs {
    /// What befalls the trucks
    #[arg(long, value_name = "S", value_parser = scenario_parser())]
    #[arg(default_value = Scenario::default().name())]
    scenario: Scenario,

    /// How many trucks there are
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=MAX_TRUCKS))]
    #[arg(default_value_t = FleetOptions::default().trucks)]
    trucks: u32,

    /// The same seed gives the same events
    #[arg(long, value_name = "S", default_value_t = FleetOptions::default().seed)]
    seed: u64,

    /// How much time to simulate, such as 90s, 10min or 2h
    #[arg(long, value_name = "D", value_parser = parse_duration, default_value = "30min")]
    duration: Duration,

    /// Write what really happened to this CSV file: start,end,vehicle,kind
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
}

pub(crate) fn simulate(args: &SimulateArgs) -> anyhow::Result<()> {
    let mut options = FleetOptions::default();
    options.scenario = args.scenario;
    options.trucks = args.trucks;
    options.seed = args.seed;
    let mut fleet = Fleet::new(&options);

    let mut label_file = args.labels.as_deref().map(LabelFile::create).transpose()?;
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut batch = Batch::default();
    let (mut events, mut incidents) = (0, 0);
    // A step is a second, and part of one counts as a whole.
    for _ in 0..args.duration.as_nanos().div_ceil(Duration::from_secs(1).as_nanos()) {
        batch.clear();
        let labels = fleet.step(&mut batch);
        if let Some(file) = &mut label_file {
            file.append(labels)?;
        }
        incidents += labels.len() as u64;
        events += batch.len() as u64;
        write_events(&mut out, &fleet, &batch)?;
    }
    out.flush()?;

    eprintln!(
        "Simulated {} for {}: {}, {}.",
        counted(args.trucks.into(), "truck"),
        humantime::format_duration(args.duration),
        counted(events, "event"),
        counted(incidents, "incident"),
    );
    Ok(())
}

/// Reads `90s`, `10 min`, `2h` and the like. A bare number is seconds.
pub(crate) fn parse_duration(text: &str) -> Result<Duration, String> {
    const HINT: &str = "write it like 90s, 10min or 2h";
    let text = text.trim();
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    match humantime::parse_duration(&format!("{text}{unit}")) {
        Ok(Duration::ZERO) => Err(format!("it must be longer than zero; {HINT}")),
        Ok(duration) => Ok(duration),
        Err(error) => Err(format!("{error}; {HINT}")),
    }
}

fn scenario_parser() -> impl TypedValueParser<Value = Scenario> {
    PossibleValuesParser::new(Scenario::ALL.iter().map(|scenario| scenario.name()))
        .map(|name| Scenario::from_name(&name).expect("one of the possible values"))
}

fn write_events(out: &mut impl Write, fleet: &Fleet, batch: &Batch) -> io::Result<()> {
    for record in batch.iter() {
        let Some(event) = record.event else { continue };
        let schema = &fleet.schemas()[event.ty];
        let line = FlatEvent { schema, time: record.time, values: event.values };
        serde_json::to_writer(&mut *out, &line)?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

/// An event as one object: `type`, `time`, then its fields.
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
        for (name, value) in members(&self.schema.fields, self.values) {
            object.serialize_entry(name, &value)?;
        }
        object.end()
    }
}

/// Unbuffered: labels are few, and the file stays whole when the events' reader stops early.
struct LabelFile<'a> {
    path: &'a Path,
    file: File,
}

impl<'a> LabelFile<'a> {
    fn create(path: &'a Path) -> anyhow::Result<Self> {
        let file = File::create(path).with_context(|| cannot_write(path))?;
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
        self.file.write_all(row.as_bytes()).with_context(|| cannot_write(self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write labels to {}", path.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_write_them() {
        let cases = [("90s", 90.0), ("10 min", 600.0), ("2h", 7200.0), ("45", 45.0), ("0.5", 0.5)];
        for (text, seconds) in cases {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
        for text in ["", "0", "0s", "-5", "soon", "3 parsecs", "inf", "99999999999999999999"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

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
