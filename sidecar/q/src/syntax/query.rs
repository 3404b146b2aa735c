//! Table literals and the query templates. A query becomes a call of its functional form.

use tickstack_kdb::{Function, Symbol, Value};

use super::lexer::Token;
use super::parser::Parser;
use super::{Expression, Form, too_deep};
use crate::budget::{MAX_NESTING, spend};
use crate::builtin::op;
use crate::kernel::list::{self, collect};
use crate::kernel::num::boolean;
use crate::{Error, Result};

const COMMA: Token = Token::Operator(12);
const LESS: u8 = 9;
const GREATER: u8 = 10;

/// The tokens that end an expression inside a query.
#[derive(Clone, Copy, Default)]
pub(super) struct Stops {
    comma: bool,
    by: bool,
    from: bool,
    where_: bool,
}

impl Stops {
    pub fn contains(self, token: &Token) -> bool {
        match token {
            Token::Name(name) => match &**name {
                b"by" => self.by,
                b"from" => self.from,
                b"where" => self.where_,
                _ => false,
            },
            _ => self.comma && *token == COMMA,
        }
    }
}

/// An expression, and the name given to it if any.
struct Column {
    alias: Option<Symbol>,
    expression: Expression,
}

impl From<Expression> for Column {
    fn from(expression: Expression) -> Column {
        match expression.form {
            Form::Assign(assignment) if assignment.path.is_empty() && assignment.operator == 0 => {
                Column { alias: Some(assignment.name), expression: assignment.value }
            }
            _ => Column { alias: None, expression },
        }
    }
}

/// Arithmetic takes its name from its left argument, and any other function from its last.
fn default_name(expression: &Expression) -> &[u8] {
    match &expression.form {
        Form::Name(name) if **name != *b"i" => name.rsplit(|&byte| byte == b'.').next().unwrap_or(name),
        Form::Apply(function, args) => {
            let is_arithmetic = matches!(function.as_constant(), Some(Value::Function(Function::Binary(1..=6))));
            if is_arithmetic { args.first() } else { args.last() }.map_or(b"x", default_name)
        }
        _ => b"x",
    }
}

/// The names of the columns, with a number after any default that is already taken.
fn names(columns: &[Column]) -> Result<Value> {
    let mut names: Vec<Symbol> = Vec::new();
    for column in columns {
        let stem = default_name(&column.expression);
        let mut name = column.alias.clone().unwrap_or_else(|| Symbol::new(stem));
        for suffix in 1.. {
            spend(names.len())?;
            if column.alias.is_some() || !names.contains(&name) {
                break;
            }
            name = Symbol::new([stem, suffix.to_string().as_bytes()].concat());
        }
        names.push(name);
    }
    Ok(Value::symbols(names))
}

fn tree(expression: &Expression) -> Result<Value> {
    if expression.height < MAX_NESTING { Ok(expression.to_tree()) } else { Err(too_deep()) }
}

fn trees(columns: &[Column]) -> Result<Value> {
    columns.iter().map(|column| tree(&column.expression)).collect::<Result<Vec<_>>>().map(collect)
}

/// A dictionary from names to parse trees; with `bare`, the tree alone if there is one and it has no name.
fn specification(columns: &[Column], bare: bool) -> Result<Value> {
    match columns {
        [] => Ok(list::empty()),
        [Column { alias: None, expression }] if bare => tree(expression),
        _ => Ok(Value::dict(names(columns)?, trees(columns)?)?),
    }
}

