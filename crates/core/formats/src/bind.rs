//! A reading to an event of its schema.

use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Batch, EventType, Field, Reading, Schemas, Shape, Type, Value};

use crate::assemble::footprint;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::layout::Sources;
use crate::nested::{self, Filling, Parent};
use crate::number::{self, Numbers};
use crate::{DecimalMark, ReadOptions, infer, layout, names, time, value};

/// How many shapes are recognised by their address, as a power of two.
const ADDRESS_BITS: u32 = 8;
const MAX_SHAPE_BYTES: usize = 4 << 20;

/// Gives readings the types and fields that rules declare, as reading a file does.
///
/// The result depends on the reading and the schemas alone.
pub struct Binder {
    columns: layout::Binder,
    plans: Vec<Plan>,
    by_content: HashMap<Arc<Shape>, usize>,
    /// Holding a shape keeps another from taking its address.
    by_address: Vec<Option<(Arc<Shape>, usize)>>,
    shape_bytes: usize,
}

/// Why a reading does not fit its schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(Box<str>);

/// What becomes of the readings of one shape.
enum Plan {
    /// Where each field comes from, and each value that has fields inside it.
    Event(EventType, Box<[Origin]>, Box<[(Origin, Parent)]>),
    Undeclared,
    NeedsType,
}

/// The plan of an event, with its schema's fields.
struct Binding<'b> {
    fields: &'b [Field],
    origins: &'b [Origin],
    parents: &'b [(Origin, Parent)],
}

enum Origin {
    Column(usize),
    /// The column that the time may have been read from.
    TimeColumn(usize),
    Time,
    Constant(Value),
}

impl Binder {
    /// Prepares to bind to these schemas.
    pub fn new(schemas: &Schemas) -> Self {
        Self {
            columns: layout::Binder::new(schemas, &ReadOptions::default()),
            plans: Vec::new(),
            by_content: HashMap::default(),
            by_address: vec![None; 1 << ADDRESS_BITS],
            shape_bytes: 0,
        }
    }

    /// Replaces the contents of `out` with a value for each field of the reading's schema.
    ///
    /// Returns `None` for a tick, and for a type that no schema declares.
    #[inline]
    pub fn bind(
        &mut self,
        reading: &Reading,
        values: &[Value],
        out: &mut Vec<Value>,
    ) -> Result<Option<EventType>, Mismatch> {
        out.clear();
        let Some((ty, binding)) = self.binding_for(reading)? else { return Ok(None) };
        out.resize_with(binding.fields.len(), Value::default);
        binding.fill(reading, values, out).map(|()| Some(ty))
    }

    /// The same, but appends one record to a batch: the event, or else a tick.
    #[doc(hidden)]
    #[inline]
    pub fn bind_into(
        &mut self,
        reading: &Reading,
        values: &[Value],
        batch: &mut Batch,
    ) -> Result<(), Mismatch> {
        match self.binding_for(reading) {
            Ok(Some((ty, binding))) => batch
                .push_filled((reading.time, ty, binding.fields.len()), |out| {
                    binding.fill(reading, values, out)
                }),
            no_event => {
                batch.push_tick(reading.time);
                no_event.map(drop)
            }
        }
    }

    #[inline]
    fn binding_for(
        &mut self,
        reading: &Reading,
    ) -> Result<Option<(EventType, Binding<'_>)>, Mismatch> {
        let Some(shape) = &reading.shape else { return Ok(None) };
        let plan = self.find_plan(shape);
        match &self.plans[plan] {
            Plan::Event(ty, origins, parents) => {
                let fields = &self.columns.schemas[*ty].fields;
                Ok(Some((*ty, Binding { fields, origins, parents })))
            }
            Plan::Undeclared => Ok(None),
            Plan::NeedsType => {
                Err(Mismatch("there is no `type` to tell the event types apart".into()))
            }
        }
    }

