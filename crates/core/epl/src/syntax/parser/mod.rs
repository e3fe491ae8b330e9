//! A recursive-descent parser. After an error it resumes at the next statement.
//!
//! A method that is named after a construct, such as `statement`, parses that construct. The `at`
//! methods look at the next tokens, and the `eat` methods consume them if they match.

mod context;
mod expr;
mod hints;
mod output;
mod pattern;
mod recognize;
mod select;
mod statement;
mod store;
mod trigger;

use super::ast::{Expr, ExprKind, Name, Statement};
use super::lexer::{MAX_TOKENS, Token, TokenKind, tokenize};
use crate::diagnostic::{Diagnostic, MAX_ERRORS, Span};

/// The maximum nesting depth of expressions and patterns. It bounds the stack use of the later
/// passes, which are recursive.
pub(crate) const MAX_DEPTH: usize = 100;

/// The most statements in a file. Limited because declarations are found by linear search.
const MAX_STATEMENTS: usize = 20_000;

/// Words that end an expression or a clause, and so cannot be a name without backticks.
const RESERVED: &[&str] = &[
    "and",
    "as",
    "between",
    "case",
    "create",
    "distinct",
    "else",
    "end",
    "escape",
    "every",
    "from",
    "full",
    "group",
    "having",
    "in",
    "inner",
    "insert",
    "into",
    "is",
    "join",
    "left",
    "like",
    "limit",
    "match_recognize",
    "not",
    "on",
    "or",
    "order",
    "output",
    "regexp",
    "retain",
    "right",
    "select",
    "then",
    "unidirectional",
    "until",
    "when",
    "where",
    "while",
];

/// Words that are keywords only in certain places, and names anywhere else.
const CONTEXTUAL: &str = "action after all any asc by condition constant context cube \
    current_timestamp define delete desc events exists expression false initiated interval irstream \
    istream key matched measures merge new null offset outer partition pattern primary rollup \
    rstream schema set snapshot start table terminated true update variable within";

/// Whether a rule can write this name without backticks.
pub fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
        && !RESERVED.iter().any(|word| word.eq_ignore_ascii_case(name))
}

/// Every keyword and unit of time.
pub(crate) fn keywords() -> impl Iterator<Item = &'static str> {
    let units = expr::UNITS.into_iter().flat_map(|(names, _)| names);
    RESERVED.iter().chain(units).copied().chain(CONTEXTUAL.split(' '))
}

/// The result of parsing one construct: its syntax tree, or the first error.
type Parse<T> = Result<T, Diagnostic>;

/// A file's valid statements and its syntax errors.
#[derive(Default)]
pub(crate) struct Parsed {
    pub(crate) statements: Vec<Statement>,
    pub(crate) errors: Vec<Diagnostic>,
    /// The names that statements with syntax errors appear to declare. A use of such a name is not
    /// reported as a further error.
    pub(crate) broken_names: Vec<String>,
}

pub(crate) fn parse(source: &str) -> Parsed {
    let mut parser = Parser::new(source);
    let mut parsed = Parsed::default();
    if let [.., extra, _] = parser.tokens.get(MAX_TOKENS..).unwrap_or_default() {
        return too_many(MAX_TOKENS, "words and symbols", extra.span);
    }
    while parser.peek().kind != TokenKind::End && parsed.errors.len() < MAX_ERRORS {
        if parser.eat(";") {
            continue;
        } else if parsed.statements.len() == MAX_STATEMENTS {
            return too_many(MAX_STATEMENTS, "statements", parser.peek().span);
        }
        let start = parser.position;
        match parser.statement() {
            Ok(statement) => parsed.statements.push(statement),
            Err(error) => {
                parsed.errors.push(error);
                parsed.broken_names.extend(parser.skip_statement(start));
            }
        }
    }
    parsed
}

/// The result for a file that exceeds a size limit: one error, and no statements.
fn too_many(limit: usize, what: &str, span: Span) -> Parsed {
    let error = Diagnostic::error("limit", span, format!("a file may have {limit} {what} at most"));
    Parsed { errors: vec![error.help("split it into sets")], ..Parsed::default() }
}

