//! The words of the language, taken from the tables that analysis uses.

use portent_plan::{CallForm, Function};

use crate::analyze::expr::{aggregate, call};
use crate::analyze::source::window;
use crate::analyze::{annotation, types};
use crate::syntax::keywords;

/// A word of the language, for an editor to offer as a completion.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Word {
    /// The word as it is written.
    pub text: &'static str,
    /// What kind of word this is, which decides where an editor offers it.
    pub kind: WordKind,
    /// The word's arguments in parentheses, or an example of them. May be empty.
    pub arguments: String,
}

/// The kinds of [`Word`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WordKind {
    /// A keyword, a type or a unit of time.
    Keyword,
    /// A function or an aggregate.
    Function,
    /// A function that is written after `Math.`
    Math,
    /// A method, which is written after a value and a dot.
    Method,
    /// A data window, which is written after `#`.
    Window,
    /// An annotation, which is written after `@`.
    Annotation,
}

/// Every keyword, function, window and annotation.
pub fn vocabulary() -> Vec<Word> {
    let bare = |kind| move |text| Word { text, kind, arguments: String::new() };
    let mut words = Vec::from_iter(keywords().chain(types::names()).map(bare(WordKind::Keyword)));
    words.extend(aggregate::names().chain(call::special_names()).map(bare(WordKind::Function)));
    words.extend(annotation::KNOWN.map(bare(WordKind::Annotation)));
    for (text, example) in window::examples() {
        words.push(Word { text, kind: WordKind::Window, arguments: format!("({example})") });
    }
    let forms = [
        (CallForm::Plain, WordKind::Function),
        (CallForm::Math, WordKind::Math),
        (CallForm::Method, WordKind::Method),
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
