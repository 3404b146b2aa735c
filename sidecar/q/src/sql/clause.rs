//! The phrases of a query, and what can be read off their parse trees.

use tickstack_kdb::{Kind, Symbol, Value};

use crate::Result;
use crate::builtin::{name_of, op};
use crate::kernel::list::{self, is_empty_list, items};
use crate::kernel::table;

/// A by or select phrase: named expressions, one with no name, or none.
#[derive(Clone, Debug)]
pub struct Clause {
    pub names: Option<Vec<Symbol>>,
    pub trees: Vec<Value>,
}

impl Clause {
    pub fn new(clause: &Value) -> Result<Clause> {
        Ok(match clause {
            Value::Dict(dict) => {
                Clause { names: Some(table::names(dict.keys())?), trees: items(dict.values()).collect() }
            }
            _ if is_empty_list(clause) => Clause { names: None, trees: Vec::new() },
            _ => Clause { names: None, trees: vec![clause.clone()] },
        })
    }

    pub fn named(&self) -> impl Iterator<Item = (&Symbol, &Value)> {
        self.names.iter().flatten().zip(&self.trees)
    }

    /// A table if the expressions have names, and otherwise the one column.
    pub fn assemble(&self, mut columns: Vec<Value>) -> Result<Value> {
        match &self.names {
            Some(names) => table::new(names.clone(), columns).map(Value::Table),
            None => Ok(columns.remove(0)),
        }
    }
}

/// The function and arguments of a parse tree that is neither a name nor a constant.
pub fn call(tree: &Value) -> Option<(Value, Vec<Value>)> {
    is_call(tree).then(|| (list::item(tree, 0), (1..tree.count()).map(|index| list::item(tree, index)).collect()))
}

fn is_call(tree: &Value) -> bool {
    tree.count() > 1 && (matches!(tree, Value::List(_)) || tree.type_code() == Kind::Symbol as i8)
}

/// Visits each name in a parse tree, up to any dot: `time.minute` needs `time`.
pub fn names_in(tree: &Value, visit: &mut dyn FnMut(&[u8])) {
    if let Some(name) = tree.as_symbol() {
        visit(name.split(|&byte| byte == b'.').next().unwrap_or_default());
    } else if is_call(tree) {
        tree.items().for_each(|part| names_in(&part, visit));
    }
}

/// Whether its value is one cell of the result even if it is a list, as the `last` of some strings is.
pub fn is_aggregate(tree: &Value) -> bool {
    const AGGREGATES: [&str; 14] =
        ["avg", "cor", "count", "cov", "dev", "first", "last", "max", "med", "min", "prd", "sum", "var", "wavg"];
    let name = call(tree).and_then(|(function, _)| name_of(&function));
    name.is_some_and(|name| name == "wsum" || AGGREGATES.contains(&name))
}

pub(super) fn has_cond(tree: &Value) -> bool {
    call(tree).is_some_and(|(function, args)| function == op::CAST && args.len() > 2 || args.iter().any(has_cond))
}
