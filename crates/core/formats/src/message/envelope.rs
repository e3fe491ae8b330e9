//! What a row gets from outside itself: the message's metadata and id, and a mapping's values.

use std::borrow::Cow;

use portent_event::{Timestamp, Value};

use crate::mapping::topic::Topic;
use crate::time::repeated_hour::RepeatedTime;

/// The id of a message's line. The first line keeps the message's id unchanged, so a line that is
/// resent alone keeps its id.
pub(super) fn line_id(id: &str, index: u64) -> Cow<'_, str> {
    if id.is_empty() || index == 0 { id.into() } else { format!("{id}#{index}").into() }
}

/// Like [`line_id`], for an element of an array.
pub(super) fn element_id(id: &str, index: usize) -> Cow<'_, str> {
    if id.is_empty() || index == 0 { id.into() } else { format!("{id}[{index}]").into() }
}

/// The context of a row: what the transport or an enclosing message gives, as defaults for what the
/// row lacks.
#[derive(Clone, Copy, Default)]
pub(crate) struct Envelope<'a> {
    pub(crate) time: Option<Timestamp>,
    /// `None` if the arrival time must not be used as a reading's time, as in a file.
    pub(crate) arrival: Option<Timestamp>,
    pub(crate) valid_times: Option<(Timestamp, Timestamp)>,
    pub(crate) ty: &'a str,
    pub(crate) entity: Option<&'a Value>,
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