    /// What the user should hear of since the last call, such as a name that looks misspelt.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.columns.take_warnings()
    }

    #[inline]
    fn find_plan(&mut self, shape: &Arc<Shape>) -> usize {
        // The top bits of this product depend on every bit of the address.
        let mixed = (Arc::as_ptr(shape).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (mixed >> (u64::BITS - ADDRESS_BITS)) as usize;
        match &self.by_address[slot] {
            Some((known, plan)) if Arc::ptr_eq(known, shape) => *plan,
            _ => {
                let plan = self.find_plan_by_content(shape);
                self.by_address[slot] = Some((shape.clone(), plan));
                plan
            }
        }
    }

    #[inline(never)]
    fn find_plan_by_content(&mut self, shape: &Arc<Shape>) -> usize {
        if let Some(&plan) = self.by_content.get(shape) {
            return plan;
        }
        if self.shape_bytes > MAX_SHAPE_BYTES {
            self.plans.clear();
            self.by_content.clear();
            self.by_address.fill(None);
            self.shape_bytes = 0;
        }
        self.shape_bytes += footprint(shape);
        let plan = self.plan(shape);
        self.by_content.insert(shape.clone(), self.plans.len());
        self.plans.push(plan);
        self.plans.len() - 1
    }

    fn plan(&mut self, shape: &Shape) -> Plan {
        let name = shape.ty.trim();
        // A schema may declare the type and the time, which a reading need not hold as fields.
        let mut columns = shape.fields.clone();
        let mut supply = |column: &str| {
            columns.push(column.to_owned());
            columns.len() - 1
        };
        let has_type = shape.fields.iter().any(|field| names::are_alike(field, "type"));
        let has_time = shape.fields.iter().any(|field| self.columns.could_be_time(field));
        let type_column = (!has_type && !name.is_empty()).then(|| supply("type"));
        let time_column = (!has_time).then(|| supply("time"));

        let schemas = &self.columns.schemas;
        let alike = || schemas.iter().find(|(_, schema)| names::are_alike(&schema.name, name));
        let named = schemas.find(name).or_else(|| Some(alike()?.0));
        let Some(ty) = named.or(self.columns.sole_type) else {
            let has_inputs = schemas.iter().any(|(_, schema)| !schema.derived);
            return if name.is_empty() && has_inputs { Plan::NeedsType } else { Plan::Undeclared };
        };
        let takes_type_as_data = type_column.is_some()
            && schemas[ty].fields.iter().any(|field| nested::could_supply("type", &field.name));
        if named.is_none() && !name.is_empty() && !takes_type_as_data {
            return Plan::Undeclared;
        }
        let origin = |column: Option<usize>| match column {
            None => Origin::Constant(Value::Null),
            Some(_) if column == type_column => Origin::Constant(name.into()),
            Some(_) if column == time_column => Origin::Time,
            // Readers put the time first, whatever it is called.
            Some(at) if at == 0 || names::are_alike(&columns[at], "time") => Origin::TimeColumn(at),
            Some(at) => Origin::Column(at),
        };
        let Sources { columns: own, parents } = self.columns.bind(ty, &columns, false);
        let parents = parents.into_iter().map(|(at, parent)| (origin(Some(at)), parent));
        Plan::Event(ty, own.into_iter().map(origin).collect(), parents.collect())
    }
}

impl Binding<'_> {
    /// Sets nulls where they lie. Pushing would copy a value just built, which stalls.
    #[inline]
    fn fill(&self, reading: &Reading, values: &[Value], out: &mut [Value]) -> Result<(), Mismatch> {
        let Self { fields, origins, parents } = *self;
        for ((field, origin), slot) in fields.iter().zip(origins).zip(&mut *out) {
            match (origin.value(values), &field.ty) {
                (&Value::Int(number), Type::Long) => *slot = number.into(),
                (&Value::Double(number), Type::Double) => *slot = number.into(),
                (Value::Text(text), Type::Text) => *slot = Value::Text(text.clone()),
                (Value::Null, _) if !matches!(origin, Origin::Time) => {}
                (_, ty) => {
                    let value = origin.convert(reading, values, ty);
                    *slot = value.map_err(|fault| mismatch(fault.in_column(&field.name)))?;
                }
            }
        }
        for (origin, parent) in parents {
            let mut event = Filling { fields, values: out, read: read_alone };
            event.fill_from_value(parent, origin.value(values)).map_err(mismatch)?;
        }
        Ok(())
    }
}

