//! Fuzzes Parquet files, read as events and as labels.

#![no_main]

use portent_fuzz::{Pipe, read_in_every_way, read_options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // Choose the read options by the input's length. Other targets use its last byte, but here that
    // byte is part of the Parquet footer.
    read_in_every_way(|| Pipe::new(input, 1), &read_options(input.len() as u8 & 6));
});
