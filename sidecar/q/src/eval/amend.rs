//! Amend, and assignment.

use tickstack_kdb::{Extent, Function, Kind, Value};

use super::names::Place;
use super::{Columns, Evaluator};
use crate::budget::{check_extent, tick};
use crate::builtin::op;
use crate::kernel::list::{self, is_atom, is_generic_null, item, items};
use crate::kernel::num::{self, simple_kind};
use crate::kernel::{amend, join, search, table};
use crate::syntax::Assignment;
use crate::{Result, fail};

/// Pairs each of `count` places with its own right argument; an atom serves them all.
fn share(y: Option<&Value>, count: usize) -> Result<impl Fn(usize) -> Option<Value>> {
    if y.is_some_and(|y| !is_atom(y) && y.count() != count) {
        return fail("length");
    }
    Ok(move |index| y.map(|y| item(y, index)))
}

impl Evaluator<'_> {
    pub(super) fn assignment(&mut self, assignment: &Assignment, columns: &dyn Columns) -> Result<Value> {
        let value = self.evaluate(&assignment.value, columns)?;
        let mut path = self.arguments(&assignment.path, columns)?;
        let operator = Value::Function(Function::Binary(assignment.operator));
        let place = self.place(&assignment.name, &mut path)?;
        if path.is_empty() && assignment.operator == 0 {
            self.put(&place, value.clone());
            return Ok(value);
        }
        let Some(mut target) = self.take(&place) else {
            if let (Place::Global(name), false) = (&place, path.is_empty()) {
                // Not a plain variable, but perhaps a namespace.
                return self.amend(&Value::symbol(name), &path, &operator, Some(&value)).map(|_| value);
            } else if !path.is_empty() {
                return Err(crate::Error::unknown(&assignment.name));
            }
            // A name with no value starts as the operator's identity.
            let identity =
                if operator == op::JOIN { list::empty() } else { num::boolean(matches!(assignment.operator, 3..=5)) };
            let start = self.apply(&operator, &[identity, value])?;
            self.put(&place, start.clone());
            return Ok(start);
        };
        // The variable gave up its value so that it changes in place, and gets it back even after an error.
        let (limits, (old, new)) = (*self.budget.limits(), (target.extent(), value.extent()));
        let expected = Extent {
            depth: new.depth + path.len().max(1),
            parts: old.parts.saturating_add(new.parts),
            bytes: old.bytes.saturating_add(new.bytes),
        };
        let outcome = check_extent(&target, expected, &limits)
            .and_then(|()| self.amend_in_place(&mut target, &path, &operator, Some(&value)));
        // Only a value that outgrew that estimate is dropped, since nothing could safely walk it.
        check_extent(&target, target.extent(), &limits)?;
        self.put(&place, target.clone());
        outcome?;
        match assignment.operator {
            0 => Ok(value),
            _ if path.is_empty() => Ok(target),
            _ => self.apply(&target, &path),
        }
    }

    /// `.[x;path;function;y]`. If `x` is a symbol, this changes its variable.
    pub fn amend(&mut self, x: &Value, path: &[Value], function: &Value, y: Option<&Value>) -> Result<Value> {
        if let (Some(name), Some(y)) = (x.as_symbol(), y)
            && path.is_empty()
            && (*function == op::ASSIGN || *function == op::JOIN && !self.is_defined(name))
        {
            return self.set_global(name, y.clone()).map(|()| x.clone());
        }
        self.change_table(x, |evaluator, old| {
            let mut new = old.clone();
            evaluator.amend_in_place(&mut new, path, function, y).map(|()| new)
        })
    }

    fn amend_in_place(
        &mut self,
        target: &mut Value,
        path: &[Value],
        function: &Value,
        y: Option<&Value>,
    ) -> Result<()> {
        match (path, y) {
            ([], Some(y)) if *function == op::JOIN => join::append(target, y),
            _ => self.amend_at(target, path, function, y),
        }
    }

    fn amend_at(&mut self, target: &mut Value, path: &[Value], function: &Value, y: Option<&Value>) -> Result<()> {
        tick()?;
        let Some((index, rest)) = path.split_first() else {
            *target = match y {
                Some(y) if *function == op::ASSIGN => y.clone(),
                _ => self.apply(function, &[&*target].into_iter().chain(y).cloned().collect::<Vec<_>>())?,
            };
            return Ok(());
        };
        let names_columns = |index: &Value| simple_kind(index) == Some(Kind::Symbol);
        self.deeper(|evaluator| match &*target {
            Value::Table(_) if !names_columns(index) && rest.first().is_some_and(|name| name.as_symbol().is_some()) => {
                evaluator.amend_at(target, &[&[rest[0].clone(), index.clone()], &rest[1..]].concat(), function, y)
            }
            Value::Table(rows) if names_columns(index) => {
                let mut columns =
                    Value::dict(Value::symbols(rows.names().iter()), Value::list(rows.columns().iter().cloned()))?;
                evaluator.amend_at(&mut columns, path, function, y)?;
                let fit =
                    |column: Value| if is_atom(&column) { list::repeat(&column, rows.rows()) } else { Ok(column) };
                let names = table::names(&table::key(&columns)?)?;
                *target = table::new(names, items(&columns).map(fit).collect::<Result<_>>()?)?.into();
                Ok(())
            }
            Value::Dict(_) => evaluator.amend_entries(target, index, rest, function, y),
            _ if is_atom(target) && is_generic_null(index) => evaluator.amend_at(target, rest, function, y),
            _ if is_atom(target) => fail("type"),
            _ => evaluator.amend_items(target, index, rest, function, y),
        })
    }

    fn amend_items(
        &mut self,
        target: &mut Value,
        index: &Value,
        rest: &[Value],
        function: &Value,
        y: Option<&Value>,
    ) -> Result<()> {
        match (index, y) {
            _ if is_generic_null(index) => {
                self.amend_items(target, &list::til(&list::count(target)?)?, rest, function, y)
            }
            _ if is_atom(index) => {
                let position = num::integer(index)?;
                if position as usize >= target.count() {
                    return fail("length");
                }
                let mut new = item(target, position as usize);
                self.amend_at(&mut new, rest, function, y)?;
                if let (Value::Table(rows), true) = (&*target, new.is_list()) {
                    new = Value::dict(Value::symbols(rows.names().iter()), new)?;
                }
                amend::put(target, &[position], &list::enlist(&new), true)
            }
            (Value::Vector(_), Some(y))
                if rest.is_empty() && *function == op::ASSIGN && !matches!(y, Value::Dict(_)) =>
            {
                let new = if is_atom(y) { list::repeat(y, index.count())? } else { y.clone() };
                amend::put(target, num::integers(index)?.as_slice(), &new, true)
            }
            _ => {
                let y = share(y, index.count())?;
                items(index)
                    .enumerate()
                    .try_for_each(|(at, index)| self.amend_items(target, &index, rest, function, y(at).as_ref()))
            }
        }
    }

    /// A key that the dictionary lacks is added.
    fn amend_entries(
        &mut self,
        target: &mut Value,
        index: &Value,
        rest: &[Value],
        function: &Value,
        y: Option<&Value>,
    ) -> Result<()> {
        let Value::Dict(dict) = &*target else { return fail("type") };
        let (mut keys, mut values) = (dict.keys().clone(), dict.values().clone());
        let mut positions = index.clone();
        if !is_generic_null(index) {
            if dict.is_sorted() {
                return fail("step");
            }
            let is_one = is_atom(&search::find(&keys, index)?);
            let wanted = match &keys {
                Value::Table(like) if is_one => join::records(
                    like,
                    &if like.names().len() == 1 && is_atom(index) { list::enlist(index) } else { index.clone() },
                    false,
                )?
                .into(),
                _ if is_one => list::enlist(index),
                _ => index.clone(),
            };
            positions = num::longs(amend::admit_keys(&mut keys, &wanted, true)?);
            positions = if is_one { item(&positions, 0) } else { positions };
        }
        if keys.is_list() && values.as_table().is_some() {
            values = Value::list(items(&values));
        }
        if keys.count() > values.count() {
            let start = match (simple_kind(&values), function) {
                (Some(kind), &Value::Function(Function::Binary(number @ 1..=3))) => {
                    num::retype(&num::boolean(number == 3), kind)?
                }
                (None, Value::Function(Function::Binary(1..=3))) if values.count() == 0 => {
                    Value::long((*function == op::TIMES).into())
                }
                (None, _) if values.is_list() && *function == op::ASSIGN && rest.is_empty() => Value::NULL,
                _ => list::null_item(&values),
            };
            let added = list::repeat(&start, keys.count() - values.count())?;
            join::join_onto(&mut values, &added)?;
        }
        self.amend_items(&mut values, &positions, rest, function, y)?;
        *target = Value::dict(keys, values)?;
        Ok(())
    }
}
