//! The values that a row gets from outside its own cells: from the message's metadata, or from a
//! mapping.

use std::borrow::Cow;

use portent_event::{Timestamp, Value};

use crate::mapping::topic::Topic;
use crate::time::repeated_hour::RepeatedTime;

/// Derives the id of line `index` from its message's `id`. The first line has the message's id
/// unchanged, so a rejected line keeps its id when it is resent alone.
pub(super) fn line_id(id: &str, index: u64) -> Cow<'_, str> {
    if id.is_empty() || index == 0 { id.into() } else { format!("{id}#{index}").into() }
}

/// Like [`line_id`], for an element of an array.
pub(super) fn element_id(id: &str, index: usize) -> Cow<'_, str> {
    if id.is_empty() || index == 0 { id.into() } else { format!("{id}[{index}]").into() }
}

/// What the transport or an enclosing message says about a row. Its time, type, entity and id are
/// defaults for a row that lacks its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Envelope<'a> {
    /// The time that an enclosing message, such as a CloudEvent, gives.
    pub(crate) time: Option<Timestamp>,
    /// When the message arrived. `None` if that must not be used as a reading's time, as in a file.
    pub(crate) arrival: Option<Timestamp>,
    /// The earliest and the latest time that a reading may have.
    pub(crate) valid_times: Option<(Timestamp, Timestamp)>,
    /// The default type name, or empty.
    pub(crate) ty: &'a str,
    /// The default entity.
    pub(crate) entity: Option<&'a Value>,
    /// The default reading id, or empty.
    pub(crate) id: &'a str,
    pub(crate) topic: Option<Topic<'a>>,
}

/// A row's time and, if it is a local time that occurs twice, both candidates.
pub(crate) type RowTime = (Timestamp, Option<RepeatedTime>);

/// The time, type, entity and id that a mapping gives a row. They override the row's own.
#[derive(Default)]
pub(crate) struct MappedHeader<'a> {
    pub(crate) time: Option<RowTime>,
    pub(crate) ty: Option<Cow<'a, str>>,
    pub(crate) entity: Option<Value>,
    pub(crate) id: Option<String>,
}

impl Envelope<'_> {
    /// The time for a row that has none of its own.
    #[inline]
    pub(super) fn default_time(&self) -> Option<Timestamp> {
        self.time.or(self.arrival)
    }
}

impl MappedHeader<'_> {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self { time: None, ty: None, entity: None, id: None })
    }
}
