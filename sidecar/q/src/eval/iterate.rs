//! The iterators.

use tickstack_kdb::{Adverb, Function, Value};

use super::Evaluator;
use crate::builtin::op;
use crate::kernel::compare::{is_true, matches};
use crate::kernel::list::{self, Collector, is_atom, item, items};
use crate::kernel::num::{self, is_float, is_integer, simple_kind};
use crate::kernel::{aggregate, amend, arithmetic, compare, join, running, search, split, table};
use crate::{Result, fail};

type Kernel = fn(&Value) -> Result<Value>;

/// The kernel that does in one pass what an iterator over this operator would, given one argument.
fn shortcut(adverb: Adverb, operand: &Value) -> Option<Kernel> {
    let &Value::Function(Function::Binary(number)) = operand else { return None };
    Some(match (adverb, crate::builtin::GLYPHS.get(usize::from(number))?) {
        (Adverb::Over, b'+') => aggregate::sum,
        (Adverb::Over, b'*') => aggregate::prd,
        (Adverb::Over, b'&') => aggregate::min,
        (Adverb::Over, b'|') => aggregate::max,
        (Adverb::Over, b',') => join::raze,
        (Adverb::Scan, b'+') => running::sums,
        (Adverb::Scan, b'*') => running::prds,
        (Adverb::Scan, b'&') => running::mins,
        (Adverb::Scan, b'|') => running::maxs,
        (Adverb::Scan, b'^') => running::fills,
        (Adverb::Prior, b':') => |x| list::shift(x, 1),
        (Adverb::Prior, b'-') => running::deltas,
        (Adverb::Prior, b'%') => running::ratios,
        (Adverb::Prior, b'+') => |x| running::with_prior(x, &num::boolean(false), &arithmetic::add),
        (Adverb::Prior, b'*') => |x| running::with_prior(x, &num::boolean(true), &arithmetic::multiply),
        (Adverb::Prior, b'&') => |x| running::with_prior(x, &list::first(x)?, &compare::lesser),
        _ => return None,
    })
}

/// Keeps every result for Scan, or only the last for Over.
struct Trail(Option<Collector>);

impl Trail {
    fn note(&mut self, value: &Value) -> Result<()> {
        self.0.as_mut().map_or(Ok(()), |all| all.push(value.clone()))
    }

    fn finish(self, last: Value) -> Value {
        self.0.map_or(last, Collector::finish)
    }
}

/// The keys of the dictionaries among `args`, and `args` with each dictionary as its values for those keys.
fn by_common_keys(args: &[Value]) -> Result<(Option<Value>, Vec<Value>)> {
    let mut all: Option<Value> = None;
    for dict in args.iter().filter_map(|arg| if let Value::Dict(dict) = arg { Some(dict) } else { None }) {
        match &mut all {
            Some(keys) if keys != dict.keys() => drop(amend::admit_keys(keys, dict.keys(), false)?),
            _ => all = Some(dict.keys().clone()),
        }
    }
    let aligned = |arg: &Value| match (arg, &all) {
        (Value::Dict(dict), Some(keys)) if keys != dict.keys() => {
            list::pick(dict.values(), &search::positions(dict.keys(), keys)?)
        }
        (Value::Dict(dict), _) => Ok(dict.values().clone()),
        _ => Ok(arg.clone()),
    };
    let args = args.iter().map(aligned).collect::<Result<_>>()?;
    Ok((all, args))
}

fn keyed(keys: Option<Value>, values: Value) -> Result<Value> {
    Ok(match keys {
        Some(keys) => Value::dict(keys, values)?,
        None => values,
    })
}

