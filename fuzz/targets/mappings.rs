//! A mapping, a zero byte, and then what it is to read, both as a message and as a file.

#![no_main]

use portent_formats::{Mapping, Payload, PayloadDecoder, PayloadOptions, ReadingReader, Topic};
use portent_fuzz::{ARRIVAL, Pipe, consume, drain, split_in_two};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, content) = split_in_two(input);
    let Ok(mapping) = Mapping::parse(&String::from_utf8_lossy(text)) else { return };
    let source = mapping.sources().next();
    for name in [source, None] {
        let (file, key) = (Pipe::new(content, 2), Some("vehicle"));
        drain(ReadingReader::mapped(file, &Default::default(), key, &mapping, name));
    }

    let mut options = PayloadOptions::default();
    (options.key_field, options.mapping) = (Some("vehicle".to_owned()), mapping.clone());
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
