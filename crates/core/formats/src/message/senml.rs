//! Turns SenML in JSON (RFC 8428) into readings. A **pack** is an array of measurement records. Its
//! **base fields** give a prefix, an offset or a default for the records from there on.

use portent_event::Value;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::envelope::{Envelope, element_id};
use super::parser::MessageParser;
use crate::error::{Fault, Quoted};
use crate::syntax::format::Format;

/// The newest SenML version that is understood: that of RFC 8428.
const VERSION: u64 = 10;
/// The characters that may end a base name, and separate it from a record's own name.
const SEPARATORS: [char; 3] = [':', '/', '.'];

/// In SenML, a time below this many seconds is relative to now.
const FIRST_ABSOLUTE_TIME: f64 = (1 << 28) as f64;

/// A SenML record. The field names are the labels of RFC 8428.
#[derive(Clone, Default, Deserialize, Serialize)]
struct Record {
    #[serde(flatten)]
    base: Base,
    /// The name, which is appended to the base name.
    n: Option<String>,
    /// The unit.
    u: Option<String>,
    /// The time in seconds, which is added to the base time.
    t: Option<f64>,
    /// A numeric value.
    v: Option<f64>,
    /// A string value.
    vs: Option<String>,
    /// A boolean value.
    vb: Option<bool>,
    /// A binary value, in base64.
    vd: Option<String>,
    /// The sum of the values over time.
    s: Option<f64>,
    /// The update time: the most seconds until the next measurement.
    ut: Option<f64>,
    /// The fields with any other label.
    #[serde(flatten, skip_serializing)]
    others: Map<String, Json>,
}

/// The base fields. Each applies from its record on, until a later record replaces it.
#[derive(Clone, Default, Deserialize, Serialize)]
struct Base {
    /// The base name: a prefix for each record's name.
    bn: Option<String>,
    /// The base time in seconds.
    bt: Option<f64>,
    /// The base unit: the default for records without a unit.
    bu: Option<String>,
    /// The base value, which is added to each numeric value.
    bv: Option<f64>,
    /// The base sum, which is added to each sum.
    bs: Option<f64>,
    /// The SenML version.
    bver: Option<u64>,
}

impl Base {
    /// These fields, with the missing ones taken from `earlier`.
    fn over(self, earlier: Self) -> Self {
        Self {
            bn: self.bn.or(earlier.bn),
            bt: self.bt.or(earlier.bt),
            bu: self.bu.or(earlier.bu),
            bv: self.bv.or(earlier.bv),
            bs: self.bs.or(earlier.bs),
            bver: self.bver.or(earlier.bver),
        }
    }
}

impl MessageParser {
    /// Adds a reading for each record of a pack. A rejected record is kept as a pack of its own,
    /// with the base fields that applied to it.
    pub(super) fn add_senml(&mut self, json: &str, envelope: &Envelope<'_>) -> Result<(), Fault> {
        let pack: Vec<Record> = serde_json::from_str(json)
            .map_err(|error| Fault::bad_line(format!("this is not a SenML pack: {error}")))?;
        pack.iter().try_for_each(Record::check_understood)?;
        let mut base = Base::default();
        let mut records = pack.into_iter().enumerate().peekable();
        while let Some((index, mut record)) = records.next() {
            if self.collector.is_full() {
                break;
            }
            base = record.base.over(base);
            record.base = base.clone();
            self.collector.output_bytes +=
                [&base.bn, &base.bu].into_iter().flatten().map(String::len).sum::<usize>();
            if record.only_sets_bases(records.peek().map(|(_, next)| next)) {
                continue;
            }
            let id = element_id(envelope.id, index);
            if let Err(fault) = self.add_record(&record, &Envelope { id: &id, ..*envelope }) {
                let mut alone = json!(record);
                alone.as_object_mut().into_iter().for_each(|all| all.retain(|_, v| !v.is_null()));
                self.collector.reject(fault, json!([alone]).to_string().into(), Format::SenMl, &id);
            }
        }
        Ok(())
    }

