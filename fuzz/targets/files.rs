//! Files of events and of labels: JSON lines and CSV, in any encoding, gzipped or not.

#![no_main]

use portent_formats::{EventReader, ReadingReader, read_spans};
use portent_fuzz::{Pipe, SCHEMAS, drain, read_options, split_settings};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (content, settings) = split_settings(input);
    let options = read_options(settings);
    let file = || Pipe::new(content, if settings & 8 == 0 { 1 } else { 7 });

    let mut reader = EventReader::new(file(), &SCHEMAS, &options);
    let (mut batch, mut bad_lines) = Default::default();
    while reader.read(&mut batch, &mut bad_lines).unwrap_or(false) {
        for event in batch.iter().filter_map(|record| record.event) {
            assert_eq!(event.values.len(), SCHEMAS[event.ty].fields.len());
        }
    }
    drain(ReadingReader::new(file(), &options, Some("vehicle")));
    if let Ok(labels) = read_spans(file(), &options) {
        assert!(labels.rows.iter().all(|label| label.start <= label.end));
    }
});
