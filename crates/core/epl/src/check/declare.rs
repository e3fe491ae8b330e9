//! `create schema` and `create expression`.

use portent_event::{Field, Schema, Type};

use super::types::is_type_name;
use super::{Check, Checker, all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Declaration, Name, TypeName};

impl<'a> Checker<'a> {
    pub(super) fn schema(&mut self, name: &Name, fields: &[(Name, TypeName)]) -> Check<()> {
        if self.schemas.find(&name.text).is_some() {
            return Err(self.duplicate("an event type", name));
        }
        let fields = self.declared_fields(fields, name.span)?;
        self.schemas.add(Schema::new(&name.text, fields));
        Ok(())
    }

    pub(super) fn declared_fields(
        &self,
        written: &[(Name, TypeName)],
        span: Span,
    ) -> Check<Vec<Field>> {
        self.refuse_extra_fields(written.len(), span)?;
        let is_turned = |(name, ty): &&(Name, TypeName)| {
            is_type_name(&name.text)
                && !is_type_name(&ty.name.text)
                && self.schemas.find(&ty.name.text).is_none()
        };
        if let Some((ty, TypeName { name, .. })) = written.iter().find(is_turned) {
            let error =
                Diagnostic::error("syntax", ty.span, "a field's name comes before its type");
            return Err(self.report(error.help(format!("write `{} {}`", name.text, ty.text))));
        }
        let mut count = 0;
        let fields = all(written.iter().map(|(name, ty)| {
            self.goes_on()?;
            let fields = self.flattened(name, ty)?;
            count += fields.len();
            self.refuse_extra_fields(count, span).map(|()| fields)
        }))?;
        let (names, fields): (Vec<Name>, _) = fields.into_iter().flatten().unzip();
        self.refuse_duplicates("a field", &names).map(|()| fields)
    }

    /// A nested event becomes a field `name.field` for each of its own. In an array, each is a list.
    fn flattened(&self, name: &Name, ty: &TypeName) -> Check<Vec<(Name, Field)>> {
        let Some(nested) =
            self.schemas.find(&ty.name.text).filter(|_| !is_type_name(&ty.name.text))
        else {
            return Ok(vec![(name.clone(), Field::new(&name.text, self.array_type(ty)?))]);
        };
        let flat = |field: &Field| {
            let (text, ty) = (
                format!("{}.{}", name.text, field.name),
                in_lists(field.ty.clone(), ty.dimensions),
            );
            self.refuse_deep_field(&text, &ty, name.span)?;
            Ok((Name { text: text.clone(), span: name.span }, Field::new(text, ty)))
        };
        self.schemas[nested].fields.iter().map(flat).collect()
    }

    pub(super) fn array_type(&self, ty: &TypeName) -> Check<Type> {
        Ok(in_lists(self.named_type(&ty.name)?, ty.dimensions))
    }

    /// The body is checked at each use, where its parameters have types.
    pub(super) fn declaration(&mut self, declaration: &'a Declaration) -> Check<()> {
        if self.declarations.iter().any(|known| known.name.text == declaration.name.text) {
            return Err(self.duplicate("an expression", &declaration.name));
        }
        self.declarations.push(declaration);
        Ok(())
    }
}

fn in_lists(item: Type, dimensions: usize) -> Type {
    (0..dimensions).fold(item, |item, _| Type::List(Box::new(item)))
}
