//! Decides how much of a query the shards can do. Anything that cannot be shown to give the same answer is left for
//! the gateway to do on gathered rows, which is always right.

mod aggregates;
mod dates;
mod tree;

use tickstack_kdb::{Kind, Symbol, Table, Value};
use tickstack_q::kernel::group;
use tickstack_q::kernel::list::{self, is_atom};
use tickstack_q::kernel::num::{boolean, integers};
use tickstack_q::sql::Clause;
use tickstack_q::{Evaluator, Expression, Query, Result};

pub(crate) use self::aggregates::{Aggregate, Aggregates};
pub(crate) use self::dates::dates_meeting;
use self::tree::{AGGREGATES, Judge, builtin_call, fby_sym, rewrite};
pub(crate) use self::tree::{Named, apply, is_by_sym_alone, mentions_only, uses_row_numbers};
use crate::request::Work;

/// A query, divided between the shards and the gateway.
pub(crate) struct Plan {
    judge: Judge,
    names: Vec<Symbol>,
    /// The constraints that the shards apply.
    pub sent: Vec<Value>,
    /// What remains, on the rows that meet those.
    pub rest: Query,
    /// Whether the rest reads `i`, and so needs every row of its dates.
    needs_numbers: bool,
}

pub(crate) enum Method {
    /// The shards send rows that give the same answer as all of them would, and the gateway runs the rest.
    Rows(Work),
    /// The shards aggregate by these keys, and the gateway combines.
    Aggregates(Vec<Value>, Aggregates),
    /// The shards run this, which treats each symbol apart. If it groups, it is the whole of the rest; if not, it is
    /// the rest's constraints.
    PerSymbol(Query),
}

/// Runs a query of the planner's own on the same table.
type Subquery<'a> = &'a dyn Fn(&mut Evaluator, &Query) -> Result<Value>;

impl Plan {
    /// Sends down the leading constraints that look at one row at a time.
    pub fn new(evaluator: &mut Evaluator, schema: &Table, query: &Query, subquery: Subquery) -> Result<Plan> {
        let mut plan = Plan::unsent(schema, query)?;
        while let Some(constraint) = plan.rest.constraints.first_mut() {
            // As on an hdb, `i` does not count the dates that are ruled out first.
            if plan.needs_numbers
                && (uses_row_numbers(constraint) || plan.judge.columns_in([&*constraint]) != [Symbol::new("date")])
            {
                break;
            }
            let Some(resolved) = plan.judge.resolve(evaluator, constraint, true)? else { break };
            // Its constant parts must not be evaluated a second time.
            *constraint = resolved.clone();
            let Some(sendable) = plan.as_row_test(evaluator, &resolved, subquery)? else { break };
            plan.sent.push(sendable);
            plan.rest.constraints.remove(0);
        }
        Ok(plan)
    }

    /// The constraints as the shards would apply them, if each looks at one row at a time and calls only pure built-ins.
    pub fn row_tests(evaluator: &mut Evaluator, schema: &Table, constraints: &[Value]) -> Result<Option<Vec<Value>>> {
        let plan = Plan::unsent(schema, &Query { constraints: constraints.into(), ..Query::default() })?;
        let tests = if plan.needs_numbers { None } else { plan.portable(evaluator, constraints)? };
        Ok(tests.filter(|tests| tests.iter().all(|test| plan.is_row_test(evaluator, test))))
    }

    /// A query that only groups by `sym`, as the shards would run it, and the columns that it reads.
    pub fn by_symbol(evaluator: &mut Evaluator, schema: &Table, query: &Query) -> Result<Option<(Query, Vec<Symbol>)>> {
        let plan = Plan::unsent(schema, query)?;
        if plan.needs_numbers || !is_by_sym_alone(query)? {
            return Ok(None);
        }
        let Some(Method::PerSymbol(query)) = plan.per_symbol(evaluator)? else { return Ok(None) };
        Ok(Some((query, plan.columns()?)))
    }

    fn unsent(schema: &Table, query: &Query) -> Result<Plan> {
        let needs_numbers = query.trees()?.iter().any(uses_row_numbers);
        let (judge, names) = (Judge::new(schema)?, schema.names().to_vec());
        Ok(Plan { judge, names, sent: Vec::new(), rest: query.clone(), needs_numbers })
    }

    fn is_row_test(&self, evaluator: &mut Evaluator, tree: &Value) -> bool {
        [boolean(true), boolean(false)].contains(tree)
            || self.judge.kind_per_row(evaluator, tree) == Some(Kind::Boolean)
    }

