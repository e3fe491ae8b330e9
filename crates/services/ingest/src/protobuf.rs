//! Reads a protobuf `SendRequest`, from gRPC or HTTP, into a batch.

use std::collections::HashMap;

use portent_event::{Reading, Readings, Shape, Timestamp};
use portent_proto::from_wire;
use portent_proto::ingest::v1::{self as wire, SendRequest, Tick};

use crate::batch::IngestBatch;
use crate::settings::Settings;
use crate::validator::Validator;

const MAX_SENDER_BYTES: usize = 128;
/// The most shapes (an event type with a list of field names) in a request's table.
const MAX_SHAPES: usize = 65_536;

/// Adds a request's readings to `batch`. If the request is invalid this fails, and the batch must
/// be discarded. Readings without an id get one derived from `id`.
pub(crate) fn read(
    request: SendRequest,
    id: &str,
    settings: &Settings,
    batch: &mut IngestBatch,
) -> Result<(), String> {
    let SendRequest { readings: rows, table, ticks, sender, first_number } = request;
    if sender.len() > MAX_SENDER_BYTES {
        return Err(format!("the sender's name is over {MAX_SENDER_BYTES} bytes, the limit"));
    } else if sender.is_empty() != (first_number == 0) || first_number > i64::MAX as u64 {
        return Err("give both a sender and a first_number from 1 to 2^63 - 1, or neither".into());
    }
    let mut readings = Readings::default();
    let undated = Vec::from_iter(rows.iter().map(|row| row.time_ms.is_none()));
    match table {
        Some(table) if table.shapes.len() > MAX_SHAPES => {
            return Err(format!("the table has over {MAX_SHAPES} shapes, the limit"));
        }
        Some(table) if rows.is_empty() => {
            table.read_into(&mut readings).map_err(|error| error.to_string())?
        }
        Some(_) => return Err("give either readings or a table".to_owned()),
        None => read_rows(rows, settings.default_time(batch.arrival), &mut readings)?,
    }
    let position = |tick: &Tick| tick.after_readings as usize;
    if !ticks.iter().map(position).chain([readings.len()]).is_sorted() {
        return Err("the ticks must be in order, and within the readings".to_owned());
    }

    batch.sender = sender;
    let mut validator = Validator::new(settings, batch);
    let mut number = first_number;
    let mut admit = |mut reading: Reading, values: &[_], is_undated| {
        (reading.number, number) = (number, number + 1);
        if is_undated {
            validator.admit_undated(reading, values)
        } else {
            validator.admit(reading, values)
        }
    };
    let tick_of = |tick: Tick| Reading::tick(Timestamp::from_millis(tick.time_ms));
    let mut ticks = ticks.into_iter().peekable();
    for (index, (reading, values)) in readings.iter().enumerate() {
        while let Some(tick) = ticks.next_if(|tick| position(tick) == index) {
            admit(tick_of(tick), &[], false)?;
        }
        let mut reading = reading.clone();
        if reading.id.is_empty() && !id.is_empty() {
            reading.id = format!("{id}[{index}]").as_str().into();
        }
        admit(reading, values, undated.get(index) == Some(&true))?;
    }
    ticks.try_for_each(|tick| admit(tick_of(tick), &[], false))
}

/// Converts a request's individually encoded readings. Those without a time get `default_time`.
fn read_rows(
    rows: Vec<wire::Reading>,
    default_time: Option<Timestamp>,
    readings: &mut Readings,
) -> Result<(), String> {
    let mut shapes = HashMap::new();
    for wire::Reading { r#type, time_ms, entity, id, fields } in rows {
        let time = time_ms.map(Timestamp::from_millis).or(default_time);
        let time = time.ok_or("a reading has no time_ms, which the replay clock needs")?;
        let (names, values): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        let shape =
            shapes.entry((r#type, names)).or_insert_with_key(|(ty, names)| Shape::new(ty, names));
        let mut reading = Reading::new(time, shape.clone());
        (reading.entity, reading.id) = (entity.as_str().into(), id.as_str().into());
        readings.push(reading, values.iter().map(from_wire));
    }
    Ok(())
}
