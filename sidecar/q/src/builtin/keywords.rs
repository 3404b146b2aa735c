//! The keywords that are not primitives. Those of q-sql and the joins are in `sql`.

use md5::{Digest, Md5};
use tickstack_kdb::{Adverb, Kind, Value};

use super::{Keyword, op};
use crate::kernel::{
    aggregate, arithmetic, join, list, math, matrix, num, running, sort, split, table, take, temporal, text,
};
use crate::{Evaluator, Result, display, fail};

pub(super) const KEYWORDS: &[Keyword] = &[
    // Iteration and evaluation.
    Keyword::evaluating("each", 2, |evaluator, args| derive(evaluator, Adverb::Each, args)),
    Keyword::evaluating("peach", 2, |evaluator, args| derive(evaluator, Adverb::Each, args)),
    Keyword::evaluating("over", 2, |evaluator, args| derive(evaluator, Adverb::Over, args)),
    Keyword::evaluating("scan", 2, |evaluator, args| derive(evaluator, Adverb::Scan, args)),
    Keyword::evaluating("prior", 2, |evaluator, args| derive(evaluator, Adverb::Prior, args)),
    Keyword::evaluating("parse", 1, |evaluator, args| Ok(evaluator.parse(text::text_of(&args[0])?)?.to_tree())),
    Keyword::evaluating("eval", 1, |evaluator, args| evaluator.eval(&args[0])),
    Keyword::evaluating("reval", 1, reval),
    Keyword::evaluating("set", 2, set),
    Keyword::evaluating("show", 1, show),
    Keyword::evaluating("system", 1, |evaluator, args| evaluator.system(text::text_of(&args[0])?)),
    Keyword::evaluating("view", 1, |evaluator, args| {
        let source = args[0].as_symbol().and_then(|name| evaluator.session.globals.view(name));
        source.map_or_else(|| fail("type"), |source| Ok(Value::string(source)))
    }),
    Keyword::evaluating("views", 1, |evaluator, _| {
        let names = Value::symbols(evaluator.session.globals.views());
        if names.count() == 0 { Ok(names) } else { sort::sort(&names, false) }
    }),
    // Arithmetic.
    Keyword::unary("ceiling", math::ceiling),
    Keyword::unary("signum", math::signum),
    Keyword::binary("mod", arithmetic::modulo),
    Keyword::binary("xbar", arithmetic::xbar),
    Keyword::binary("xlog", arithmetic::xlog),
    Keyword::evaluating("ltime", 1, |evaluator, args| {
        temporal::change_zone(&args[0], &evaluator.host().time_zone(), false)
    }),
    Keyword::evaluating("gtime", 1, |evaluator, args| {
        temporal::change_zone(&args[0], &evaluator.host().time_zone(), true)
    }),
    Keyword::unary("inv", matrix::inv),
    Keyword::binary("lsq", matrix::lsq),
    Keyword::q("rand", 1, "{first 1?x}"),
    // Aggregates.
    Keyword::unary("all", aggregate::all),
    Keyword::unary("any", aggregate::any),
    Keyword::unary("med", aggregate::med),
    Keyword::unary("svar", |x| aggregate::variance(x, 1.0)),
    Keyword::unary("sdev", |x| aggregate::deviation(x, 1.0)),
    Keyword::binary("scov", |x, y| aggregate::covariance(x, y, 1.0)),
    // Running and moving.
    Keyword::unary("avgs", running::avgs),
    Keyword::unary("differ", running::differ),
    Keyword::unary("next", |x| list::shift(x, -1)),
    Keyword::binary("xprev", |x, y| list::shift(y, num::integer(x)?)),
    Keyword::binary("ema", running::ema),
    Keyword::binary("msum", running::msum),
    Keyword::binary("mcount", running::mcount),
    Keyword::binary("mavg", running::mavg),
    Keyword::binary("mdev", running::mdev),
    Keyword::binary("mmax", |x, y| running::moving_extreme(x, y, true)),
    Keyword::binary("mmin", |x, y| running::moving_extreme(x, y, false)),
    // Lists.
    Keyword::unary("til", list::til),
    Keyword::unary("asc", |x| sort::sort(x, false)),
    Keyword::unary("desc", |x| sort::sort(x, true)),
    Keyword::unary("attr", |x| Ok(Value::symbol(sort::attribute(x).name()))),
    Keyword::binary("cut", take::cut_keyword),
    Keyword::binary("rotate", take::rotate),
    Keyword::binary("sublist", take::sublist),
    Keyword::q("rank", 1, "{iasc iasc $[99h=type x;value x;x]}"),
    Keyword::q("xrank", 2, "{(x*rank y)div count y}"),
    Keyword::q("except", 2, "{x where not x in y}"),
    Keyword::q("inter", 2, "{x where x in y}"),
    Keyword::q("union", 2, "{distinct x,y}"),
    Keyword::q(
        "cross",
        2,
        r"{$[all 98h=type each(x;y);(x where count[x]#count y),'(count[x]*count y)#y;
            all 99h=type each(x;y);.z.s[key x;key y]!.z.s[value x;value y];
            raze((),x),/:\:(),y]}",
    ),
    // Text.
    Keyword::unary("lower", text::lower),
    Keyword::unary("upper", text::upper),
    Keyword::unary("trim", |x| text::trim(x, true, true)),
    Keyword::unary("ltrim", |x| text::trim(x, true, false)),
    Keyword::unary("rtrim", |x| text::trim(x, false, true)),
    Keyword::unary("hsym", |x| {
        text::map_names(x, |name| [if matches!(name, [] | [b':', ..]) { &b""[..] } else { b":" }, name].concat())
    }),
    Keyword::evaluating("ssr", 3, ssr),
    Keyword::binary("vs", split::vs),
    Keyword::binary("sv", split::sv),
    Keyword::unary("md5", |x| Ok(Value::vector(Kind::Byte, Md5::digest(split::bytes_of(x)?).to_vec()))),
    // Tables.
    Keyword::evaluating("tables", 1, tables),
    Keyword::evaluating("cols", 1, |evaluator, args| table::cols(&shape(evaluator, &args[0])?)).taking_name(0),
    Keyword::evaluating("keys", 1, |evaluator, args| table::keys(&shape(evaluator, &args[0])?)).taking_name(0),
    Keyword::evaluating("meta", 1, |evaluator, args| table::meta(&shape(evaluator, &args[0])?)).taking_name(0),
    Keyword::q("fkeys", 1, "{(0#cols x)!0#`}").taking_name(0),
    Keyword::evaluating("xkey", 2, |evaluator, args| evaluator.change_table(&args[1], |_, y| table::xkey(&args[0], y))),
    Keyword::evaluating("xasc", 2, |evaluator, args| {
        evaluator.change_table(&args[1], |_, y| table::sort_by(&args[0], y, false))
    }),
    Keyword::evaluating("xdesc", 2, |evaluator, args| {
        evaluator.change_table(&args[1], |_, y| table::sort_by(&args[0], y, true))
    }),
    Keyword::evaluating("upsert", 2, |evaluator, args| evaluator.amend(&args[0], &[], &op::JOIN, Some(&args[1]))),
    Keyword::binary("xcol", table::xcol),
    Keyword::binary("xcols", table::xcols),
    Keyword::binary("xgroup", table::xgroup),
    Keyword::unary("ungroup", table::ungroup),
    // Files and sockets.
    Keyword::denied("dsave", 2),
    Keyword::denied("hclose", 1),
    Keyword::denied("hcount", 1),
    Keyword::denied("hdel", 1),
    Keyword::denied("load", 1),
    Keyword::denied("rload", 1),
    Keyword::denied("rsave", 1),
    Keyword::denied("save", 1),
];

