//! A **selector**, such as `$.tank.level`, says where in a message or its topic a value is found.
//!
//! A mapping's `each` names an array or object in the message, and each of its **elements** gives
//! one reading.

use std::fmt;

use super::topic::{Topic, TopicFilter};
use crate::cell::{Cell, Syntax};
use crate::error::{Fault, Quoted};
use crate::json::document::{self, valid_cell};
use crate::names;

#[derive(Debug)]
pub(crate) struct Selector {
    /// The selector's text in the mapping file.
    written: String,
    expr: SelectorExpr,
}

#[derive(Debug)]
enum SelectorExpr {
    /// A path from `$`, the whole message.
    InMessage(Vec<PathPart>),
    /// A path from `@`, an element of `each`.
    InElement(Vec<PathPart>),
    /// `@key`: an element's name or index.
    Key,
    /// Text with placeholders for topic segments, such as `{site}-{tank}`. The even indexes hold
    /// the literal text, and the odd ones the placeholders' names.
    Template(Vec<String>),
    Constant(Cell<'static>),
}

/// One step of a path: a member's name or an array index.
#[derive(Debug)]
enum PathPart {
    Name(String),
    Index(usize),
}

/// The message that a `$` path starts from.
#[derive(Clone, Copy)]
pub(crate) enum MessageRoot<'a> {
    /// Valid JSON with no whitespace around it.
    Json(&'a str),
    /// A table's column names, and one row.
    Row(&'a [String], &'a [Cell<'a>]),
    /// A bare value in plain text, such as `21.5`.
    Text(&'a str),
}

/// The message and element that selectors are applied to, kept for suggestions in errors.
#[derive(Clone, Copy)]
pub(crate) struct SelectorInput<'a> {
    pub(crate) message: MessageRoot<'a>,
    /// The JSON of an element of `each`.
    pub(crate) element: Option<&'a str>,
}

/// A message's topic, with the filter that matched it.
type MatchedTopic<'a> = (&'a TopicFilter, Topic<'a>);

/// One element of the array or object that a source's `each` names.
#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    /// The element's index in its array, or its name in its object.
    pub(crate) key: &'a Cell<'a>,
    pub(crate) json: &'a str,
}

impl Selector {
    /// Parses a selector. Literal text without a placeholder is accepted only if
    /// `takes_plain_text`, which is set for a source's `type`. Elsewhere it is probably a path that
    /// lacks its `$.`.
    pub(super) fn parse(value: &toml::Value, takes_plain_text: bool) -> Result<Self, String> {
        let Some(text) = value.as_str() else { return Self::constant(value) };
        if text.starts_with(['$', '@']) {
            return Self::path(text);
        }
        let parts: Vec<_> = text.split(['{', '}']).map(str::to_owned).collect();
        let braces = text.matches(['{', '}']).collect::<String>();
        if braces != "{}".repeat(parts.len() / 2) {
            return Err(format!("in {}, the braces do not pair up", Quoted(text)));
        }
        if parts.len() == 1 && !takes_plain_text {
            let text = text.escape_debug();
            return Err(format!(
                "write \"$.{text}\" for a member or a column, \"{{{text}}}\" for a segment of the \
                 topic, or {{ value = \"{text}\" }} for that text itself"
            ));
        }
        Ok(Self { written: text.to_owned(), expr: SelectorExpr::Template(parts) })
    }

    /// Parses a constant: a TOML number or boolean, or a table such as `{ value = "text" }`.
    fn constant(value: &toml::Value) -> Result<Self, String> {
        let wrapped = value.as_table().filter(|table| table.len() == 1);
        let (text, syntax) = match wrapped.and_then(|table| table.get("value")).unwrap_or(value) {
            toml::Value::String(text) => (text.clone(), Syntax::String),
            toml::Value::Integer(number) => (number.to_string(), Syntax::Number),
            toml::Value::Float(number) => (format!("{number:?}"), Syntax::Number),
            toml::Value::Boolean(truth) => (truth.to_string(), Syntax::Boolean),
            _ => return Err("expected a path such as \"$.fuel\", or { value = \"text\" }".into()),
        };
        Ok(Self { written: text.clone(), expr: SelectorExpr::Constant(Cell::new(text, syntax)) })
    }

    /// Parses a selector that starts with `$` or `@`.
    pub(super) fn path(text: &str) -> Result<Self, String> {
        let expr = match text.split_at_checked(1) {
            Some(("@", "key")) => Some(SelectorExpr::Key),
            Some(("@", rest)) => parse_path(rest).map(SelectorExpr::InElement),
            Some(("$", rest)) => parse_path(rest).map(SelectorExpr::InMessage),
            _ => None,
        };
        let expr = expr.ok_or_else(|| {
            format!("{} is not a path such as $.tank.levels[0] or $['a.b']", Quoted(text))
        })?;
        Ok(Self { written: text.to_owned(), expr })
    }

    /// Whether the selector refers to an element of `each`, and so starts with `@`.
    pub(crate) fn is_per_element(&self) -> bool {
        matches!(self.expr, SelectorExpr::InElement(_) | SelectorExpr::Key)
    }

    pub(crate) fn is_path(&self) -> bool {
        matches!(self.expr, SelectorExpr::InMessage(_) | SelectorExpr::InElement(_))
    }

    pub(super) fn is_constant(&self) -> bool {
        !self.is_path() && !self.is_per_element() && self.segments().next().is_none()
    }

    /// The names of the topic segments that the selector uses.
    pub(super) fn segments(&self) -> impl Iterator<Item = &str> {
        let parts = if let SelectorExpr::Template(parts) = &self.expr { &parts[..] } else { &[] };
        parts.iter().skip(1).step_by(2).map(String::as_str)
    }

    /// The table column that the selector names, if it is a path of one name.
    pub(crate) fn column(&self) -> Option<&str> {
        let SelectorExpr::InMessage(parts) = &self.expr else { return None };
        if let [PathPart::Name(name)] = &parts[..] { Some(name) } else { None }
    }

    /// The name at the end of the selector's path.
    pub(super) fn last_name(&self) -> Option<&str> {
        let (SelectorExpr::InMessage(parts) | SelectorExpr::InElement(parts)) = &self.expr else {
            return None;
        };
        if let Some(PathPart::Name(name)) = parts.last() { Some(name) } else { None }
    }

    /// A suffix for the error message when the selector matches nothing. It suggests the most
    /// similar path in `input`.
    #[cold]
    pub(crate) fn suggestion(&self, input: SelectorInput<'_>) -> String {
        names::suggestion(&self.alternatives(input), &self.written)
    }

    /// Whether `input` has a path that differs from the selector only by a typo.
    pub(super) fn looks_misspelt(&self, input: SelectorInput<'_>) -> bool {
        let is_near = |path: &str| {
            let mut pairs = path.split('.').zip(self.written.split('.'));
            path.split('.').count() == self.written.split('.').count()
                && pairs.all(|(a, b)| names::are_alike(a, b) || names::is_misspelling(a, b))
        };
        self.alternatives(input).iter().any(|path| is_near(path))
    }

    /// The other paths that `input` has, as candidates for a suggestion.
    fn alternatives(&self, SelectorInput { message, element }: SelectorInput<'_>) -> Vec<String> {
        let mut paths = Vec::new();
        element.into_iter().for_each(|json| add_paths("@".to_owned(), json, &mut paths));
        match message {
            MessageRoot::Json(json) => add_paths("$".to_owned(), json, &mut paths),
            MessageRoot::Row(names, _) => paths.extend(names.iter().map(|it| child_path("$", it))),
            MessageRoot::Text(_) => paths.push("$".to_owned()),
        }
        // Drop the selector's own path. Within an element of `each`, also drop the paths from the
        // message's root (`$`) into arrays, which would mostly repeat those from the element (`@`).
        paths.retain(|path| {
            *path != self.written
                && !(element.is_some() && path.starts_with('$') && path.contains("[0]"))
        });
        paths
    }

    /// Whether the path starts with an array index, as `$[0]` does. A top-level array is then one
    /// message rather than several.
    pub(crate) fn indexes_message(&self) -> bool {
        let SelectorExpr::InMessage(parts) = &self.expr else { return false };
        matches!(parts[..], [PathPart::Index(_), ..])
    }

    /// The part of a document that a `$` path leads to.
    pub(crate) fn locate<'a>(&self, json: &'a str) -> Option<&'a str> {
        if let SelectorExpr::InMessage(parts) = &self.expr { follow(parts, json) } else { None }
    }

