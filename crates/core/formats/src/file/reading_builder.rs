//! Builds a reading or a tick from each row of a file, without schemas.

use portent_event::{Reading, Readings, Text, Value};

use super::decoder::Build;
use super::records::Decoded;
use crate::cell::{Cell, Syntax};
use crate::error::Fault;
use crate::options::ReadOptions;
use crate::schema::assemble::{Assembler, EntityOrigin, ReadingHeader};
use crate::schema::layout::Layout;
use crate::schema::resolver::{ColumnResolver, Purpose};
use crate::syntax::parquet::frames::Frame;
use crate::time::parser::TimeParser;

pub(crate) struct ReadingBuilder {
    pub(crate) resolver: ColumnResolver,
    times: TimeParser,
    assembler: Assembler,
}

impl ReadingBuilder {
    pub(crate) fn new(options: &ReadOptions) -> Self {
        Self {
            resolver: ColumnResolver::without_schemas(Purpose::Readings, options),
            times: TimeParser::new(options),
            assembler: Assembler::new(options),
        }
    }
}

impl Build for ReadingBuilder {
    type Output = Readings;

    fn resolver(&mut self) -> &mut ColumnResolver {
        &mut self.resolver
    }

    fn expect_decimal_comma(&mut self) {
        self.assembler.decimal_marks.expects_commas = true;
    }

    fn build(
        &mut self,
        cells: &[Cell<'_>],
        layout: &mut Layout,
        line: u64,
        out: &mut Decoded<Readings>,
    ) -> Result<(), Fault> {
        let marks = &mut self.assembler.decimal_marks;
        let column = layout.time.main;
        if cells[column].syntax == Syntax::Untyped {
            marks.learn(cells);
        }
        let time = layout.time.cell(cells, self.times.has_unit()).and_then(|cell| {
            let mut numbers = marks.parser_for(column, &cell);
            self.times.read(&cell, &layout.time.notation, line, &mut numbers)
        });
        let time = time.map_err(|fault| fault.in_column(&layout.names[column]))?.instant;

        if layout.is_tick(cells) {
            out.records.push(Reading::tick(time), []);
            return Ok(());
        }
        let roles = self.assembler.roles(layout, &self.resolver);
        let ty = roles.type_name(cells);
        let head = ReadingHeader { time, ty, id: Text::default(), entity: EntityOrigin::Key };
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
        if self.assembler.decimal_marks.is_given() || frame.has_only(row, layout.time.main) {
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

    fn times(&mut self) -> &mut TimeParser {
        &mut self.times
    }

    fn learn_decimal_mark(&mut self, cells: &[Cell<'_>], _: &mut Layout) {
        self.assembler.decimal_marks.learn(cells);
    }

    fn knows_decimal_mark(&self) -> bool {
        self.assembler.decimal_marks.is_resolved()
    }
}
