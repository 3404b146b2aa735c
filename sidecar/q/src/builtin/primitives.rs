//! The primitives, each at the number that kdb+ gives it in a message.

use tickstack_kdb::{Atom, Kind, Value};

use super::Keyword;
use crate::kernel::list::{self, is_atom, items};
use crate::kernel::num::{self, boolean};
use crate::kernel::{
    aggregate, arithmetic, cast, compare, delimited, group, join, math, matrix, random, search, sort, table, take, text,
};
use crate::{Evaluator, Result, display, fail, sql};

pub(super) const UNARY: &[Keyword] = &[
    Keyword::unary("::", |x| Ok(x.clone())),
    Keyword::unary("flip", list::flip),
    Keyword::unary("neg", math::neg),
    Keyword::unary("first", list::first),
    Keyword::unary("reciprocal", |x| math::on_floats(x, f64::recip)),
    Keyword::unary("where", list::where_),
    Keyword::unary("reverse", list::reverse),
    Keyword::unary("null", math::null),
    Keyword::unary("group", group::group),
    Keyword::unary("iasc", |x| sort::grade_value(x, false)),
    Keyword::unary("idesc", |x| sort::grade_value(x, true)),
    Keyword::unary("string", text::string),
    Keyword::unary("enlist", |x| Ok(list::enlist(x))),
    Keyword::unary("count", list::count),
    Keyword::unary("floor", math::floor),
    Keyword::unary("not", math::not),
    Keyword::evaluating("key", 1, key),
    Keyword::unary("distinct", group::distinct),
    Keyword::unary("type", |x| Ok(Atom::Short(x.type_code().into()).into())),
    Keyword::evaluating("value", 1, value),
    Keyword::denied("read0", 1),
    Keyword::denied("read1", 1),
    Keyword::denied("2::", 1),
    Keyword::unary("avg", aggregate::avg),
    Keyword::unary("last", list::last),
    Keyword::unary("sum", aggregate::sum),
    Keyword::unary("prd", aggregate::prd),
    Keyword::unary("min", aggregate::min),
    Keyword::unary("max", aggregate::max),
    Keyword::denied("exit", 1),
    Keyword::denied("getenv", 1),
    Keyword::unary("abs", math::abs),
    Keyword::unary("sqrt", |x| math::on_floats(x, f64::sqrt)),
    Keyword::unary("log", |x| math::on_floats(x, f64::ln)),
    Keyword::unary("exp", |x| math::on_floats(x, f64::exp)),
    Keyword::unary("sin", |x| math::on_floats(x, f64::sin)),
    Keyword::unary("asin", |x| math::on_floats(x, f64::asin)),
    Keyword::unary("cos", |x| math::on_floats(x, f64::cos)),
    Keyword::unary("acos", |x| math::on_floats(x, f64::acos)),
    Keyword::unary("tan", |x| math::on_floats(x, f64::tan)),
    Keyword::unary("atan", |x| math::on_floats(x, f64::atan)),
    Keyword::variadic("enlist", 1, |_, args| Ok(list::collect(args.iter().cloned()))),
    Keyword::unary("var", |x| aggregate::variance(x, 0.0)),
    Keyword::unary("dev", |x| aggregate::deviation(x, 0.0)),
    Keyword::denied("hopen", 1),
];

pub(super) const BINARY: &[Keyword] = &[
    Keyword::binary(":", |_, y| Ok(y.clone())),
    Keyword::binary("+", arithmetic::add),
    Keyword::binary("-", arithmetic::subtract),
    Keyword::binary("*", arithmetic::multiply),
    Keyword::binary("%", arithmetic::divide),
    Keyword::binary("&", compare::lesser),
    Keyword::binary("|", compare::greater_of),
    Keyword::binary("^", compare::fill),
    Keyword::binary("=", compare::equal),
    Keyword::binary("<", compare::less),
    Keyword::binary(">", compare::greater),
    Keyword::evaluating("$", 2, dollar),
    Keyword::binary(",", join::join),
    Keyword::binary("#", take::take),
    Keyword::binary("_", take::drop),
    Keyword::binary("~", |x, y| compare::matches(x, y).map(boolean)),
    Keyword::variadic("!", 2, bang),
    Keyword::variadic("?", 2, query),
    Keyword::variadic("@", 2, at),
    Keyword::variadic(".", 2, dot),
    Keyword::binary("0:", delimited::file_text),
    Keyword::denied("1:", 2),
    Keyword::denied("2:", 2),
    Keyword::binary("in", search::is_in),
    Keyword::binary("within", compare::within),
    Keyword::binary("like", text::like),
    Keyword::binary("bin", |x, y| search::bin(x, y, false)),
    Keyword::binary("ss", text::ss),
    Keyword::evaluating("insert", 2, insert),
    Keyword::binary("wsum", aggregate::wsum),
    Keyword::binary("wavg", aggregate::wavg),
    Keyword::binary("div", arithmetic::div),
    Keyword::binary("xexp", arithmetic::xexp),
    Keyword::denied("setenv", 2),
    Keyword::binary("binr", |x, y| search::bin(x, y, true)),
    Keyword::binary("cov", |x, y| aggregate::covariance(x, y, 0.0)),
    Keyword::binary("cor", aggregate::cor),
];

