//! Tests of `Table`, the columnar encoding of readings.

use prost::Message;

use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};

use super::*;
use crate::event::v1::ValueKind;

/// Forty readings with extreme times and varied values, and their table.
fn sample() -> (Readings, Table) {
    let mut readings = Readings::default();
    for (row, time_ms) in [i64::MAX, i64::MIN, 0].into_iter().cycle().take(40).enumerate() {
        let shape =
            Shape::new(format!("Type{}", row % 20), ["a", "b", "c", "who", "again", "when"]);
        let mut reading = Reading::new(Timestamp::from_millis(time_ms), shape);
        reading.number = u64::MAX - 7 * row as u64;
        reading.entity = "Göteborg, with a long name".into();
        let name = Value::Text(reading.entity.clone());
        let list = vec![Value::Null, true.into(), vec![Value::from("")].into()];
        readings.push(
            reading,
            [Value::Int(-3), f64::NAN.into(), list.into(), name.clone(), name, Value::Int(time_ms)],
        );
    }
    let mut writer = TableWriter::default();
    readings.iter().for_each(|(reading, values)| writer.push(reading, values));
    (readings, writer.take())
}

#[test]
fn readings_round_trip_through_an_encoded_table() {
    let (readings, table) = sample();
    assert_eq!(table.shapes.len(), 20);
    let mut read = Readings::default();
    Table::decode(&*table.encode_to_vec()).unwrap().read_into(&mut read).unwrap();
    assert_eq!(read, readings);
}

/// One reading for each pair of an entity and a number, and their table.
fn table_of(rows: impl IntoIterator<Item = (Text, f64)>) -> (Readings, Table) {
    let (mut readings, shape) = (Readings::default(), Shape::new("T", ["v"]));
    for (entity, number) in rows {
        let mut reading = Reading::new(Timestamp::default(), shape.clone());
        reading.entity = entity;
        readings.push(reading, [number.into()]);
    }
    let mut writer = TableWriter::default();
    readings.iter().for_each(|(reading, values)| writer.push(reading, values));
    (readings, writer.finish())
}

#[test]
fn numbers_and_entity_names_round_trip_exactly() {
    let mut rng = fastrand::Rng::with_seed(5);
    let edges =
        [0.0, -0.0, f64::INFINITY, f64::NAN, f64::MIN_POSITIVE, 21_474_836.47, 21_474_836.48];
    let drawn = Vec::from_iter((0..20_000).map(|_| match rng.u8(..4) {
        0 => f64::from_bits(rng.u64(..)),
        _ => (rng.i64(..) >> rng.u32(20..64)) as f64 / 10_f64.powi(rng.i32(0..9)),
    }));
    let entity = |number| (Text::from(&*"e".repeat([0, 1, 64, 65][rng.usize(..4)])), number);
    let (readings, table) = table_of(edges.into_iter().chain(drawn).map(entity));
    let mut read = Readings::default();
    table.read_into(&mut read).unwrap();
    assert_eq!(read, readings);
}

#[test]
fn numbers_with_few_decimals_take_few_bytes() {
    let (_, Table { values, .. }) =
        table_of([2.96, -154.3, 57.77255].map(|it| ("truck".into(), it)));
    assert_eq!(
        (values.text.len(), values.numbers.len(), values.integers.len()),
        (5, 0, 1 + 2 + 3 + 4)
    );
}

#[test]
fn a_reference_to_the_previous_rows_entity_is_rejected_if_the_name_is_long() {
    let (_, mut table) = table_of([0.0; 2].map(|it| (Text::from(&*"e".repeat(65)), it)));
    table.values.kinds[3] = ValueKind::Entity as u8;
    assert_eq!(table.read_into(&mut Readings::default()), Err(MalformedTable));
}

#[test]
fn a_table_with_inconsistent_columns_is_malformed() {
    let damages: [fn(&mut Table); 6] = [
        |table| table.shapes.truncate(3),
        |table| table.number_steps.truncate(3),
        |table| table.time_steps_ms.push(0),
        |table| table.values.numbers.clear(),
        // Make the first text two bytes long (zigzag-encoded), which splits the `ö` in it.
        |table| table.values.integers[0] = 2 << 1,
        |table| table.values.kinds = vec![ValueKind::List as u8; 999],
    ];
    for damage in damages {
        let (_, mut table) = sample();
        damage(&mut table);
        assert_eq!(table.read_into(&mut Readings::default()), Err(MalformedTable));
    }
}

/// The `Table` message with unpacked repeated fields, which protobuf also allows.
#[derive(Message)]
struct Unpacked {
    #[prost(message, repeated, tag = "1")]
    shapes: Vec<wire::Shape>,
    #[prost(uint32, repeated, packed = "false", tag = "2")]
    shape_indexes: Vec<u32>,
    #[prost(sint64, repeated, packed = "false", tag = "3")]
    time_steps_ms: Vec<i64>,
    #[prost(sint64, repeated, packed = "false", tag = "4")]
    number_steps: Vec<i64>,
    #[prost(message, optional, tag = "5")]
    values: Option<UnpackedValues>,
}

#[derive(Message)]
struct UnpackedValues {
    #[prost(bytes, tag = "1")]
    kinds: Vec<u8>,
    #[prost(sint64, repeated, packed = "false", tag = "2")]
    integers: Vec<i64>,
    #[prost(double, repeated, packed = "false", tag = "3")]
    numbers: Vec<f64>,
    #[prost(string, tag = "4")]
    text: String,
}

#[test]
fn a_table_is_compatible_with_packed_and_unpacked_protobuf_encodings() {
    let (_, table) = sample();
    assert_eq!(table.encoded_len(), table.encode_to_vec().len());
    let unpacked = Unpacked::decode(&*table.encode_to_vec()).unwrap();
    assert_eq!(unpacked.time_steps_ms[..3], [i64::MAX, 1, i64::MIN]);
    assert_eq!(unpacked.values.as_ref().unwrap().integers[..2], [27, -3]);
    assert_eq!(Table::decode(&*unpacked.encode_to_vec()).unwrap(), table);
}

#[test]
fn rows_are_counted_without_decoding_only_if_none_has_an_id() {
    let table = |ids: [&str; 2]| {
        let mut writer = TableWriter::default();
        for (id, fields) in ids.into_iter().zip([&["a", "b"][..], &["a"]]) {
            let mut reading = Reading::new(Timestamp::default(), Shape::new("T", fields.to_vec()));
            reading.id = id.into();
            writer.push(&reading, &vec![Value::Null; fields.len()]);
        }
        writer.take()
    };
    let counts = [["", ""], ["7", ""], ["", "7"]].map(|ids| table(ids).count_if_no_ids());
    assert_eq!(counts, [Some(2), None, None]);
}
