//! Parses expressions, by precedence climbing.

use portent_event::{Type, Value};
use portent_plan::{Arithmetic, Bitwise, Bounds, Comparison};

use super::{Parse, Parser};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Call, Expr, ExprKind, InfixOp, Name, Select, Test, TimeUnit};
use crate::syntax::lexer::TokenKind;
use crate::syntax::print::{EQUALITY, NOT, RELATION};

const OPERATORS: [(&str, InfixOp); 18] = [
    ("or", InfixOp::Or),
    ("and", InfixOp::And),
    ("&", InfixOp::Bitwise(Bitwise::And)),
    ("|", InfixOp::Bitwise(Bitwise::Or)),
    ("^", InfixOp::Bitwise(Bitwise::Xor)),
    ("=", InfixOp::Compare(Comparison::Equal)),
    ("!=", InfixOp::Compare(Comparison::NotEqual)),
    ("<>", InfixOp::Compare(Comparison::NotEqual)),
    ("<", InfixOp::Compare(Comparison::Less)),
    ("<=", InfixOp::Compare(Comparison::LessOrEqual)),
    (">", InfixOp::Compare(Comparison::Greater)),
    (">=", InfixOp::Compare(Comparison::GreaterOrEqual)),
    ("||", InfixOp::Concat),
    ("+", InfixOp::Arithmetic(Arithmetic::Add)),
    ("-", InfixOp::Arithmetic(Arithmetic::Subtract)),
    ("*", InfixOp::Arithmetic(Arithmetic::Multiply)),
    ("/", InfixOp::Arithmetic(Arithmetic::Divide)),
    ("%", InfixOp::Arithmetic(Arithmetic::Remainder)),
];

/// For each unit of time: its spellings, the full one first, and its length in milliseconds.
pub(super) const UNITS: [(&[&str], i64); 6] = [
    (&["milliseconds", "millisecond", "msec"], 1),
    (&["seconds", "second", "sec"], 1_000),
    (&["minutes", "minute", "min"], 60_000),
    (&["hours", "hour"], 3_600_000),
    (&["days", "day"], 86_400_000),
    (&["weeks", "week"], 604_800_000),
];

/// A subquery counts as this many levels towards the limit on nesting depth.
const SUBQUERY_LEVELS: usize = 20;

/// The keywords of the predicates that are written after an operand, as in `x like 'a%'`.
const PREDICATE_KEYWORDS: [&str; 4] = ["in", "between", "like", "regexp"];

