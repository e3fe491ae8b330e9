//! Checks the select list, and fits its columns to the type that they are inserted into.

use portent_event::{EventType, Field, Schema, Value};
use portent_plan::{Expr, Insert, InsertTarget, OutputSpec, StreamSelector, Write};

use crate::analyze::scope::EventRef;
use crate::analyze::types::{described, widens};
use crate::analyze::{Analyzer, Check, RulePlanner, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, Name, Statement};

/// One checked column of a select list.
pub(crate) struct Column {
    pub(crate) name: Name,
    pub(crate) value: Expr,
}

impl Column {
    /// Splits the column into a field, with its name and type, and the expression for its value.
    pub(crate) fn into_field(self) -> (Field, Expr) {
        (Field::new(self.name.text, self.value.ty.clone()), self.value)
    }
}

impl RulePlanner<'_, '_> {
    /// Checks a select list, expanding wildcards and nested events.
    pub(crate) fn columns(&mut self, columns: &[ast::Column]) -> Check<Vec<Column>> {
        let mut count = 0;
        let checked = try_all(columns.iter().map(|column| {
            self.cx.env.check_limits()?;
            let columns = self.column(column)?;
            count += columns.len();
            self.cx.env.refuse_extra_fields(count, self.cx.statement.keyword).map(|()| columns)
        }))?;
        Ok(checked.into_iter().flatten().collect())
    }

    /// Checks one item of a select list. A wildcard or a nested event gives several columns.
    fn column(&mut self, column: &ast::Column) -> Check<Vec<Column>> {
        let (expr, alias) = match column {
            ast::Column::Wildcard(owner, span) => return self.wildcard(owner.as_ref(), *span),
            ast::Column::Value(expr, alias) => (expr, alias.clone()),
        };
        let name = alias.unwrap_or_else(|| Name { text: expr.to_string(), span: expr.span });
        match self.exprs.nested_columns(expr, &name)? {
            nested if nested.is_empty() => Ok(vec![Column { name, value: self.exprs.expr(expr)? }]),
            nested => Ok(nested),
        }
    }

    /// Expands `*` or `name.*` into columns. In a pattern or a join, `*` gives a column `tag.field`
    /// for each field of each tag.
    pub(crate) fn wildcard(&mut self, name: Option<&Name>, span: Span) -> Check<Vec<Column>> {
        let owners = match (name, self.exprs.scope.event) {
            (Some(name), _) => {
                let unknown = || self.exprs.scope.unknown_event(&name.text, name.span);
                let owner = self.exprs.scope.find_event(&name.text).ok_or_else(unknown)?;
                vec![(String::new(), owner)]
            }
            (None, Some((ty, _))) => vec![(String::new(), EventRef::Event(ty))],
            (None, None) if !self.exprs.scope.measures.is_empty() => {
                let OutputSpec { columns, values, .. } =
                    OutputSpec::of_fields(&self.exprs.scope.measures);
                let names = columns.into_iter().map(|column| Name { text: column.name, span });
                return Ok(names.zip(values).map(|(name, value)| Column { name, value }).collect());
            }
            (None, None) => {
                let tags =
                    self.row().tags.iter().enumerate().filter(|(_, tag)| !tag.name.is_empty());
                tags.map(|(index, tag)| (format!("{}.", tag.name), EventRef::Tag(index))).collect()
            }
        };
        let columns = |(prefix, owner): (String, _)| self.fields_of(owner, &prefix, span);
        Ok(owners.into_iter().flat_map(columns).collect())
    }

    /// A column for each field of an event, with `prefix` before each name.
    pub(crate) fn fields_of(&mut self, owner: EventRef, prefix: &str, span: Span) -> Vec<Column> {
        let fields = self.cx.fields(self.exprs.scope.type_of(&owner)).iter().enumerate();
        let column = |(slot, field): (usize, &Field)| Column {
            name: Name { text: format!("{prefix}{}", field.name), span },
            value: self.exprs.scope.read(owner.clone(), Some(slot)),
        };
        fields.map(column).collect()
    }

    /// Gives the columns the names in `insert into Type(names)`.
    pub(crate) fn rename(&self, columns: &mut [Column], insert: &ast::Insert) -> Check<()> {
        if !insert.columns.is_empty() && insert.columns.len() != columns.len() {
            let (named, selected) = (insert.columns.len(), columns.len());
            let message = format!("this names {named} columns, but {selected} are selected");
            let help = "name each selected column once";
            return self.cx.fail("arguments", insert.ty.span, message, help);
        }
        columns.iter_mut().zip(&insert.columns).for_each(|(it, name)| it.name = name.clone());
        Ok(())
    }

    /// Builds the output spec for these columns, with one result for each row. If `target`, the
    /// type to insert into, is already declared, the columns are arranged as its fields.
    pub(crate) fn output(&self, columns: Vec<Column>, target: Option<&Name>) -> Check<OutputSpec> {
        self.cx.env.refuse_duplicates("a column", columns.iter().map(|column| &column.name))?;
        let (columns, values) = match target.and_then(|name| self.cx.env.schemas.find(&name.text)) {
            Some(ty) => (self.cx.fields(ty).to_vec(), self.arrange_as_fields(columns, ty)?),
            None => columns.into_iter().map(Column::into_field).unzip(),
        };
        Ok(OutputSpec::plain(columns, values))
    }

    /// Arranges columns as the fields of a type, with defaults for the fields not selected.
    fn arrange_as_fields(&self, columns: Vec<Column>, ty: EventType) -> Check<Vec<Expr>> {
        let fields = self.cx.fields(ty);
        let table = self.cx.env.named_store(ty).and_then(|named| named.table.as_ref());
        let default = |(slot, field): (usize, &Field)| {
            let value = table.map_or(Value::Null, |it| it.default[slot].clone());
            Expr::constant(value, field.ty.clone())
        };
        let mut values: Vec<Expr> = fields.iter().enumerate().map(default).collect();
        try_all(columns.into_iter().map(|Column { name, value }| {
            let slot = self.cx.env.field_slot(ty, &name.text, name.span)?;
            let wanted = &fields[slot].ty;
            if !widens(&value.ty, wanted) {
                let field = format!("{}.{}", self.cx.env.schemas[ty].name, name.text);
                let (declared, found) = (described(wanted), described(&value.ty));
                let message = format!("`{field}` is {declared}, but this column is {found}");
                let help = format!("convert it with `cast(…, {wanted})`, or change the schema");
                return self.cx.fail("type-mismatch", name.span, message, &help);
            }
            values[slot] = value.cast(wanted);
            Ok(())
        }))?;
        Ok(values)
    }
}

impl<'a> Analyzer<'a> {
    /// Plans `insert into name`: sends the rule's results to that event type or store. Declares the
    /// type if it is new.
    pub(crate) fn insert_into(
        &mut self,
        statement: &'a Statement,
        name: &Name,
        streams: StreamSelector,
        output: &mut OutputSpec,
    ) -> Check<()> {
        let known = self.env.schemas.find(&name.text);
        let ty = known.unwrap_or_else(|| {
            self.env.schemas.add(Schema::new(&name.text, output.columns.clone()))
        });
        self.env.schemas.mark_derived(ty);
        match self.planner(statement)?.cx.insert_target(ty, name.span)? {
            InsertTarget { ty, store: None } => output.insert = Some(Insert { streams, ty }),
            store => output.write = Some(Write::Insert(store, streams)),
        }
        Ok(())
    }
}
