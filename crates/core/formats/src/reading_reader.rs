//! [`ReadingReader`]: reads a file into readings, without schemas.

use portent_event::{Reading, Readings, Text, Value};

use crate::assemble::{Assembler, EntityOrigin, ReadingHeader};
use crate::cell::{Cell, Syntax};
use crate::decoder::{Build, Decoded, Decoder};
use crate::error::{Fault, Ambiguity};
use crate::layout::{ColumnResolver, Layout, Purpose};
use crate::parquet::Frame;
use crate::payload::file::MappedFile;
use crate::reader::Reader;
use crate::time::TimeParser;
use crate::{
    BadLine, Input, Mapping, PayloadDecoder, PayloadOptions, Problem, ReadError, ReadOptions,
};

/// Reads the same files as an [`EventReader`](crate::EventReader), but into readings.
///
/// Every column except `type` becomes a field, with the time first. Only mapped readings have ids.
pub struct ReadingReader(Kind);

enum Kind {
    Flat(Box<Reader<Decoder<ReadingBuilder>>>),
    Mapped(Box<Reader<MappedFile>>),
}

impl ReadingReader {
    /// Prepares to read a file without a mapping.
    pub fn new(input: impl Into<Input>, options: &ReadOptions) -> Self {
        let builder = ReadingBuilder {
            resolver: ColumnResolver::without_schemas(Purpose::Readings, options),
            times: TimeParser::new(options),
            assembler: Assembler::new(options.key_field.as_deref(), options.decimal_mark),
        };
        Self(Kind::Flat(Reader::new(input.into(), Decoder::new(builder), options).into()))
    }

    /// Prepares to read a file of devices' messages through the mapping's source called `name`, or
    /// through its only source. A line that starts with a topic uses that topic's source.
    pub fn mapped(
        input: impl Into<Input>,
        options: &ReadOptions,
        mapping: &Mapping,
        name: Option<&str>,
    ) -> Self {
        let decoder = PayloadDecoder::new(&PayloadOptions {
            requires_time: true,
            mapping: mapping.clone(),
            reading: options.clone(),
        });
        Self(Kind::Mapped(
            Reader::new(input.into(), MappedFile::new(decoder, name), options).into(),
        ))
    }

    /// Replaces the contents of `readings` and `bad_lines` with what comes next, as
    /// [`EventReader::read`](crate::EventReader::read) does.
    pub fn read(
        &mut self,
        readings: &mut Readings,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        match &mut self.0 {
            Kind::Flat(reader) => reader.read(readings, bad_lines),
            Kind::Mapped(reader) => reader.read(readings, bad_lines),
        }
    }

    /// The warnings since the last call, such as a column that appears twice.
    pub fn take_warnings(&mut self) -> Vec<Problem> {
        let Kind::Flat(reader) = &mut self.0 else { return Vec::new() };
        reader.decoder.builder.resolver.take_warnings()
    }

    /// The ambiguity that is holding readings back while later lines are searched to resolve it.
    pub fn open_question(&self) -> Option<&ReadError> {
        let Kind::Flat(reader) = &self.0 else { return None };
        reader.pending_ambiguity()
    }
}

/// Builds a reading or a tick from each row of a file.
struct ReadingBuilder {
    resolver: ColumnResolver,
    times: TimeParser,
    assembler: Assembler,
}

impl Build for ReadingBuilder {
    type Output = Readings;

    fn resolver(&mut self) -> &mut ColumnResolver {
        &mut self.resolver
    }

    fn expect_decimal_comma(&mut self) {
        self.assembler.marks.expects_commas = true;
    }

    fn build(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
        out: &mut Decoded<Readings>,
    ) -> Result<(), Fault> {
        let (marks, column) = (&mut self.assembler.marks, layout.time.main);
        if cells[column].syntax == Syntax::Untyped {
            marks.learn(cells);
        }
        let time = layout.time.cell(cells, self.times.has_unit()).and_then(|cell| {
            self.times.read(&cell, &layout.time.notation, line, &mut marks.parser_for(column, &cell))
        });
        let time = time.map_err(|fault| fault.in_column(&layout.names[column]))?.instant;

        if layout.is_tick(cells) {
            out.records.push(Reading::tick(time), []);
            return Ok(());
        }
        let roles = self.assembler.roles(layout, &self.resolver);
        let head =
            ReadingHeader { time, ty: roles.type_name(cells), id: Text::default(), entity: EntityOrigin::Key };
        let reading = self.assembler.assemble(cells, roles, head)?;
        self.assembler.push(reading, &mut out.records);
        Ok(())
    }

    #[inline(always)]
    fn build_typed(
        &mut self,
        frame: &Frame,
        row: usize,
        layout: &mut Layout,
        readings: &mut Readings,
    ) -> Option<()> {
        let time = frame.time(row, layout, &mut self.times)?;
        if self.assembler.marks.is_given() || frame.has_only(row, layout.time.main) {
            return None;
        }
        let roles = layout.roles.as_deref_mut()?;
        let ty = match roles.ty.map(|column| frame.value(column, row)) {
            None | Some(Value::Null) => "",
            Some(name) => name.as_str()?.trim(),
        };
        let head = ReadingHeader { time, ty, id: Text::default(), entity: EntityOrigin::Key };
        let reading = self.assembler.assemble_typed(|at| frame.value(at, row).clone(), roles, head);
        self.assembler.push(reading, readings);
        Some(())
    }

    fn observe(
        &mut self,
        ambiguity: Ambiguity,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
    ) -> bool {
        if ambiguity != Ambiguity::DecimalMark {
            return self.times.observe(ambiguity, (&layout.time, cells), line);
        }
        self.assembler.marks.learn(cells);
        self.assembler.marks.is_resolved()
    }

    fn end_lookahead(&mut self, ambiguity: Ambiguity) -> bool {
        match ambiguity {
            Ambiguity::DecimalMark => self.assembler.marks.is_resolved(),
            _ => self.times.end_lookahead(ambiguity),
        }
    }

    fn finish(&self) -> Result<(), ReadError> {
        Ok(())
    }
}
