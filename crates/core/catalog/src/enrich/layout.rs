//! Where a raw reading has its MAC, value and other parts, and the shape of its observation. This
//! is computed once for each *shape*: a reading's type and field names.

use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Shape, Text};

use crate::catalog::{Catalog, OBSERVATION_FIELDS};
use crate::names::are_alike;

/// The most layouts in the cache, which is cleared when full. It needs a bound because senders
/// choose the shapes.
const MAX_LAYOUTS: usize = 1024;
/// The most shapes in [`LayoutCache::recent`].
const MAX_RECENT: usize = 16;

/// The indexes of a raw reading's parts among its values, and the shapes of what it is turned into.
pub(super) struct RawLayout {
    pub(super) mac: usize,
    pub(super) value: Option<usize>,
    pub(super) battery: Option<usize>,
    pub(super) thermistor: Option<usize>,
    /// The indexes of the reading's values that are copied to the start of the observation.
    pub(super) copied: Vec<usize>,
    /// The shape of the observations that these readings become.
    pub(super) observation: Arc<Shape>,
    /// The shapes of the change events, by type. They have the observation's fields.
    changes: HashMap<Text, Arc<Shape>>,
}

impl RawLayout {
    /// Computes a shape's layout. `None` unless the catalog takes the shape for a raw reading's.
    fn new(shape: &Shape, catalog: &Catalog) -> Option<Self> {
        let raw = catalog.raw.as_ref()?;
        let find = |wanted: &str| {
            let exact = shape.fields.iter().position(|name| name == wanted);
            exact.or_else(|| shape.fields.iter().position(|name| are_alike(name, wanted)))
        };
        let (mac, value) = (find(&raw.mac)?, find(&raw.value));
        let ty = match shape.ty.as_str() {
            "" if value.is_some() => &raw.ty,
            ty if are_alike(ty, &raw.ty) => &shape.ty,
            _ => return None,
        };
        let (battery, thermistor) = (find(&raw.battery), find(&raw.thermistor));

        // `mac`, `battery` and `thermistor` are the first three `OBSERVATION_FIELDS`. The reading's
        // fields that they come from are dropped, and other clashing names get the prefix `raw_`.
        let sources = [Some(mac), battery, thermistor];
        let (mut copied, mut fields) = (Vec::new(), Vec::new());
        for (index, name) in shape.fields.iter().enumerate() {
            match OBSERVATION_FIELDS.iter().position(|field| are_alike(field, name)) {
                Some(field) if sources.get(field) == Some(&Some(index)) => continue,
                Some(field) => fields.push(format!("raw_{}", OBSERVATION_FIELDS[field])),
                None => fields.push(name.clone()),
            }
            copied.push(index);
        }
        fields.extend(OBSERVATION_FIELDS.map(str::to_owned));
        let observation = Shape::with_decimal_mark(ty, fields, shape.has_decimal_comma);
        let changes = HashMap::default();
        Some(Self { mac, value, battery, thermistor, copied, observation, changes })
    }

    /// The shape of a change event of type `ty`, which has the observation's fields.
    pub(super) fn change_shape(&mut self, ty: &Text) -> Arc<Shape> {
        let Shape { fields, has_decimal_comma, .. } = &*self.observation;
        let shape = || Shape::with_decimal_mark(ty.as_str(), fields, *has_decimal_comma);
        self.changes.entry(ty.clone()).or_insert_with(shape).clone()
    }
}

/// Caches the [`RawLayout`] of each shape of reading. It is valid for one catalog only.
#[derive(Default)]
pub(super) struct LayoutCache {
    /// One entry for each shape seen. `None` for a shape that is not that of a raw sensor reading.
    all: Vec<Option<RawLayout>>,
    /// Each shape's index in `all`.
    by_content: HashMap<Arc<Shape>, usize>,
    /// The recently seen shapes, with their indexes in `all`. They are searched by pointer, which
    /// is faster than hashing their field names.
    recent: Vec<(Arc<Shape>, usize)>,
}

impl LayoutCache {
    /// The layout for a shape. `None` if readings of that shape are not raw sensor readings.
    #[inline]
    pub(super) fn get(&mut self, shape: &Arc<Shape>, catalog: &Catalog) -> Option<&mut RawLayout> {
        let index = match self.recent.iter().rfind(|(known, _)| Arc::ptr_eq(known, shape)) {
            Some(&(_, index)) => index,
            None => self.find_or_insert(shape, catalog),
        };
        self.all[index].as_mut()
    }

    /// The index in `all` of a shape's layout, which is computed if the shape is new.
    #[cold]
    fn find_or_insert(&mut self, shape: &Arc<Shape>, catalog: &Catalog) -> usize {
        if self.all.len() == MAX_LAYOUTS {
            *self = Self::default();
        }
        if self.recent.len() == MAX_RECENT {
            self.recent.clear();
        }
        let index = *self.by_content.entry(shape.clone()).or_insert_with(|| {
            self.all.push(RawLayout::new(shape, catalog));
            self.all.len() - 1
        });
        self.recent.push((shape.clone(), index));
        index
    }
}
