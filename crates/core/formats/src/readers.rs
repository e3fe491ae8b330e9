//! The public readers of files: [`EventReader`] with schemas, and [`ReadingReader`] without.

use portent_event::{Batch, Readings, Schemas};

use crate::error::{BadLine, Problem, ReadError};
use crate::file::decoder::RowDecoder;
use crate::file::event_builder::EventBuilder;
use crate::file::input::ByteInput;
use crate::file::pipeline::FilePipeline;
use crate::file::reading_builder::ReadingBuilder;
use crate::mapping::sources::Mapping;
use crate::message::decoder::PayloadDecoder;
use crate::message::mapped_file::MappedFile;
use crate::message::payload::PayloadOptions;
use crate::options::ReadOptions;
use crate::schema::resolver::ColumnResolver;
use crate::schema::stats::InputStats;

/// Reads a file of events into batches. See the [crate's example](crate).
///
/// The records do not depend on how the input's bytes are divided among reads.
pub struct EventReader(FilePipeline<RowDecoder<EventBuilder>>);

impl EventReader {
    /// Prepares to read events of these types.
    pub fn new(input: impl Into<ByteInput>, schemas: &Schemas, options: &ReadOptions) -> Self {
        let builder = EventBuilder::new(ColumnResolver::new(schemas, options), options);
        Self(FilePipeline::new(input.into(), RowDecoder::new(builder), options))
    }

    /// Replaces the contents of `batch` and `bad_lines` with the next part of the input.
    ///
    /// `Ok(true)` means that the caller should process both, though they may be empty, and call
    /// again. A batch has at most a few thousand records, and fewer if more would mean waiting for
    /// the input. `Ok(false)` and an error both end the input, and leave both empty.
    pub fn read(
        &mut self,
        batch: &mut Batch,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        self.0.read(batch, bad_lines)
    }

    /// The warnings since the last call, such as a field that has no column.
    pub fn take_warnings(&mut self) -> Vec<Problem> {
        self.0.decoder.builder.resolver.take_warnings()
    }

    /// Statistics of the events and values so far that did not fit the schemas.
    pub fn stats(&self) -> &InputStats {
        &self.0.decoder.builder.resolver.stats
    }

    /// Describes the ambiguous value, such as the date `03/04/2024`, that is holding records back
    /// while later lines are searched to resolve it. On a live input the search may take long, so
    /// the user should be told.
    pub fn pending_ambiguity(&self) -> Option<&ReadError> {
        self.0.pending_ambiguity()
    }
}

/// Reads the same files as an [`EventReader`], but into readings.
///
/// Every column except `type` becomes a field, with the time first. Only mapped readings have ids.
pub struct ReadingReader(ReadingPipeline);

enum ReadingPipeline {
    /// Reads a file without a mapping: each column is a field.
    Flat(Box<FilePipeline<RowDecoder<ReadingBuilder>>>),
    /// Reads a file of messages through a mapping.
    Mapped(Box<FilePipeline<MappedFile>>),
}

impl ReadingReader {
    /// Prepares to read a file without a mapping.
    pub fn new(input: impl Into<ByteInput>, options: &ReadOptions) -> Self {
        let builder = ReadingBuilder::new(options);
        let pipeline = FilePipeline::new(input.into(), RowDecoder::new(builder), options);
        Self(ReadingPipeline::Flat(pipeline.into()))
    }

    /// Prepares to read a file of devices' messages through the mapping's source called `name`, or
    /// through its only source. A line that starts with a topic uses that topic's source.
    pub fn mapped(
        input: impl Into<ByteInput>,
        options: &ReadOptions,
        mapping: &Mapping,
        name: Option<&str>,
    ) -> Self {
        let decoder = PayloadDecoder::new(&PayloadOptions {
            requires_time: true,
            mapping: mapping.clone(),
            read_options: options.clone(),
        });
        let pipeline = FilePipeline::new(input.into(), MappedFile::new(decoder, name), options);
        Self(ReadingPipeline::Mapped(pipeline.into()))
    }

    /// Replaces the contents of `readings` and `bad_lines` with what comes next, as
    /// [`EventReader::read`] does.
    pub fn read(
        &mut self,
        readings: &mut Readings,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        match &mut self.0 {
            ReadingPipeline::Flat(reader) => reader.read(readings, bad_lines),
            ReadingPipeline::Mapped(reader) => reader.read(readings, bad_lines),
        }
    }

    /// The warnings since the last call, such as a column that appears twice.
    pub fn take_warnings(&mut self) -> Vec<Problem> {
        let ReadingPipeline::Flat(reader) = &mut self.0 else { return Vec::new() };
        reader.decoder.builder.resolver.take_warnings()
    }

    /// The ambiguity that is holding readings back while later lines are searched to resolve it.
    pub fn pending_ambiguity(&self) -> Option<&ReadError> {
        let ReadingPipeline::Flat(reader) = &self.0 else { return None };
        reader.pending_ambiguity()
    }
}
