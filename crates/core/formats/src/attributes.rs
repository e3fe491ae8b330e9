//! What a catalog says of each entity, for the fields that its readings do not have.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use portent_event::{Text, Timestamp, Value};

use crate::names;

/// An entity keeps so many earlier sets of attributes.
const MAX_EARLIER: usize = 16;

/// One entity's attributes, by name. Entities may share them.
pub type AttributeSet = Arc<[(Text, Value)]>;

/// The attributes of entities. A [`Binder`](crate::Binder) looks them up, so no reading holds them.
#[derive(Clone, Debug, Default)]
pub struct Attributes {
    /// For each entity that has its own.
    pub listed: HashMap<Text, AttributeSet>,
    /// For any other.
    pub unlisted: AttributeSet,
    /// For an entity whose attributes have changed, each earlier set with the time up to which it
    /// holds, oldest first.
    pub earlier: HashMap<Text, Vec<(Timestamp, AttributeSet)>>,
    /// Gathered when a binder first needs them, as each correction may make binders anew.
    names: OnceLock<BTreeSet<Text>>,
}

impl Attributes {
    /// Goes on with `next`. `reached` has the time of each entity's latest event, up to which it
    /// keeps the attributes that it has had.
    pub fn succeed<'e>(
        &self,
        mut next: Self,
        reached: impl Iterator<Item = (&'e Text, Timestamp)>,
    ) -> Self {
        for (entity, time) in reached {
            let mut earlier = self.earlier.get(entity).cloned().unwrap_or_default();
            if self.present(entity) != next.present(entity) {
                earlier.push((time, self.present(entity).clone()));
                earlier.drain(..earlier.len().saturating_sub(MAX_EARLIER));
            }
            if !earlier.is_empty() {
                next.earlier.insert(entity.clone(), earlier);
            }
        }
        next
    }

    /// Adds those of other entities under the same catalog.
    pub fn merge(&mut self, other: Self) {
        self.names.take();
        self.listed.extend(other.listed);
        self.earlier.extend(other.earlier);
        if self.unlisted.is_empty() {
            self.unlisted = other.unlisted;
        }
    }

    /// Leaves out all other entities.
    pub fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.listed.retain(|entity, _| is_wanted(entity.as_str()));
        self.earlier.retain(|entity, _| is_wanted(entity.as_str()));
    }

    fn present(&self, entity: &Text) -> &AttributeSet {
        self.listed.get(entity).unwrap_or(&self.unlisted)
    }

    fn sets(&self) -> impl Iterator<Item = &AttributeSet> {
        let earlier = self.earlier.values().flatten().map(|(_, set)| set);
        self.listed.values().chain([&self.unlisted]).chain(earlier)
    }

    /// Every name that is in use.
    pub(crate) fn names(&self) -> &BTreeSet<Text> {
        self.names.get_or_init(|| {
            let mut names = BTreeSet::new();
            names.extend(self.sets().flat_map(|set| set.iter().map(|(name, _)| name.clone())));
            names
        })
    }

    /// An entity's attributes at a time, or at present.
    #[inline]
    pub(crate) fn of(&self, entity: &Text, time: Option<Timestamp>) -> &[(Text, Value)] {
        let earlier = time.filter(|_| !self.earlier.is_empty()).and_then(|time| {
            self.earlier.get(entity)?.iter().find(|(until, _)| time <= *until).map(|(_, set)| set)
        });
        earlier.unwrap_or_else(|| self.present(entity))
    }
}

/// The attribute that a field takes: the one of its name, or else one that is spelt alike.
pub(crate) fn name_for(field: &str, names: &BTreeSet<Text>) -> Option<Text> {
    let alike = || names.iter().find(|name| names::are_alike(name.as_str(), field));
    names.get(&Text::from(field)).or_else(alike).cloned()
}