    fn add_record(&mut self, record: &Record, envelope: &Envelope<'_>) -> Result<(), Fault> {
        let Record { base, n, u, t, v, vs, vb, vd, s, ut, .. } = record;
        // Adds a record's number to its base. If only one of the two is given, that is the result.
        let add = |own: Option<f64>, base| own.into_iter().chain(base).reduce(|a, b| a + b);
        let number = add(*v, base.bv).filter(|_| v.is_some() || !record.has_measurement());
        let values = [number.map(Json::from), vb.map(Json::from)];
        let texts = [vs, vd].map(|text| text.as_deref().map(Json::from));
        let mut values = values.into_iter().chain(texts).flatten();
        let sum = add(*s, base.bs);
        let value = values.next();
        if values.next().is_some() {
            return Err(Fault::bad_line("the record has more than one value"));
        }
        if value.is_none() && sum.is_none() {
            return Err(Fault::bad_line("the record has no value"));
        }
        let (base_name, own_name) = (base.bn.as_deref().unwrap_or(""), n.as_deref().unwrap_or(""));
        let name = [base_name, own_name].concat();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-:./_".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(is_allowed) {
            return Err(Fault::bad_value(&name, "is not a SenML name"));
        }
        let (device, sensor) = match (base_name, own_name) {
            ("", _) | (_, "") => split(&name),
            parts => parts,
        };
        let device = device.trim_end_matches(SEPARATORS);
        let unit = u.as_deref().or(base.bu.as_deref());
        // If the name has no sensor part, use the unit as the sensor's name, to distinguish the
        // device's measurements.
        let sensor = unit.filter(|_| sensor.is_empty()).unwrap_or(sensor);

        let time_s = base.bt.unwrap_or(0.0) + t.unwrap_or(0.0);
        let origin_ms = match envelope.default_time() {
            _ if time_s >= FIRST_ABSOLUTE_TIME => 0,
            Some(now) => now.millis(),
            None => {
                return Err(Fault::bad_line("the record's time is counted from now; give `bt`"));
            }
        };
        let row = json!({
            "time": origin_ms.saturating_add((time_s * 1e3).round() as i64),
            "name": name,
            "mac": sensor,
            "sensorValue": value,
            "unit": unit,
            "sum": sum,
            "updateTime": ut,
        });
        let device = Value::from(device);
        let entity = Some(&device).filter(|device| device.as_str() != Some(""));
        let index = self.collector.readings.len();
        let timed_before = self.collector.timed_by_arrival.len();
        self.add_message(&row.to_string(), &Envelope { ty: "Sensor", entity, ..*envelope })?;
        if time_s < FIRST_ABSOLUTE_TIME && envelope.time.is_none() {
            let added = index..self.collector.readings.len();
            self.collector.timed_by_arrival.splice(timed_before.., added);
        }
        Ok(())
    }
}

/// Splits a record's full name (base name plus own name) into device and sensor, normally at the
/// last `:` or `/`. The colons that a URN's syntax requires are not split at.
fn split(name: &str) -> (&str, &str) {
    let is_device_urn = name.starts_with("urn:dev:");
    let own_colons = if is_device_urn { 3 } else { 2 };
    let is_bare_urn =
        name.starts_with("urn:") && !name.contains('/') && name.matches(':').count() <= own_colons;
    match (is_bare_urn, is_device_urn) {
        (false, _) => name.rsplit_once([':', '/']).unwrap_or(("", name)),
        // In a device URN (RFC 9039), `_` separates the device from one of its components.
        (true, true) => name.split_once('_').unwrap_or((name, "")),
        (true, false) => (name, ""),
    }
}

impl Record {
    /// Whether the record has a value or a sum of its own.
    fn has_measurement(&self) -> bool {
        self.v.or(self.s).is_some() || self.vb.is_some() || self.vs.is_some() || self.vd.is_some()
    }

    /// Whether the record only sets base fields, and so gives no reading. It does give one if it
    /// has a base value or sum, and its base name is complete: it neither ends in a separator nor
    /// is extended by the `next` record's name.
    fn only_sets_bases(&self, next: Option<&Self>) -> bool {
        let Base { bn, bv, bs, .. } = &self.base;
        let is_prefix = bn.as_ref().is_none_or(|bn| bn.is_empty() || bn.ends_with(SEPARATORS))
            || next.is_some_and(|next| next.base.bn.is_none() && next.n.is_some());
        self.n.is_none() && !self.has_measurement() && (is_prefix || bv.or(*bs).is_none())
    }

    /// Fails if the record has a newer version, or an unknown field that RFC 8428 forbids ignoring.
    fn check_understood(&self) -> Result<(), Fault> {
        if let Some(version) = self.base.bver.filter(|version| *version > VERSION) {
            return Err(Fault::bad_line(format!("the pack has version {version}, not {VERSION}")));
        }
        let Some(label) = self.others.keys().find(|it| it.ends_with('_')) else { return Ok(()) };
        let label = Quoted(label);
        let cause = format!("the pack has {label}, a label that must be understood and is not");
        Err(Fault::bad_line(cause))
    }
}
