//! The select list, and the derived events that it becomes.

use portent_event::{EventType, Field, Schema, Value};
use portent_plan::{Expr, Insert, InsertTarget, OutputSpec, StreamSelector, Write};

use super::scope::{Owner, Scope};
use super::store::every_field;
use super::types::{described, widens};
use super::{Check, Checker, all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{self, Name, Statement};

pub(super) struct Column {
    pub(super) name: Name,
    pub(super) value: Expr,
}

impl Scope<'_, '_> {
    pub(super) fn columns(&mut self, columns: &[ast::Column]) -> Check<Vec<Column>> {
        let mut count = 0;
        let checked = all(columns.iter().map(|column| {
            self.checker.goes_on()?;
            let columns = self.column(column)?;
            count += columns.len();
            self.checker.refuse_extra_fields(count, self.statement.keyword).map(|()| columns)
        }))?;
        Ok(checked.into_iter().flatten().collect())
    }

    fn column(&mut self, column: &ast::Column) -> Check<Vec<Column>> {
        match column {
            ast::Column::Wildcard(owner, span) => self.wildcard(owner.as_ref(), *span),
            ast::Column::Value(expr, alias) => {
                let name = alias
                    .clone()
                    .unwrap_or_else(|| Name { text: expr.to_string(), span: expr.span });
                let nested = self.nested_columns(expr, &name)?;
                Ok(if nested.is_empty() {
                    vec![Column { name, value: self.expr(expr)? }]
                } else {
                    nested
                })
            }
        }
    }

    /// `*` or `name.*`. A pattern's or a join's `*` gives a column `tag.field` for each field of each tag.
    pub(super) fn wildcard(&mut self, name: Option<&Name>, span: Span) -> Check<Vec<Column>> {
        let owners = match (name, self.event) {
            (Some(name), _) => {
                let owner = self
                    .named_event(&name.text)
                    .ok_or_else(|| self.unknown_event(&name.text, name.span))?;
                vec![(String::new(), owner)]
            }
            (None, Some((ty, _))) => vec![(String::new(), Owner::Event(ty))],
            (None, None) if !self.measures.is_empty() => {
                let OutputSpec { columns, values, .. } = every_field(&self.measures);
                let names = columns.into_iter().map(|column| Name { text: column.name, span });
                return Ok(names.zip(values).map(|(name, value)| Column { name, value }).collect());
            }
            (None, None) => {
                let tags = self.tags.iter().enumerate().filter(|(_, tag)| !tag.name.is_empty());
                tags.map(|(index, tag)| (format!("{}.", tag.name), Owner::Tag(index))).collect()
            }
        };
        Ok(owners
            .into_iter()
            .flat_map(|(prefix, owner)| self.fields_of(owner, &prefix, span))
            .collect())
    }

    pub(super) fn fields_of(&mut self, owner: Owner, prefix: &str, span: Span) -> Vec<Column> {
        let fields = self.fields(self.type_of(&owner)).iter().enumerate();
        let column = |(slot, field): (usize, &Field)| Column {
            name: Name { text: format!("{prefix}{}", field.name), span },
            value: self.read(owner.clone(), Some(slot)),
        };
        fields.map(column).collect()
    }

    /// Gives the columns the names in `insert into Type(names)`.
    pub(super) fn rename(&self, columns: &mut [Column], insert: &ast::Insert) -> Check<()> {
        if !insert.columns.is_empty() && insert.columns.len() != columns.len() {
            let message = format!(
                "this names {} columns, but {} are selected",
                insert.columns.len(),
                columns.len()
            );
            return self.fail(
                "arguments",
                insert.ty.span,
                message,
                "name each selected column once",
            );
        }
        columns
            .iter_mut()
            .zip(&insert.columns)
            .for_each(|(column, name)| column.name = name.clone());
        Ok(())
    }

    /// One row for each event. If `target` is a known type, the columns become exactly its fields.
    pub(super) fn output(&self, columns: Vec<Column>, target: Option<&Name>) -> Check<OutputSpec> {
        self.checker.refuse_duplicates("a column", columns.iter().map(|column| &column.name))?;
        let (columns, values) = match target.and_then(|name| self.checker.schemas.find(&name.text))
        {
            Some(ty) => (self.fields(ty).to_vec(), self.conformed(columns, ty)?),
            None => columns
                .into_iter()
                .map(|c| (Field::new(c.name.text, c.value.ty.clone()), c.value))
                .unzip(),
        };
        Ok(OutputSpec::plain(columns, values))
    }

    fn conformed(&self, columns: Vec<Column>, ty: EventType) -> Check<Vec<Expr>> {
        let fields = self.fields(ty);
        let table = self.checker.named(ty).and_then(|named| named.table.as_ref());
        let default = |(slot, field): (usize, &Field)| {
            Expr::constant(
                table.map_or(Value::Null, |it| it.default[slot].clone()),
                field.ty.clone(),
            )
        };
        let mut values: Vec<Expr> = fields.iter().enumerate().map(default).collect();
        all(columns.into_iter().map(|Column { name, value }| {
            let slot = self.checker.field_slot(ty, &name.text, name.span)?;
            let wanted = &fields[slot].ty;
            if !widens(&value.ty, wanted) {
                let message = format!(
                    "`{}.{}` is {}, but this column is {}",
                    self.checker.schemas[ty].name,
                    name.text,
                    described(wanted),
                    described(&value.ty)
                );
                let help = format!("convert it with `cast(…, {wanted})`, or change the schema");
                return Err(
                    self.report(Diagnostic::error("type-mismatch", name.span, message).help(help))
                );
            }
            values[slot] = value.cast(wanted);
            Ok(())
        }))?;
        Ok(values)
    }
}

impl<'a> Checker<'a> {
    /// Feeds a rule's rows to other rules, as a type that its columns define if it is new.
    pub(super) fn insert_into(
        &mut self,
        statement: &'a Statement,
        name: &Name,
        streams: StreamSelector,
        output: &mut OutputSpec,
    ) -> Check<()> {
        let known = self.schemas.find(&name.text);
        let ty = known
            .unwrap_or_else(|| self.schemas.add(Schema::new(&name.text, output.columns.clone())));
        self.schemas.mark_derived(ty);
        match Scope::new(self, statement)?.target(ty, name.span)? {
            InsertTarget { ty, store: None } => output.insert = Some(Insert { streams, ty }),
            store => output.write = Some(Write::Insert(store, streams)),
        }
        Ok(())
    }
}
