//! Sharding and tiers are invisible: made-up queries on made-up data give what one table in memory gives.
//!
//! `SEED=n` runs one market, and `MARKETS=n` more or fewer.

use std::collections::BTreeMap;

use fastrand::Rng;
use tickstack_kdb::{Kind, Value};
use tickstack_q::kernel::num::{Items, simple_kind};
use tickstack_q::kernel::sort::attribute;
use tickstack_q::{NoHost, Result, display};

use crate::market::{Market, Shape};
use crate::queries;
use crate::stack::{Dated, Stack, run, session_with, whole};
use crate::tiers::tiers;

const QUERIES_PER_MARKET: usize = 60;

/// Types, names, order and attributes are exact, and floats may differ as the order of a sum makes them.
fn same(x: &Value, y: &Value) -> bool {
    let all_same = |x: &[Value], y: &[Value]| x.iter().zip(y).all(|(x, y)| same(x, y));
    (x.type_code(), x.count(), attribute(x)) == (y.type_code(), y.count(), attribute(y))
        && match (x, y) {
            (Value::Table(x), Value::Table(y)) => x.names() == y.names() && all_same(x.columns(), y.columns()),
            (Value::Dict(x), Value::Dict(y)) => same(x.keys(), y.keys()) && same(x.values(), y.values()),
            (Value::List(_), _) => x.items().zip(y.items()).all(|(x, y)| same(&x, &y)),
            _ if let Some(kind @ (Kind::Float | Kind::Real)) = simple_kind(x) => {
                let tolerance = if kind == Kind::Real { 1e-4 } else { 1e-9 };
                let (x, y) = (Items::<f64>::of(x).unwrap(), Items::<f64>::of(y).unwrap());
                let close = |(x, y): (&f64, &f64)| {
                    x == y || x.is_nan() && y.is_nan() || (x - y).abs() < tolerance * x.abs().clamp(1.0, f64::MAX)
                };
                x.as_slice().iter().zip(y.as_slice()).all(close)
            }
            _ => x == y,
        }
}

pub fn agree(expected: &Result<Value>, found: &Result<Value>) -> bool {
    match (expected, found) {
        (Ok(expected), Ok(found)) => same(expected, found),
        (Err(expected), Err(found)) => expected.word() == found.word(),
        _ => false,
    }
}

pub fn shown(result: &Result<Value>) -> String {
    result.as_ref().map_or_else(|error| format!("'{error}"), display::line)
}

pub fn reads_i(query: &str) -> bool {
    query.replace("count i", "").split(|part: char| !part.is_alphanumeric()).any(|word| word == "i")
}

pub fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

#[test]
fn a_distributed_answer_equals_the_single_table_one() {
    let seeds = setting("SEED").map_or(0..setting("MARKETS").unwrap_or(150), |seed| seed..seed + 1);
    let prelude = session_with(queries::PRELUDE);
    let (mut asked, mut answered, mut split, mut failures) = (0, 0, 0, Vec::new());
    let mut works = BTreeMap::<String, usize>::new();
    for seed in seeds.clone() {
        let mut rng = Rng::with_seed(seed);
        let market = Market::new(Shape::random(&mut rng), &mut rng);
        let (single, folder) = (whole(&market, &prelude), tempfile::tempdir().unwrap());
        let cut = rng.usize(..=market.shape.rows).max(rng.usize(..=market.shape.rows));
        let is_in_memory = market.shape.segments == 0;
        let shards =
            if is_in_memory { market.shards(usize::MAX) } else { tiers(&market, folder.path(), cut, &mut rng) };
        let earlier = market.shards(rng.usize(..=market.shape.rows));
        for round in 0..QUERIES_PER_MARKET {
            let query = queries::random(&mut rng);
            // The indexes must come out right whichever snapshot builds them.
            if round < 10 && is_in_memory {
                _ = run(&prelude, &Stack::new(&market, &earlier), &query);
            }
            let stack = Stack::new(&market, &shards);
            assert_eq!(stack.steps().rows(), 0);
            let expected =
                if reads_i(&query) { run(&prelude, &Dated(&market), &query) } else { run(&single, &NoHost, &query) };
            let found = run(&prelude, &stack, &query);
            if !agree(&expected, &found) {
                let (expected, found, shape) = (shown(&expected), shown(&found), market.shape);
                failures.push(format!("SEED={seed} {shape:?}\n{query}\n one: {expected:.400}\n all: {found:.400}\n"));
            }
            let steps = stack.steps();
            let names: Vec<String> = steps.column("work").unwrap().items().map(|work| display::line(&work)).collect();
            asked += 1;
            answered += usize::from(found.is_ok());
            split += usize::from(found.is_ok() && names.last().is_some_and(|work| work != "`rows"));
            names.into_iter().for_each(|work| *works.entry(work).or_default() += 1);
        }
    }
    println!("{asked} queries: {answered} answered, {split} split; {works:?}");
    assert!(
        failures.is_empty(),
        "{} of {asked} differ\n\n{}",
        failures.len(),
        failures[..failures.len().min(12)].join("\n")
    );
    if seeds.count() > 100 {
        assert!(answered > asked * 8 / 10, "only {answered} of {asked} queries gave an answer");
        assert!(split > answered * 35 / 100, "only {split} of {answered} answers came from more than gathered rows");
        assert!(works.len() == 7 && works.values().all(|&count| count > asked / 100), "some work is rare: {works:?}");
    }
}

#[test]
fn snapshots_of_any_age_can_share_an_index_at_once() {
    let prelude = session_with(queries::PRELUDE);
    for seed in 0..8 {
        let shape = Shape { rows: 400, chunk_rows: 16, ..Shape::random(&mut Rng::with_seed(seed)) };
        let market = || Market::new(shape, &mut Rng::with_seed(seed));
        let (shared, prelude) = (&market(), &prelude);
        let check = |rows: usize| {
            let (alone, mut rng) = (market(), Rng::with_seed(seed + rows as u64));
            let (own_shards, shared_shards) = (alone.shards(rows), shared.shards(rows));
            for query in (0..25).map(|_| queries::random(&mut rng)) {
                let expected = run(prelude, &Stack::new(&alone, &own_shards), &query);
                let found = run(prelude, &Stack::new(shared, &shared_shards), &query);
                assert!(agree(&expected, &found), "seed {seed}, {rows} rows: {query}");
            }
        };
        std::thread::scope(|scope| {
            [400, 90, 205, 333].into_iter().for_each(|rows| _ = scope.spawn(move || check(rows)))
        });
    }
}