impl Evaluator<'_> {
    pub(crate) fn iterate(&mut self, adverb: Adverb, operand: &Value, args: &[Value]) -> Result<Value> {
        if let (Some(kernel), [x]) = (shortcut(adverb, operand), args) {
            return kernel(x);
        }
        match (adverb, args) {
            (Adverb::Each, _) if operand.as_vector().is_some_and(|cases| is_integer(cases.kind())) => {
                case(operand, args)
            }
            (Adverb::Each, _) => self.each(operand, args),
            (Adverb::Over | Adverb::Scan, _) => {
                self.accumulate(operand, args, Trail((adverb == Adverb::Scan).then(Collector::default)))
            }
            (Adverb::Prior, [_]) if self.rank(operand)? == 1 => self.each(operand, args),
            (Adverb::Prior, [x]) => {
                self.prior(operand, &if *operand == op::JOIN { list::empty() } else { list::null_item(x) }, x)
            }
            (Adverb::Prior, [seed, x]) => self.prior(operand, seed, x),
            (Adverb::EachLeft, [x]) => split::vs(operand, x),
            (Adverb::EachRight, [x]) => split::sv(operand, x),
            (Adverb::EachLeft, [x, _]) | (Adverb::EachRight, [_, x]) if is_atom(x) => self.apply(operand, args),
            (Adverb::EachLeft, [x, y]) => list::each(x, |x| self.apply(operand, &[x.clone(), y.clone()])),
            (Adverb::EachRight, [x, y]) => list::each(y, |y| self.apply(operand, &[x.clone(), y.clone()])),
            _ => fail("rank"),
        }
    }

    fn each(&mut self, function: &Value, args: &[Value]) -> Result<Value> {
        if let (true, [Value::Table(left), Value::Table(right)]) = (*function == op::JOIN, args) {
            let mut columns = right.names().iter().zip(right.columns());
            return columns
                .try_fold(left.clone(), |joined, (name, column)| table::with_column(&joined, name, column.clone()))
                .map(Value::Table);
        }
        let (keys, args) = by_common_keys(args)?;
        let Some(count) = list::common_count(&args)? else { return self.apply(function, &args) };
        let mut row = args.clone();
        let results = (0..count).map(|index| {
            row.iter_mut().zip(&args).for_each(|(slot, arg)| *slot = item(arg, index));
            self.apply(function, &row)
        });
        keyed(keys, list::try_collect(results)?)
    }

    fn prior(&mut self, function: &Value, seed: &Value, x: &Value) -> Result<Value> {
        let mut before = seed.clone();
        let mut step =
            |item: &Value| self.apply(function, &[item.clone(), std::mem::replace(&mut before, item.clone())]);
        if is_atom(x) { step(x) } else { list::each(x, step) }
    }

    fn accumulate(&mut self, function: &Value, args: &[Value], mut trail: Trail) -> Result<Value> {
        let is_weights =
            simple_kind(function).is_some_and(|kind| is_float(kind) || is_atom(function) && is_integer(kind));
        match (self.rank(function)?, args) {
            (_, [seed, terms]) if is_weights && trail.0.is_some() => running::recurrence(seed, function, terms),
            (1, [x]) => self.converge(function, x, trail),
            (1, [control, x]) => self.repeat(function, control, x, trail),
            (1, _) if !matches!(function, Value::Function(Function::Binary(_) | Function::Derived(..))) => fail("rank"),
            (_, [x]) if is_atom(x) => Ok(x.clone()),
            (_, [x]) if x.count() == 0 => Ok(list::empty()),
            (_, [x]) if *function == op::JOIN => self.fold(function, list::empty(), args, 0, trail),
            (_, [x]) => trail.note(&item(x, 0)).and_then(|()| self.fold(function, item(x, 0), args, 1, trail)),
            (_, [seed, lists @ ..]) => self.fold(function, seed.clone(), lists, 0, trail),
            _ => fail("rank"),
        }
    }

    fn fold(
        &mut self,
        function: &Value,
        mut state: Value,
        lists: &[Value],
        from: usize,
        mut trail: Trail,
    ) -> Result<Value> {
        let (keys, lists) = by_common_keys(lists)?;
        let Some(count) = list::common_count(&lists)? else {
            return self.apply(function, &[&[state], &lists[..]].concat());
        };
        for index in from..count {
            let args: Vec<Value> = [state].into_iter().chain(lists.iter().map(|list| item(list, index))).collect();
            state = self.apply(function, &args)?;
            trail.note(&state)?;
        }
        keyed(keys.filter(|_| trail.0.is_some()), trail.finish(state))
    }

    fn converge(&mut self, function: &Value, start: &Value, mut trail: Trail) -> Result<Value> {
        let mut state = start.clone();
        loop {
            trail.note(&state)?;
            let next = self.apply(function, std::slice::from_ref(&state))?;
            if matches(&next, &state)? || matches(&next, start)? {
                return Ok(trail.finish(state));
            }
            state = next;
        }
    }

    /// Do, if `control` is a count; otherwise While.
    fn repeat(&mut self, function: &Value, control: &Value, start: &Value, mut trail: Trail) -> Result<Value> {
        let count = control.as_atom().map(|_| num::integer(control)).transpose()?;
        let mut state = [start.clone()];
        for done in 0.. {
            trail.note(&state[0])?;
            if !count.map_or_else(|| is_true(&self.apply(control, &state)?), |count| Ok(done < count))? {
                break;
            }
            state = [self.apply(function, &state)?];
        }
        let [last] = state;
        Ok(trail.finish(last))
    }
}

/// `cases'[a;b;…]`: item `i` comes from the argument that `cases[i]` numbers.
fn case(cases: &Value, args: &[Value]) -> Result<Value> {
    list::common_count(args.iter().chain([cases]))?;
    let keys: Vec<Value> = args.iter().filter(|arg| matches!(arg, Value::Dict(_))).flat_map(table::key).collect();
    if keys.windows(2).any(|pair| pair[0] != pair[1]) {
        return fail("domain");
    }
    list::try_collect(items(cases).enumerate().map(|(index, case)| match args.get(num::natural(&case)?) {
        Some(arg) => Ok(item(arg, index)),
        None => fail("rank"),
    }))
}
