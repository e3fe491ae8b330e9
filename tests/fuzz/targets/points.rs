//! Fuzzes InfluxDB line protocol, which must give the same readings as a file and as a message.

#![no_main]

use portent_event::Readings;
use portent_formats::{Format, Payload, PayloadDecoder, PayloadOptions, ReadOptions};
use portent_fuzz::{ARRIVAL, check_readings, readings_of};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = [b"A v=1 1700000000000000000\n", input].concat();
    let mut options = PayloadOptions::default();
    options.requires_time = true;
    let mut payload = Payload::new(&text, ARRIVAL);
    payload.format = Some(Format::LineProtocol(None));
    let (mut from_message, mut rejected) = (Readings::default(), Vec::new());
    PayloadDecoder::new(&options).decode(&payload, &mut from_message, &mut rejected);
    check_readings(&from_message);

    let from_file = readings_of(&text, ReadOptions::default());
    // Compare the file's readings with the message's only if nothing in the message was rejected
    // and the text has no carriage return. Only a message has size limits, and a lone carriage
    // return ends a line only in a file.
    if let Some((from_file, _)) =
        from_file.filter(|_| rejected.is_empty() && !text.contains(&b'\r'))
    {
        let content = |readings: &Readings| {
            Vec::from_iter(
                readings.iter().map(|(it, values)| (it.time, it.shape.clone(), values.to_vec())),
            )
        };
        assert_eq!(content(&from_file), content(&from_message));
    }
});