    /// The constraint as a test of one row at a time. An aggregate in it is worked out first, over the rows that the
    /// constraints before it keep, and its value takes its place.
    fn as_row_test(&self, evaluator: &mut Evaluator, tree: &Value, subquery: Subquery) -> Result<Option<Value>> {
        if self.is_row_test(evaluator, tree) {
            return Ok(Some(tree.clone()));
        } else if !self.judge.is_portable(tree) {
            return Ok(None);
        }
        self.judge.check_types(evaluator, tree)?;
        let sym = Value::symbol("sym");
        let mut substitute = |is_trial: bool| {
            let tree = rewrite(tree, &mut |tree| {
                let by_sym = fby_sym(tree).map(|(function, data)| Value::list([function, data]));
                let aggregate = by_sym.as_ref().unwrap_or(tree);
                let Some(mut value) = self.sample_of_aggregate(evaluator, aggregate) else { return Ok(None) };
                if !is_trial {
                    let by = if by_sym.is_some() { sym.clone() } else { list::empty() };
                    let query =
                        Query { constraints: self.sent.clone(), by, columns: aggregate.clone(), ..Query::default() };
                    value = subquery(evaluator, &query)?;
                } else if by_sym.is_some() {
                    value = Value::dict(Value::symbols([""]), list::enlist(&value))?;
                }
                Ok(Some(if by_sym.is_some() { Value::list([value, sym.clone()]) } else { Expression::quote(&value) }))
            })?;
            let tree = self.judge.resolve(evaluator, &tree, true)?;
            Ok(tree.filter(|tree| self.is_row_test(evaluator, tree)))
        };
        // The trial spares the shards when the values would be of no use.
        match substitute(true) {
            Ok(Some(_)) => substitute(false),
            _ => Ok(None),
        }
    }

    fn sample_of_aggregate(&self, evaluator: &mut Evaluator, tree: &Value) -> Option<Value> {
        let (name, args) = builtin_call(tree).filter(|(name, _)| AGGREGATES.contains(name))?;
        if name == "count" && args == [Value::symbol("i")] {
            return Some(Value::long(0));
        }
        args.iter().try_for_each(|arg| self.judge.kind_per_row(evaluator, arg).map(drop))?;
        self.judge.trial(evaluator, tree).filter(is_atom)
    }

    /// The columns that the rest of the query reads; at least one, so that rows can be counted.
    pub fn columns(&self) -> Result<Vec<Symbol>> {
        if Clause::new(&self.rest.columns)?.trees.is_empty() {
            return Ok(self.names.clone());
        }
        let used = self.columns_in(&self.rest.trees()?);
        Ok(if used.is_empty() { self.names[..1].to_vec() } else { used })
    }

    pub fn columns_in(&self, trees: &[Value]) -> Vec<Symbol> {
        self.judge.columns_in(trees)
    }

    /// The trees with their variables' values, if all can be evaluated on a shard.
    fn portable(&self, evaluator: &mut Evaluator, trees: &[Value]) -> Result<Option<Vec<Value>>> {
        let resolve =
            |tree| Ok(self.judge.resolve(evaluator, tree, false)?.filter(|tree| self.judge.is_portable(tree)));
        trees.iter().map(resolve).collect()
    }

    pub fn method(&self, evaluator: &mut Evaluator) -> Result<Method> {
        let method = match self.rest.constraints.is_empty() {
            _ if self.needs_numbers => None,
            true if self.rest.limits_rows()? && self.rest.limit.is_some() => self.limit(evaluator)?.map(Method::Rows),
            true if self.rest.limits_rows()? && self.rest.order.is_some() => None,
            true => self.reduction(evaluator)?,
            false => self.per_symbol(evaluator)?,
        };
        Ok(method.unwrap_or(Method::Rows(Work::Rows)))
    }