/// `f each x` is `f'[x]`, and so on.
fn derive(evaluator: &mut Evaluator, adverb: Adverb, args: &[Value]) -> Result<Value> {
    evaluator.apply(&Value::Function(tickstack_kdb::Function::Derived(adverb, args[0].clone().into())), &args[1..])
}

fn reval(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let outer = std::mem::replace(&mut evaluator.read_only, true);
    let result = evaluator.eval(&args[0]);
    evaluator.read_only = outer;
    result
}

fn set(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    // A list starts with a file's name, and says how to compress it.
    let name = list::item_or_null(&args[0], 0);
    let Some(name) = name.as_symbol().filter(|name| !args[0].is_list() || name.starts_with(b":")) else {
        return fail("type");
    };
    evaluator.set_global(name, args[1].clone()).map(|()| args[0].clone())
}

fn show(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    evaluator.host().print(&display::console_bytes(&args[0], evaluator.session.console)?);
    Ok(Value::NULL)
}

fn ssr(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    let (original, mut replaced, mut from) = (text::text_of(&args[0])?, Value::string(""), 0);
    for found in text::matches(original, &args[1])? {
        let replacement = match &args[2] {
            function @ Value::Function(_) => evaluator.apply(function, &[Value::string(&original[found.clone()])])?,
            text => text.clone(),
        };
        join::extend(&mut replaced, &Value::string(&original[from..found.start]))?;
        join::extend(&mut replaced, &replacement)?;
        from = found.end;
    }
    join::join(&replaced, &Value::string(&original[from..]))
}

fn tables(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    match args[0].as_symbol() {
        None if !list::is_generic_null(&args[0]) && args[0].count() > 0 => fail("type"),
        namespace => evaluator.listing(namespace.map_or(&[], |name| name), table::is_table),
    }
}

/// Enough of a table, given by value or by name, to describe it.
fn shape(evaluator: &mut Evaluator, x: &Value) -> Result<Value> {
    match x.as_symbol() {
        Some(name) if evaluator.is_stored(name) => evaluator.schema(name),
        _ => evaluator.table_or_named(x),
    }
}
