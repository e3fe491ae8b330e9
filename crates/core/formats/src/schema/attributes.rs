//! Entities' attributes from the catalog, which fill the fields that their readings lack.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use portent_event::{Text, Timestamp, Value};

use crate::names;

/// How many earlier sets of attributes are kept for one entity.
const MAX_EARLIER: usize = 16;

/// One entity's attributes, by name. Entities may share them.
pub type AttributeSet = Arc<[(Text, Value)]>;

/// The attributes of all entities. A [`Binder`](crate::Binder) looks them up, so readings need not
/// carry them.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    /// The attributes of each entity that has a set of its own.
    pub listed: HashMap<Text, AttributeSet>,
    /// The attributes of every entity that is not in `listed`.
    pub unlisted: AttributeSet,
    /// For each entity whose attributes have changed, its earlier sets, oldest first. Each has the
    /// last time at which it applies.
    pub earlier: HashMap<Text, Vec<(Timestamp, AttributeSet)>>,
    /// A cache of all attribute names. Every new `Binder` needs them, and one may be created for
    /// each late event.
    names: OnceLock<BTreeSet<Text>>,
}

impl Attributes {
    /// Returns the attributes `next`, with those of `self` kept as their history. `reached` gives
    /// the time of each entity's latest event, up to which the old attributes still apply. An
    /// entity that is not in `reached` gets no history.
    pub fn replaced_by<'e>(
        &self,
        mut next: Self,
        reached: impl Iterator<Item = (&'e Text, Timestamp)>,
    ) -> Self {
        for (entity, time) in reached {
            let mut earlier = self.earlier.get(entity).cloned().unwrap_or_default();
            if self.current(entity) != next.current(entity) {
                earlier.push((time, self.current(entity).clone()));
                earlier.drain(..earlier.len().saturating_sub(MAX_EARLIER));
            }
            if !earlier.is_empty() {
                next.earlier.insert(entity.clone(), earlier);
            }
        }
        next
    }

    /// Adds the attributes of other entities from the same catalog.
    pub fn merge(&mut self, other: Self) {
        self.names.take();
        self.listed.extend(other.listed);
        self.earlier.extend(other.earlier);
        if self.unlisted.is_empty() {
            self.unlisted = other.unlisted;
        }
    }

    /// Drops the entities for which `is_wanted` returns false.
    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.listed.retain(|entity, _| is_wanted(entity.as_str()));
        self.earlier.retain(|entity, _| is_wanted(entity.as_str()));
    }

    fn current(&self, entity: &Text) -> &AttributeSet {
        self.listed.get(entity).unwrap_or(&self.unlisted)
    }

    /// Every set of attributes, current and earlier.
    fn sets(&self) -> impl Iterator<Item = &AttributeSet> {
        let earlier = self.earlier.values().flatten().map(|(_, set)| set);
        self.listed.values().chain([&self.unlisted]).chain(earlier)
    }

    /// The names of all attributes, current and earlier.
    pub(crate) fn names(&self) -> &BTreeSet<Text> {
        self.names.get_or_init(|| {
            let mut names = BTreeSet::new();
            names.extend(self.sets().flat_map(|set| set.iter().map(|(name, _)| name.clone())));
            names
        })
    }

    /// An entity's attributes at `time`, or its current ones if `time` is `None`.
    #[inline]
    pub(crate) fn at(&self, entity: &Text, time: Option<Timestamp>) -> &[(Text, Value)] {
        let earlier = time.filter(|_| !self.earlier.is_empty()).and_then(|time| {
            self.earlier.get(entity)?.iter().find(|(until, _)| time <= *until).map(|(_, set)| set)
        });
        earlier.unwrap_or_else(|| self.current(entity))
    }
}

/// The name of the attribute that fills a field: an exact match, or else one that [differs only in
/// case, spaces or underscores](names::are_alike).
pub(crate) fn attribute_for_field(field: &str, names: &BTreeSet<Text>) -> Option<Text> {
    let alike = || names.iter().find(|name| names::are_alike(name.as_str(), field));
    names.get(&Text::from(field)).or_else(alike).cloned()
}