    fn limit(&self, evaluator: &mut Evaluator) -> Result<Option<Work>> {
        let count = match self.rest.limit.as_ref().map(integers) {
            Some(Ok(limit)) => match *limit.as_slice() {
                [count] if count > i64::MIN => count,
                [start, count] if start >= 0 && count >= 0 => start.saturating_add(count),
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        let Some(order) = &self.rest.order else { return Ok(Some(Work::Limit(count))) };
        let Some((grade @ ("iasc" | "idesc"), args)) = builtin_call(order) else { return Ok(None) };
        let Some(Ok([key])) = self.portable(evaluator, &args)?.map(<[Value; 1]>::try_from) else { return Ok(None) };
        let is_number =
            self.judge.kind_per_row(evaluator, &key).is_some_and(|kind| !matches!(kind, Kind::Symbol | Kind::Guid));
        Ok(is_number.then(|| Work::Top { count: count.abs(), key, highest: (grade == "idesc") == (count >= 0) }))
    }

    /// For a query with no constraints left, a way to send less than every row.
    fn reduction(&self, evaluator: &mut Evaluator) -> Result<Option<Method>> {
        let by = self.rest.keys()?;
        let Some(mut keys) = self.portable(evaluator, by.as_ref().map_or(&[], |by| &by.trees))? else {
            return Ok(None);
        };
        let Some(columns) = self.portable(evaluator, &Clause::new(&self.rest.columns)?.trees)? else { return Ok(None) };
        let edges = |keys, first: bool| Method::Rows(Work::Summary { keys, folds: Vec::new(), first, last: !first });
        let are_keys = |evaluator: &mut Evaluator, keys: &[Value]| {
            keys.iter().all(|key| self.judge.kind_per_row(evaluator, key).is_some_and(|kind| kind != Kind::Guid))
        };
        if !are_keys(evaluator, &keys) {
            return self.per_symbol(evaluator);
        } else if self.rest.is_distinct() {
            let keys = if columns.is_empty() { self.names.iter().map(Value::symbol).collect() } else { columns };
            return Ok(are_keys(evaluator, &keys).then(|| edges(keys, true)));
        } else if columns.is_empty() {
            return Ok(by
                .map(|_| edges(keys, false))
                .or(self.rest.is_plain_exec().then_some(Method::Rows(Work::Limit(-1)))));
        } else if let Some(aggregates) = Aggregates::of(&self.judge, evaluator, &columns)? {
            return Ok(Some(match aggregates.edges() {
                [firsts, lasts]
                    if by.is_none() && aggregates.folds.is_empty() && (firsts.is_empty() || lasts.is_empty()) =>
                {
                    Method::Rows(Work::Limit(if lasts.is_empty() { 1 } else { -1 }))
                }
                _ => Method::Aggregates(keys, aggregates),
            }));
        }
        // What reads rows only through `distinct` needs only the first row with each value.
        let mut reads_rows = false;
        for column in &columns {
            let outside = rewrite(column, &mut |tree| match builtin_call(tree) {
                Some(("distinct", args)) if are_keys(evaluator, &args) => {
                    keys.extend(args);
                    Ok(Some(Value::NULL))
                }
                _ => Ok(None),
            })?;
            reads_rows |= self.judge.reads_rows(&outside);
        }
        if reads_rows { self.per_symbol(evaluator) } else { Ok(Some(edges(keys, true))) }
    }

    fn per_symbol(&self, evaluator: &mut Evaluator) -> Result<Option<Method>> {
        if self.judge.column_kind(&Value::symbol("sym")) != Some(Kind::Symbol) {
            return Ok(None);
        }
        let Some(constraints) = self.portable(evaluator, &self.rest.constraints)? else { return Ok(None) };
        if !constraints.iter().all(|constraint| self.kind_per_symbol(evaluator, constraint) == Some(Kind::Boolean)) {
            return Ok(None);
        }
        let mut query = Query { constraints, ..Query::default() };
        if let Some(by) = self.rest.keys()?.filter(|by| by.trees.contains(&Value::symbol("sym")))
            && let Some(keys) = self.portable(evaluator, &by.trees)?
            && keys.iter().all(|key| self.kind_per_symbol(evaluator, key).is_some())
            && let Some(columns) = self.portable(evaluator, &Clause::new(&self.rest.columns)?.trees)?
            && !columns.is_empty()
        {
            let numbered = |trees: Vec<Value>, prefix: &str| {
                Value::dict(
                    Value::symbols((0..trees.len()).map(|index| format!("{prefix}{index}"))),
                    Value::list(trees),
                )
            };
            (query.by, query.columns) = (numbered(keys, "key")?, numbered(columns, "column")?);
        } else if query.constraints.is_empty() {
            return Ok(None);
        }
        Ok(Some(Method::PerSymbol(query)))
    }

    /// The kind of its items, if a portable tree gives each row one that depends only on the rows of its symbol.
    fn kind_per_symbol(&self, evaluator: &mut Evaluator, tree: &Value) -> Option<Kind> {
        // These give a vector of one type for any rows.
        const UNIFORM: &[&str] =
            &["avgs", "deltas", "differ", "fills", "maxs", "mins", "next", "prev", "rank", "ratios", "sums"];
        let per_row = rewrite(tree, &mut |tree| {
            let Some((function, data)) = fby_sym(tree) else { return Ok(None) };
            let whole = Value::list([function, data.clone()]);
            let is_known =
                builtin_call(&whole).is_some_and(|(name, _)| UNIFORM.contains(&name) || AGGREGATES.contains(&name));
            let fits = is_known && self.judge.kind_per_row(evaluator, &data).is_some();
            let sample = fits.then(|| self.judge.trial(evaluator, tree)).flatten();
            let lookup = sample.and_then(|sample| Value::dict(Value::symbols([""]), sample).ok());
            Ok(lookup.map(|lookup| Value::list([lookup, Value::symbol("sym")])))
        });
        self.judge.kind_per_row(evaluator, &per_row.ok()?)
    }

    /// Rules out rows after the last moment of an as-of join.
    pub fn until(&mut self, time: &Symbol, latest: Value) {
        self.sent.push(apply("<=", [Value::symbol(time), latest]));
    }

    /// Rules out rows whose `column` has none of these values.
    pub fn among(&mut self, column: &str, values: &Value) -> Result<()> {
        let values = Expression::quote(&group::distinct(values)?);
        self.sent.push(apply("in", [Value::symbol(column), values]));
        Ok(())
    }
}
