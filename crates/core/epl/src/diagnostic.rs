//! Errors and warnings, and how they are rendered.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Element, Group, Level, Origin, Renderer, Snippet};

/// The compiler stops after this many errors.
pub(crate) const MAX_ERRORS: usize = 200;

/// Longer messages are truncated, since a message may quote any amount of the source.
const MAX_MESSAGE_BYTES: usize = 2_000;

/// Source lines longer than this are referred to by position, and not shown.
const MAX_SHOWN_BYTES: usize = 16 << 10;

/// A range of the source, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl Span {
    /// The span from this one's start to the end of `last`.
    pub(crate) fn to(self, last: Self) -> Self {
        Self { start: self.start, end: last.end }
    }

    /// Builds the source snippet for the span. It contains only the span's own lines, since
    /// rendering takes time in proportion to the length of the text.
    fn snippet<'a>(self, path: &'a str, source: &'a str) -> Element<'a> {
        let first = source[..self.start].rfind('\n').map_or(0, |at| at + 1);
        let end = source[self.end..].find('\n').map_or(source.len(), |at| self.end + at + 1);
        let line = 1 + source[..first].matches('\n').count();
        if end - first > MAX_SHOWN_BYTES {
            let column = 1 + source[first..self.start].chars().count();
            return Origin::path(path).line(line).char_column(column).into();
        }
        let underlined = AnnotationKind::Primary.span(self.start - first..self.end - first);
        let snippet = Snippet::source(&source[first..end]).path(path).line_start(line);
        snippet.annotation(underlined).into()
    }
}

/// Whether a diagnostic is an error or a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Severity {
    /// The rules cannot run.
    Error,
    /// The rules run, but probably not as their author meant.
    Warning,
}

/// An error or a warning, with its place and, where one is known, its fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    severity: Severity,
    code: &'static str,
    message: String,
    pub(crate) span: Option<Span>,
    help: Option<String>,
}

impl Diagnostic {
    pub(crate) fn error(code: &'static str, span: Span, message: impl Into<String>) -> Self {
        Self { span: Some(span), ..Self::without_span(code, message) }
    }

    pub(crate) fn warning(code: &'static str, span: Span, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(code, span, message) }
    }

    /// An error that has no place in the source.
    pub(crate) fn without_span(code: &'static str, message: impl Into<String>) -> Self {
        let message = truncated(message.into(), MAX_MESSAGE_BYTES);
        Self { severity: Severity::Error, code, message, span: None, help: None }
    }

    /// The error for valid EPL that Portent does not support. `feature` completes the message
    /// "Portent does not support …".
    pub(crate) fn unsupported(span: Span, feature: &str) -> Self {
        Self::error("unsupported", span, format!("Portent does not support {feature}"))
    }

    /// Sets the suggested fix.
    pub(crate) fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(truncated(help.into(), MAX_MESSAGE_BYTES)), ..self }
    }

    /// Sets the suggested fix, unless there is one already.
    pub(crate) fn or_help(self, help: impl Into<String>) -> Self {
        if self.help.is_some() { self } else { self.help(help) }
    }

    /// Suggests the known name that is most like `wrong`. If none is similar, lists all known
    /// names, unless there are too many.
    pub(crate) fn suggest<'a>(self, wrong: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        /// The most known names that the suggestion lists.
        const MAX_LISTED: usize = 16;
        let known: Vec<&str> = known.into_iter().collect();
        match nearest(wrong, &known) {
            Some(name) if name.eq_ignore_ascii_case(wrong) => {
                self.help(format!("names are case-sensitive: write `{name}`"))
            }
            Some(name) => self.help(format!("did you mean `{name}`?")),
            None if (1..=MAX_LISTED).contains(&known.len()) => {
                self.help(format!("choose from `{}`", known.join("`, `")))
            }
            None => self,
        }
    }

    /// Whether this is an error, which stops the rules from running, or a warning.
    pub fn severity(&self) -> Severity {
        self.severity
    }

    /// A stable name for this kind of diagnostic, such as `unknown-field`.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The byte range of the source that the diagnostic refers to. `None` if it has no position, as
    /// for an error in the options.
    pub fn range(&self) -> Option<Range<usize>> {
        self.span.map(|span| span.start..span.end)
    }

    /// The message, the source line with the place underlined, and the fix, in ANSI colours.
    pub fn render_styled(&self, path: &str, source: &str) -> String {
        Renderer::styled().render(&[self.group(path, source)])
    }

    /// The same as [`Diagnostic::render_styled`], as plain text.
    pub fn render(&self, path: &str, source: &str) -> String {
        Renderer::plain().render(&[self.group(path, source)])
    }

    /// The title, source snippet and fix, in the form that `annotate_snippets` renders.
    fn group<'a>(&'a self, path: &'a str, source: &'a str) -> Group<'a> {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        Group::with_title(level.primary_title(&self.message).id(self.code))
            .elements(self.span.map(|span| span.snippet(path, source)))
            .elements(self.help.as_deref().map(|help| Level::HELP.message(help)))
    }
}

/// Cuts off the text after `max_bytes`, and marks the cut with an ellipsis.
pub(crate) fn truncated(text: String, max_bytes: usize) -> String {
    let kept = &text[..text.floor_char_boundary(max_bytes)];
    if kept.len() == text.len() { text } else { format!("{kept}…") }
}

/// The name in `known` that `wrong` is most likely a misspelling of.
pub(crate) fn nearest<'a>(wrong: &str, known: &[&'a str]) -> Option<&'a str> {
    /// Names longer than this many bytes are skipped, since edit distance takes quadratic time.
    const LONGEST_COMPARED: usize = 100;
    let wrong = wrong.to_lowercase();
    known
        .iter()
        .filter(|name| name.len().max(wrong.len()) <= LONGEST_COMPARED)
        .map(|name| (strsim::osa_distance(&wrong, &name.to_lowercase()), *name))
        .filter(|(distance, _)| *distance <= wrong.len() / 3)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}
