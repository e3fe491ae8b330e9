//! Fuzzes `Table`, the columnar encoding in which gRPC senders and the services pass readings.

#![no_main]

use portent_event::Readings;
use portent_formats::{Payload, PayloadDecoder};
use portent_fuzz::{ARRIVAL, check_readings, split_at_zero};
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

/// Builds a nearly valid table, since random bytes rarely decode. The input is a device's message
/// to encode, a zero byte, and then pairs of an offset in the encoding and a byte to write there.
fn damaged_table(input: &[u8]) -> Vec<u8> {
    let (message, damage) = split_at_zero(input);
    let mut readings = Readings::default();
    let payload = Payload::new(message, ARRIVAL);
    PayloadDecoder::new(&Default::default()).decode(&payload, &mut readings, &mut Vec::new());
    let mut bytes = encode(&readings);
    for [offset, byte] in damage.as_chunks().0 {
        if let Some(damaged) = bytes.get_mut(usize::from(*offset)) {
            *damaged = *byte;
        }
    }
    bytes
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for readings in [input, &damaged_table(input)].into_iter().filter_map(decode) {
        check_readings(&readings);
        assert_eq!(decode(&encode(&readings)), Some(readings));
    }
});