impl Origin {
    /// The value before it has a type. The reading's own time is not among its values.
    #[inline]
    fn value<'a>(&'a self, values: &'a [Value]) -> &'a Value {
        match self {
            Self::Column(at) | Self::TimeColumn(at) => values.get(*at).unwrap_or(&Value::Null),
            Self::Time => &Value::Null,
            Self::Constant(value) => value,
        }
    }

    #[inline(never)]
    fn convert(&self, reading: &Reading, values: &[Value], ty: &Type) -> Result<Value, Fault> {
        let time = Value::Int(reading.time.millis());
        let is_own_date = |text| time::could_spell(text, reading.time);
        let value = match self {
            Self::TimeColumn(_)
                if matches!(ty, Type::Long | Type::Double)
                    && self.value(values).as_str().is_some_and(is_own_date) =>
            {
                &time
            }
            Self::Time => &time,
            _ => self.value(values),
        };
        match reading.shape.as_deref().and_then(|shape| marked_number(value, shape)) {
            Some(number) if *ty != Type::Text => to_type(&number, ty),
            _ => to_type(value, ty),
        }
    }
}

/// The number that text such as `1,234` stands for, if the shape tells.
pub(crate) fn marked_number(value: &Value, shape: &Shape) -> Option<Value> {
    let mark = if shape.has_decimal_comma? { DecimalMark::Comma } else { DecimalMark::Point };
    let text = value.as_str().filter(|text| number::doubtful_mark(text).is_some())?;
    let cell = Cell::new(text, Syntax::String);
    infer::json_number(Numbers::new(Some(mark)).standardize(&cell).ok()?.trim_end_matches('.'))
}

/// One of a reading's values as a `double` field would hold it.
pub fn number_in(value: &Value, shape: &Shape) -> Option<f64> {
    to_type(marked_number(value, shape).as_ref().unwrap_or(value), &Type::Double).ok()?.as_double()
}

/// The value as a field of this type would hold it. Text may use any spelling that a file may.
pub fn convert(value: &Value, ty: &Type) -> Result<Value, Mismatch> {
    to_type(value, ty).map_err(mismatch)
}

#[inline]
fn fits(value: &Value, ty: &Type) -> bool {
    match (value, ty) {
        (Value::Int(number), Type::Int) => value::fits_int(*number),
        (Value::Null, _)
        | (Value::Bool(_), Type::Bool)
        | (Value::Int(_), Type::Long)
        | (Value::Double(_), Type::Double)
        | (Value::Text(_), Type::Text) => true,
        _ => false,
    }
}

fn to_type(value: &Value, ty: &Type) -> Result<Value, Fault> {
    let cell = match (value, ty) {
        _ if fits(value, ty) => return Ok(value.clone()),
        (Value::Int(number), Type::Double) => return Ok((*number as f64).into()),
        (Value::List(items), Type::List(item_type)) => {
            let items = items.iter().map(|item| to_type(item, item_type));
            return items.collect::<Result<Vec<_>, _>>().map(Value::from);
        }
        (Value::Text(text), _) => Cell::new(text.as_str(), Syntax::String),
        (Value::Bool(truth), _) => Cell::new(truth.to_string(), Syntax::Boolean),
        (Value::Int(number), _) => Cell::new(number.to_string(), Syntax::Number),
        (Value::Double(number), _) => {
            let syntax = if number.is_finite() { Syntax::Number } else { Syntax::String };
            Cell::new(format!("{number:?}"), syntax)
        }
        _ => return Err(Fault::bad_line(format!("an array does not fit the type {ty}"))),
    };
    let mut converted = Value::Null;
    read_alone(&cell, ty, &mut converted).map(|()| converted)
}

fn read_alone(cell: &Cell<'_>, ty: &Type, value: &mut Value) -> Result<(), Fault> {
    // With no other number to go by, `1.234` has a decimal point and `1,234` is in doubt.
    let mut numbers = Numbers::new((!cell.text.contains(',')).then_some(DecimalMark::Point));
    value::read(cell, ty, &mut numbers, value)
}

#[cold]
fn mismatch(fault: Fault) -> Mismatch {
    Mismatch(fault.into_parts().1.into())
}
