//! The gateway's side of an as-of join that the shards make, because both its tables are stored.

use std::collections::BTreeSet;

use tickstack_kdb::{Atom, Date, Symbol, Table, Value};
use tickstack_q::kernel::num::simple_kind;
use tickstack_q::kernel::table;
use tickstack_q::sql::{Clause, StoredJoin};
use tickstack_q::{Evaluator, Query, Result};

use super::{Reach, Stored, by_symbol, has_shared_symbol, rows_like};
use crate::mounted::ask_mounts;
use crate::piece::{dates_in, has_sym, longs_of};
use crate::plan::{Plan, apply, dates_meeting, mentions_only};
use crate::request::{Answer, Join, Request, Scan, Work};
use crate::shards::{Question, dates_answering};

/// What a join takes from one table.
struct Side {
    empty: Table,
    constraints: Vec<Value>,
}

impl Side {
    /// Whether the index alone tells which rows it takes.
    fn takes_whole_symbols(&self) -> bool {
        self.constraints.iter().all(|tree| mentions_only(tree, "sym") || mentions_only(tree, "date"))
    }

    fn on_symbols(&self) -> impl Iterator<Item = &Value> {
        self.constraints.iter().filter(|tree| mentions_only(tree, "sym") && !mentions_only(tree, "date"))
    }
}

impl Stored<'_> {
    /// As [`tickstack_q::Host::join`], with this table on the left.
    pub fn join(&self, other: &Stored, asked: &StoredJoin, evaluator: &mut Evaluator) -> Result<Option<Value>> {
        let Some((left, right)) = self.side(&asked.left.1, evaluator)?.zip(other.side(&asked.right.1, evaluator)?)
        else {
            return Ok(None);
        };
        // The right side's newest rows are all relayed, which is not worth it for a few on the left.
        let is_worth_it = left.takes_whole_symbols() || left.on_symbols().next().is_some();
        if !is_worth_it || !right.takes_whole_symbols() || !fit(&left.empty, &right.empty, &asked.names) {
            return Ok(None);
        }
        let Some(date) = self.only_date(other, &left, &right)? else { return Ok(None) };

        let mut added = table::without(&right.empty, &["date", "sym", "time"].map(Symbol::new))?;
        let mut columns = added.names().iter().zip(added.columns());
        let empty =
            columns.try_fold(left.empty.clone(), |all, (name, it)| table::with_column(&all, name, it.clone()))?;
        let (mut columns, mut grouping) = (left.empty.names().to_vec(), None);
        if let Some((query, read)) =
            asked.then.as_ref().map(|it| Plan::by_symbol(evaluator, &empty, it)).transpose()?.flatten()
        {
            columns.retain(|name| read.contains(name) || matches!(&**name, b"sym" | b"time"));
            added =
                table::project(&added, &Vec::from_iter(added.names().iter().filter(|it| read.contains(it)).cloned()))?;
            grouping = Some(query);
        }

        let on_date = [apply("=", [Value::symbol("date"), Atom::Date(date.0).into()])];
        let constraints = right.constraints.iter().chain(left.on_symbols()).chain(&on_date).cloned().collect();
        let join = Join { table: other.name.clone(), constraints, added, by_symbol: grouping.clone(), is_relay: false };
        let constraints = [&left.constraints[..], &on_date].concat();
        let scan = |join: Join| Scan {
            table: self.name.clone(),
            open: Date::default(),
            constraints: constraints.clone(),
            columns: columns.clone(),
            work: Work::Join(join.into()),
        };
        let request = |join| Request::Scan(scan(join).into()).to_value();
        let relay = Some(request(Join { is_relay: true, ..join.clone() }));
        let mut answer = Answer::default();
        let answers = self.shards.ask(Question { request: request(join.clone()), dates: date..=date, relay })?;
        answers.iter().try_for_each(|each| answer.add(each))?;
        self.steps.note(&scan(join), &answer, &[]);
        if has_shared_symbol(&answer.items)? {
            return Ok(None);
        }
        Ok(Some(match &asked.then {
            Some(query) if grouping.is_some() => match by_symbol(query, answer.items)? {
                Some(result) => result,
                None => evaluator.select(&empty.into(), query)?,
            },
            Some(query) => evaluator.select(&rows_like(empty, answer.items)?.into(), query)?,
            None => rows_like(empty, answer.items)?.into(),
        }))
    }

    /// `None` unless the shards can apply every constraint, and working those out a second time would do no harm.
    fn side(&self, query: &Query, evaluator: &mut Evaluator) -> Result<Option<Side>> {
        let Some(constraints) = Plan::row_tests(evaluator, &self.schema, &query.constraints)? else { return Ok(None) };
        let names = Clause::new(&query.columns)?.names.unwrap_or_else(|| self.schema.names().to_vec());
        Ok(Some(Side { empty: table::project(&self.schema, &names)?, constraints }))
    }

    /// The one date that either side can have rows of, if it is the shards' own.
    fn only_date(&self, other: &Stored, left: &Side, right: &Side) -> Result<Option<Date>> {
        let dates = self.within_reach(dates_meeting(&left.constraints))?;
        let is_alike = dates == other.within_reach(dates_meeting(&right.constraints))?;
        let are_own = ![self.reach, other.reach].contains(&Reach::Mounted);
        let Some(dates) = dates.filter(|_| is_alike && are_own) else { return Ok(None) };
        let question = Question { dates: dates.clone(), ..Question::plain(&Request::Dates) };
        let mounted = ask_mounts(self.shards, &question, &BTreeSet::new())?;
        if mounted.map(|mounted| dates_in::<Vec<Date>>(&mounted)).transpose()?.is_some_and(|it| !it.is_empty()) {
            return Ok(None);
        } else if dates.start() == dates.end() {
            return Ok(Some(*dates.start()));
        }
        let mut held = dates_answering(self.shards, question)?.into_iter().filter(|date| dates.contains(date));
        Ok(held.next().filter(|_| held.next().is_none()))
    }
}

/// Whether the join is on `sym`, perhaps `date`, and `time`, and its result's types do not depend on its rows.
fn fit(left: &Table, right: &Table, names: &[Symbol]) -> bool {
    let Some((time, keys)) = names.split_last() else { return false };
    let kind = |rows: &Table, name: &[u8]| rows.column(name).map(simple_kind);
    let is_alike = |name: &Symbol| kind(left, name).is_some() && kind(left, name) == kind(right, name);
    let is_added = |name: &Symbol| kind(left, name).is_none() && **name != *b"date";
    **time == *b"time"
        && keys.contains(&Symbol::new("sym"))
        && keys.iter().all(|key| matches!(&**key, b"sym" | b"date"))
        && names.iter().all(is_alike)
        && has_sym(left)
        && left.column("time").and_then(longs_of).is_some()
        && right.columns().iter().all(|column| column.as_vector().is_some())
        && right.names().iter().all(|name| is_alike(name) || is_added(name))
}
