//! The shapes of the events that a partition keeps. Each is held once, under a digest.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::{Reading, Shape, Text, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::journal::Event;
use crate::encode;

/// A batch seldom has more shapes.
const MAX_RECENT: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Shapes {
    /// Each with its size.
    by_digest: BTreeMap<u64, (Arc<Shape>, usize)>,
    bytes: usize,
    /// Known by their addresses, which no other can take while they are held here.
    #[serde(skip)]
    recent: Vec<(Arc<Shape>, Kept)>,
}

/// What is known of a shape that is kept.
#[derive(Clone, Copy, Default)]
pub(super) struct Kept {
    pub(super) digest: u64,
    /// The place of the field that names a sensor.
    mac: Option<usize>,
}

fn place_of_mac(shape: &Shape) -> Option<usize> {
    shape.fields.iter().position(|field| field.eq_ignore_ascii_case("mac"))
}

impl Kept {
    /// A digest of the sensor that an event of this shape names.
    #[inline]
    pub(super) fn sensor(self, values: &[Value]) -> Option<u32> {
        let Value::Text(mac) = values.get(self.mac?)? else { return None };
        Some(xxh3_64(mac.as_bytes()) as u32)
    }
}

impl Shapes {
    /// Keeps an event's shape.
    #[inline]
    pub(super) fn keep(&mut self, event: &Reading) -> Kept {
        let Some(shape) = &event.shape else { return Kept::default() };
        let known = self.recent.iter().rfind(|(known, _)| Arc::ptr_eq(known, shape));
        known.map(|(_, kept)| *kept).unwrap_or_else(|| self.keep_by_content(shape))
    }

    pub(super) fn keep_event(&mut self, reading: &Reading, values: &[Value]) -> Event {
        Event { time: reading.time, shape: self.keep(reading).digest, values: values.to_vec() }
    }

    #[inline(never)]
    fn keep_by_content(&mut self, shape: &Arc<Shape>) -> Kept {
        let content = encode(shape);
        let digest = xxh3_64(&content);
        self.insert(digest, shape, content.len() + size_of::<String>() * (shape.fields.len() + 4));
        self.recent.drain(..self.recent.len().saturating_sub(MAX_RECENT));
        let kept = Kept { digest, mac: place_of_mac(shape) };
        self.recent.push((shape.clone(), kept));
        kept
    }

    fn insert(&mut self, digest: u64, shape: &Arc<Shape>, bytes: usize) {
        self.by_digest.entry(digest).or_insert_with(|| {
            self.bytes += bytes;
            (shape.clone(), bytes)
        });
    }

    /// The reading that a kept event stands for.
    pub(super) fn reading(&self, entity: &Text, event: &Event) -> Reading {
        let mut reading = Reading::tick(event.time);
        reading.shape = self.by_digest.get(&event.shape).map(|(shape, _)| shape.clone());
        reading.entity = entity.clone();
        reading
    }

    /// Whether an event has the type of a pattern, and agrees in all of its fields.
    pub(super) fn fits(&self, event: &Event, pattern: &Event) -> bool {
        let shape_of = |event: &Event| self.by_digest.get(&event.shape).map(|(shape, _)| shape);
        let Some((own, wanted)) = shape_of(event).zip(shape_of(pattern)) else { return false };
        let has = |field| own.fields.iter().zip(&event.values).any(|own| own == field);
        event.time == pattern.time
            && own.ty == wanted.ty
            && wanted.fields.iter().zip(&pattern.values).all(has)
    }

    /// Whether two events are of one time and one sensor.
    pub(super) fn are_twins(&self, one: &Event, other: &Event) -> bool {
        let mac_of = |event: &Event| {
            let (shape, _) = self.by_digest.get(&event.shape)?;
            event.values.get(place_of_mac(shape)?).cloned()
        };
        one.time == other.time && mac_of(one) == mac_of(other)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn retain(&mut self, in_use: &BTreeSet<u64>) {
        self.recent.clear();
        self.by_digest.retain(|digest, _| in_use.contains(digest));
        self.bytes = self.by_digest.values().map(|(_, bytes)| bytes).sum();
    }

    pub(super) fn merge(&mut self, other: &Self) {
        for (digest, (shape, bytes)) in &other.by_digest {
            self.insert(*digest, shape, *bytes);
        }
    }
}
