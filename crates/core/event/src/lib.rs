//! Values, schemas and time: the vocabulary that every other crate shares.

mod batch;
mod readings;
mod schema;
mod text;
mod time;
mod value;

pub use batch::{Batch, Event, Record};
pub use readings::{Reading, Readings, Shape};
pub use schema::{EventType, Field, Schema, Schemas, Type};
pub use text::Text;
pub use time::{Period, Timestamp};
pub use value::Value;
