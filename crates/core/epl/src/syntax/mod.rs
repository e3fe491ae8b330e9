//! Parses EPL source text into a syntax tree. This module knows nothing about schemas or types.

pub(crate) mod ast;
mod lexer;
mod parser;
mod print;
mod quote;

pub use parser::is_plain_name;
pub(crate) use parser::{MAX_DEPTH, Parsed, keywords, parse, parse_period};
pub(crate) use quote::{quote, shortened};
