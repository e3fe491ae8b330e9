//! Parquet, as events and as labels.

#![no_main]

use portent_fuzz::{Pipe, read_in_every_way, read_options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The end is the footer's place, so the length chooses the flags.
    read_in_every_way(|| Pipe::new(input, 1), &read_options(input.len() as u8 & 6));
});
