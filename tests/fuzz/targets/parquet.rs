//! Fuzzes Parquet files, read as events and as labels.

#![no_main]

use portent_fuzz::{Pipe, read_in_every_way, read_options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // The last byte belongs to the footer, so the input's length chooses the options.
    read_in_every_way(|| Pipe::new(input, 1), &read_options(input.len() as u8 & 6));
});