impl Parser<'_> {
    fn accept_word(&mut self, word: &str) -> bool {
        self.accept(&Token::Name(Symbol::new(word)))
    }

    /// Parses without touching the enclosing lambda: as in q, it sees no `y`, `z` or local here.
    fn unseen<T>(&mut self, stops: Stops, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = (std::mem::replace(&mut self.stops, stops), std::mem::take(&mut self.lambda));
        let parsed = parse(self);
        (self.stops, self.lambda) = outer;
        parsed
    }

    fn phrases(&mut self, stops: Stops) -> Result<Vec<Expression>> {
        self.unseen(Stops { comma: true, ..stops }, |parser| {
            let mut phrases = Vec::from_iter(parser.expression()?);
            while parser.accept(&COMMA) {
                phrases
                    .push(parser.expression()?.ok_or_else(|| parser.unexpected("an expression must follow a comma"))?);
            }
            Ok(phrases)
        })
    }

    fn columns(&mut self, stops: Stops) -> Result<Vec<Column>> {
        Ok(self.phrases(stops)?.into_iter().map(Column::from).collect())
    }

    /// `[n]`, `[>c]` or `[n;>c]`, as the last arguments of the functional form.
    fn limit(&mut self) -> Result<Vec<Expression>> {
        let (mut count, mut order) = (None, None);
        if !self.accept(&Token::Punctuation(b'[')) {
            return Ok(Vec::new());
        }
        let outer = std::mem::take(&mut self.stops);
        loop {
            if let &Token::Operator(grade @ (LESS | GREATER)) = self.peek() {
                self.advance();
                let column = self.unseen(Stops::default(), Self::expression)?;
                let column = column.ok_or_else(|| self.unexpected("a column to sort by is missing"))?;
                let by = Value::list([Value::Function(Function::Unary(grade)), tree(&column)?]);
                order = Some(Expression::constant(by, column.at));
            } else {
                count = self.expression()?;
            }
            if self.accept(&Token::Punctuation(b']')) {
                break;
            } else if !self.accept(&Token::Punctuation(b';')) {
                return Err(self.unexpected("the limit is not closed"));
            }
        }
        self.stops = outer;
        let count = count.unwrap_or_else(|| Expression::constant(Value::long(i64::MAX), None));
        Ok([count].into_iter().chain(order).collect())
    }

    /// The rest of a query that starts with `verb`.
    pub fn query(&mut self, verb: &[u8], at: usize) -> Result<Expression> {
        let (is_select, is_exec) = (verb == b"select", verb == b"exec");
        let limit = if is_select || is_exec { self.limit()? } else { Vec::new() };
        let is_distinct = is_select && self.accept_word("distinct");
        let mut columns = self.columns(Stops { by: true, from: true, ..Stops::default() })?;
        let by =
            if self.accept_word("by") { self.columns(Stops { from: true, ..Stops::default() })? } else { Vec::new() };
        if !self.accept_word("from") {
            return Err(Error::new("from", "the query names no table").at(at));
        }
        let outer = self.stops;
        self.stops.where_ = true;
        let table = self.expression()?.ok_or_else(|| self.unexpected("the query names no table"))?;
        self.stops = outer;
        let constraints =
            if self.accept_word("where") { self.phrases(Stops { where_: false, ..outer })? } else { Vec::new() };

        if is_distinct && !by.is_empty() && !columns.is_empty() {
            // With `by`, the word is only the function, applied to the first column.
            let first = columns.remove(0);
            columns.insert(
                0,
                Column { expression: Expression::call(op::DISTINCT, vec![first.expression], Some(at))?, ..first },
            );
        }
        let by = match &by[..] {
            [] if !is_exec => boolean(is_distinct),
            [Column { alias: None, expression }] if expression.as_constant() == Some(&boolean(false)) => boolean(false),
            _ => specification(&by, is_exec)?,
        };
        let columns = if verb == b"delete" { names(&columns)? } else { specification(&columns, is_exec)? };
        let constraints = collect(constraints.iter().map(tree).collect::<Result<Vec<_>>>()?);
        let clauses = [constraints, by, columns].map(|clause| Expression::constant(clause, None));
        let function = if is_select || is_exec { op::QUERY } else { op::BANG };
        Expression::call(function, [table].into_iter().chain(clauses).chain(limit).collect(), Some(at))
    }

    /// The columns up to `close`, as an expression that gives their dictionary.
    fn fields(&mut self, close: u8, at: usize) -> Result<Option<Expression>> {
        let outer = std::mem::take(&mut self.stops);
        let mut columns = Vec::new();
        loop {
            // Read here, so that a column's name does not become a local.
            let alias = match (self.peek().clone(), self.peek_at(1)) {
                (Token::Name(name), Token::Operator(0)) if crate::builtin::keyword(&name).is_none() => {
                    self.advance();
                    self.advance();
                    Some(name)
                }
                _ => None,
            };
            columns.extend(self.expression()?.map(|expression| Column { alias, expression }));
            if self.accept(&Token::Punctuation(close)) {
                break;
            } else if !self.accept(&Token::Punctuation(b';')) {
                return Err(Error::new("(", "it is not closed").at(at));
            }
        }
        self.stops = outer;
        if columns.is_empty() {
            return Ok(None);
        }
        let names = Expression::constant(names(&columns)?, None);
        let values =
            Expression::call(op::ENLIST, columns.into_iter().map(|column| column.expression).collect(), Some(at))?;
        Expression::call(op::BANG, vec![names, values], Some(at)).map(Some)
    }

    /// What follows `([`: a table, a keyed table, or with only the part in brackets, a dictionary.
    pub fn table(&mut self, at: usize) -> Result<Expression> {
        let flipped = |fields| Expression::call(op::FLIP, vec![fields], Some(at));
        match (self.fields(b']', at)?, self.fields(b')', at)?) {
            (Some(keys), Some(values)) => Expression::call(op::BANG, vec![flipped(keys)?, flipped(values)?], Some(at)),
            (None, Some(values)) => flipped(values),
            (Some(entries), None) => Ok(entries),
            (None, None) => Ok(Expression::constant(Value::dict(Value::symbols([""; 0]), list::empty())?, Some(at))),
        }
    }
}
