//! `portent mapping test`: shows the readings that ingest would make of one message.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use portent_event::{Readings, Timestamp};
use portent_formats::{
    MAX_PAYLOAD_BYTES, Payload, PayloadDecoder, PayloadOptions, Topic, write_json_line,
};

use crate::exit::Exit;
use crate::report::{counted, printable};

#[derive(clap::Subcommand)]
pub(crate) enum MappingCommand {
    /// Print the readings that a mapping produces from a message, and what it rejects
    Test(TestArgs),
}

#[derive(clap::Args)]
pub(crate) struct TestArgs {
    /// The mapping file
    mapping: PathBuf,

    /// A file that holds the message; `-` is standard input
    #[arg(default_value = "-")]
    message: PathBuf,

    /// The MQTT topic or NATS subject that the message is published on
    #[arg(long, visible_alias = "subject")]
    topic: Option<String>,

    /// Which of the mapping's sources to use [default: the one matching --topic, or the only one]
    #[arg(long, value_name = "NAME")]
    source: Option<String>,

    /// The field in which to put each reading's entity
    #[arg(long, env = "PORTENT_KEY_FIELD", value_name = "NAME", default_value = "entity")]
    key_field: String,
}

pub(crate) fn mapping(MappingCommand::Test(args): &MappingCommand) -> anyhow::Result<()> {
    let mut options = PayloadOptions::default();
    options.mapping = portent_ingest::load_mapping(&args.mapping)?;
    options.read_options.key_field = Some(args.key_field.clone());
    let bytes =
        args.read_message().with_context(|| format!("cannot read {}", args.message.display()))?;

    let mut decoder = PayloadDecoder::new(&options);
    let mut payload = Payload::new(&bytes, Timestamp::from_millis(portent_runtime::now_ms()));
    if let Some(name) = &args.topic {
        let is_taken = [Topic::Mqtt(name), Topic::Nats(name)].into_iter().any(|topic| {
            payload.topic = Some(topic);
            decoder.source_of(&payload).is_some()
        });
        ensure!(is_taken, "no source of the mapping has the topic {name:?}");
    }
    let sources: Vec<_> = options.mapping.sources().collect();
    payload.source = match (&args.source, &sources[..]) {
        (Some(name), _) => Some(name),
        _ if payload.topic.is_some() => None,
        (None, [only]) => Some(only),
        _ => bail!("give --topic, or one of {sources:?} as --source"),
    };

    let (mut readings, mut rejected, mut lines) = (Readings::default(), Vec::new(), Vec::new());
    decoder.decode(&payload, &mut readings, &mut rejected);
    readings.iter().for_each(|(reading, values)| write_json_line(&mut lines, reading, values));
    io::stdout().write_all(&lines)?;
    for piece in &rejected {
        let place = piece.line.map(|line| format!(" line {line}")).unwrap_or_default();
        eprintln!("rejected{place}: {}", printable(&piece.reason()));
    }
    for absence in options.mapping.unmatched_selectors(1) {
        eprintln!("warning: {}", absence.text);
    }
    let mut ids = HashSet::new();
    let mut named =
        readings.iter().map(|(reading, _)| reading).filter(|reading| !reading.id.is_empty());
    if let Some(repeat) = named.find(|reading| !ids.insert((&reading.entity, &reading.id))) {
        let id = printable(repeat.id.as_str());
        eprintln!(
            "warning: readings of one entity share the id `{id}`, so only the first would count"
        );
    }
    eprintln!("{}, {} rejected", counted(readings.len() as u64, "reading"), rejected.len());
    ensure!(rejected.is_empty(), Exit::Fault);
    Ok(())
}

impl TestArgs {
    fn read_message(&self) -> io::Result<Vec<u8>> {
        let source: Box<dyn Read> = match self.message.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(&self.message)?),
        };
        let mut bytes = Vec::new();
        source.take(MAX_PAYLOAD_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    }
}
