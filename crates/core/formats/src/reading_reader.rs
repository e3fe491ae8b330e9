//! Reads a file without its schemas.

use std::io::Read;

use portent_event::{Reading, Readings, Text, Timestamp};

use crate::assemble::{Assembler, Entity, Head};
use crate::cell::{Cell, Syntax};
use crate::decoder::{Build, Decoder};
use crate::error::{Fault, Question};
use crate::layout::{Binder, Layout, Purpose};
use crate::payload::file::MappedFile;
use crate::reader::Reader;
use crate::time::Times;
use crate::{BadLine, Mapping, PayloadDecoder, PayloadOptions, ReadError, ReadOptions};

/// Reads the files that an [`EventReader`](crate::EventReader) does, into readings.
///
/// Every column but `type` is a field, the time first. Only mapped readings have ids.
pub struct ReadingReader(Kind);

enum Kind {
    Flat(Box<Reader<Decoder<ReadingBuilder>>>),
    Mapped(Box<Reader<MappedFile>>),
}

impl ReadingReader {
    /// Prepares to read. `key_field` names each reading's entity.
    pub fn new(
        source: impl Read + Send + 'static,
        options: &ReadOptions,
        key_field: Option<&str>,
    ) -> Self {
        let builder = ReadingBuilder {
            binder: Binder::without_schemas(Purpose::Readings, options),
            times: Times::new(options),
            assembler: Assembler::new(key_field, options.decimal_mark),
        };
        Self(Kind::Flat(Reader::new(source, Decoder::new(builder, options), options).into()))
    }

    /// Prepares to read a file of devices' own messages, with the mapping's source of that `name`,
    /// or with its only one. Lines that start with a topic choose their own.
    pub fn mapped(
        source: impl Read + Send + 'static,
        options: &ReadOptions,
        key_field: Option<&str>,
        mapping: &Mapping,
        name: Option<&str>,
    ) -> Self {
        let decoder = PayloadDecoder::new(&PayloadOptions {
            key_field: key_field.map(str::to_owned),
            requires_time: true,
            mapping: mapping.clone(),
            reading: options.clone(),
        });
        let file = MappedFile::new(decoder, name, !options.sort);
        Self(Kind::Mapped(Reader::new(source, file, options).into()))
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

    /// What the user should hear of since the last call, such as a column that appears twice.
    pub fn take_warnings(&mut self) -> Vec<String> {
        let Kind::Flat(reader) = &mut self.0 else { return Vec::new() };
        reader.decoder.builder.binder.take_warnings()
    }

    /// The ambiguity that holds readings back while later lines are searched for the answer.
    pub fn open_question(&self) -> Option<&ReadError> {
        let Kind::Flat(reader) = &self.0 else { return None };
        reader.open_question()
    }
}

struct ReadingBuilder {
    binder: Binder,
    times: Times,
    assembler: Assembler,
}

impl Build for ReadingBuilder {
    type Output = Readings;

    fn binder(&mut self) -> &mut Binder {
        &mut self.binder
    }

    fn doubt_points(&mut self) {
        self.assembler.marks.expects_commas = true;
    }

    fn build(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
        readings: &mut Readings,
    ) -> Result<Timestamp, Fault> {
        let (marks, time_cell) = (&mut self.assembler.marks, &cells[layout.time]);
        if time_cell.syntax == Syntax::Untyped {
            marks.learn(cells);
        }
        let time = self.times.read(time_cell, line, &mut marks.numbers(layout.time, time_cell));
        let time = time.map_err(|fault| fault.in_column(&layout.names[layout.time]))?.instant;

        let roles = self.assembler.roles(layout, &self.binder);
        let ty = roles.type_name(cells);
        if ty.is_empty() && roles.is_tick(cells) {
            readings.push(Reading::tick(time), []);
        } else {
            let head = Head { time, ty, id: Text::default(), entity: Entity::Key };
            let reading = self.assembler.assemble(cells, roles, head)?;
            self.assembler.push(reading, readings);
        }
        Ok(time)
    }

    fn observe(
        &mut self,
        question: Question,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
    ) -> bool {
        if question != Question::DecimalMark {
            return self.times.observe(question, &cells[layout.time], line);
        }
        self.assembler.marks.learn(cells);
        self.assembler.marks.is_settled()
    }

    fn settle(&mut self, question: Question) -> bool {
        match question {
            Question::DecimalMark => self.assembler.marks.is_settled(),
            Question::DateOrder | Question::RepeatedHour => self.times.settle(question),
        }
    }

    fn finish(&self) -> Result<(), ReadError> {
        Ok(())
    }
}