    /// Evaluates the selector on a message. `None` if nothing matches, or if the selector refers to
    /// an element of `each`.
    pub(crate) fn in_message<'a>(
        &'a self,
        message: MessageRoot<'a>,
        topic: Option<MatchedTopic<'_>>,
    ) -> Result<Option<Cell<'a>>, Fault> {
        Ok(match (&self.expr, message) {
            (SelectorExpr::InMessage(parts), MessageRoot::Json(json)) => {
                follow(parts, json).map(valid_cell).transpose()?
            }
            (SelectorExpr::InMessage(parts), MessageRoot::Row(header, cells)) => {
                let find = |name| names::find_name(header, name);
                let column = match &parts[..] {
                    [PathPart::Name(name)] => find(name.as_str()),
                    [PathPart::Index(index)] => Some(*index),
                    // Look a longer path up as one dotted column name, which is how Parquet structs
                    // are flattened.
                    _ => self.written.strip_prefix("$.").and_then(find),
                };
                column.and_then(|at| cells.get(at)).cloned()
            }
            (SelectorExpr::InMessage(parts), MessageRoot::Text(text)) => {
                parts.is_empty().then(|| Cell::new(text, Syntax::Untyped))
            }
            (SelectorExpr::Template(parts), _) => {
                Some(Cell::new(self.fill(parts, topic)?, Syntax::Untyped))
            }
            (SelectorExpr::Constant(cell), _) => Some(cell.borrowed()),
            (SelectorExpr::InElement(_) | SelectorExpr::Key, _) => None,
        })
    }

    /// Evaluates a selector that refers to an element of `each`.
    pub(crate) fn in_element<'a>(&self, element: Element<'a>) -> Result<Option<Cell<'a>>, Fault> {
        match &self.expr {
            SelectorExpr::InElement(parts) => {
                follow(parts, element.json).map(valid_cell).transpose()
            }
            _ => Ok(Some(element.key.borrowed())),
        }
    }

    /// Joins the parts of an [`SelectorExpr::Template`], replacing each name by its topic segment.
    fn fill(&self, parts: &[String], topic: Option<MatchedTopic<'_>>) -> Result<String, Fault> {
        let mut text = parts[0].clone();
        for [name, after] in parts[1..].as_chunks().0 {
            let segment = topic.and_then(|(filter, topic)| filter.segment(name, topic));
            let no_topic = || Fault::bad_line(format!("{self} needs one of the source's topics"));
            text.extend([segment.ok_or_else(no_topic)?, after]);
        }
        Ok(text)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Quoted(&self.written).fmt(f)
    }
}

