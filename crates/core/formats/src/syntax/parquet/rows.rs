//! Chooses a Parquet file's time column and the columns to read, and steps through its frames
//! (batches of rows).

use std::mem;
use std::sync::Arc;

use super::file::ParquetFile;
use super::frames::{ColumnUse, Frame, FrameReader};
use super::schema::ValueType;
use crate::cell::Cell;
use crate::error::{ErrorKind, ReadError};
use crate::schema::layout::Layout;
use crate::schema::resolver::{ColumnResolver, Purpose};
use crate::text::read_ahead::ReadAhead;
use crate::time::columns::{TimeColumns, ambiguous_time};
use crate::time::notation::CountUnit;

/// How many frames the background reader and its consumer share: enough to keep both busy, and few
/// enough to stay in the processor's cache.
const FRAMES_IN_FLIGHT: usize = 3;

/// The rows of a Parquet file, with their layout.
pub(crate) struct ParquetRows {
    file: Arc<ParquetFile>,
    /// How each column is to be read.
    uses: Vec<ColumnUse>,
    /// The source of frames. `None` until the first frame is read.
    producer: Option<FrameProducer>,
    /// The current batch of rows.
    pub(crate) frame: Frame,
    pub(crate) layout: Layout,
}

/// Reads frames, either on the caller's thread or ahead on a background thread.
enum FrameProducer {
    Inline(Box<FrameReader>),
    Threaded(ReadAhead<Frame>),
}

impl ParquetFile {
    pub(crate) fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// Passes each row to `take` with its number, until `take` fails. Timestamps are given as text.
    pub(crate) fn for_each_row(
        self,
        mut take: impl FnMut(&[Cell<'_>], u64) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let uses = vec![ColumnUse::AsText; self.columns.len()];
        FrameReader::new(self.into(), uses)
            .scan_from(1, |cells, line| take(cells, line).map(|()| false))
    }
}

/// Whether the time column that was chosen by name is doubtful: it is no timestamp, and is either a
/// guess or a date without a time of day.
fn is_weak_choice(file: &ParquetFile, time: &TimeColumns) -> bool {
    let main = &file.columns[time.main];
    !main.is_instant()
        && (time.is_guess || main.values.value_type == ValueType::Date && !time.has_companion())
}

impl ParquetRows {
    pub(crate) fn new(file: ParquetFile, resolver: &mut ColumnResolver) -> Result<Self, ReadError> {
        let names = file.names();
        let instants = Vec::from_iter((0..names.len()).filter(|&at| file.columns[at].is_instant()));
        // If no column name identifies the time, as with a pandas index, and the user has named
        // none, use the timestamp column if there is exactly one.
        let time = resolver.find_time(&names).or_else(|problem| match instants[..] {
            [only] if !resolver.is_time_field_given() => {
                Ok(TimeColumns::with_main(only, &names, false))
            }
            _ => Err(problem),
        });
        let time = time.and_then(|time| match instants[..] {
            [other, ..] if !resolver.is_time_field_given() && is_weak_choice(&file, &time) => {
                Err(ambiguous_time([&names[time.main], &names[other]]))
            }
            _ => Ok(time),
        });
        let layout = resolver.table_layout(names, time);
        let mut layout = layout.map_err(|why| ReadError::new(ErrorKind::Columns, None, why))?;
        layout.time.typed_instant = instants.iter().copied().find(|&at| at != layout.time.main);

        let mut uses = vec![ColumnUse::Values; file.columns.len()];
        if resolver.purpose == Purpose::Events {
            let types = Vec::from_iter(resolver.schemas.iter().map(|(ty, _)| ty));
            let resolve = |ty| resolver.find_field_columns(ty, &layout.names);
            let resolved = Vec::from_iter(types.into_iter().map(resolve));
            for (at, used) in uses.iter_mut().enumerate() {
                let is_used = layout.time.contains(at)
                    || resolver.could_be_time(&layout.names[at])
                    || layout.ty == Some(at)
                    || resolved.iter().any(|it| it.uses(at));
                *used = if is_used { ColumnUse::Values } else { ColumnUse::Unused };
            }
        }
        let has_zone = resolver.has_time_zone || layout.time.notation.has_zone();
        // A timestamp includes its date, so ignore any separate date column, such as one that the
        // table is partitioned by.
        if instants.contains(&layout.time.main) {
            layout.time.drop_date();
        }
        let has_date_apart = layout.time.has_companion();
        for &at in instants.iter().filter(|&&at| layout.has_time && layout.time.contains(at)) {
            let value_type = file.columns[at].values.value_type;
            let is_local = matches!(value_type, ValueType::Instant { is_utc: false, .. });
            let needs_text = has_date_apart || is_local && has_zone;
            uses[at] = if needs_text { ColumnUse::AsText } else { ColumnUse::Values };
        }
        if instants.contains(&layout.time.main) && uses[layout.time.main] == ColumnUse::Values {
            layout.time.notation.count_unit = CountUnit::Typed;
        } else if let Some(unit) = file.duration_unit(layout.time.main) {
            layout.time.notation.count_unit = CountUnit::Named(unit);
        }
        Ok(Self { file: file.into(), uses, producer: None, frame: Frame::default(), layout })
    }

    /// Reads all columns, with timestamps as text, because a mapping may choose any of them as the
    /// time.
    pub(crate) fn read_instants_as_text(&mut self) {
        self.uses.fill(ColumnUse::AsText);
        self.layout.time.notation.count_unit = CountUnit::Unstated;
    }

    /// Loads the next frame. Returns false, and leaves the frame empty, at the end. The first
    /// call's `reads_ahead` decides whether a background thread reads the frames.
    pub(crate) fn advance(&mut self, reads_ahead: bool) -> Result<bool, ReadError> {
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None if reads_ahead => {
                let mut frames = self.frames();
                let fill = move |frame: &mut Frame| frames.next(frame);
                FrameProducer::Threaded(ReadAhead::start("parquet", FRAMES_IN_FLIGHT, fill)?)
            }
            None => FrameProducer::Inline(self.frames().into()),
        };
        match self.producer.insert(producer) {
            FrameProducer::Inline(frames) => frames.next(&mut self.frame),
            FrameProducer::Threaded(frames) => frames.take(|next| mem::swap(&mut self.frame, next)),
        }
    }

    /// A new reader that starts at the file's first row.
    fn frames(&self) -> FrameReader {
        FrameReader::new(self.file.clone(), self.uses.clone())
    }

    /// Passes each row, starting at `row` of the current frame, to `take` with its number, until
    /// `take` returns true. The current frame does not change.
    #[cold]
    pub(crate) fn look_ahead(
        &self,
        row: usize,
        mut take: impl FnMut(&[Cell<'_>], u64) -> bool,
    ) -> Result<(), ReadError> {
        self.frames().scan_from(self.frame.line_of(row), |cells, line| Ok(take(cells, line)))
    }
}
