//! Line protocol, which must give the same as a file and as a message.

#![no_main]

use portent_event::Readings;
use portent_formats::{Format, Payload, PayloadDecoder, PayloadOptions, ReadOptions};
use portent_fuzz::{ARRIVAL, consume, readings_of};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = [b"A v=1 1700000000000000000\n", input].concat();
    let mut options = PayloadOptions::default();
    options.requires_time = true;
    let mut payload = Payload::new(&text, ARRIVAL);
    payload.format = Some(Format::LineProtocol(None));
    let (mut sent, mut rejected) = (Readings::default(), Vec::new());
    PayloadDecoder::new(&options).decode(&payload, &mut sent, &mut rejected);
    consume(&sent);

    let filed = readings_of(&text, ReadOptions::default());
    // A file has more kinds of line end, and a message has limits of its own.
    if let Some((filed, _)) = filed.filter(|_| rejected.is_empty() && !text.contains(&b'\r')) {
        let content = |readings: &Readings| {
            Vec::from_iter(
                readings.iter().map(|(it, values)| (it.time, it.shape.clone(), values.to_vec())),
            )
        };
        assert_eq!(content(&filed), content(&sent));
    }
});
