//! Infers a cell's value where no schema gives its type.
//!
//! Inference must be lossless, because a schema may later ask for a string. So text becomes a
//! number only if the number formats back to the same text: `7` does, but `007` and `1.10` do not.

use std::fmt::Write;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use portent_event::{Text, Value};

use super::number::{self, finite_double};
use crate::cell::{Cell, NULL_TEXTS, Syntax};
use crate::json::document::array_items;
use crate::json::scalar::{Content, Scalar};

/// The deepest nesting of arrays that becomes a list. Deeper arrays stay JSON text, which a schema
/// can still read as an array.
const MAX_LIST_DEPTH: usize = 16;

/// The lengths of the strings that are interned. Shorter ones are stored inline, and longer ones
/// seldom repeat.
const INTERNED_TEXT_BYTES: std::ops::Range<usize> = 15..128;
/// The most slots that the cache of interned strings grows to.
const MAX_INTERNED: usize = 1 << 14;

/// From this magnitude on, a double cannot represent every integer.
const MAX_EXACT_DOUBLE: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// The name of the entity whose key field holds this value. `7`, `7.0` and `"7"` are one entity.
#[inline]
pub fn entity_text(key: &Value) -> Text {
    match key {
        Value::Text(text) => text.clone(),
        Value::Int(number) => itoa::Buffer::new().format(*number).into(),
        Value::Double(number) => number.to_string().as_str().into(),
        Value::Bool(truth) => if *truth { "true" } else { "false" }.into(),
        Value::List(items) => {
            let items: Vec<_> = items.iter().map(|item| entity_text(item).to_string()).collect();
            items.join(",").as_str().into()
        }
        _ => Text::default(),
    }
}

/// Infers the values of cells, and interns their strings.
#[derive(Default)]
pub(crate) struct TypeInference {
    /// A cache of recent strings, one in each hash slot, so that a repeated address or name is not
    /// allocated again.
    texts: Vec<Text>,
    /// How many lookups in `texts` have missed. The cache grows when this reaches `texts.len()`.
    misses: usize,
    /// A reused buffer for formatting a number.
    formatted: String,
}

impl TypeInference {
    /// Converts a cell to a value of the type that it appears to have.
    #[inline]
    pub(crate) fn value(&mut self, cell: &Cell<'_>) -> Value {
        self.value_at(cell, 0)
    }

    /// The value of a JSON scalar in `line`. A number that the scanner left unparsed becomes text,
    /// so the caller should parse such numbers first.
    #[inline(always)]
    pub(crate) fn scalar(&mut self, scalar: &Scalar, line: &str) -> Value {
        match scalar.content {
            Content::Null => Value::Null,
            Content::False => false.into(),
            Content::True => true.into(),
            Content::Integer(number) => number.into(),
            Content::Double(number) => number.into(),
            Content::String | Content::OtherNumber => Value::Text(self.text(scalar.text(line))),
        }
    }

    /// The value of a cell that is nested `depth` lists deep.
    #[inline(always)]
    fn value_at(&mut self, cell: &Cell<'_>, depth: usize) -> Value {
        let text = &*cell.text;
        let typed = match cell.syntax {
            Syntax::String => None,
            Syntax::Number => json_number(text),
            Syntax::Boolean => Some((text == "true").into()),
            Syntax::Null => Some(Value::Null),
            Syntax::NotANumber => Some(f64::NAN.into()),
            Syntax::Nested => self.list(text, depth),
            Syntax::Untyped => self.infer_untyped(text),
        };
        typed.unwrap_or_else(|| Value::Text(self.text(text)))
    }

    /// Converts a string to `Text`, and interns it if its length is in [`INTERNED_TEXT_BYTES`].
    #[inline(always)]
    pub(crate) fn text(&mut self, text: &str) -> Text {
        if INTERNED_TEXT_BYTES.contains(&text.len()) { self.intern(text) } else { text.into() }
    }

    #[inline(always)]
    fn intern(&mut self, text: &str) -> Text {
        // Start with a small cache and grow it on misses, so that a short-lived decoder allocates
        // little.
        if self.misses >= self.texts.len() && self.texts.len() < MAX_INTERNED {
            self.texts.resize((self.texts.len() * 4).max(16), Text::default());
        }
        let slot = FixedState::default().hash_one(text) as usize & (self.texts.len() - 1);
        let recent = &mut self.texts[slot];
        if recent.as_bytes() != text.as_bytes() {
            *recent = text.into();
            self.misses = self.misses.saturating_add(1);
        }
        recent.clone()
    }

    /// Parses a JSON array into a list. `None` if it is no array, or is nested too deep.
    #[inline(never)]
    fn list(&mut self, json: &str, depth: usize) -> Option<Value> {
        if depth == MAX_LIST_DEPTH || !json.starts_with('[') {
            return None;
        }
        let items = array_items(json)?;
        Some(items.iter().map(|item| self.value_at(item, depth + 1)).collect::<Vec<_>>().into())
    }

    /// The null, number or boolean that the text spells exactly. `None` if it must stay text.
    #[inline(never)]
    fn infer_untyped(&mut self, text: &str) -> Option<Value> {
        if NULL_TEXTS.contains(&text) {
            return Some(Value::Null);
        }
        if let Some(number) = number::plain_integer(text) {
            return (itoa::Buffer::new().format(number) == text).then_some(number.into());
        }
        if let Some(number) = finite_double(text) {
            self.formatted.clear();
            write!(self.formatted, "{number:?}").ok()?;
            return (self.formatted == text).then_some(number.into());
        }
        text.parse::<bool>().ok().map(Value::from)
    }
}

/// The value of a JSON number. `None` if conversion would lose digits, as for a 20-digit
/// identifier, which must then stay text.
#[inline]
pub(crate) fn json_number(text: &str) -> Option<Value> {
    if let Some(number) = number::plain_integer(text).filter(|_| text != "-0") {
        return Some(number.into());
    }
    let number = finite_double(text)?;
    if number.abs() < MAX_EXACT_DOUBLE {
        return Some(number.into());
    }
    match number::scale(text, 0) {
        Some(whole) if whole.is_exact => Some(whole.value.into()),
        _ => text.contains(['.', 'e', 'E']).then_some(number.into()),
    }
}
