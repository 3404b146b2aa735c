//! What can be shown about a query's expressions: which mean the same on any shard, and which look at one row at a time.

use tickstack_kdb::{Atom, Kind, Symbol, Table, Value};
use tickstack_q::builtin::{self, name_of, op};
use tickstack_q::kernel::cast;
use tickstack_q::kernel::list::{self, is_atom};
use tickstack_q::kernel::num::{is_float, simple_kind};
use tickstack_q::sql::{call, names_in};
use tickstack_q::{Columns, Evaluator, Expression, Query, Result};

use crate::gather::nulls;

/// Each item of the result depends only on the same item of the arguments, and they fail only for their types.
const ATOMIC: &[&str] = &[
    "+",
    "-",
    "*",
    "%",
    "&",
    "|",
    "^",
    "=",
    "<",
    ">",
    "<>",
    "<=",
    ">=",
    "abs",
    "acos",
    "asin",
    "atan",
    "ceiling",
    "cos",
    "div",
    "exp",
    "floor",
    "log",
    "mod",
    "neg",
    "not",
    "null",
    "reciprocal",
    "signum",
    "sin",
    "sqrt",
    "tan",
    "xbar",
    "xexp",
    "xlog",
];
/// The same, for some shapes of argument.
const PARTLY_ATOMIC: &[&str] = &["$", "?", "enlist", "in", "like", "lower", "string", "upper", "within"];
pub(super) const AGGREGATES: &[&str] = &[
    "all", "any", "avg", "cor", "count", "cov", "dev", "first", "last", "max", "med", "min", "prd", "scov", "sdev",
    "sum", "svar", "var", "wavg", "wsum",
];
/// They read nothing but their arguments, and change nothing.
const OTHER_PURE: &[&str] = &[
    "#", ",", "_", "asc", "avgs", "deltas", "desc", "differ", "distinct", "ema", "fby", "fills", "iasc", "idesc",
    "mavg", "maxs", "mcount", "mdev", "mins", "mmax", "mmin", "msum", "next", "prds", "prev", "rank", "ratios",
    "reverse", "sublist", "sums", "where", "xprev", "xrank",
];

/// Leaves room in a message for the request that holds a tree.
const MAX_DEPTH: usize = 40;

pub(crate) fn apply(name: &str, args: impl IntoIterator<Item = Value>) -> Value {
    Value::list(builtin::function(name).into_iter().chain(args))
}

/// The name of the built-in function that a tree applies, and its arguments.
pub(super) fn builtin_call(tree: &Value) -> Option<(&'static str, Vec<Value>)> {
    call(tree).and_then(|(function, args)| Some((name_of(&function)?, args)))
}

/// The value of a tree that is a constant.
pub(super) fn constant(tree: &Value) -> Option<Value> {
    let is_quoted = tree.count() == 1 && (matches!(tree, Value::List(_)) || tree.type_code() == Kind::Symbol as i8);
    match tree {
        _ if is_quoted => tree.item(0),
        _ => (tree.as_symbol().is_none() && call(tree).is_none()).then(|| tree.clone()),
    }
}

/// The function and data of `(function;data) fby sym`.
pub(super) fn fby_sym(tree: &Value) -> Option<(Value, Value)> {
    let ("fby", args) = builtin_call(tree)? else { return None };
    let ("enlist", pair) = builtin_call(args.first()?)? else { return None };
    let [function, data] = pair.try_into().ok()?;
    (args[1..] == [Value::symbol("sym")]).then_some((function, data))
}

pub(super) fn is_pure(function: &Value) -> bool {
    let lists = [ATOMIC, PARTLY_ATOMIC, AGGREGATES, OTHER_PURE];
    name_of(function).is_some_and(|name| lists.iter().any(|names| names.contains(&name)))
}

/// Rebuilds a tree with each outermost part for which `change` gives something replaced by that.
pub(super) fn rewrite(tree: &Value, change: &mut dyn FnMut(&Value) -> Result<Option<Value>>) -> Result<Value> {
    match (change(tree)?, call(tree)) {
        (Some(changed), _) => Ok(changed),
        (None, Some((function, args))) => {
            let args = args.iter().map(|arg| rewrite(arg, change)).collect::<Result<Vec<_>>>()?;
            Ok(Value::list([function].into_iter().chain(args)))
        }
        (None, None) => Ok(tree.clone()),
    }
}

pub(crate) fn mentions_only(tree: &Value, column: &str) -> bool {
    let mut only = true;
    names_in(tree, &mut |name| only &= name == column.as_bytes());
    only
}

/// Whether the query needs only each symbol's own rows in order, and not the order among symbols.
pub(crate) fn is_by_sym_alone(query: &Query) -> Result<bool> {
    Ok(query.constraints.is_empty() && query.keys()?.is_some_and(|keys| keys.trees == [Value::symbol("sym")]))
}

