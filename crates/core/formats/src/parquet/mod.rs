//! Parquet to rows, a frame at a time.
//!
//! A row whose values fit as they are is copied. Any other is cut into cells, and goes the way of
//! a row of text.

mod durations;
mod file;
mod frames;
mod leaf;
mod scalar;
mod schema;
mod texts;

use std::mem;
use std::sync::Arc;

pub(crate) use self::file::{ParquetFile, Storage};
pub(crate) use self::frames::Frame;
use self::frames::{Frames, Use};
use self::schema::Meaning;
use crate::cell::Cell;
use crate::layout::{Columns, Layout, Purpose};
use crate::read_ahead::ReadAhead;
use crate::time::{Count, TimeColumns, several_times};
use crate::{ErrorKind, ReadError, ReadOptions};

/// Enough to keep both threads busy, and few enough to stay in the processor's cache.
const FRAMES_IN_FLIGHT: usize = 3;

/// A file's rows, with what their columns mean.
pub(crate) struct ParquetRows {
    file: Arc<ParquetFile>,
    uses: Vec<Use>,
    reads_ahead: bool,
    /// From the first frame on.
    source: Option<Source>,
    pub(crate) frame: Frame,
    pub(crate) layout: Layout,
}

enum Source {
    Here(Box<Frames>),
    Beside(ReadAhead<Frame>),
}

impl ParquetFile {
    pub(crate) fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// Passes on each row with its number, with instants as text, until `take` returns an error.
    pub(crate) fn for_each_row(
        self,
        mut take: impl FnMut(&[Cell<'_>], u64) -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let uses = vec![Use::Spelt; self.columns.len()];
        Frames::new(self.into(), uses).scan_from(1, |cells, line| take(cells, line).map(|()| false))
    }
}

/// Whether a column of timestamps would be as likely the time as this guess, or this date alone.
fn is_doubtful(file: &ParquetFile, time: &TimeColumns) -> bool {
    let main = &file.columns[time.main];
    !main.is_instant()
        && (time.is_guess || main.values.meaning == Meaning::Date && !time.has_partner())
}

impl ParquetRows {
    pub(crate) fn new(
        file: ParquetFile,
        columns: &mut Columns,
        options: &ReadOptions,
    ) -> Result<Self, ReadError> {
        let names = file.names();
        let instants = Vec::from_iter((0..names.len()).filter(|&at| file.columns[at].is_instant()));
        // Where no name tells, as with a data frame's index, the type does.
        let time = columns.find_time(&names).or_else(|problem| match instants[..] {
            [only] if !columns.is_time_field_given() => {
                Ok(TimeColumns::around(only, &names, false))
            }
            _ => Err(problem),
        });
        let time = time.and_then(|time| match instants[..] {
            [other, ..] if !columns.is_time_field_given() && is_doubtful(&file, &time) => {
                Err(several_times([&names[time.main], &names[other]]))
            }
            _ => Ok(time),
        });
        let layout = columns.table_layout(names, time);
        let mut layout = layout.map_err(|why| ReadError::new(ErrorKind::Columns, None, why))?;
        layout.time.typed_instant = instants.iter().copied().find(|&at| at != layout.time.main);

        let mut uses = vec![Use::Values; file.columns.len()];
        if columns.purpose == Purpose::Events {
            let types = Vec::from_iter(columns.schemas.iter().map(|(ty, _)| ty));
            let sources =
                Vec::from_iter(types.into_iter().map(|ty| columns.find_sources(ty, &layout.names)));
            for (at, used) in uses.iter_mut().enumerate() {
                let is_used = layout.time.contains(at)
                    || columns.could_be_time(&layout.names[at])
                    || layout.ty == Some(at)
                    || sources.iter().any(|it| it.uses(at));
                *used = if is_used { Use::Values } else { Use::None };
            }
        }
        let has_zone = options.time_zone.is_some() || layout.time.notation.has_zone();
        // A timestamp is whole, so the date that a table is partitioned by adds nothing to it.
        if instants.contains(&layout.time.main) {
            layout.time.drop_date();
        }
        let has_date_apart = layout.time.has_partner();
        for &at in instants.iter().filter(|&&at| layout.has_time && layout.time.contains(at)) {
            let is_local =
                matches!(file.columns[at].values.meaning, Meaning::Instant { is_utc: false, .. });
            uses[at] =
                if has_date_apart || is_local && has_zone { Use::Spelt } else { Use::Values };
        }
        if instants.contains(&layout.time.main) && uses[layout.time.main] == Use::Values {
            layout.time.notation.count = Count::Typed;
        } else if let Some(unit) = file.duration_unit(layout.time.main) {
            layout.time.notation.count = Count::Named(unit);
        }
        let (reads_ahead, frame) = (options.reads_ahead, Frame::default());
        Ok(Self { file: file.into(), uses, reads_ahead, source: None, frame, layout })
    }

    /// Has every instant read as text, for a mapping that may take any for the time.
    pub(crate) fn spell_instants(&mut self) {
        self.uses.fill(Use::Spelt);
        self.layout.time.notation.count = Count::Unstated;
    }

    /// Moves on to the next frame. Returns false, and leaves it empty, at the end.
    pub(crate) fn advance(&mut self) -> Result<bool, ReadError> {
        let source = match self.source.take() {
            Some(source) => source,
            None if self.reads_ahead => {
                let mut frames = self.frames();
                Source::Beside(ReadAhead::start("parquet", FRAMES_IN_FLIGHT, move |it| {
                    frames.next(it)
                })?)
            }
            None => Source::Here(self.frames().into()),
        };
        match self.source.insert(source) {
            Source::Here(frames) => frames.next(&mut self.frame),
            Source::Beside(frames) => frames.take(|next| mem::swap(&mut self.frame, next)),
        }
    }

    fn frames(&self) -> Frames {
        Frames::new(self.file.clone(), self.uses.clone())
    }

    /// Passes on the rows from one of this frame, with their numbers, until `take` returns true.
    #[cold]
    pub(crate) fn search(
        &self,
        row: usize,
        mut take: impl FnMut(&[Cell<'_>], u64) -> bool,
    ) -> Result<(), ReadError> {
        self.frames().scan_from(self.frame.line_of(row), |cells, line| Ok(take(cells, line)))
    }
}
