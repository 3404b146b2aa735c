//! Keeps a join from fetching the whole of a stored table that is its right side.

use tickstack_kdb::{Symbol, Table, Value};

use super::clause::Clause;
use super::{Query, as_of, window};
use crate::builtin::{self, op};
use crate::kernel::{group, table};
use crate::syntax::Form;
use crate::{Columns, Evaluator, Expression, Result};

/// `aj` of two stored tables. Each side's query has only constraints and a choice of columns.
pub struct StoredJoin {
    pub names: Vec<Symbol>,
    pub left: (Symbol, Query),
    pub right: (Symbol, Query),
    /// What is selected from its result. It has no order or limit.
    pub then: Option<Query>,
}

/// The result of a call of `keyword`, if that is a join whose right side is written as a stored table or as a
/// `select` from one, or a `select` from such an `aj`.
pub(crate) fn join_to_stored(
    evaluator: &mut Evaluator,
    keyword: &str,
    args: &[Expression],
    columns: &dyn Columns,
) -> Result<Option<Value>> {
    match (keyword, args) {
        ("aj" | "aj0" | "ajf" | "ajf0", _) => as_of_to_stored(evaluator, (keyword, args), columns, None),
        ("?", [Expression { form: Form::Apply(function, joined), .. }, clauses @ ..])
            if function.as_constant().and_then(builtin::name_of) == Some("aj") =>
        {
            let Some(then) = constant_query(clauses)? else { return Ok(None) };
            then.check_names()?;
            as_of_to_stored(evaluator, ("aj", joined), columns, Some(then))
        }
        ("wj" | "wj1", [windows, names, left, Expression { form: Form::Apply(enlist, parts), .. }])
            if enlist.as_constant() == Some(&op::ENLIST) && parts.len() > 1 =>
        {
            let Some((name, query)) = stored_query(evaluator, &parts[0], columns)? else { return Ok(None) };
            let written = [windows, names, left].into_iter().chain(&parts[1..]).rev();
            let mut args = written.map(|arg| evaluator.evaluate(arg, columns)).collect::<Result<Vec<_>>>()?;
            args.reverse();
            let aggregates = args.split_off(3);
            let left = table::unkey(&evaluator.table_or_named(&args[2])?)?;
            let query = narrowed(query, &table::names(&args[1])?, &left, &aggregates)?;
            let right = evaluator.select_from(&Value::symbol(name), &query)?;
            args.push(Value::list([right].into_iter().chain(aggregates)));
            window::wj(evaluator, &args, keyword == "wj").map(Some)
        }
        _ => Ok(None),
    }
}

fn as_of_to_stored(
    evaluator: &mut Evaluator,
    (keyword, args): (&str, &[Expression]),
    columns: &dyn Columns,
    then: Option<Query>,
) -> Result<Option<Value>> {
    let [names, left, right] = args else { return Ok(None) };
    let Some((name, query)) = stored_query(evaluator, right, columns)? else { return Ok(None) };
    if keyword == "aj"
        && let Some(Ok(names)) = names.as_constant().map(table::names)
        && let Some(left) = stored_query(evaluator, left, columns)?
        && let join =
            (StoredJoin { names: names.to_vec(), left, right: (name.clone(), query.clone()), then: then.clone() })
        && let Some(result) = evaluator.host().join(&join, evaluator)?
    {
        return Ok(Some(result));
    }
    let left = evaluator.evaluate(left, columns)?;
    let args = [evaluator.evaluate(names, columns)?, left, Value::symbol(name)];
    let joined = as_of::aj_to_query(evaluator, keyword, &args, &query)?;
    match then {
        Some(then) => evaluator.select_from(&joined, &then).map(Some),
        None => Ok(Some(joined)),
    }
}

/// The query of a `select` that was written out, with no order or limit.
fn constant_query(clauses: &[Expression]) -> Result<Option<Query>> {
    let clauses: Option<Vec<Value>> = clauses.iter().map(|clause| clause.as_constant().cloned()).collect();
    clauses.filter(|clauses| clauses.len() == 3).map(|clauses| Query::new(&clauses)).transpose()
}

/// The table and query of an expression that only chooses rows and columns of a stored table.
fn stored_query(
    evaluator: &mut Evaluator,
    expression: &Expression,
    columns: &dyn Columns,
) -> Result<Option<(Symbol, Query)>> {
    let (source, query) = match &expression.form {
        Form::Apply(function, args) if function.as_constant() == Some(&op::QUERY) && args.len() == 4 => {
            let Some(query) = constant_query(&args[1..])? else { return Ok(None) };
            (&args[0], query)
        }
        _ => (expression, Query::default()),
    };
    let Some(name) = evaluator.stored_name(source, columns) else { return Ok(None) };
    let (schema, chosen) = (table::unkey(&evaluator.schema(&name)?)?, Clause::new(&query.columns)?);
    let is_column = |(name, tree): &(&Symbol, &Value)| tree.as_symbol() == Some(name) && schema.column(name).is_some();
    let only_chooses =
        query.by == Query::default().by && chosen.named().filter(is_column).count() == chosen.trees.len();
    Ok(only_chooses.then_some((name, query)))
}

/// Asks only for the columns that a window join reads, and for the symbols that its left side has.
fn narrowed(mut query: Query, names: &[Symbol], left: &Table, aggregates: &[Value]) -> Result<Query> {
    let offered = Clause::new(&query.columns)?.names;
    let mut needed = names.to_vec();
    for call in aggregates {
        needed.extend(window::aggregate(call)?.1);
    }
    if offered.is_some_and(|offered| needed.iter().any(|name| !offered.contains(name))) {
        return Ok(query);
    }
    for key in &names[..names.len().saturating_sub(1)] {
        let wanted = Expression::quote(&group::distinct(table::column(left, key)?)?);
        query.constraints.extend(builtin::function("in").map(|is_in| Value::list([is_in, Value::symbol(key), wanted])));
    }
    let needed = group::distinct(&Value::symbols(needed))?;
    Ok(Query { columns: Value::dict(needed.clone(), needed)?, ..query })
}