/// Whether a tree reads row numbers. Counting them is the same anywhere.
pub(crate) fn uses_row_numbers(tree: &Value) -> bool {
    let is_i = |tree: &Value| *tree == Value::symbol("i");
    match (builtin_call(tree), call(tree)) {
        (Some(("count", args)), _) if args.iter().all(is_i) => false,
        (Some(("fby", args)), _)
            if let Some(("enlist", pair)) = builtin_call(&args[0])
                && let [function, data] = &pair[..]
                && name_of(function) == Some("count")
                && is_i(data) =>
        {
            args[1..].iter().any(uses_row_numbers)
        }
        (_, Some(_)) => tree.items().any(|part| uses_row_numbers(&part)),
        _ => tree.as_symbol().is_some_and(|name| **name == *b"i" || name.starts_with(b"i.")),
    }
}

pub(crate) struct Named<'a>(pub &'a Table);

impl Columns for Named<'_> {
    fn column(&self, name: &[u8]) -> Option<Result<Value>> {
        self.0.column(name).cloned().map(Ok)
    }
}

/// Judges trees by trying them on a table's types.
pub(super) struct Judge {
    empty: Table,
    /// One row, of nulls.
    sample: Table,
}

impl Judge {
    pub fn new(schema: &Table) -> Result<Judge> {
        let sample = schema.columns().iter().map(|column| nulls(column, 1)).collect::<Result<Vec<_>>>()?;
        Ok(Judge { empty: schema.clone(), sample: Table::new(schema.names().clone(), sample)? })
    }

