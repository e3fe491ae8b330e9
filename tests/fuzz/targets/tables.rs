//! The columns in which gRPC senders and the services pass readings.

#![no_main]

use portent_event::Readings;
use portent_formats::{Payload, PayloadDecoder};
use portent_fuzz::{ARRIVAL, consume, split_in_two};
use portent_proto::Table;
use portent_proto::TableWriter;
use prost::Message;

fn encode(readings: &Readings) -> Vec<u8> {
    let mut writer = TableWriter::default();
    readings.iter().for_each(|(reading, values)| writer.push(reading, values));
    writer.take().encode_to_vec()
}

fn decode(bytes: &[u8]) -> Option<Readings> {
    let mut readings = Readings::default();
    Table::decode(bytes).ok()?.read_into(&mut readings).ok().map(|()| readings)
}

/// Few random bytes are a table. So the input is also taken for a message, whose table is made,
/// and then for pairs of a place in that table and a byte to put there.
fn damaged_table(input: &[u8]) -> Vec<u8> {
    let (message, damage) = split_in_two(input);
    let (mut readings, payload) = (Readings::default(), Payload::new(message, ARRIVAL));
    PayloadDecoder::new(&Default::default()).decode(&payload, &mut readings, &mut Vec::new());
    let mut bytes = encode(&readings);
    for [place, byte] in damage.as_chunks().0 {
        if let Some(damaged) = bytes.get_mut(usize::from(*place)) {
            *damaged = *byte;
        }
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for readings in [input, &damaged_table(input)].into_iter().filter_map(decode) {
        consume(&readings);
        assert_eq!(decode(&encode(&readings)), Some(readings));
    }
});
