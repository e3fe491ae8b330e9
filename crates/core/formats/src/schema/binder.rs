//! Binds a reading to its schema, which turns it into an event.
//!
//! A reading's **shape** is its type name and field names. For each shape the binder caches a
//! **plan**, which says where each of the event's fields comes from.

use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Batch, EventType, Field, Reading, Schemas, Shape, Text, Type, Value};

use super::assemble::{MAX_SHAPE_BYTES, estimate_size};
use super::attributes::{self, Attributes};
use super::field_faults::{BadValue, FieldFaults};
use super::layout::FieldColumns;
use super::nested::{self, NestedFields, NestedReader};
use super::resolver::{ColumnResolver, is_column_of};
use super::stats::InputStats;
use crate::cell::Cell;
use crate::error::Problem;
use crate::names;
use crate::options::ReadOptions;
use crate::time::columns::is_plain_time_name;
use crate::time::parser::could_denote;
use crate::value::convert::{self, Converted, convert_standalone, to_type, with_known_mark};
use crate::value::infer;
use crate::value::units::Unit;

/// [`Binder::by_address`] has `1 << ADDRESS_BITS` entries.
const ADDRESS_BITS: u32 = 8;

/// Turns readings into events of the schemas that rules declare, with the same results as
/// [`EventReader`](crate::EventReader).
///
/// The result depends only on the reading, the schemas and the attributes, unless the binder is
/// [for a whole input](Self::for_whole_input).
pub struct Binder {
    resolver: ColumnResolver,
    plans: Vec<ShapePlan>,
    /// The index in `plans` for each shape.
    by_content: HashMap<Arc<Shape>, usize>,
    /// A cache in front of `by_content`, indexed by a hash of the shape's address. Holding the
    /// `Arc` keeps that address from being reused.
    by_address: Vec<Option<(Arc<Shape>, usize)>>,
    /// The estimated size of the cached shapes, for [`MAX_SHAPE_BYTES`].
    shape_bytes: usize,
    attributes: Arc<Attributes>,
    /// The faults found so far in the reading that is being bound.
    faults: FieldFaults,
    bad_values: Vec<BadValue>,
    collects_stats: bool,
}

/// Why a reading cannot be bound to its schema.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BindError(Box<str>);

/// How readings with one type name and list of field names (a [`Shape`]) become events.
enum ShapePlan {
    /// The readings become events of a declared type.
    Event(Binding),
    /// No schema declares the readings' type, so they only advance time.
    Undeclared,
    /// The readings name no type, and there are several input schemas to choose from.
    NeedsType,
}

/// Where each field of an event comes from in a reading of one shape.
struct Binding {
    ty: EventType,
    /// Where each field's value comes from, in the schema's order.
    origins: Box<[FieldOrigin]>,
    /// The reading's values that hold JSON objects, each with the nested fields, such as `pos.lat`,
    /// to read from it.
    parents: Box<[(FieldOrigin, NestedFields)]>,
    /// The units that names such as `Temp (°C)` give, each with its field's index in the schema.
    units: Vec<(usize, Unit)>,
    /// The fields that are filled from the entity's attributes: each field's index, and the
    /// attribute's name.
    attributes: Box<[(usize, Text)]>,
}

/// Where one field's value comes from.
enum FieldOrigin {
    /// The reading's value at this index.
    Column(usize),
    /// The reading's value at this index, from which the reading's time may have been parsed. If it
    /// is a date and the field is numeric, the field gets the reading's time in milliseconds.
    TimeColumn(usize),
    /// The reading's time, in milliseconds.
    Time,
    /// A value that is the same for the whole shape: the type's name, or null.
    Constant(Value),
}

/// Which of an entity's attributes to use, if they have changed over time.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AttributeVersion {
    Current,
    AtReadingTime,
}

impl Binder {
    /// Prepares to bind to these schemas.
    pub fn new(schemas: &Schemas) -> Self {
        Self {
            resolver: ColumnResolver::new(schemas, &ReadOptions::default()),
            plans: Vec::new(),
            by_content: HashMap::default(),
            by_address: vec![None; 1 << ADDRESS_BITS],
            shape_bytes: 0,
            attributes: Arc::default(),
            faults: FieldFaults::default(),
            bad_values: Vec::new(),
            collects_stats: false,
        }
    }

