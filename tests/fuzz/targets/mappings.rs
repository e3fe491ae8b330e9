//! A mapping, a zero byte, and then what it is to read, both as a message and as a file.

#![no_main]

use portent_formats::{Mapping, Payload, PayloadDecoder, PayloadOptions, ReadingReader, Topic};
use portent_fuzz::{ARRIVAL, Pipe, consume, drain, read_options, split_in_two};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, content) = split_in_two(input);
    let Ok(mapping) = Mapping::parse(&String::from_utf8_lossy(text)) else { return };
    let source = mapping.sources().next();
    let mut options = PayloadOptions::default();
    (options.reading, options.mapping) = (read_options(0), mapping.clone());
    for name in [source, None] {
        drain(ReadingReader::mapped(Pipe::new(content, 2), &options.reading, &mapping, name));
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
    consume(&readings);
});
