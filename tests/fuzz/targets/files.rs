//! Fuzzes text files of events and of labels, in any encoding, gzipped or not.

#![no_main]

use portent_fuzz::{Pipe, read_in_every_way, read_options, split_settings};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (content, settings) = split_settings(input);
    let file = || Pipe::new(content, if settings & 8 == 0 { 1 } else { 7 });
    read_in_every_way(file, &read_options(settings));
});
