//! A reading to an event of its schema.

use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Batch, EventType, Field, Reading, Schemas, Shape, Text, Type, Value};

use crate::assemble::footprint;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::flaws::Flaws;
use crate::layout::{Columns, Sources, is_column_of};
use crate::nested::{self, Filling, Parent};
use crate::number::{self, Numbers};
use crate::units::Unit;
use crate::value::Outcome;
use crate::{
    Attributes, BadValue, Census, DecimalMark, Problem, ReadOptions, attributes, infer, names,
    time, value,
};

/// How many shapes are recognised by their address, as a power of two.
const ADDRESS_BITS: u32 = 8;
const MAX_SHAPE_BYTES: usize = 4 << 20;

/// Gives readings the types and fields that rules declare, as reading a file does.
///
/// The result depends on the reading, the schemas and the attributes alone, unless the binder is
/// [for a whole input](Self::for_whole_input).
pub struct Binder {
    columns: Columns,
    plans: Vec<Plan>,
    by_content: HashMap<Arc<Shape>, usize>,
    /// Holding a shape keeps another from taking its address.
    by_address: Vec<Option<(Arc<Shape>, usize)>>,
    shape_bytes: usize,
    attributes: Arc<Attributes>,
    flaws: Flaws,
    bad_values: Vec<BadValue>,
    takes_census: bool,
}

/// Why a reading gives no event of its schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Mismatch(Box<str>);

/// What becomes of the readings of one shape.
enum Plan {
    Event(Binding),
    Undeclared,
    NeedsType,
}

/// Where the fields of an event come from.
struct Binding {
    ty: EventType,
    origins: Box<[Origin]>,
    /// The values that have fields inside them.
    parents: Box<[(Origin, Parent)]>,
    units: Vec<(usize, Unit)>,
    /// The fields that take an attribute, each with its name.
    attributes: Box<[(usize, Text)]>,
}

enum Origin {
    Column(usize),
    /// The column that the time may have been read from.
    TimeColumn(usize),
    Time,
    Constant(Value),
}

/// Which attributes a reading meets, if its entity's have changed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Meets {
    Present,
    ThoseOfItsTime,
}

impl Binder {
    /// Prepares to bind to these schemas.
    pub fn new(schemas: &Schemas) -> Self {
        Self {
            columns: Columns::new(schemas, &ReadOptions::default()),
            plans: Vec::new(),
            by_content: HashMap::default(),
            by_address: vec![None; 1 << ADDRESS_BITS],
            shape_bytes: 0,
            attributes: Arc::default(),
            flaws: Flaws::default(),
            bad_values: Vec::new(),
            takes_census: false,
        }
    }

    /// One that also compares the units of values, and takes a [census](Self::census).
    pub fn for_whole_input(schemas: &Schemas) -> Self {
        Self { flaws: Flaws::comparing_units(), takes_census: true, ..Self::new(schemas) }
    }

    /// From now on, a field that a reading lacks is its entity's attribute of that name.
    pub fn set_attributes(&mut self, attributes: Arc<Attributes>) {
        self.attributes = attributes;
        self.forget_plans();
    }

