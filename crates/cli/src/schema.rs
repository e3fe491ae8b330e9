//! `portent schema`: the schemas of a file's events, as a start for a first rule.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{bail, ensure};
use portent_formats::{Survey, Surveyed};

use crate::Exit;
use crate::input::InputArgs;

/// For events that name no type, in a file whose name will not do.
const DEFAULT_TYPE: &str = "Reading";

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
    let (mut survey, mut input) = (Survey::default(), input.clone());
    input.ignore_order();
    let summary = input.stream_readings(2, |readings| {
        survey.add(readings, !input.is_mapped());
        Ok(())
    })?;
    eprint!("{summary}");
    ensure!(survey.types().next().is_some(), "there are no events");

    let taken = survey.types().map(|(name, _)| name.to_lowercase()).collect();
    let mut schemas = Schemas { text: String::new(), taken };
    for (name, fields) in survey.types() {
        let own = if name.is_empty() {
            schemas.unused(&type_of_file(&input.events))
        } else {
            spelt(name)
        };
        schemas.declare(&own, &fields);
    }
    io::stdout().write_all(schemas.text.as_bytes())?;
    if summary.faults() > 0 { bail!(Exit::Fault) } else { Ok(()) }
}

/// The statements so far.
struct Schemas {
    text: String,
    /// The types' names, in lower case.
    taken: BTreeSet<String>,
}

impl Schemas {
    /// Appends a type's statement, after those of the objects inside it.
    fn declare(&mut self, name: &str, fields: &[Surveyed]) {
        let mut declared = Vec::new();
        for Surveyed { name: field, ty, lists, members, .. } in fields {
            if field.contains(|c: char| c == '`' || c.is_control()) {
                eprintln!("warning: no rule can name the field {field:?}; rename it in a mapping");
                continue;
            }
            let mut ty = ty.to_string();
            if !members.is_empty() {
                ty = self.unused(&capitalized(&format!("{name} {field}")));
                self.declare(&ty, members);
            }
            declared.push(format!("{} {ty}{}", spelt(field), "[]".repeat(*lists)));
        }
        let line = format!("create schema {name}({});\n", declared.join(", "));
        self.text += &match line.chars().count() > MAX_LINE_CHARS {
            true => format!("create schema {name}(\n    {}\n);\n", declared.join(",\n    ")),
            false => line,
        };
    }

    /// The name, with a number after it if a type has it already.
    fn unused(&mut self, name: &str) -> String {
        let numbered = (2..).map(|number| format!("{name}{number}"));
        let mut names = [name.to_owned()].into_iter().chain(numbered);
        spelt(&names.find(|name| self.taken.insert(name.to_lowercase())).expect("they have no end"))
    }
}

/// As a rule writes the name. Spaces do not count in the input's names, so it needs none.
fn spelt(name: &str) -> String {
    let name = Vec::from_iter(name.split_whitespace()).join("_");
    if portent_epl::is_plain_name(&name) { name } else { format!("`{}`", name.replace('`', "")) }
}

/// `FuelLog`, of `fuel-log`.
fn capitalized(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).map(str::chars);
    words
        .flat_map(|mut word| word.next().into_iter().flat_map(char::to_uppercase).chain(word))
        .collect()
}

fn type_of_file(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|c: char| c == '.' || c.is_ascii_digit()).next().unwrap_or_default();
    Some(capitalized(words)).filter(|it| it.len() > 1).unwrap_or_else(|| DEFAULT_TYPE.to_owned())
}
