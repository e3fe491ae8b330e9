//! Fuzzes mappings. The input is a mapping, a zero byte and content, which the mapping reads both
//! as a file and as a message.

#![no_main]

use portent_formats::{Mapping, Payload, PayloadDecoder, PayloadOptions, ReadingReader, Topic};
use portent_fuzz::{ARRIVAL, Pipe, check_readings, drain, read_options, split_at_zero};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, content) = split_at_zero(input);
    let Ok(mapping) = Mapping::parse(&String::from_utf8_lossy(text)) else { return };
    let source = mapping.sources().next();
    let mut options = PayloadOptions::default();
    (options.read_options, options.mapping) = (read_options(0), mapping.clone());
    for name in [source, None] {
        drain(ReadingReader::mapped(Pipe::new(content, 2), &options.read_options, &mapping, name));
    }

    let mut decoder = PayloadDecoder::new(&options);
    let (mut readings, mut rejected) = Default::default();
    for (topic, source) in
        [(Topic::Mqtt("fleet/T1/up"), source), (Topic::Nats("fleet.T1.up"), None)]
    {
        let mut payload = Payload::new(content, ARRIVAL);
        (payload.topic, payload.source) = (Some(topic), source);
        decoder.decode(&payload, &mut readings, &mut rejected);
    }
    check_readings(&readings);
});