    /// A binder for one whole input, such as a file. It also checks that each field keeps its unit,
    /// and collects [statistics](Self::stats).
    pub fn for_whole_input(schemas: &Schemas) -> Self {
        Self { faults: FieldFaults::comparing_units(), collects_stats: true, ..Self::new(schemas) }
    }

    /// Sets the attributes that fill the fields which a reading lacks.
    pub fn set_attributes(&mut self, attributes: Arc<Attributes>) {
        self.attributes = attributes;
        self.forget_plans();
    }

    /// Replaces the contents of `out` with a value for each field of the reading's schema, using
    /// the attributes that applied at the reading's time.
    ///
    /// Returns the event's type, or `None` for a tick and for a type that no schema declares.
    #[inline]
    pub fn bind(
        &mut self,
        reading: &Reading,
        values: &[Value],
        out: &mut Vec<Value>,
    ) -> Result<Option<EventType>, BindError> {
        out.clear();
        let Some((plan, ty, width)) = self.plan_for(reading, values)? else { return Ok(None) };
        out.resize_with(width, Value::default);
        self.fill(plan, (reading, values), AttributeVersion::AtReadingTime, out).map(|()| Some(ty))
    }

    /// Appends exactly one record to `batch`: the reading's event, bound with the current
    /// attributes. If the reading gives no event, or on an error, the record is a tick.
    #[inline]
    pub fn bind_into(
        &mut self,
        reading: &Reading,
        values: &[Value],
        batch: &mut Batch,
    ) -> Result<(), BindError> {
        match self.plan_for(reading, values) {
            Ok(Some((plan, ty, width))) => batch
                .push_event_with((reading.time, ty, width), |out| {
                    self.fill(plan, (reading, values), AttributeVersion::Current, out)
                }),
            no_event => {
                batch.push_tick(reading.time);
                no_event.map(drop)
            }
        }
    }

    /// The values of the last reading that were replaced by null.
    #[inline]
    pub fn bad_values(&self) -> &[BadValue] {
        &self.bad_values
    }

    /// Statistics of the readings and values so far that did not fit the schemas.
    pub fn stats(&self) -> &InputStats {
        &self.resolver.stats
    }

    /// The warnings since the last call, such as a field name that looks misspelt.
    pub fn take_warnings(&mut self) -> Vec<Problem> {
        self.resolver.take_warnings()
    }

    /// The index of the reading's plan, its event type and its number of fields. `None` if the
    /// reading gives no event.
    #[inline]
    fn plan_for(
        &mut self,
        reading: &Reading,
        values: &[Value],
    ) -> Result<Option<(usize, EventType, usize)>, BindError> {
        self.bad_values.clear();
        let Some(shape) = &reading.shape else { return Ok(None) };
        let plan = self.find_plan(shape, values);
        match &self.plans[plan] {
            ShapePlan::Event(binding) => Ok(Some((plan, binding.ty, binding.origins.len()))),
            ShapePlan::Undeclared => {
                if self.collects_stats {
                    self.resolver.stats.count_unknown(&shape.ty);
                }
                Ok(None)
            }
            ShapePlan::NeedsType => {
                Err(BindError("there is no `type` to tell the event types apart".into()))
            }
        }
    }