    /// Replaces the contents of `out` with a value for each field of the reading's schema. The
    /// attributes are those of the reading's time.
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
        let Some((plan, ty, width)) = self.plan_for(reading, values)? else { return Ok(None) };
        out.resize_with(width, Value::default);
        self.fill(plan, (reading, values), Meets::ThoseOfItsTime, out).map(|()| Some(ty))
    }

    /// Appends one record to a batch for a reading that has just come: the event, or else a tick.
    #[doc(hidden)]
    #[inline]
    pub fn bind_into(
        &mut self,
        reading: &Reading,
        values: &[Value],
        batch: &mut Batch,
    ) -> Result<(), Mismatch> {
        match self.plan_for(reading, values) {
            Ok(Some((plan, ty, width))) => batch.push_filled((reading.time, ty, width), |out| {
                self.fill(plan, (reading, values), Meets::Present, out)
            }),
            no_event => {
                batch.push_tick(reading.time);
                no_event.map(drop)
            }
        }
    }

    /// The values of the last reading that have been read as null.
    #[inline]
    pub fn bad_values(&self) -> &[BadValue] {
        &self.bad_values
    }

    /// What has not fitted the schemas so far.
    pub fn census(&self) -> &Census {
        &self.columns.census
    }

    /// What the user should hear of since the last call, such as a name that looks misspelt.
    pub fn take_warnings(&mut self) -> Vec<Problem> {
        self.columns.take_warnings()
    }

    /// The plan's number, with the type and the width of its events.
    #[inline]
    fn plan_for(
        &mut self,
        reading: &Reading,
        values: &[Value],
    ) -> Result<Option<(usize, EventType, usize)>, Mismatch> {
        self.bad_values.clear();
        let Some(shape) = &reading.shape else { return Ok(None) };
        let plan = self.find_plan(shape, values);
        match &self.plans[plan] {
            Plan::Event(binding) => Ok(Some((plan, binding.ty, binding.origins.len()))),
            Plan::Undeclared => {
                if self.takes_census {
                    self.columns.census.count_unknown(&shape.ty);
                }
                Ok(None)
            }
            Plan::NeedsType => {
                Err(Mismatch("there is no `type` to tell the event types apart".into()))
            }
        }
    }

    #[inline]
    fn fill(
        &mut self,
        plan: usize,
        (reading, values): (&Reading, &[Value]),
        meets: Meets,
        out: &mut [Value],
    ) -> Result<(), Mismatch> {
        let Plan::Event(binding) = &self.plans[plan] else { return Ok(()) };
        let fields = &self.columns.schemas[binding.ty].fields;
        binding.fill(fields, (reading, values), out, &mut self.flaws);
        if !binding.attributes.is_empty() {
            let time = (meets == Meets::ThoseOfItsTime).then_some(reading.time);
            let attributes = self.attributes.of(&reading.entity, time);
            binding.add_attributes(fields, attributes, out, &mut self.flaws);
        }
        if self.flaws.is_empty() {
            return Ok(());
        }
        self.flaws.settle((binding.ty, fields), out, &mut self.bad_values);
        // Events of several entities would otherwise share the key null.
        let is_key = |bad: &&BadValue| {
            let value = binding.origins[bad.slot].value(values);
            !reading.entity.is_empty() && infer::entity_text(value) == reading.entity
        };
        if let Some(key) = self.bad_values.iter().find(is_key) {
            let mismatch = Mismatch(key.problem.cause.as_str().into());
            self.bad_values.clear();
            return Err(mismatch);
        }
        for bad in self.bad_values.iter().filter(|_| self.takes_census) {
            self.columns.census.count_bad(bad, None);
        }
        Ok(())
    }

    #[inline]
    fn find_plan(&mut self, shape: &Arc<Shape>, values: &[Value]) -> usize {
        // The top bits of this product depend on every bit of the address.
        let mixed = (Arc::as_ptr(shape).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = (mixed >> (u64::BITS - ADDRESS_BITS)) as usize;
        match &self.by_address[slot] {
            Some((known, plan)) if Arc::ptr_eq(known, shape) => *plan,
            _ => {
                let plan = self.find_plan_by_content(shape, values);
                self.by_address[slot] = Some((shape.clone(), plan));
                plan
            }
        }
    }

    #[inline(never)]
    fn find_plan_by_content(&mut self, shape: &Arc<Shape>, values: &[Value]) -> usize {
        if let Some(&plan) = self.by_content.get(shape) {
            return plan;
        }
        if self.shape_bytes > MAX_SHAPE_BYTES {
            self.forget_plans();
        }
        self.shape_bytes += footprint(shape);
        let plan = self.plan(shape, values);
        self.by_content.insert(shape.clone(), self.plans.len());
        self.plans.push(plan);
        self.plans.len() - 1
    }

    fn forget_plans(&mut self) {
        self.plans.clear();
        self.by_content.clear();
        self.by_address.fill(None);
        self.shape_bytes = 0;
    }

    fn plan(&mut self, shape: &Shape, values: &[Value]) -> Plan {
        let name = shape.ty.trim();
        // A schema may declare the type and the time, which a reading need not hold as fields.
        let mut columns = shape.fields.clone();
        let mut supply = |column: &str| {
            columns.push(column.to_owned());
            columns.len() - 1
        };
        let is_time =
            |field: &String| time::is_plain_time_name(field) || is_column_of("time", field);
        let has_type = shape.fields.iter().any(|field| names::are_alike(field, "type"));
        let type_column = (!has_type && !name.is_empty()).then(|| supply("type"));
        let time_column = (!shape.fields.iter().any(is_time)).then(|| supply("time"));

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

        let sources = self.columns.find_sources(ty, &columns);
        let fields = self.columns.schemas[ty].fields.iter().enumerate();
        let attributes = Box::from_iter(
            fields.filter(|(slot, _)| !sources.supplies(*slot)).filter_map(|(slot, field)| {
                Some((slot, attributes::name_for(&field.name, self.attributes.names())?))
            }),
        );
        if self.takes_census {
            let cells = Vec::from_iter(values.iter().map(nested::first_item).map(Cell::of));
            let named = shape.fields.iter().zip(&cells).filter(|(name, _)| !is_time(name));
            let is_supplied =
                |slot| sources.supplies(slot) || attributes.iter().any(|(at, _)| *at == slot);
            self.columns.review(ty, named.map(|(name, cell)| (&**name, cell)), is_supplied, false);
            let fields = self.columns.schemas[ty].fields.iter().enumerate();
            let like_attributes =
                fields.filter(|(slot, _)| !is_supplied(*slot)).filter_map(|(_, field)| {
                    names::nearest_name(
                        self.attributes.names().iter().map(|it| it.as_str()),
                        &field.name,
                    )
                });
            self.columns.census.note_undeclared(ty, like_attributes.map(str::to_owned).collect());
        }
        let origin = |column: Option<usize>| match column {
            None => Origin::Constant(Value::Null),
            Some(_) if column == type_column => Origin::Constant(name.into()),
            Some(_) if column == time_column => Origin::Time,
            // Readers put the time first, whatever it is called.
            Some(at) if at == 0 || names::are_alike(&columns[at], "time") => Origin::TimeColumn(at),
            Some(at) => Origin::Column(at),
        };
        let Sources { columns: own, parents, units } = sources;
        let parents = parents.into_iter().map(|(at, parent)| (origin(Some(at)), parent)).collect();
        Plan::Event(Binding {
            ty,
            origins: own.into_iter().map(origin).collect(),
            parents,
            units,
            attributes,
        })
    }
}

