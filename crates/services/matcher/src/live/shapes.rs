//! Interns the shapes (type name and field names) of the events that a partition stores, so that
//! each stored event needs only a digest of its shape.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::{Reading, Shape, Text, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::journal::HeldEvent;
use crate::encoding::encode;

/// The size of the cache of recently used shapes. A batch seldom has more shapes than this.
const MAX_RECENT: usize = 16;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ShapeTable {
    /// Each shape, with its size in bytes.
    by_digest: BTreeMap<u64, (Arc<Shape>, usize)>,
    /// The sum of the shapes' sizes.
    bytes: usize,
    /// Recently used shapes, looked up by pointer. The cache holds each `Arc`, so that its address
    /// cannot be reused for another shape.
    #[serde(skip)]
    recent: Vec<(Arc<Shape>, ShapeInfo)>,
}

/// What is cached about an interned shape.
#[derive(Clone, Copy, Default)]
pub(super) struct ShapeInfo {
    pub(super) digest: u64,
    /// The index of the field `mac`, whose value identifies a sensor.
    mac: Option<usize>,
}

fn index_of_mac(shape: &Shape) -> Option<usize> {
    shape.fields.iter().position(|field| field.eq_ignore_ascii_case("mac"))
}

impl ShapeInfo {
    /// A digest of the sensor id (the field `mac`) in the `values` of an event of this shape.
    /// `None` if the event names no sensor.
    #[inline]
    pub(super) fn sensor(self, values: &[Value]) -> Option<u32> {
        let Value::Text(mac) = values.get(self.mac?)? else { return None };
        Some(xxh3_64(mac.as_bytes()) as u32)
    }
}

impl ShapeTable {
    /// Adds the event's shape to the table, unless it is there already.
    #[inline]
    pub(super) fn intern(&mut self, event: &Reading) -> ShapeInfo {
        let Some(shape) = &event.shape else { return ShapeInfo::default() };
        let known = self.recent.iter().rfind(|(known, _)| Arc::ptr_eq(known, shape));
        known.map(|(_, info)| *info).unwrap_or_else(|| self.intern_by_content(shape))
    }

    /// Converts a reading to its stored form, and interns its shape.
    pub(super) fn store_event(&mut self, reading: &Reading, values: &[Value]) -> HeldEvent {
        let shape = self.intern(reading).digest;
        HeldEvent { time: reading.time, shape, values: values.to_vec() }
    }

    /// Interns a shape that is not in the cache of recent shapes, and adds it to that cache.
    #[inline(never)]
    fn intern_by_content(&mut self, shape: &Arc<Shape>) -> ShapeInfo {
        let content = encode(shape);
        let digest = xxh3_64(&content);
        self.insert(digest, shape, content.len() + size_of::<String>() * (shape.fields.len() + 4));
        self.recent.drain(..self.recent.len().saturating_sub(MAX_RECENT));
        let info = ShapeInfo { digest, mac: index_of_mac(shape) };
        self.recent.push((shape.clone(), info));
        info
    }

    fn insert(&mut self, digest: u64, shape: &Arc<Shape>, bytes: usize) {
        self.by_digest.entry(digest).or_insert_with(|| {
            self.bytes += bytes;
            (shape.clone(), bytes)
        });
    }

    /// Rebuilds the reading of a stored event.
    pub(super) fn reading(&self, entity: &Text, event: &HeldEvent) -> Reading {
        let mut reading = Reading::tick(event.time);
        reading.shape = self.by_digest.get(&event.shape).map(|(shape, _)| shape.clone());
        reading.entity = entity.clone();
        reading
    }

    /// Whether `event` has the same time and type as `pattern`, and the same value in each field
    /// that `pattern` has.
    pub(super) fn matches_pattern(&self, event: &HeldEvent, pattern: &HeldEvent) -> bool {
        let shape_of = |event: &HeldEvent| self.by_digest.get(&event.shape).map(|(shape, _)| shape);
        let Some((own, wanted)) = shape_of(event).zip(shape_of(pattern)) else { return false };
        let has = |field| own.fields.iter().zip(&event.values).any(|own| own == field);
        event.time == pattern.time
            && own.ty == wanted.ty
            && wanted.fields.iter().zip(&pattern.values).all(has)
    }

    /// Whether two events have the same time and the same sensor (the field `mac`).
    pub(super) fn same_time_and_sensor(&self, one: &HeldEvent, other: &HeldEvent) -> bool {
        let mac_of = |event: &HeldEvent| {
            let (shape, _) = self.by_digest.get(&event.shape)?;
            event.values.get(index_of_mac(shape)?).cloned()
        };
        one.time == other.time && mac_of(one) == mac_of(other)
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Drops the shapes whose digests are not in `in_use`.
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
