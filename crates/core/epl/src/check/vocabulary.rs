//! The language's own words, from the tables that the checker uses.

use portent_plan::{Form, Function};

use super::{aggregate, annotation, call, types, window};
use crate::syntax::keywords;

/// Something that an editor may offer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Word {
    /// As it is written.
    pub text: &'static str,
    /// Where it may stand.
    pub kind: WordKind,
    /// Its arguments in parentheses, or an example of them. May be empty.
    pub arguments: String,
}

/// Where a word may stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WordKind {
    /// A keyword, a type or a unit of time.
    Keyword,
    /// A function or an aggregate.
    Function,
    /// After `Math.`
    Math,
    /// After a value and a dot.
    Method,
    /// After `#`.
    Window,
    /// After `@`.
    Annotation,
}

/// Every keyword, function, window and annotation.
pub fn vocabulary() -> Vec<Word> {
    let bare = |kind| move |text| Word { text, kind, arguments: String::new() };
    let mut words = Vec::from_iter(keywords().chain(types::names()).map(bare(WordKind::Keyword)));
    words.extend(aggregate::names().chain(call::special_names()).map(bare(WordKind::Function)));
    words.extend(annotation::KNOWN.map(bare(WordKind::Annotation)));
    words.extend(window::examples().map(|(text, example)| Word {
        text,
        kind: WordKind::Window,
        arguments: format!("({example})"),
    }));
    let forms = [
        (Form::Plain, WordKind::Function),
        (Form::Math, WordKind::Math),
        (Form::Method, WordKind::Method),
    ];
    for (form, kind) in forms {
        words.extend(Function::all(form).map(|function| {
            let text = function.name();
            Word { text, kind, arguments: function.usage()[text.len()..].to_owned() }
        }));
    }
    words.sort_by_key(|word| (word.kind as u8, word.text));
    words.dedup_by_key(|word| (word.kind, word.text));
    words
}