    /// Writes the event's values into `out`, with null for bad ones, which it lists in
    /// `bad_values`. Fails if the key field's value is bad.
    #[inline]
    fn fill(
        &mut self,
        plan: usize,
        (reading, values): (&Reading, &[Value]),
        version: AttributeVersion,
        out: &mut [Value],
    ) -> Result<(), BindError> {
        let ShapePlan::Event(binding) = &self.plans[plan] else { return Ok(()) };
        let fields = &self.resolver.schemas[binding.ty].fields;
        binding.fill(fields, (reading, values), out, &mut self.faults);
        if !binding.attributes.is_empty() {
            let time = (version == AttributeVersion::AtReadingTime).then_some(reading.time);
            let attributes = self.attributes.at(&reading.entity, time);
            binding.add_attributes(fields, attributes, out, &mut self.faults);
        }
        if self.faults.is_empty() {
            return Ok(());
        }
        self.faults.finish_event((binding.ty, fields), out, &mut self.bad_values);
        // Fail the whole reading if its key is bad. Otherwise the events of several entities would
        // share the null key.
        let is_key = |bad: &&BadValue| {
            let value = binding.origins[bad.slot].value(values);
            !reading.entity.is_empty() && infer::entity_text(value) == reading.entity
        };
        if let Some(key) = self.bad_values.iter().find(is_key) {
            let mismatch = BindError(key.problem.cause.as_str().into());
            self.bad_values.clear();
            return Err(mismatch);
        }
        for bad in self.bad_values.iter().filter(|_| self.collects_stats) {
            self.resolver.stats.count_bad(bad, None);
        }
        Ok(())
    }

