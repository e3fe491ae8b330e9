//! Containers that reuse their memory, so that a steady stream of events allocates nothing.

mod bits;
mod chunk;
mod eviction;
mod indexed_rows;
mod keyed;
mod maybe_keyed;
mod packed;
mod prefetch;
mod rows;
mod timers;

pub(crate) use self::bits::each_bit;
pub(crate) use self::chunk::{CHUNK_LEN, Chunk, ChunkIndex, Selection, SelectionsByType};
pub(crate) use self::eviction::{amount_to_evict, keep_smallest};
pub(crate) use self::indexed_rows::{IndexKey, IndexedRows};
pub(crate) use self::keyed::{Key, Keyed, ParkedTimer};
pub(crate) use self::maybe_keyed::MaybeKeyed;
pub(crate) use self::packed::{pack, take, unpack};
pub(crate) use self::prefetch::prefetch_line;
pub(crate) use self::rows::{
    RowPool, SharedRow, WindowRow, position_of_row, row_bytes, rows_bytes,
};
pub(crate) use self::timers::{NEVER, Timers, earliest};

pub use self::prefetch::prefetch;