/// Programs take `value` of a stored symbol column to undo its enumeration. Ours are plain symbols already, so a
/// vector of them is a call only if its first names something.
fn value(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    match args[0].as_vector().and(args[0].item(0)).as_ref().and_then(Value::as_symbol) {
        Some(first) if !first.starts_with(b".") && !evaluator.is_defined(first) => Ok(args[0].clone()),
        _ => evaluator.value(&args[0]),
    }
}

fn key(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let Some(name) = args[0].as_symbol() else { return table::key(&args[0]) };
    match &**name {
        b"" | b"." => Ok(Value::symbols(evaluator.names_in(name))),
        [b':', ..] => evaluator.global(name),
        _ if !evaluator.is_defined(name) => Ok(list::empty()),
        _ if evaluator.is_stored(name) && evaluator.host().key_columns(name) == 0 => Ok(args[0].clone()),
        _ => match evaluator.global(name)? {
            Value::Dict(dict) => Ok(dict.keys().clone()),
            _ => Ok(args[0].clone()),
        },
    }
}

fn dollar(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let (x, y) = (&args[0], &args[1]);
    match x.as_symbol() {
        // There is no enumerated type, so this only checks that the domain holds every item.
        Some(name) if !cast::is_cast(name) => {
            let domain = evaluator.global(name)?;
            let known = match table::as_keyed(&domain) {
                Some((keys, _)) if let [column] = keys.columns() => search::is_in(y, column)?,
                _ => search::is_in(y, &domain)?,
            };
            if aggregate::all(&known)? == boolean(true) { Ok(y.clone()) } else { fail("cast") }
        }
        _ if x.is_list()
            && [x.clone(), list::item_or_null(x, 0)].iter().any(|row| row.type_code() == Kind::Float as i8) =>
        {
            matrix::mmu(x, y)
        }
        _ => cast::cast(x, y),
    }
}

fn bang(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    match args {
        [x @ Value::Atom(_), y] => match (x.as_symbol(), num::integer(x)) {
            (Some(name), _) => search::at(&evaluator.global(name)?, y),
            (_, Ok(i64::MIN)) => {
                evaluator.host().print(&[&display::line_bytes(y)?[..], b"\n"].concat());
                Ok(y.clone())
            }
            (_, Ok(code @ ..0)) => super::internal::call(evaluator, code, y),
            _ => evaluator.change_table(y, |_, y| table::dict(x, y)),
        },
        [x, y] => table::dict(x, y),
        _ => sql::update(evaluator, args),
    }
}

fn query(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    match args {
        [x @ Value::Atom(Atom::Symbol(_)), y] => {
            let extended = |_: &mut Evaluator, domain: &Value| group::distinct(&join::join(domain, y)?);
            match x.as_symbol().filter(|name| !evaluator.is_defined(name)) {
                Some(name) => evaluator.set_global(name, group::distinct(&list::as_list(y))?)?,
                None => drop(evaluator.change_table(x, extended)?),
            }
            Ok(y.clone())
        }
        [x @ Value::Atom(_), y] => random::roll(&mut evaluator.session.random, x, y),
        [x, y] => search::find(x, y),
        [flags, x, y] if !table::is_table(flags) && flags.as_symbol().is_none() => compare::choose(flags, x, y),
        _ => sql::select(evaluator, args),
    }
}

fn at(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    match args {
        [x, y] => evaluator.apply(x, std::slice::from_ref(y)),
        [x, y, handler] if is_trap(evaluator, x) => {
            let outcome = evaluator.apply(x, std::slice::from_ref(y));
            evaluator.trap(outcome, handler, &[])
        }
        [x, index, function, y @ ..] if y.len() < 2 => {
            evaluator.amend(x, std::slice::from_ref(index), function, y.first())
        }
        _ => fail("rank"),
    }
}

fn dot(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    match args {
        [x, y] => evaluator.apply_to_list(x, y),
        [x, y, handler] if is_trap(evaluator, x) => {
            let outcome = evaluator.apply_to_list(x, y);
            evaluator.trap(outcome, handler, &[])
        }
        [_, path, ..] if !path.is_list() => fail("type"),
        [x, path, function, y @ ..] if y.len() < 2 => {
            crate::budget::reserve(path.count(), size_of::<Value>())?;
            evaluator.amend(x, &items(path).collect::<Vec<_>>(), function, y.first())
        }
        _ => fail("rank"),
    }
}

/// With three arguments, `@` and `.` trap a function or handle, and amend anything else.
fn is_trap(evaluator: &mut Evaluator, x: &Value) -> bool {
    match x.as_symbol() {
        Some(name) => !evaluator.is_stored(name) && matches!(evaluator.global(name), Ok(Value::Function(_))),
        None => is_atom(x),
    }
}

fn insert(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let Some(name) = args[0].as_symbol() else { return fail("type") };
    evaluator.check_assignable(name)?;
    let old = if !evaluator.is_defined(name) && table::is_table(&args[1]) {
        list::slice(&args[1], 0..0)
    } else {
        evaluator.global(name)?
    };
    let (new, rows) = join::insert(&old, &args[1])?;
    evaluator.set_global(name, new).map(|()| rows)
}
