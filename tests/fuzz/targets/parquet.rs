//! Fuzzes Parquet files, read as events, as readings and as labels.

#![no_main]

use portent_fuzz::{Pipe, read_in_every_way, read_options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Choose the read options by the input's length. Other targets use the input's last byte, but
    // here that byte is part of the Parquet footer. The mask clears bit 0, which turns on sorting.
    read_in_every_way(|| Pipe::new(input, 1), &read_options(input.len() as u8 & 6));
});