impl Binding {
    /// Sets nulls where they lie. Pushing would copy a value just built, which stalls.
    #[inline]
    fn fill(
        &self,
        fields: &[Field],
        (reading, values): (&Reading, &[Value]),
        out: &mut [Value],
        flaws: &mut Flaws,
    ) {
        for (slot, ((field, origin), out)) in
            fields.iter().zip(&self.origins).zip(&mut *out).enumerate()
        {
            match (origin.value(values), &field.ty) {
                (&Value::Int(number), Type::Long) => *out = number.into(),
                (&Value::Double(number), Type::Double) if !number.is_nan() => *out = number.into(),
                (Value::Text(text), Type::Text) => *out = Value::Text(text.clone()),
                (Value::Null, _) if !matches!(origin, Origin::Time) => {}
                (_, ty) => flaws.note(slot, origin.convert(reading, values, ty, out)),
            }
        }
        flaws.note_named(self.ty, &self.units, out);
        for (origin, parent) in &self.parents {
            let mut event = Filling { fields, values: out, flaws, read: read_alone };
            event.fill_from_value(parent, origin.value(values));
        }
    }

    #[inline(never)]
    fn add_attributes(
        &self,
        fields: &[Field],
        attributes: &[(Text, Value)],
        out: &mut [Value],
        flaws: &mut Flaws,
    ) {
        for (slot, wanted) in &self.attributes {
            if let Some((_, value)) = attributes.iter().find(|(name, _)| name == wanted) {
                flaws.note(*slot, to_type(value, &fields[*slot].ty, &mut out[*slot]));
            }
        }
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
    fn convert(&self, reading: &Reading, values: &[Value], ty: &Type, out: &mut Value) -> Outcome {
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
        match reading.shape.as_deref().and_then(|shape| marked(value, shape)) {
            Some((cell, mut numbers)) => value::read(&cell, ty, &mut numbers, out),
            None => to_type(value, ty, out),
        }
    }
}

/// Text such as `1,234`, with what reads it, if the shape tells its decimal mark.
fn marked<'v>(value: &'v Value, shape: &Shape) -> Option<(Cell<'v>, Numbers)> {
    let mark = if shape.has_decimal_comma? { DecimalMark::Comma } else { DecimalMark::Point };
    let text = value.as_str().filter(|text| number::doubtful_mark(text).is_some())?;
    Some((Cell::new(text, Syntax::String), Numbers::new(Some(mark))))
}

/// The number that such text stands for.
pub(crate) fn marked_number(value: &Value, shape: &Shape) -> Option<Value> {
    let (cell, mut numbers) = marked(value, shape)?;
    infer::json_number(numbers.standardize(&cell).ok()?.trim_end_matches('.'))
}

/// One of a reading's values as a `double` field would hold it.
pub fn number_in(value: &Value, shape: &Shape) -> Option<f64> {
    let (marked, mut number) = (marked_number(value, shape), Value::Null);
    to_type(marked.as_ref().unwrap_or(value), &Type::Double, &mut number).ok()?;
    number.as_double()
}

pub(crate) fn to_type(value: &Value, ty: &Type, out: &mut Value) -> Outcome {
    match (value, ty) {
        _ if value::fits_or_widens(value, ty) => *out = value::widened(value, ty),
        (Value::List(items), Type::List(item_type)) => {
            let mut converted = vec![Value::Null; items.len()];
            for (item, out) in items.iter().zip(&mut converted) {
                value::spare_marker(to_type(item, item_type, out))?;
            }
            *out = converted.into();
        }
        (Value::List(_), _) => {
            return Err(Fault::bad_line(format!("an array does not fit the type {ty}")));
        }
        _ => return read_alone(&Cell::of(value), ty, out),
    }
    Ok(None)
}

fn read_alone(cell: &Cell<'_>, ty: &Type, value: &mut Value) -> Outcome {
    // With no other number to go by, `1.234` has a decimal point and `1,234` is in doubt.
    let mut numbers = Numbers::new((!cell.text.contains(',')).then_some(DecimalMark::Point));
    value::read(cell, ty, &mut numbers, value)
}