fn parse_path(mut rest: &str) -> Option<Vec<PathPart>> {
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let part;
        if let Some(after) = rest.strip_prefix('.') {
            (part, rest) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            let name = Some(part).filter(|name| !["", "*"].contains(name))?;
            parts.push(PathPart::Name(name.to_owned()));
        } else if let Some(quote) = ["'", "\""].into_iter().find(|q| rest.get(1..2) == Some(q)) {
            (part, rest) = rest.strip_prefix('[')?[1..].split_once(&format!("{quote}]"))?;
            parts.push(PathPart::Name(part.to_owned()));
        } else {
            (part, rest) = rest.strip_prefix('[')?.split_once(']')?;
            parts.push(PathPart::Index(part.parse().ok()?));
        }
    }
    Some(parts)
}

/// The path of the member `name` of the object at `path`.
fn child_path(path: &str, name: &str) -> String {
    if name.contains(['.', '[']) { format!("{path}['{name}']") } else { format!("{path}.{name}") }
}

/// Appends `path` and all paths inside the value `json`. Of an array, only the first element is
/// visited.
fn add_paths(path: String, json: &str, paths: &mut Vec<String>) {
    const MAX_PATHS: usize = 200;
    const MAX_PATH_BYTES: usize = 200;
    if paths.len() >= MAX_PATHS || path.len() > MAX_PATH_BYTES {
        return;
    }
    paths.extend((path.len() > 1).then(|| path.clone()));
    for (name, member) in document::members(json).unwrap_or_default() {
        add_paths(child_path(&path, &name), member, paths);
    }
    if let Some(first) = document::elements(json).and_then(|all| all.first().copied()) {
        add_paths(path + "[0]", first, paths);
    }
}

/// The JSON that the path leads to, if it is there.
fn follow<'a>(parts: &[PathPart], json: &'a str) -> Option<&'a str> {
    parts.iter().try_fold(json, |json, part| match part {
        PathPart::Index(index) => document::elements(json)?.get(*index).copied(),
        PathPart::Name(wanted) => {
            let members = document::members(json)?;
            let alike = || members.iter().find(|(name, _)| names::are_alike(name, wanted));
            members.iter().find(|(name, _)| name == wanted).or_else(alike).map(|member| member.1)
        }
    })
}
