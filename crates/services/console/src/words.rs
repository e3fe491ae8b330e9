//! Lists the words that an editor may offer as completions.

use std::collections::BTreeMap;

use portent_plan::Program;
use portent_proto::console::v1::{Word, WordKind};

const MAX_WORDS: usize = 10_000;

/// The completions for the rule editor: EPL's keywords and built-in names, and then the names that
/// `program` declares.
pub(crate) fn words(program: Option<&Program>) -> Vec<Word> {
    let language = portent_epl::vocabulary().into_iter().map(|known| {
        let kind = match known.kind {
            portent_epl::WordKind::Function => WordKind::Function,
            portent_epl::WordKind::Math => WordKind::Math,
            portent_epl::WordKind::Method => WordKind::Method,
            portent_epl::WordKind::Window => WordKind::Window,
            portent_epl::WordKind::Annotation => WordKind::Annotation,
            _ => WordKind::Keyword,
        };
        word(known.text, kind, known.arguments)
    });
    language.chain(program.into_iter().flat_map(declared)).take(MAX_WORDS).collect()
}

/// The names of a program's rules, variables, event types and fields.
fn declared(program: &Program) -> impl Iterator<Item = Word> {
    let rules = program.reporting_rules().map(|rule| program.rule_name(rule));
    let rules = rules.map(|name| word(name, WordKind::Rule, String::new()));
    let variables = program.variables().iter().map(|variable| {
        let range = variable.tune.as_ref().map(|it| format!("{} to {}", it.start(), it.end()));
        word(&variable.name, WordKind::Variable, range.unwrap_or_default())
    });
    let schemas = || program.schemas().iter().map(|(_, schema)| schema);
    let types = schemas().map(|schema| word(&schema.name, WordKind::EventType, String::new()));
    let fields = schemas().flat_map(|schema| &schema.fields).map(|field| (&field.name, &field.ty));
    let fields = BTreeMap::from_iter(fields).into_iter();
    let fields = fields.map(|(name, ty)| word(name, WordKind::Field, ty.to_string()));
    rules.chain(variables).chain(types).chain(fields)
}

fn word(text: &str, kind: WordKind, detail: String) -> Word {
    Word { text: text.to_owned(), kind: kind.into(), detail }
}