impl Parser<'_> {
    pub(super) fn expr(&mut self) -> Parse<Expr> {
        self.expr_above(0)
    }

    /// Builds an expression node that spans from `start` to the last consumed token.
    fn expr_since(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: self.span_since(start) }
    }

    /// Parses an expression whose operators all have a higher precedence than `level`.
    fn expr_above(&mut self, level: u8) -> Parse<Expr> {
        self.nested(|p| {
            let start = p.peek().span;
            let mut left = if p.eat("not") {
                let operand = Box::new(p.expr_above(NOT)?);
                p.expr_since(start, ExprKind::Not(operand))
            } else {
                p.unary()?
            };
            loop {
                let at_predicate =
                    PREDICATE_KEYWORDS.iter().any(|test| p.at(test) || p.at_all(&["not", test]));
                let kind = match p.operator() {
                    Some(operator) if operator.precedence() > level => {
                        p.operation(left, operator)?
                    }
                    None if at_predicate && RELATION > level => p.test(left)?,
                    None if EQUALITY > level && p.eat("is") => {
                        let (negated, other) = (p.eat("not"), p.expr_above(EQUALITY)?);
                        ExprKind::Test { test: Test::Is, negated, operands: vec![left, other] }
                    }
                    _ => return Ok(left),
                };
                left = p.expr_since(start, kind);
                p.deepen()?;
            }
        })
    }

    /// The binary operator that comes next, if any. It is not consumed.
    fn operator(&self) -> Option<InfixOp> {
        OPERATORS.iter().find(|(symbol, _)| self.at(symbol)).map(|(_, operator)| *operator)
    }

    /// Parses `operator` and the operands that follow `left`.
    fn operation(&mut self, left: Expr, operator: InfixOp) -> Parse<ExprKind> {
        let associative = !matches!(operator, InfixOp::Compare(_) | InfixOp::Arithmetic(_));
        let mut operands = vec![left];
        while operands.len() == 1 || (associative && self.operator() == Some(operator)) {
            self.bump();
            if let InfixOp::Compare(comparison) = operator
                && self.at_any(&["any", "some", "all"])
                && self.ahead(1).is("(")
            {
                let test = Test::Quantified { comparison, is_any: !self.at("all") };
                self.bump();
                operands.extend(self.enclosed(["(", ")"], Self::candidates)?);
                return Ok(ExprKind::Test { test, negated: false, operands });
            }
            operands.push(self.expr_above(operator.precedence())?);
        }
        if let (InfixOp::Bitwise(_), Some(InfixOp::Bitwise(_))) = (operator, self.operator()) {
            let message = "`&`, `|` and `^` cannot be mixed without parentheses";
            return Err(Diagnostic::error("syntax", self.peek().span, message)
                .help("put the part that comes first in parentheses"));
        }
        Ok(ExprKind::Operator(operator, operands))
    }

    /// Parses `[not] in`, `between`, `like` or `regexp` after `subject`.
    fn test(&mut self, subject: Expr) -> Parse<ExprKind> {
        let negated = self.eat("not");
        let mut operands = vec![subject];
        let test = if self.eat("in") {
            self.list_or_range(&mut operands)?
        } else if self.eat("between") {
            operands.push(self.expr_above(RELATION)?);
            self.expect("and")?;
            operands.push(self.expr_above(RELATION)?);
            Test::Between
        } else if self.eat("like") {
            operands.push(self.expr_above(RELATION)?);
            operands.extend(self.after("escape", Self::unary)?);
            Test::Like
        } else {
            self.expect("regexp")?;
            operands.push(self.expr_above(RELATION)?);
            Test::Regexp
        };
        Ok(ExprKind::Test { test, negated, operands })
    }

    /// Parses a list such as `(1, 2, 3)` or a range such as `[40:80)`, and appends its values to
    /// `operands`.
    fn list_or_range(&mut self, operands: &mut Vec<Expr>) -> Parse<Test> {
        let includes_low = self.eat("[");
        if !includes_low {
            self.expect("(")?;
        }
        operands.extend(self.candidates()?);
        let high = if operands.len() == 2 { self.after(":", Self::expr)? } else { None };
        let includes_high = self.eat("]");
        if !includes_high {
            self.expect(")")?;
        }
        let Some(high) = high else { return Ok(Test::In) };
        operands.push(high);
        Ok(Test::Range(Bounds { includes_low, includes_high }))
    }

    /// Parses the values that `in`, `any` or `all` compares with: a subquery, or comma-separated
    /// expressions.
    fn candidates(&mut self) -> Parse<Vec<Expr>> {
        if !self.at("select") {
            return self.separated(",", Self::expr);
        }
        let (start, select) = (self.peek().span, self.subquery()?);
        Ok(vec![self.expr_since(start, ExprKind::Subquery(select))])
    }

    fn subquery(&mut self) -> Parse<Box<Select>> {
        self.nested(|p| {
            // Add extra nesting levels, since a subquery takes far more stack than an operator.
            (0..SUBQUERY_LEVELS).try_for_each(|_| p.deepen())?;
            p.expect("select")?;
            p.select(None)
        })
    }

    /// Parses an operand with its optional minus sign, or a period such as `1 min 30 sec`.
    pub(super) fn unary(&mut self) -> Parse<Expr> {
        let start = self.peek().span;
        let signed_number = self.ahead(1).is_number();
        if !signed_number && self.eat("-") {
            let operand = Box::new(self.nested(Self::unary)?);
            return Ok(self.expr_since(start, ExprKind::Negate(operand)));
        }
        let amount = self.nested(Self::postfix)?;
        let Some(unit) = self.unit()? else { return Ok(amount) };
        let mut parts = vec![(amount, unit)];
        while self.peek().is_number() {
            let amount = self.primary()?;
            parts.push((amount, self.unit()?.ok_or_else(|| self.expected("a unit of time"))?));
        }
        Ok(self.expr_since(start, ExprKind::Period(parts)))
    }

    /// Consumes a unit of time, if one comes next.
    fn unit(&mut self) -> Parse<Option<TimeUnit>> {
        if let Some((names, length_ms)) = UNITS.iter().find(|(names, _)| self.at_any(names)) {
            self.bump();
            return Ok(Some(TimeUnit { name: names[0], length_ms: *length_ms }));
        }
        if self.tokens[self.position - 1].is_number() {
            self.refuse(&["month", "months", "year", "years"].map(|w| (w, "months and years")))?;
            self.refuse(&["usec", "microsecond", "microseconds"].map(|w| (w, "microseconds")))?;
            if self.at_any(&["ms", "s", "secs", "m", "mins", "h", "hr", "hrs", "d"]) {
                let help = "write `msec`, `sec`, `min`, `hours`, `days` or `weeks`";
                return Err(self.expected("a unit of time").help(help));
            }
        }
        Ok(None)
    }

    /// Parses a value and the accesses after it: `a.b`, `a[0]`, `a.trim()`.
    fn postfix(&mut self) -> Parse<Expr> {
        let start = self.peek().span;
        let mut value = self.primary()?;
        loop {
            let kind = if self.eat(".") {
                let name = self.any_word("a field or a method")?;
                if self.at("(") {
                    self.call(Some(value), name)?
                } else {
                    ExprKind::Member(Box::new(value), name)
                }
            } else if self.at("[") {
                let keys = self.enclosed(["[", "]"], |p| p.separated(",", Self::expr))?;
                ExprKind::Index(Box::new(value), keys)
            } else if self.at("?") && self.peek().span.start == value.span.end {
                return Err(Diagnostic::unsupported(self.peek().span, "dynamic properties"));
            } else {
                return Ok(value);
            };
            value = self.expr_since(start, kind);
            self.deepen()?;
        }
    }

    /// Parses a basic operand: a literal, name, call, array, subquery, `case`, `cast` or
    /// parenthesised expression.
    fn primary(&mut self) -> Parse<Expr> {
        let start = self.peek().span;
        self.refuse(&[("?", "substitution parameters")])?;
        if self.at("new") && (self.ahead(1).is("{") || self.ahead(2).is("(")) {
            return Err(Diagnostic::unsupported(start, "`new` in an expression"));
        }
        let kind = if let Some(literal) = self.literal()? {
            literal
        } else if self.at_all(&["(", "select"]) {
            ExprKind::Subquery(self.enclosed(["(", ")"], Self::subquery)?)
        } else if self.at_all(&["exists", "(", "select"]) {
            self.bump();
            ExprKind::Exists(self.enclosed(["(", ")"], Self::subquery)?)
        } else if self.at("{") {
            ExprKind::Array(self.enclosed(["{", "}"], |p| p.separated(",", Self::expr))?)
        } else if self.at("(") {
            self.enclosed(["(", ")"], Self::expr)?.kind
        } else if self.eat("case") {
            self.case()?
        } else if self.eat_all(&["cast", "("]) {
            let value = Box::new(self.expr()?);
            if !self.eat(",") {
                self.expect("as")?;
            }
            let ty = self.scalar_type_name()?;
            self.refuse(&[(",", "`dateformat:` in a cast")])?;
            self.expect(")")?;
            ExprKind::Cast(value, ty)
        } else {
            let name = self.name("an expression")?;
            if self.at("(") { self.call(None, name)? } else { ExprKind::Name(name.text) }
        };
        Ok(self.expr_since(start, kind))
    }

    /// Whether `x =>` or `(x, y) =>` comes next.
    pub(super) fn at_lambda(&self) -> bool {
        if !self.at("(") {
            return self.ahead(1).is("=>");
        }
        let inside =
            (1..).take_while(|&n| self.ahead(n).is_word() || self.ahead(n).is(",")).count();
        self.ahead(inside + 1).is(")") && self.ahead(inside + 2).is("=>")
    }

    /// Parses a number, string, boolean or `null`, if one comes next.
    fn literal(&mut self) -> Parse<Option<ExprKind>> {
        let numeric = self.ahead(1).is_number();
        let negative = numeric && !self.eat("+") && self.eat("-");
        let (value, ty) = match self.peek().kind {
            TokenKind::Integer(digits, long) => {
                let Ok(number) = i64::try_from(if negative { -digits } else { digits }) else {
                    let span = self.peek().span;
                    return Err(Diagnostic::error("syntax", span, "this number is too large")
                        .help("add `.0` to make it a double"));
                };
                let narrow = !long && i32::try_from(number).is_ok();
                (number.into(), if narrow { Type::Int } else { Type::Long })
            }
            TokenKind::Double(number) => {
                ((if negative { -number } else { number }).into(), Type::Double)
            }
            TokenKind::Text(ref text) => (text.as_str().into(), Type::Text),
            _ if self.at_any(&["true", "false"]) => (self.at("true").into(), Type::Bool),
            _ if self.at("null") => (Value::Null, Type::Null),
            _ => return Ok(None),
        };
        self.bump();
        Ok(Some(ExprKind::Literal(value, ty)))
    }

    /// Parses the rest of a `case … end` expression, after `case`.
    fn case(&mut self) -> Parse<ExprKind> {
        let subject = if self.at("when") { None } else { Some(Box::new(self.expr()?)) };
        self.expect("when")?;
        let arms = self.separated("when", |p| {
            let when = p.expr()?;
            p.expect("then")?;
            Ok((when, p.expr()?))
        })?;
        let otherwise = self.after("else", Self::expr)?.map(Box::new);
        self.expect("end")?;
        Ok(ExprKind::Case { subject, arms, otherwise })
    }

    /// Parses the arguments of a call to `name`. For a method, `receiver` is the value before the
    /// dot.
    fn call(&mut self, receiver: Option<Expr>, name: Name) -> Parse<ExprKind> {
        let (mut distinct, mut filter) = (false, None);
        let args = self.list(|p| {
            distinct |= p.eat("distinct");
            if p.at("all") && p.ahead(1).is_word() && !p.ahead(1).is_reserved() {
                p.bump();
            }
            let start = p.peek().span;
            if receiver.is_some() && p.at_lambda() {
                return Err(Diagnostic::unsupported(start, "methods that take a lambda"));
            }
            if p.eat_all(&["filter", ":"]) {
                filter = Some(Box::new(p.expr()?));
                return Ok(None);
            }
            if p.at_all(&["group_by", ":"]) {
                return Err(Diagnostic::unsupported(start, "`group_by:` in an aggregate"));
            }
            Ok(Some(if p.eat("*") { p.expr_since(start, ExprKind::Star) } else { p.expr()? }))
        })?;
        let args = args.into_iter().flatten().collect();
        Ok(ExprKind::Call(Call { receiver: receiver.map(Box::new), name, distinct, args, filter }))
    }
}
