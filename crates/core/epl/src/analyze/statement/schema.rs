//! Checks `create schema` and `create expression`.

use portent_event::{Field, Schema, Type};

use crate::analyze::types::is_type_name;
use crate::analyze::{Analyzer, Check, try_all};
use crate::diagnostic::Span;
use crate::syntax::ast::{ExprDeclaration, Name, TypeName};

impl<'a> Analyzer<'a> {
    pub(crate) fn create_schema(&mut self, name: &Name, fields: &[(Name, TypeName)]) -> Check<()> {
        if self.env.schemas.find(&name.text).is_some() {
            return Err(self.env.report_duplicate("an event type", name));
        }
        let fields = self.declared_fields(fields, name.span)?;
        self.env.schemas.add(Schema::new(&name.text, fields));
        Ok(())
    }

    pub(crate) fn declared_fields(
        &self,
        written: &[(Name, TypeName)],
        span: Span,
    ) -> Check<Vec<Field>> {
        self.env.refuse_extra_fields(written.len(), span)?;
        let is_type_first = |(name, ty): &&(Name, TypeName)| {
            is_type_name(&name.text)
                && !is_type_name(&ty.name.text)
                && self.env.schemas.find(&ty.name.text).is_none()
        };
        if let Some((ty, TypeName { name, .. })) = written.iter().find(is_type_first) {
            let help = format!("write `{} {}`", name.text, ty.text);
            return self.env.fail("syntax", ty.span, "a field's name comes before its type", &help);
        }
        let mut count = 0;
        let fields = try_all(written.iter().map(|(name, ty)| {
            self.env.check_limits()?;
            let fields = self.flattened(name, ty)?;
            count += fields.len();
            self.env.refuse_extra_fields(count, span).map(|()| fields)
        }))?;
        let (names, fields): (Vec<Name>, _) = fields.into_iter().flatten().unzip();
        self.env.refuse_duplicates("a field", &names).map(|()| fields)
    }

    /// Flattens a field that is a nested event into a field `name.field` for each of that event's
    /// fields. In an array of events, each such field is a list.
    fn flattened(&self, name: &Name, ty: &TypeName) -> Check<Vec<(Name, Field)>> {
        let Some(nested) =
            self.env.schemas.find(&ty.name.text).filter(|_| !is_type_name(&ty.name.text))
        else {
            return Ok(vec![(name.clone(), Field::new(&name.text, self.array_type(ty)?))]);
        };
        let flat = |field: &Field| {
            let text = format!("{}.{}", name.text, field.name);
            let ty = in_lists(field.ty.clone(), ty.dimensions);
            self.env.refuse_deep_field(&text, &ty, name.span)?;
            Ok((Name { text: text.clone(), span: name.span }, Field::new(text, ty)))
        };
        self.env.schemas[nested].fields.iter().map(flat).collect()
    }

    /// Resolves a built-in type, wrapped in a list for each `[]` that follows it.
    pub(crate) fn array_type(&self, ty: &TypeName) -> Check<Type> {
        Ok(in_lists(self.env.named_type(&ty.name)?, ty.dimensions))
    }

    /// Records a declared expression. Its body is checked at each use, with the argument types.
    pub(crate) fn create_expression(&mut self, declaration: &'a ExprDeclaration) -> Check<()> {
        if self.env.declarations.iter().any(|known| known.name.text == declaration.name.text) {
            return Err(self.env.report_duplicate("an expression", &declaration.name));
        }
        self.env.declarations.push(declaration);
        Ok(())
    }
}

/// Wraps a type in `dimensions` levels of list.
fn in_lists(item: Type, dimensions: usize) -> Type {
    (0..dimensions).fold(item, |item, _| Type::List(Box::new(item)))
}
