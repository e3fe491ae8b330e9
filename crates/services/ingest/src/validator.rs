//! Validates readings that arrive as typed values (through protobuf or in-process), with the same
//! checks that decoding applies to text.

use std::borrow::Cow;
use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use portent_event::{Reading, Shape, Timestamp, Value};
use portent_formats::{Format, entity_text, write_json_line};

use crate::batch::IngestBatch;
use crate::metrics;
use crate::settings::Settings;

/// The size limit of an entity's name, a type name, a field name or a reading's id.
const MAX_NAME_BYTES: usize = 512;
const MAX_READING_FIELDS: usize = 1_024;

/// The most bytes of dead letters for one batch. A short reading can have long field names, which
/// each dead letter spells out.
const MAX_REJECTED_BYTES: usize = 64 << 20;

/// Checks typed readings, and adds each to a batch as a reading or as a dead letter.
pub(crate) struct Validator<'a> {
    settings: &'a Settings,
    batch: &'a mut IngestBatch,
    /// The earliest and the latest time that a reading may have. `None` allows any.
    valid_times: Option<(Timestamp, Timestamp)>,
    /// The key field's position in each shape seen so far, by the shape's address.
    /// `KeyedShape::original` keeps the address from being reused.
    shapes: HashMap<usize, KeyedShape, foldhash::fast::RandomState>,
    /// The total size of the dead letters so far.
    rejected_bytes: usize,
}

/// A shape (an event type and its field names), and the index of its key field.
struct KeyedShape {
    original: Arc<Shape>,
    /// The original shape if that has the key field, or else the shape with the key field appended.
    with_key: Arc<Shape>,
    /// The index of the key field in `with_key`. `None` if the installation has no key field.
    key: Option<usize>,
}

impl<'a> Validator<'a> {
    pub(crate) fn new(settings: &'a Settings, batch: &'a mut IngestBatch) -> Self {
        let valid_times = settings.valid_times(batch.arrival);
        Self { settings, batch, valid_times, shapes: HashMap::default(), rejected_bytes: 0 }
    }

    /// As [`Self::admit`], for a reading that is dated by its arrival. If a retry of it could be
    /// recognised, by an id or a sender's sequence number, also lists it in `IngestBatch::undated`.
    pub(crate) fn admit_undated(
        &mut self,
        reading: Reading,
        values: &[Value],
    ) -> Result<(), String> {
        let index = self.batch.readings.len();
        let can_be_retry = !(reading.id.is_empty() && self.batch.sender.is_empty());
        self.admit(reading, values)?;
        let is_admitted = self.batch.readings.len() > index;
        self.batch.undated.extend((can_be_retry && is_admitted).then_some(index));
        Ok(())
    }

    /// Adds a reading to the batch, or a dead letter if its time is impossible or it exceeds a
    /// limit. Fails if the dead letters grow too large.
    ///
    /// Local rules rely on the entity being the key field's value. So the entity is taken from the
    /// key field if that has a value, and otherwise the key field is filled in from the entity.
    pub(crate) fn admit(&mut self, mut reading: Reading, values: &[Value]) -> Result<(), String> {
        let Some(shape) = reading.shape.take() else {
            self.batch.readings.push(reading, []);
            return Ok(());
        };
        let key_field = self.settings.key_field.as_deref();
        let keyed = match self.shapes.entry(Arc::as_ptr(&shape).addr()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => match KeyedShape::new(shape.clone(), key_field) {
                Ok(keyed) => new.insert(keyed),
                Err(reason) => {
                    reading.shape = Some(shape);
                    return self.reject(&reading, values, &reason);
                }
            },
        };
        let mut lacks_key = keyed.key.filter(|_| !reading.entity.is_empty());
        if let Some(key) = keyed.key.and_then(|key| values.get(key)).filter(|key| !key.is_null()) {
            (reading.entity, lacks_key) = (entity_text(key), None);
        }
        let shape = if lacks_key.is_some() { &keyed.with_key } else { &keyed.original };
        reading.shape = Some(shape.clone());
        let values = match lacks_key {
            None => Cow::Borrowed(values),
            Some(key) => {
                let mut values = values.to_vec();
                values.resize(shape.fields.len(), Value::Null);
                values[key] = Value::Text(reading.entity.clone());
                Cow::Owned(values)
            }
        };
        let checked = check_size(reading.entity.as_bytes()).and(check_size(reading.id.as_bytes()));
        if let Err(reason) = checked {
            reading.id = Default::default();
            return self.reject(&reading, &values, &reason);
        }
        let reason = match self.valid_times {
            Some((earliest, _)) if reading.time < earliest => "the time is before 2000",
            Some((_, latest)) if reading.time > latest => {
                "the time is over --max-ahead in the future"
            }
            _ => {
                self.batch.readings.push(reading, values.iter().cloned());
                return Ok(());
            }
        };
        metrics::count_quarantined();
        self.reject(&reading, &values, reason)
    }

    /// Adds a reading to the batch as a dead letter. Fails if the dead letters grow too large.
    fn reject(&mut self, reading: &Reading, values: &[Value], reason: &str) -> Result<(), String> {
        let mut line = Vec::new();
        write_json_line(&mut line, reading, values);
        self.rejected_bytes += line.len();
        if self.rejected_bytes > MAX_REJECTED_BYTES {
            return Err(format!("over 64 MiB of dead letters would be needed, as {reason}"));
        }
        // Derive the dead letter's id from the reading, so that a retry's dead letter gets the same
        // id. If both are later resent, the reading then counts only once.
        let id = match self.batch.sender.as_str() {
            "" => reading.id.to_string(),
            sender => format!("{sender}-{}", reading.number),
        };
        let letter = self.batch.reject(reason.to_owned(), line.trim_ascii_end());
        (letter.id, letter.content_type) = (id, Format::Json.content_type().to_owned());
        Ok(())
    }
}

impl KeyedShape {
    fn new(original: Arc<Shape>, key_field: Option<&str>) -> Result<Self, String> {
        let Shape { ty, fields, .. } = &*original;
        if fields.len() > MAX_READING_FIELDS {
            return Err(format!("a reading has over {MAX_READING_FIELDS} fields, the limit"));
        }
        fields.iter().chain([ty]).try_for_each(|name| check_size(name.as_bytes()))?;
        let mut keyed = Self { with_key: original.clone(), original: original.clone(), key: None };
        if let Some(key_field) = key_field {
            let key = portent_formats::find_name(fields, key_field);
            if key.is_none() {
                let fields = fields.iter().map(String::as_str).chain([key_field]);
                keyed.with_key = Shape::with_decimal_mark(ty, fields, original.has_decimal_comma);
            }
            keyed.key = key.or(Some(fields.len()));
        }
        Ok(keyed)
    }
}

fn check_size(name: &[u8]) -> Result<(), String> {
    if name.len() > MAX_NAME_BYTES {
        return Err(format!(
            "an entity, id, type or field name is over {MAX_NAME_BYTES} bytes, the limit"
        ));
    }
    Ok(())
}
