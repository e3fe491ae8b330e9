//! Where in a message one value is.

use std::fmt;

use super::filter::Filter;
use crate::cell::{Cell, Syntax};
use crate::error::{Fault, Quoted};
use crate::json::{document, valid_cell};
use crate::{Topic, names};

#[derive(Debug)]
pub(crate) struct Selector {
    written: String,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    /// From `$`, the message.
    InMessage(Vec<Step>),
    /// From `@`, an element of `each`.
    InElement(Vec<Step>),
    /// `@key`: an element's name or index.
    Key,
    /// Text, with the names of topic segments at the odd places.
    Template(Vec<String>),
    Constant(Cell<'static>),
}

#[derive(Debug)]
enum Step {
    Name(String),
    Index(usize),
}

/// What a path starts from.
#[derive(Clone, Copy)]
pub(crate) enum Node<'a> {
    /// It is valid, and has no space around it.
    Json(&'a str),
    Row(&'a [String], &'a [Cell<'a>]),
    Text(&'a str),
}

/// What selectors have been applied to.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'a> {
    pub(crate) message: Node<'a>,
    /// The JSON of an element of `each`.
    pub(crate) element: Option<&'a str>,
}

/// One element of `each`.
#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    pub(crate) key: &'a Cell<'a>,
    pub(crate) json: &'a str,
}

impl Selector {
    /// Elsewhere than in a type, plain text is more likely a path that lacks its `$.`.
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
        Ok(Self { written: text.to_owned(), kind: Kind::Template(parts) })
    }

    fn constant(value: &toml::Value) -> Result<Self, String> {
        let wrapped = value.as_table().filter(|table| table.len() == 1);
        let (text, syntax) = match wrapped.and_then(|table| table.get("value")).unwrap_or(value) {
            toml::Value::String(text) => (text.clone(), Syntax::String),
            toml::Value::Integer(number) => (number.to_string(), Syntax::Number),
            toml::Value::Float(number) => (format!("{number:?}"), Syntax::Number),
            toml::Value::Boolean(truth) => (truth.to_string(), Syntax::Boolean),
            _ => return Err("expected a path such as \"$.fuel\", or { value = \"text\" }".into()),
        };
        Ok(Self { written: text.clone(), kind: Kind::Constant(Cell::new(text, syntax)) })
    }

    pub(super) fn path(text: &str) -> Result<Self, String> {
        let kind = match text.split_at_checked(1) {
            Some(("@", "key")) => Some(Kind::Key),
            Some(("@", rest)) => steps(rest).map(Kind::InElement),
            Some(("$", rest)) => steps(rest).map(Kind::InMessage),
            _ => None,
        };
        let kind = kind.ok_or_else(|| {
            format!("{} is not a path such as $.tank.levels[0] or $['a.b']", Quoted(text))
        })?;
        Ok(Self { written: text.to_owned(), kind })
    }

    pub(crate) fn is_per_element(&self) -> bool {
        matches!(self.kind, Kind::InElement(_) | Kind::Key)
    }

    pub(crate) fn is_path(&self) -> bool {
        matches!(self.kind, Kind::InMessage(_) | Kind::InElement(_))
    }

    pub(super) fn is_constant(&self) -> bool {
        !self.is_path() && !self.is_per_element() && self.segments().next().is_none()
    }

    /// The names of the topic segments that it needs.
    pub(super) fn segments(&self) -> impl Iterator<Item = &str> {
        let parts = if let Kind::Template(parts) = &self.kind { &parts[..] } else { &[] };
        parts.iter().skip(1).step_by(2).map(String::as_str)
    }

    /// The column that it would name in a table.
    pub(crate) fn column(&self) -> Option<&str> {
        let Kind::InMessage(steps) = &self.kind else { return None };
        if let [Step::Name(name)] = &steps[..] { Some(name) } else { None }
    }

    /// The name that it ends with.
    pub(super) fn last_name(&self) -> Option<&str> {
        let (Kind::InMessage(steps) | Kind::InElement(steps)) = &self.kind else { return None };
        if let Some(Step::Name(name)) = steps.last() { Some(name) } else { None }
    }

    /// Ends a sentence about its absence from a message, with the nearest path that is there.
    #[cold]
    pub(crate) fn suggestion(&self, sample: Sample<'_>) -> String {
        names::suggestion(&self.alternatives(sample), &self.written)
    }

    /// Whether a message has a path that differs from it only by a slip of the hand.
    pub(super) fn looks_misspelt(&self, sample: Sample<'_>) -> bool {
        let leads_to_it = |path: &str| {
            let steps = path.split('.').zip(self.written.split('.'));
            path.split('.').count() == self.written.split('.').count() && { steps }
                .all(|(a, b)| names::are_alike(a, b) || names::is_misspelling(a, b))
        };
        self.alternatives(sample).iter().any(|path| leads_to_it(path))
    }

    fn alternatives(&self, Sample { message, element }: Sample<'_>) -> Vec<String> {
        let mut paths = Vec::new();
        element.into_iter().for_each(|json| add_paths("@".to_owned(), json, &mut paths));
        match message {
            Node::Json(json) => add_paths("$".to_owned(), json, &mut paths),
            Node::Row(header, _) => paths.extend(header.iter().map(|name| step("$", name))),
            Node::Text(_) => paths.push("$".to_owned()),
        }
        // Other elements of `each` are no news.
        paths.retain(|path| {
            *path != self.written
                && !(element.is_some() && path.starts_with('$') && path.contains("[0]"))
        });
        paths
    }

    /// Whether it starts with an index, so that an array is one message rather than several.
    pub(crate) fn indexes_message(&self) -> bool {
        matches!(&self.kind, Kind::InMessage(steps) if matches!(steps[..], [Step::Index(_), ..]))
    }

    /// The part of a document that a `$` path leads to.
    pub(crate) fn locate<'a>(&self, json: &'a str) -> Option<&'a str> {
        if let Kind::InMessage(steps) = &self.kind { follow(steps, json) } else { None }
    }

    /// Its value, if that is there and is the same for every element.
    pub(crate) fn in_message<'a>(
        &'a self,
        message: Node<'a>,
        topic: Option<(&Filter, Topic<'_>)>,
    ) -> Result<Option<Cell<'a>>, Fault> {
        Ok(match (&self.kind, message) {
            (Kind::InMessage(steps), Node::Json(json)) => {
                follow(steps, json).map(valid_cell).transpose()?
            }
            (Kind::InMessage(steps), Node::Row(header, cells)) => match &steps[..] {
                [Step::Name(name)] => names::find_name(header, name).map(|at| cells[at].clone()),
                [Step::Index(index)] => cells.get(*index).cloned(),
                // Parquet has a struct's members as such columns.
                _ => self
                    .written
                    .strip_prefix("$.")
                    .and_then(|path| names::find_name(header, path))
                    .map(|at| cells[at].clone()),
            },
            (Kind::InMessage(steps), Node::Text(text)) => {
                steps.is_empty().then(|| Cell::new(text, Syntax::Untyped))
            }
            (Kind::Template(parts), _) => {
                Some(Cell::new(self.fill(parts, topic)?, Syntax::Untyped))
            }
            (Kind::Constant(cell), _) => Some(Cell::new(&*cell.text, cell.syntax)),
            (Kind::InElement(_) | Kind::Key, _) => None,
        })
    }

    /// Its value, if it is one that differs from element to element.
    pub(crate) fn in_element<'a>(&self, element: Element<'a>) -> Result<Option<Cell<'a>>, Fault> {
        match &self.kind {
            Kind::InElement(steps) => follow(steps, element.json).map(valid_cell).transpose(),
            _ => Ok(Some(Cell::new(&*element.key.text, element.key.syntax))),
        }
    }

    fn fill(&self, parts: &[String], topic: Option<(&Filter, Topic<'_>)>) -> Result<String, Fault> {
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

fn steps(mut rest: &str) -> Option<Vec<Step>> {
    let mut steps = Vec::new();
    while !rest.is_empty() {
        let step;
        if let Some(after) = rest.strip_prefix('.') {
            (step, rest) = after.split_at(after.find(['.', '[']).unwrap_or(after.len()));
            steps.push(Step::Name(Some(step).filter(|name| !["", "*"].contains(name))?.to_owned()));
        } else if let Some(quote) = ["'", "\""].into_iter().find(|q| rest.get(1..2) == Some(q)) {
            (step, rest) = rest.strip_prefix('[')?[1..].split_once(&format!("{quote}]"))?;
            steps.push(Step::Name(step.to_owned()));
        } else {
            (step, rest) = rest.strip_prefix('[')?.split_once(']')?;
            steps.push(Step::Index(step.parse().ok()?));
        }
    }
    Some(steps)
}

fn step(path: &str, name: &str) -> String {
    if name.contains(['.', '[']) { format!("{path}['{name}']") } else { format!("{path}.{name}") }
}

/// Appends the paths inside a value. The first element stands for an array.
fn add_paths(path: String, json: &str, paths: &mut Vec<String>) {
    const MAX_PATHS: usize = 200;
    const MAX_PATH_BYTES: usize = 200;
    if paths.len() >= MAX_PATHS || path.len() > MAX_PATH_BYTES {
        return;
    }
    paths.extend((path.len() > 1).then(|| path.clone()));
    for (name, member) in document::members(json).unwrap_or_default() {
        add_paths(step(&path, &name), member, paths);
    }
    if let Some(first) = document::elements(json).and_then(|all| all.first().copied()) {
        add_paths(path + "[0]", first, paths);
    }
}

fn follow<'a>(steps: &[Step], json: &'a str) -> Option<&'a str> {
    steps.iter().try_fold(json, |json, step| match step {
        Step::Index(index) => document::elements(json)?.get(*index).copied(),
        Step::Name(wanted) => {
            let members = document::members(json)?;
            let alike = || members.iter().find(|(name, _)| names::are_alike(name, wanted));
            members.iter().find(|(name, _)| name == wanted).or_else(alike).map(|member| member.1)
        }
    })
}