/// Reads a period given as a string, such as `'30 min'`.
pub(crate) fn parse_period(text: &str) -> Option<Expr> {
    let mut parser = Parser::new(text);
    let period = parser.expr().ok().filter(|expr| matches!(expr.kind, ExprKind::Period(_)));
    period.filter(|_| parser.peek().kind == TokenKind::End)
}

struct Parser<'s> {
    tokens: Vec<Token<'s>>,
    /// The index in `tokens` of the next token.
    position: usize,
    /// The current nesting depth, limited to [`MAX_DEPTH`].
    depth: usize,
    /// The keywords and symbols that failed to match at `position`, for spelling suggestions.
    tried: Vec<&'static str>,
}

impl<'s> Parser<'s> {
    fn new(source: &'s str) -> Self {
        Self { tokens: tokenize(source), position: 0, depth: 0, tried: Vec::new() }
    }

    fn peek(&self) -> &Token<'s> {
        self.ahead(0)
    }

    /// The token `distance` places after the next one, or the end token.
    fn ahead(&self, distance: usize) -> &Token<'s> {
        &self.tokens[(self.position + distance).min(self.tokens.len() - 1)]
    }

    /// Consumes the next token, and returns its span.
    fn bump(&mut self) -> Span {
        let span = self.peek().span;
        self.position = (self.position + 1).min(self.tokens.len() - 1);
        self.tried.clear();
        span
    }

    /// The span from `start` to the end of the last consumed token.
    fn span_since(&self, start: Span) -> Span {
        start.to(self.tokens[self.position.saturating_sub(1)].span)
    }

    /// Whether these keywords or symbols come next, in any letter case.
    fn at_all(&self, texts: &[&str]) -> bool {
        texts.iter().enumerate().all(|(distance, text)| self.ahead(distance).is(text))
    }

    fn at(&self, text: &str) -> bool {
        self.peek().is(text)
    }

    fn at_any(&self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.at(text))
    }

    /// Consumes the keyword or symbol if it comes next, and returns whether it did.
    fn eat(&mut self, text: &'static str) -> bool {
        self.eat_all(&[text])
    }

    /// Consumes this sequence of keywords or symbols if it comes next. Returns whether it did.
    fn eat_all(&mut self, texts: &[&'static str]) -> bool {
        let found = self.at_all(texts);
        if found {
            texts.iter().for_each(|_| _ = self.bump());
        } else {
            self.tried.push(texts[0]);
        }
        found
    }

    /// Consumes the keyword or symbol `text`, or fails if something else comes next.
    fn expect(&mut self, text: &'static str) -> Parse<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// The syntax error "expected `wanted`, found …" at the next token.
    fn expected(&self, wanted: &str) -> Diagnostic {
        let Token { kind, text, span } = self.peek();
        let found = match kind {
            TokenKind::Invalid(reason) => return Diagnostic::error("syntax", *span, *reason),
            TokenKind::End => "the end of the file".to_owned(),
            _ => format!("`{text}`"),
        };
        let error = Diagnostic::error("syntax", *span, format!("expected {wanted}, found {found}"));
        self.hint().into_iter().fold(error, Diagnostic::help)
    }

    /// Fails with an "unsupported" error if the next token is one of the keywords in `features`,
    /// which pairs each keyword with the feature's name for the message.
    fn refuse(&self, features: &[(&str, &str)]) -> Parse<()> {
        match features.iter().find(|(keyword, _)| self.at(keyword)) {
            Some((_, feature)) => Err(Diagnostic::unsupported(self.peek().span, feature)),
            None => Ok(()),
        }
    }

    fn at_name(&self) -> bool {
        self.peek().is_word() && !self.at_any(RESERVED)
    }

    /// Parses a name that is not a reserved word. `role` describes it in error messages.
    fn name(&mut self, role: &str) -> Parse<Name> {
        if self.at_any(RESERVED) {
            let word = self.peek().text;
            let help = format!("`{word}` is a keyword; to use it as a name, put it in backticks");
            return Err(self.expected(role).or_help(help));
        }
        self.any_word(role)
    }

    /// Parses a name in a place where no keyword could stand, so that reserved words are allowed.
    fn any_word(&mut self, role: &str) -> Parse<Name> {
        if !self.peek().is_word() {
            return Err(self.expected(role));
        }
        Ok(Name { text: self.peek().text.trim_matches('`').to_owned(), span: self.bump() })
    }

    /// Parses one or more items with `separator` between them.
    fn separated<T>(
        &mut self,
        separator: &'static str,
        mut item: impl FnMut(&mut Self) -> Parse<T>,
    ) -> Parse<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Parses `inside` between an opening and a closing bracket.
    fn enclosed<T>(
        &mut self,
        [open, close]: [&'static str; 2],
        inside: impl FnOnce(&mut Self) -> Parse<T>,
    ) -> Parse<T> {
        self.expect(open)?;
        let value = inside(self)?;
        let unclosed = self.at_any(RESERVED) || self.at(";") || self.peek().kind == TokenKind::End;
        match self.expect(close) {
            Err(error) if unclosed => {
                Err(error.or_help(format!("a `{open}` before this is never closed")))
            }
            closed => closed.map(|()| value),
        }
    }

    /// Parses `(item, item, …)`, which may be empty.
    fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Parse<T>) -> Parse<Vec<T>> {
        let items = |p: &mut Self| if p.at(")") { Ok(Vec::new()) } else { p.separated(",", item) };
        self.enclosed(["(", ")"], items)
    }

    /// Like [`Self::list`], but returns an empty list if no `(` comes next.
    fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Parse<T>) -> Parse<Vec<T>> {
        if self.at("(") { self.list(item) } else { Ok(Vec::new()) }
    }

    /// If `keyword` comes next, consumes it and parses `item`. Otherwise returns `None`.
    fn after<T>(
        &mut self,
        keyword: &'static str,
        item: impl FnOnce(&mut Self) -> Parse<T>,
    ) -> Parse<Option<T>> {
        self.eat(keyword).then(|| item(self)).transpose()
    }

    /// Runs `inside` one nesting level deeper, and then restores the depth.
    fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> Parse<T>) -> Parse<T> {
        let depth = self.depth;
        let result = self.deepen().and_then(|()| inside(self));
        self.depth = depth;
        result
    }

    /// Counts one more level of nesting, and fails beyond [`MAX_DEPTH`].
    fn deepen(&mut self) -> Parse<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            let message = format!("this is nested more than {MAX_DEPTH} levels deep");
            return Err(Diagnostic::error("limit", self.peek().span, message)
                .help("split the rule in two with `insert into`"));
        }
        Ok(())
    }

    /// Moves past the faulty statement at `start`, and returns the names that it seems to declare.
    fn skip_statement(&mut self, start: usize) -> Vec<String> {
        while !self.at(";") && self.peek().kind != TokenKind::End {
            self.bump();
        }
        let declarers = ["schema", "into", "context", "expression", "new", "window", "table"];
        let tokens = &self.tokens[start..self.position];
        let named = tokens.windows(2).filter(|pair| declarers.iter().any(|word| pair[0].is(word)));
        // A variable's type may span several tokens, so its name is the last token before any `=`.
        let declares_variable = tokens.iter().any(|token| token.is("variable"));
        let variables = tokens.split(|token| token.is("=")).take(usize::from(declares_variable));
        let names = named.chain(variables).filter_map(<[Token]>::last);
        names.map(|token| token.text.trim_matches('`').to_owned()).collect()
    }
}

impl Token<'_> {
    /// Whether the token is this keyword or symbol, in any letter case.
    fn is(&self, text: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Symbol)
            && self.text.eq_ignore_ascii_case(text)
    }

    fn is_reserved(&self) -> bool {
        RESERVED.iter().any(|word| self.is(word))
    }

    fn is_number(&self) -> bool {
        matches!(self.kind, TokenKind::Integer(..) | TokenKind::Double(_))
    }

    /// Whether the token is a keyword or a name, with or without backticks.
    fn is_word(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::QuotedName)
    }
}
