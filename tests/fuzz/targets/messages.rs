//! Fuzzes devices' messages: JSON, CSV, SenML and CloudEvents, gzipped or not.

#![no_main]

use portent_formats::{Format, Payload, PayloadDecoder, PayloadOptions};
use portent_fuzz::{ARRIVAL, check_readings, split_at_zero, split_settings};

const FORMATS: [Format; 6] = [
    Format::Json,
    Format::JsonLines,
    Format::Csv,
    Format::SenMl,
    Format::CloudEvents,
    Format::Text,
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (content, settings) = split_settings(input);
    let (bytes, headers) =
        if settings & 8 == 0 { (content, &[][..]) } else { split_at_zero(content) };
    let headers = String::from_utf8_lossy(headers);
    let headers: Vec<_> = headers.lines().filter_map(|line| line.split_once(": ")).collect();

    let mut options = PayloadOptions::default();
    options.read_options.key_field = (settings & 16 == 0).then(|| "vehicle".to_owned());
    options.requires_time = settings & 32 != 0;
    let mut payload = Payload::new(bytes, ARRIVAL);
    payload.format = FORMATS.get(usize::from(settings % 8).wrapping_sub(1)).copied();
    payload.headers = &headers;
    payload.id = if settings & 64 == 0 { "" } else { "request" };

    // Decode twice: the first pass caches the message's shapes, so that the second takes the fast
    // path. The results must be the same.
    let mut decoder = PayloadDecoder::new(&options);
    let [first, second] = [(); 2].map(|()| {
        let (mut readings, mut rejected) = Default::default();
        decoder.decode(&payload, &mut readings, &mut rejected);
        (readings, rejected)
    });
    assert_eq!(first, second);
    check_readings(&first.0);
});
