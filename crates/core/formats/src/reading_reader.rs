//! Reads a file without its schemas.

use std::io::Read;

use portent_event::{Reading, Readings, Text, Timestamp};

use crate::assemble::{Assembler, Entity, Head};
use crate::cell::{Cell, Syntax};
use crate::decoder::{Build, Decoder};
use crate::error::{Fault, Question};
use crate::layout::{Binder, Layout, Purpose};
use crate::reader::Reader;
use crate::time::Times;
use crate::{BadLine, ReadError, ReadOptions};

/// Reads the files that an [`EventReader`](crate::EventReader) does, into readings.
///
/// Every column but `type` is a field, the time first. Readings have no id.
pub struct ReadingReader(Reader<Decoder<ReadingBuilder>>);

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
        Self(Reader::new(source, Decoder::new(builder, options), options))
    }

    /// Replaces the contents of `readings` and `bad_lines` with what comes next, as
    /// [`EventReader::read`](crate::EventReader::read) does.
    pub fn read(
        &mut self,
        readings: &mut Readings,
        bad_lines: &mut Vec<BadLine>,
    ) -> Result<bool, ReadError> {
        self.0.read(readings, bad_lines)
    }

    /// What the user should hear of since the last call, such as a column that appears twice.
    pub fn take_warnings(&mut self) -> Vec<String> {
        self.0.decoder.builder.binder.take_warnings()
    }

    /// The ambiguity that holds readings back while later lines are searched for the answer.
    pub fn open_question(&self) -> Option<&ReadError> {
        self.0.open_question()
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
