//! `portent schema`: infers `create schema` statements from a file's events.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{bail, ensure};
use portent_formats::{InferredField, SchemaInferrer};

use crate::exit::Exit;
use crate::input::InputArgs;

/// The event type's name to use if the events have none, and none can be made from the file's name.
const DEFAULT_TYPE: &str = "Reading";

/// A statement that is longer than this is printed with one field per line.
const MAX_LINE_CHARS: usize = 100;

#[derive(clap::Args)]
#[command(mut_arg("events", |events| events.long(None).index(1)))]
#[command(mut_arg("catalog", |catalog| catalog.hide(true)))]
pub(crate) struct SchemaArgs {
    #[command(flatten)]
    input: InputArgs,
}

pub(crate) fn schema(SchemaArgs { input }: &SchemaArgs) -> anyhow::Result<()> {
    if input.catalog.is_some() {
        eprintln!("error: these are the file's own fields, so a catalog has no say in them");
        bail!(Exit::Usage);
    }
    let mut inferrer = SchemaInferrer::default();
    let mut input = input.clone();
    input.ignore_order();
    let summary = input.stream_readings(2, |readings| {
        inferrer.add(readings, !input.is_mapped());
        Ok(())
    })?;
    eprint!("{summary}");
    ensure!(inferrer.types().next().is_some(), "there are no events");

    let taken = inferrer.types().map(|(name, _)| name.to_lowercase()).collect();
    let mut schemas = SchemaWriter { text: String::new(), taken };
    for (name, fields) in inferrer.types() {
        let own = if name.is_empty() {
            schemas.reserve_name(&type_name_from_file(&input.events))
        } else {
            identifier(name)
        };
        schemas.declare(&own, &fields);
    }
    io::stdout().write_all(schemas.text.as_bytes())?;
    if summary.fault_count() > 0 { bail!(Exit::Fault) } else { Ok(()) }
}

/// Builds the `create schema` statements.
struct SchemaWriter {
    text: String,
    /// The type names that are in use, in lower case.
    taken: BTreeSet<String>,
}

impl SchemaWriter {
    /// Appends a type's statement, after the statements of the objects nested in it.
    fn declare(&mut self, name: &str, fields: &[InferredField]) {
        let mut declared = Vec::new();
        for InferredField { name: field, ty, lists, members, .. } in fields {
            if field.contains(|c: char| c == '`' || c.is_control()) {
                eprintln!("warning: no rule can name the field {field:?}; rename it in a mapping");
                continue;
            }
            let mut ty = ty.to_string();
            if !members.is_empty() {
                ty = self.reserve_name(&upper_camel_case(&format!("{name} {field}")));
                self.declare(&ty, members);
            }
            declared.push(format!("{} {ty}{}", identifier(field), "[]".repeat(*lists)));
        }
        let line = format!("create schema {name}({});\n", declared.join(", "));
        self.text += &match line.chars().count() > MAX_LINE_CHARS {
            true => format!("create schema {name}(\n    {}\n);\n", declared.join(",\n    ")),
            false => line,
        };
    }

    /// Reserves a type name, adding a number if it is already in use.
    fn reserve_name(&mut self, name: &str) -> String {
        let numbered = (2..).map(|number| format!("{name}{number}"));
        let mut names = [name.to_owned()].into_iter().chain(numbered);
        let free = names.find(|name| self.taken.insert(name.to_lowercase()));
        identifier(&free.expect("the numbers have no end"))
    }
}

/// Converts a name to an EPL identifier, in backticks if needed. Spaces become underscores, and the
/// result still matches the input's name.
fn identifier(name: &str) -> String {
    let name = Vec::from_iter(name.split_whitespace()).join("_");
    if portent_epl::is_plain_name(&name) { name } else { format!("`{}`", name.replace('`', "")) }
}

/// Converts to upper camel case: `fuel-log` gives `FuelLog`.
fn upper_camel_case(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).map(str::chars);
    words
        .flat_map(|mut word| word.next().into_iter().flat_map(char::to_uppercase).chain(word))
        .collect()
}

/// A type name from a file's name, up to its first dot or digit: `site-log-2024.txt` gives
/// `SiteLog`.
fn type_name_from_file(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|c: char| c == '.' || c.is_ascii_digit()).next().unwrap_or_default();
    Some(upper_camel_case(words))
        .filter(|it| it.len() > 1)
        .unwrap_or_else(|| DEFAULT_TYPE.to_owned())
}