    /// The index in `plans` for this shape. The plan is made on first use.
    #[inline]
    fn find_plan(&mut self, shape: &Arc<Shape>, values: &[Value]) -> usize {
        // Fibonacci hashing: the product's top bits depend on every bit of the shape's address.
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

    /// Like [`Self::find_plan`], but looks the shape up by its names instead of its address.
    #[inline(never)]
    fn find_plan_by_content(&mut self, shape: &Arc<Shape>, values: &[Value]) -> usize {
        if let Some(&plan) = self.by_content.get(shape) {
            return plan;
        }
        if self.shape_bytes > MAX_SHAPE_BYTES {
            self.forget_plans();
        }
        self.shape_bytes += estimate_size(shape);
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

    /// Works out how readings of this shape become events. `values` belong to one such reading, and
    /// are used only for warnings.
    fn plan(&mut self, shape: &Shape, values: &[Value]) -> ShapePlan {
        let name = shape.ty.trim();
        // A schema may declare `type` and `time` fields that the reading does not hold, so virtual
        // columns are added for them.
        let mut columns = shape.fields.clone();
        let mut supply = |column: &str| {
            columns.push(column.to_owned());
            columns.len() - 1
        };
        let is_time = |field: &String| is_plain_time_name(field) || is_column_of("time", field);
        let has_type = shape.fields.iter().any(|field| names::are_alike(field, "type"));
        let type_column = (!has_type && !name.is_empty()).then(|| supply("type"));
        let time_column = (!shape.fields.iter().any(is_time)).then(|| supply("time"));

        let schemas = &self.resolver.schemas;
        let named = self.resolver.find_type(name);
        let Some(ty) = named.or(self.resolver.sole_type) else {
            let has_inputs = schemas.iter().any(|(_, schema)| !schema.derived);
            let needs_type = name.is_empty() && has_inputs;
            return if needs_type { ShapePlan::NeedsType } else { ShapePlan::Undeclared };
        };
        let takes_type_as_data = type_column.is_some()
            && schemas[ty].fields.iter().any(|field| nested::could_supply("type", &field.name));
        if named.is_none() && !name.is_empty() && !takes_type_as_data {
            return ShapePlan::Undeclared;
        }

        let resolved = self.resolver.find_field_columns(ty, &columns);
        let fields = self.resolver.schemas[ty].fields.iter().enumerate();
        let unsupplied = fields.filter(|(slot, _)| !resolved.supplies(*slot));
        let attributes = Box::from_iter(unsupplied.filter_map(|(slot, field)| {
            Some((slot, attributes::attribute_for_field(&field.name, self.attributes.names())?))
        }));
        if self.collects_stats {
            let cells = Vec::from_iter(values.iter().map(nested::first_item).map(Cell::of));
            let named = shape.fields.iter().zip(&cells).filter(|(name, _)| !is_time(name));
            let is_supplied =
                |slot| resolved.supplies(slot) || attributes.iter().any(|(at, _)| *at == slot);
            let row = named.map(|(name, cell)| (&**name, cell));
            self.resolver.check_fields(ty, row, is_supplied, false);
            let fields = self.resolver.schemas[ty].fields.iter().enumerate();
            let missing = fields.filter(|(slot, _)| !is_supplied(*slot));
            let known = || self.attributes.names().iter().map(Text::as_str);
            let similar = missing.filter_map(|(_, it)| names::nearest_name(known(), &it.name));
            self.resolver.stats.note_undeclared(ty, similar.map(str::to_owned).collect());
        }
        let origin = |column: Option<usize>| match column {
            None => FieldOrigin::Constant(Value::Null),
            Some(_) if column == type_column => FieldOrigin::Constant(name.into()),
            Some(_) if column == time_column => FieldOrigin::Time,
            // A reading's first field may hold its time whatever the field is called, since
            // decoding puts the time column first.
            Some(at) if at == 0 || names::are_alike(&columns[at], "time") => {
                FieldOrigin::TimeColumn(at)
            }
            Some(at) => FieldOrigin::Column(at),
        };
        let FieldColumns { columns: own, nested: parents, units } = resolved;
        let parents = parents.into_iter().map(|(at, parent)| (origin(Some(at)), parent)).collect();
        let origins = own.into_iter().map(origin).collect();
        ShapePlan::Event(Binding { ty, origins, parents, units, attributes })
    }
}

impl Binding {
    /// Sets the fields in `out`, which starts as nulls. Writing in place is faster than building
    /// each value and then pushing it.
    #[inline]
    fn fill(
        &self,
        fields: &[Field],
        (reading, values): (&Reading, &[Value]),
        out: &mut [Value],
        faults: &mut FieldFaults,
    ) {
        let sources = fields.iter().zip(&self.origins);
        for (slot, ((field, origin), out)) in sources.zip(&mut *out).enumerate() {
            match (origin.value(values), &field.ty) {
                (&Value::Int(number), Type::Long) => *out = number.into(),
                (&Value::Double(number), Type::Double) if !number.is_nan() => *out = number.into(),
                (Value::Text(text), Type::Text) => *out = Value::Text(text.clone()),
                (Value::Null, _) if !matches!(origin, FieldOrigin::Time) => {}
                (_, ty) => faults.record(slot, origin.convert(reading, values, ty, out)),
            }
        }
        faults.record_units(self.ty, &self.units, out);
        for (origin, parent) in &self.parents {
            let mut event = NestedReader { fields, values: out, faults, read: convert_standalone };
            event.read_value(parent, origin.value(values), 0);
        }
    }

    /// Fills the fields in `out` that come from the entity's `attributes`.
    #[inline(never)]
    fn add_attributes(
        &self,
        fields: &[Field],
        attributes: &[(Text, Value)],
        out: &mut [Value],
        faults: &mut FieldFaults,
    ) {
        for (slot, wanted) in &self.attributes {
            if let Some((_, value)) = attributes.iter().find(|(name, _)| name == wanted) {
                faults.record(*slot, to_type(value, &fields[*slot].ty, &mut out[*slot]));
            }
        }
    }
}

impl FieldOrigin {
    /// The value before conversion. Null for [`FieldOrigin::Time`], which is not among `values`.
    #[inline]
    fn value<'a>(&'a self, values: &'a [Value]) -> &'a Value {
        match self {
            Self::Column(at) | Self::TimeColumn(at) => values.get(*at).unwrap_or(&Value::Null),
            Self::Time => &Value::Null,
            Self::Constant(value) => value,
        }
    }

    /// Converts the value from this origin to the type `ty`, and writes it to `out`.
    #[inline(never)]
    fn convert(
        &self,
        reading: &Reading,
        values: &[Value],
        ty: &Type,
        out: &mut Value,
    ) -> Converted {
        let time = Value::Int(reading.time.millis());
        let own = self.value(values);
        let is_number = matches!(ty, Type::Long | Type::Double);
        let is_own_date = || own.as_str().is_some_and(|text| could_denote(text, reading.time));
        let value = match self {
            Self::TimeColumn(_) if is_number && is_own_date() => &time,
            Self::Time => &time,
            _ => own,
        };
        match reading.shape.as_deref().and_then(|shape| with_known_mark(value, shape)) {
            Some((cell, mut numbers)) => convert::read(&cell, ty, &mut numbers, out),
            None => to_type(value, ty, out),
        }
    }
}