    /// The table's columns that any of `trees` reads, in the table's order.
    pub fn columns_in<'a>(&self, trees: impl IntoIterator<Item = &'a Value>) -> Vec<Symbol> {
        let mut used = vec![false; self.empty.names().len()];
        for tree in trees {
            names_in(tree, &mut |name| {
                self.empty.names().iter().zip(&mut used).for_each(|(known, used)| *used |= **known == *name);
            });
        }
        self.empty.names().iter().zip(used).filter(|(_, used)| *used).map(|(name, _)| name.clone()).collect()
    }

    pub fn reads_rows(&self, tree: &Value) -> bool {
        let mut reads = false;
        names_in(tree, &mut |name| reads |= name == b"i" || self.empty.column(name).is_some());
        reads
    }

    /// Whether whatever touches a column is a pure built-in, or a variable that may be a dictionary. If not `once`,
    /// the rest must be too, since a query may evaluate it many times.
    fn is_transparent(&self, tree: &Value, once: bool) -> bool {
        match call(tree) {
            _ if once && !self.reads_rows(tree) => true,
            Some((function, args)) => {
                let is_lookup = matches!(function, Value::Dict(_)) || function.as_symbol().is_some();
                let is_safe = match name_of(&function) {
                    // With two arguments it may roll dice, and with more than three it is a query.
                    Some("?") => args.len() == 3,
                    Some(_) => is_pure(&function),
                    None => is_lookup && !self.reads_rows(&function) && args == [Value::symbol("sym")],
                };
                is_safe && args.iter().all(|arg| self.is_transparent(arg, once))
            }
            None => true,
        }
    }

    /// The tree with every part that reads no column replaced by its value, if that is safe.
    pub fn resolve(&self, evaluator: &mut Evaluator, tree: &Value, once: bool) -> Result<Option<Value>> {
        if self.is_transparent(tree, once) { self.with_values(evaluator, tree).map(Some) } else { Ok(None) }
    }

    fn with_values(&self, evaluator: &mut Evaluator, tree: &Value) -> Result<Value> {
        if !self.reads_rows(tree) {
            return Ok(Expression::quote(&evaluator.evaluate(&Expression::from_tree(tree)?, &())?));
        } else if call(tree).is_some() {
            // From the right, as q goes.
            let mut parts =
                list::items(tree).rev().map(|part| self.with_values(evaluator, &part)).collect::<Result<Vec<_>>>()?;
            parts.reverse();
            return Ok(Value::list(parts));
        }
        let dotted = tree.as_symbol().map_or_else(Vec::new, |name| name.split(|&byte| byte == b'.').collect());
        Ok(match dotted[..] {
            [column, field] if !field.is_empty() && cast::is_cast(field) => {
                let cast = Value::list([op::CAST, Expression::quote(&Value::symbol(field)), Value::symbol(column)]);
                if self.try_on(evaluator, &cast, &self.sample).is_ok() { cast } else { tree.clone() }
            }
            _ => tree.clone(),
        })
    }

    /// Whether a resolved tree gives the same on a shard as here, given the same rows.
    pub fn is_portable(&self, tree: &Value) -> bool {
        let is_portable = |tree: &Value| match (call(tree), constant(tree)) {
            (Some((function, args)), _) => {
                let fits = match name_of(&function) {
                    Some("$") => constant(&args[0]).is_some_and(|target| is_cast(&target)),
                    // How floats print is a setting of the session.
                    Some("string") => args.iter().all(|arg| self.column_kind(arg).is_some_and(|kind| !is_float(kind))),
                    Some(_) => is_pure(&function),
                    None => is_lookup(&function),
                };
                fits && args.iter().all(|arg| self.is_portable(arg))
            }
            (_, Some(function @ Value::Function(_))) => {
                name_of(&function).is_some_and(|name| AGGREGATES.contains(&name) || OTHER_PURE.contains(&name))
            }
            (_, Some(value)) => {
                simple_kind(&value).is_some() || value.is_list() && value.items().all(|item| item.as_atom().is_some())
            }
            _ => tree.as_symbol().is_some_and(|name| **name == *b"i" || self.empty.column(name).is_some()),
        };
        tree.extent().depth < MAX_DEPTH && is_portable(tree)
    }

    pub fn column_kind(&self, tree: &Value) -> Option<Kind> {
        simple_kind(self.empty.column(tree.as_symbol()?)?)
    }

    fn try_on(&self, evaluator: &mut Evaluator, tree: &Value, rows: &Table) -> Result<Value> {
        evaluator.evaluate(&Expression::from_tree(tree)?, &Named(rows))
    }

    /// What a portable tree gives on one row, if it works both on that and on none.
    pub fn trial(&self, evaluator: &mut Evaluator, tree: &Value) -> Option<Value> {
        let expression = Expression::from_tree(tree).ok()?;
        evaluator.evaluate(&expression, &Named(&self.empty)).ok()?;
        evaluator.evaluate(&expression, &Named(&self.sample)).ok()
    }

    /// Fails as a portable tree must for its types, whatever the rows, so that none are fetched for it.
    pub fn check_types(&self, evaluator: &mut Evaluator, tree: &Value) -> Result<()> {
        let is_plain = |arg: &Value| self.column_kind(arg).is_some() || constant(arg).is_some();
        match builtin_call(tree) {
            Some((name, args)) if ATOMIC.contains(&name) && args.iter().all(is_plain) => {
                match self.try_on(evaluator, tree, &self.empty) {
                    Err(error) if error.word() == "type" => Err(error),
                    _ => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    /// What a portable tree gives on one row, if it reads columns and gives each row an item that depends on no other.
    pub fn per_row(&self, evaluator: &mut Evaluator, tree: &Value) -> Option<Value> {
        let Some((function, args)) = call(tree) else { return self.sample.column(tree.as_symbol()?).cloned() };
        let is_scalar = |arg: &Value| constant(arg).is_some_and(|value| value.as_atom().is_some());
        let is_flat = |arg: &Value| constant(arg).is_some_and(|value| simple_kind(&value).is_some());
        let mut vector = |arg: &Value| self.per_row(evaluator, arg).is_some_and(|value| value.as_vector().is_some());
        let fits = match (name_of(&function), &args[..]) {
            (Some(name), _) if ATOMIC.contains(&name) => args.iter().all(|arg| is_scalar(arg) || vector(arg)),
            (Some("?"), [flags, x, y]) => vector(flags) && [x, y].into_iter().all(|arg| is_scalar(arg) || vector(arg)),
            (Some("in"), [x, among]) => vector(x) && is_flat(among),
            (Some("within"), [x, bounds]) => match (constant(bounds), builtin_call(bounds)) {
                (Some(bounds), _) => vector(x) && bounds.is_list() && bounds.items().all(|bound| is_atom(&bound)),
                (_, Some(("enlist", bounds))) => vector(x) && bounds.iter().all(|arg| is_scalar(arg) || vector(arg)),
                _ => false,
            },
            (Some("like"), [x, pattern]) => is_flat(pattern) && self.per_row(evaluator, x).is_some(),
            (Some("$"), [_, x]) | (Some("lower" | "upper" | "string"), [x]) => self.per_row(evaluator, x).is_some(),
            (None, [key]) => is_lookup(&function) && *key == Value::symbol("sym"),
            _ => false,
        };
        fits.then(|| self.trial(evaluator, tree)).flatten().filter(|value| value.is_list() && value.count() == 1)
    }

    /// The kind of the items, if [`Judge::per_row`] gives a vector.
    pub fn kind_per_row(&self, evaluator: &mut Evaluator, tree: &Value) -> Option<Kind> {
        self.is_portable(tree).then(|| self.per_row(evaluator, tree)).flatten().as_ref().and_then(simple_kind)
    }
}

fn is_cast(target: &Value) -> bool {
    match target {
        Value::Atom(Atom::Symbol(name)) => cast::is_cast(name),
        _ => matches!(target, Value::Atom(Atom::Char(_) | Atom::Short(_))),
    }
}

/// Whether a value is a plain dictionary from symbols to atoms of one type.
fn is_lookup(value: &Value) -> bool {
    matches!(value, Value::Dict(dict)
        if !dict.is_sorted() && dict.keys().type_code() == Kind::Symbol as i8 && dict.values().as_vector().is_some())
}

/// Whether a tree over aggregates can be evaluated for all groups at once.
pub(super) fn is_atomic(tree: &Value) -> bool {
    match builtin_call(tree) {
        Some((name, args)) => ATOMIC.contains(&name) && args.iter().all(is_atomic),
        None => tree.as_symbol().is_some() || constant(tree).is_some_and(|value| value.as_atom().is_some()),
    }
}
