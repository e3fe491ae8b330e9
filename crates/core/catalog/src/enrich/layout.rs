//! Where a raw reading has its parts and what its observation is called, worked out once a shape.

use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Shape, Text};

use crate::Catalog;
use crate::catalog::OBSERVATION_FIELDS;
use crate::names::are_alike;

/// Senders choose shapes, so there may be no end to them. They are cheap to work out again.
const MAX_LAYOUTS: usize = 1024;
const MAX_RECENT: usize = 16;

/// Its positions are among the reading's values.
pub(super) struct Layout {
    pub(super) mac: usize,
    pub(super) value: Option<usize>,
    pub(super) battery: Option<usize>,
    pub(super) thermistor: Option<usize>,
    /// The reading's own values that the observation starts with.
    pub(super) kept: Vec<usize>,
    pub(super) observation: Arc<Shape>,
    /// The observation's shape under the type of each change of state.
    changes: HashMap<Text, Arc<Shape>>,
}

impl Layout {
    /// `None` if readings of this shape are not raw.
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

        // These three come first among the observation's fields, and take the place of their source.
        let sources = [Some(mac), battery, thermistor];
        let (mut kept, mut fields) = (Vec::new(), Vec::new());
        for (index, name) in shape.fields.iter().enumerate() {
            match OBSERVATION_FIELDS.iter().position(|field| are_alike(field, name)) {
                Some(field) if sources.get(field) == Some(&Some(index)) => continue,
                Some(field) => fields.push(format!("raw_{}", OBSERVATION_FIELDS[field])),
                None => fields.push(name.clone()),
            }
            kept.push(index);
        }
        fields.extend(OBSERVATION_FIELDS.map(str::to_owned));
        let (observation, changes) =
            (Shape::marked(ty, fields, shape.has_decimal_comma), HashMap::default());
        Some(Self { mac, value, battery, thermistor, kept, observation, changes })
    }

    pub(super) fn change(&mut self, ty: &Text) -> Arc<Shape> {
        let Shape { fields, has_decimal_comma, .. } = &*self.observation;
        let shape = || Shape::marked(ty.as_str(), fields, *has_decimal_comma);
        self.changes.entry(ty.clone()).or_insert_with(shape).clone()
    }
}

/// The layouts under one catalog.
#[derive(Default)]
pub(super) struct Layouts {
    all: Vec<Option<Layout>>,
    by_content: HashMap<Arc<Shape>, usize>,
    /// A batch has few shapes, and comparing their addresses spares hashing their names.
    recent: Vec<(Arc<Shape>, usize)>,
}

impl Layouts {
    #[inline]
    pub(super) fn of(&mut self, shape: &Arc<Shape>, catalog: &Catalog) -> Option<&mut Layout> {
        let index = match self.recent.iter().rfind(|(known, _)| Arc::ptr_eq(known, shape)) {
            Some(&(_, index)) => index,
            None => self.learn(shape, catalog),
        };
        self.all[index].as_mut()
    }

    #[cold]
    fn learn(&mut self, shape: &Arc<Shape>, catalog: &Catalog) -> usize {
        if self.all.len() == MAX_LAYOUTS {
            *self = Self::default();
        }
        if self.recent.len() == MAX_RECENT {
            self.recent.clear();
        }
        let index = *self.by_content.entry(shape.clone()).or_insert_with(|| {
            self.all.push(Layout::new(shape, catalog));
            self.all.len() - 1
        });
        self.recent.push((shape.clone(), index));
        index
    }
}
