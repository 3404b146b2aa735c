//! A record of what the shards were asked to do, for `.ts.explain`.

use std::cell::RefCell;

use tickstack_kdb::{Symbol, Table, Value};
use tickstack_q::builtin::name_of;
use tickstack_q::kernel::num::longs;
use tickstack_q::sql::{Clause, call};
use tickstack_q::{Result, display};

use crate::request::{Answer, Effort, Scan, Work};

/// The source of `.ts.explain`, for a host whose `.ts.steps` is [`Steps::table`].
pub const EXPLAIN: &str = "{[text]before:count .ts.steps;value text;before _ .ts.steps}";

/// A request that loops over queries has only its first so many noted.
const MAX_STEPS: usize = 1000;
/// A longer constant is shown by its count.
const MAX_SHOWN_ITEMS: usize = 10;

/// The steps of one request since [`Steps::table`] was first called. Until then, noting them would be wasted.
#[derive(Default)]
pub struct Steps(RefCell<Option<Vec<Step>>>);

struct Step {
    table: Symbol,
    work: &'static str,
    effort: Effort,
    gathered: usize,
    columns: Vec<Symbol>,
    sent: String,
    kept: String,
}

impl Steps {
    pub(crate) fn note(&self, scan: &Scan, answer: &Answer, kept: &[Value]) {
        let mut steps = self.0.borrow_mut();
        let Some(steps) = steps.as_mut().filter(|steps| steps.len() < MAX_STEPS) else { return };
        let rows = answer.items.iter().map(|item| match (&scan.work, item.tables.last()) {
            (Work::Summary { .. }, Some(groups)) if groups.rows() > 0 => groups.rows(),
            (Work::PerSymbol(_) | Work::Join(_), Some(groups)) if item.tables.len() > 1 => groups.rows(),
            _ => item.pieces.iter().map(|piece| piece.len()).sum(),
        });
        steps.push(Step {
            table: scan.table.clone(),
            work: scan.work.name(),
            effort: answer.effort.clone(),
            gathered: rows.sum(),
            columns: scan.columns.clone(),
            sent: sent(scan),
            kept: phrase("where", kept.iter().map(show)),
        });
    }

    pub fn table(&self) -> Result<Value> {
        let mut steps = self.0.borrow_mut();
        let steps = &*steps.get_or_insert_default();
        let counts = |count: fn(&Step) -> usize| longs(steps.iter().map(|step| count(step) as i64).collect());
        let table = Table::from_columns([
            ("table", Value::symbols(steps.iter().map(|step| &step.table))),
            ("work", Value::symbols(steps.iter().map(|step| step.work))),
            ("parts", counts(|step| step.effort.parts)),
            ("partsRead", counts(|step| step.effort.parts_read)),
            ("rows", counts(|step| step.effort.rows)),
            ("rowsRead", counts(|step| step.effort.rows_read)),
            ("gathered", counts(|step| step.gathered)),
            ("columns", Value::list(steps.iter().map(|step| Value::symbols(&step.columns)))),
            ("sent", Value::list(steps.iter().map(|step| Value::string(&step.sent)))),
            ("kept", Value::list(steps.iter().map(|step| Value::string(&step.kept)))),
        ]);
        Ok(table?.into())
    }
}

fn phrase(word: &str, parts: impl Iterator<Item = String>) -> String {
    let parts = parts.collect::<Vec<_>>().join(",");
    if parts.is_empty() { parts } else { format!("{word} {parts}").trim_start().to_owned() }
}

fn sent(scan: &Scan) -> String {
    let clause = |clause: &Value| Clause::new(clause).map_or_else(|_| Vec::new(), |clause| clause.trees);
    let mut constraints = scan.constraints.clone();
    let phrases = match &scan.work {
        Work::Rows => vec![],
        Work::Limit(count) | Work::Page { count, .. } => vec![format!("[{count}]")],
        Work::Top { count, key, highest } => {
            vec![format!("[{count};{}{}]", if *highest { '>' } else { '<' }, show(key))]
        }
        Work::Summary { keys, folds, first, last } => {
            let folds = folds.iter().map(|(fold, args)| format!("{}[{}]", fold.name(), arguments(args)));
            let edges = [(first, "first"), (last, "last")].into_iter().filter(|edge| *edge.0).map(|edge| edge.1.into());
            vec![phrase("", folds.chain(edges)), phrase("by", keys.iter().map(show))]
        }
        Work::PerSymbol(query) => {
            constraints.extend(query.constraints.iter().cloned());
            let keys = query.keys().ok().flatten().map_or_else(Vec::new, |keys| keys.trees);
            vec![phrase("", clause(&query.columns).iter().map(show)), phrase("by", keys.iter().map(show))]
        }
        Work::AsOf(moments) => vec![format!("{} moments", moments.rows())],
        Work::Join(join) => {
            let columns = join.by_symbol.iter().flat_map(|query| clause(&query.columns));
            let by = phrase("by", join.by_symbol.iter().map(|_| "sym".into()));
            vec![phrase("", columns.map(|tree| show(&tree))), by, format!("aj {}", join.table)]
        }
    };
    let phrases = phrases.into_iter().chain([phrase("where", constraints.iter().map(show))]);
    phrases.filter(|phrase| !phrase.is_empty()).collect::<Vec<_>>().join(" ")
}

fn arguments(args: &[Value]) -> String {
    args.iter().map(show).collect::<Vec<_>>().join(";")
}

/// A parse tree, much as it was written.
fn show(tree: &Value) -> String {
    let Some((function, args)) = call(tree) else {
        let is_quoted = tree.count() == 1 && matches!(tree.type_code(), 0 | 11);
        return match tree.item(0).filter(|_| is_quoted).as_ref().unwrap_or(tree) {
            Value::Atom(tickstack_kdb::Atom::Symbol(name)) if !is_quoted => name.to_string(),
            value if let Some(name) = name_of(value) => name.to_owned(),
            value if value.count() > MAX_SHOWN_ITEMS || value.extent().depth > 0 => {
                format!("({} items)", value.count())
            }
            value => display::line(value),
        };
    };
    match (name_of(&function), &args[..]) {
        (Some("enlist"), [_, _, ..]) => format!("({})", arguments(&args)),
        (Some(name), [x]) => format!("{name} {}", show(x)),
        (Some(name), [x, y]) => {
            let is_open = call(x).is_some_and(|(function, _)| name_of(&function) != Some("enlist"));
            let left = if is_open { format!("({})", show(x)) } else { show(x) };
            let gap = if name.starts_with(char::is_alphabetic) { " " } else { "" };
            format!("{left}{gap}{name}{gap}{}", show(y))
        }
        _ => format!("{}[{}]", show(&function), arguments(&args)),
    }
}
