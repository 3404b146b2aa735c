//! The crate as its callers use it.

mod calendar;
mod credentials;
mod manifest;
mod placement;
mod plan;
mod reshard;
mod spelling;
mod units;

use tickstack_spec::{Manifest, Spec};

const EQUITIES: &str = include_str!("../../../../examples/equities.yaml");
const TIME_AND_SYM: &str = "{name: time, type: timestamp}, {name: sym, type: symbol}";

/// A manifest whose spec has these lines, and a table `trade` unless they give their own tables.
fn file(lines: &str) -> String {
    let tables = if lines.lines().any(|line| line.starts_with("tables:")) { String::new() } else { trade("") };
    let spec = format!("{tables}\n{lines}").replace('\n', "\n  ");
    format!("apiVersion: tickstack.io/v1alpha1\nkind: TickStack\nmetadata: {{name: s}}\nspec:\n  {spec}\n")
}

/// The line for one table `trade`, with these columns after `time` and `sym`.
fn trade(columns: &str) -> String {
    format!("tables: [{{name: trade, columns: [{TIME_AND_SYM}, {columns}]}}]")
}

fn spec(lines: &str) -> Spec {
    Manifest::read(file(lines)).unwrap().spec
}
