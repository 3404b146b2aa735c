//! A stack's tables as a query sees them: whole, whatever shards they lie on.

mod join;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tickstack_kdb::{Atom, Date, Kind, Symbol, Table, Value, Vector};
use tickstack_q::budget::reserve;
use tickstack_q::kernel::group::Groups;
use tickstack_q::kernel::num::{Items, integer, is_float, longs, simple_kind};
use tickstack_q::kernel::{aggregate, table};
use tickstack_q::sql::{self, Clause, Matched};
use tickstack_q::{Error, Evaluator, Expression, Query, Result};

use crate::explain::Steps;
use crate::gather::{gather, stack};
use crate::mounted::ask_mounts;
use crate::piece::{ARRIVAL, date_list, dates_in, has_sym, longs_of, malformed};
use crate::plan::{Method, Plan, apply, dates_meeting};
use crate::request::{Answer, Item, Request, Scan, Work, pieces_of};
use crate::shards::{Question, Shards, dates_answering};
use crate::summary::{combine, keyed, tables_at};

/// How much of a table a query sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    AllDates,
    OpenDate,
    /// The same without a `date` column, as on a classic rdb.
    Today,
    /// Those before the open one, as on a classic hdb.
    ClosedDates,
    /// The closed dates of a table that keeps none.
    NoDates,
    /// Of a table that only mounted history has.
    Mounted,
}

/// One stored table.
pub struct Stored<'a> {
    name: Symbol,
    schema: Table,
    reach: Reach,
    shards: &'a dyn Shards,
    steps: &'a Steps,
}

impl<'a> Stored<'a> {
    /// `empty` has the manifest's columns. What the shards are asked to do is noted in `steps`.
    pub fn new(
        name: Symbol,
        empty: &Table,
        reach: Reach,
        shards: &'a dyn Shards,
        steps: &'a Steps,
    ) -> Result<Stored<'a>> {
        let date = (reach != Reach::Today).then(|| (Symbol::new("date"), Vector::empty(Kind::Date).into()));
        let columns = empty.names().iter().cloned().zip(empty.slice(0..0).columns().to_vec());
        Ok(Stored { name, schema: Table::from_columns(date.into_iter().chain(columns))?, reach, shards, steps })
    }

    /// The dates that any shard or mount holds, and the open one.
    pub fn dates(shards: &dyn Shards) -> Result<Value> {
        let mut dates = held_dates(shards, Question::plain(&Request::Dates))?;
        dates.insert(shards.open_date()?);
        Ok(date_list(dates))
    }

    /// The same without the open one.
    pub fn closed_dates(shards: &dyn Shards) -> Result<Value> {
        let question = Question { dates: Date(i32::MIN)..=last_closed(shards)?, ..Question::plain(&Request::Dates) };
        held_dates(shards, question).map(date_list)
    }

    pub fn schema(&self) -> Table {
        self.schema.clone()
    }

    pub fn count(&self) -> Result<usize> {
        Ok(self.ask(Question::plain(&Request::Count(self.name.clone())))?.effort.rows)
    }

    pub fn table(&self) -> Result<Table> {
        let names = self.schema.names();
        self.rows(names, self.scan(&[], names, Work::Rows, &[])?)
    }

    /// At most `count` rows of one date, without that column, and the cursor that leads on from them. `syms` is `::`
    /// for all symbols, and the first cursor is a null.
    ///
    /// A cursor is an arrival number, so it cannot lead on through several symbols of a date that they order.
    pub fn page(&self, date: &Value, syms: &Value, after: &Value, count: &Value) -> Result<Value> {
        let wrong = |what: &str| Error::new("type", format!("a page takes {what}"));
        let Value::Atom(Atom::Date(_)) = date else { return Err(wrong("a date")) };
        let &Value::Atom(Atom::Long(after)) = after else { return Err(wrong("a long as its cursor")) };
        let count = integer(count).ok().filter(|&count| count > 0).ok_or_else(|| wrong("a count above 0"))?;
        let mut constraints = vec![apply("=", [Value::symbol("date"), date.clone()])];
        if *syms != Value::NULL {
            let syms = table::names(syms).ok().filter(|_| has_sym(&self.schema));
            let syms = syms.ok_or_else(|| wrong("symbols of the table's sym column, or ::"))?;
            constraints.push(apply("in", [Value::symbol("sym"), Expression::quote(&Value::symbols(syms))]));
        }
        let names: Vec<Symbol> = self.schema.names().iter().filter(|name| ***name != *b"date").cloned().collect();
        let mut items = self.scan(&constraints, &names, Work::Page { count, after }, &[])?;
        let is_one_symbol = *syms != Value::NULL && syms.count() == 1;
        for piece in items.iter_mut().flat_map(|item| &mut item.pieces) {
            if piece.is_by_sym && after != i64::MIN && !is_one_symbol {
                return Err(Error::new("domain", "this date is ordered by sym, so page through one symbol at a time"));
            }
            piece.number()?;
        }
        let empty = table::project(&self.schema, &names)?;
        let rows = rows_like(table::with_column(&empty, &Symbol::new(ARRIVAL), longs(Vec::new()))?, items)?;
        let rows = rows.slice(0..rows.rows().min(count as usize));
        let arrivals = rows.column(ARRIVAL).and_then(longs_of).ok_or_else(malformed)?;
        Ok(Value::list([table::project(&rows, &names)?.into(), Value::long(*arrivals.last().unwrap_or(&after))]))
    }

    pub fn select(&self, query: &Query, evaluator: &mut Evaluator) -> Result<Value> {
        let plan = self.plan(query, evaluator)?;
        self.run(&plan, evaluator)
    }

    fn plan(&self, query: &Query, evaluator: &mut Evaluator) -> Result<Plan> {
        Plan::new(evaluator, &self.schema, query, &|evaluator, query| self.select(query, evaluator))
    }

    fn run(&self, plan: &Plan, evaluator: &mut Evaluator) -> Result<Value> {
        let (rest, names) = (&plan.rest, plan.columns()?);
        let from_rows = |evaluator: &mut Evaluator, work| {
            let items = self.scan(&plan.sent, &names, work, &rest.constraints)?;
            evaluator.select(&self.rows(&names, items)?.into(), rest)
        };
        let result = match plan.method(evaluator)? {
            Method::Rows(work) => return from_rows(evaluator, work),
            Method::Aggregates(keys, aggregates) => {
                let [firsts, lasts] = aggregates.edges();
                let (first, last) = (!firsts.is_empty(), !lasts.is_empty());
                let names = plan.columns_in(&[firsts, lasts].concat());
                let work = Work::Summary { keys, folds: aggregates.folds.clone(), first, last };
                let items = self.scan(&plan.sent, &names, work, &[])?;
                if items.is_empty() {
                    return evaluator.select(&self.schema().into(), rest);
                }
                combine(evaluator, rest, &aggregates, items, &names)?
            }
            Method::PerSymbol(query) => {
                let groups = query.keys()?.is_some();
                let items = self.scan(&plan.sent, &names, Work::PerSymbol(query), &[])?;
                if has_shared_symbol(&items)? {
                    return from_rows(evaluator, Work::Rows);
                }
                let without_constraints = Query { constraints: Vec::new(), ..rest.clone() };
                if !groups {
                    return evaluator.select(&self.rows(&names, items)?.into(), &without_constraints);
                }
                let Some(result) = by_symbol(rest, items)? else {
                    return evaluator.select(&self.rows(&names, Vec::new())?.into(), &without_constraints);
                };
                result
            }
        };
        sql::limited(evaluator, result, rest)
    }

    /// As [`tickstack_q::Host::as_of`]. Each part gives its best row for each moment, and the best of those wins.
    pub fn as_of(&self, query: &Query, wanted: &Table, evaluator: &mut Evaluator) -> Result<Matched> {
        let mut plan = self.plan(query, evaluator)?;
        let names = Clause::new(&query.columns)?.names.unwrap_or_else(|| self.schema.names().to_vec());
        let Some(time) = self.searched_column(wanted, &names).filter(|_| plan.rest.constraints.is_empty()) else {
            return sql::as_of(&table::unkey(&self.run(&plan, evaluator)?)?, wanted);
        };
        plan.until(time, aggregate::max(table::column(wanted, time)?)?);
        if let Some(dates) = wanted.column("date") {
            plan.among("date", dates)?;
        }
        let names: Vec<Symbol> =
            names.into_iter().filter(|name| name == time || wanted.column(name).is_none()).collect();
        let mut items = self.scan(&plan.sent, &names, Work::AsOf(wanted.clone()), &[])?;
        reserve(wanted.rows(), size_of::<i64>())?;
        let mut positions = vec![-1; wanted.rows()];
        if items.is_empty() {
            return Ok(Matched { rows: table::project(&self.schema, &names)?, positions });
        }
        items.sort_by_key(|item| item.pieces.first().map(|piece| piece.date));
        let moments = tables_at(&items, 0)?;
        let pieces = pieces_of(items);
        let rows = stack(&names, &pieces)?;
        let times = Items::<i64>::of(table::column(&rows, time)?)?;
        let starts: Vec<usize> =
            pieces.iter().scan(0, |end, piece| Some(std::mem::replace(end, *end + piece.len()))).collect();
        let rank = |row: usize| {
            let piece = starts.partition_point(|&start| start <= row) - 1;
            (times.as_slice()[row], pieces[piece].date, pieces[piece].arrivals[row - starts[piece]])
        };
        if moments.rows() != rows.rows() {
            return Err(malformed());
        }
        for (row, &moment) in Items::<i32>::of(table::column(&moments, b"moment")?)?.as_slice().iter().enumerate() {
            let best = positions.get_mut(moment as usize).ok_or_else(malformed)?;
            if *best < 0 || rank(row) > rank(*best as usize) {
                *best = row as i64;
            }
        }
        Ok(Matched { rows: rows.clone(), positions })
    }

    /// The last of the moments' columns, if the shards can search it: the others are `sym` and perhaps `date`, and all
    /// are among `offered` and of the table's own types.
    fn searched_column<'t>(&self, moments: &'t Table, offered: &[Symbol]) -> Option<&'t Symbol> {
        let (time, keys) = moments.names().split_last()?;
        let kind = |rows: &Table, name: &Symbol| rows.column(name).and_then(simple_kind);
        let is_key = |name: &Symbol| matches!(&**name, b"sym" | b"date");
        let is_alike = |name| offered.contains(name) && kind(moments, name) == kind(&self.schema, name);
        let is_whole = kind(moments, time).is_some_and(|kind| !is_float(kind) && matches!(kind.width(), Some(2..=8)));
        let fits = is_whole && !is_key(time) && keys.iter().all(is_key) && moments.names().iter().all(is_alike);
        (fits && has_sym(moments) && i32::try_from(moments.rows()).is_ok()).then_some(time)
    }

    fn within_reach(&self, dates: RangeInclusive<Date>) -> Result<Option<RangeInclusive<Date>>> {
        let (first, last) = dates.into_inner();
        Ok(Some(match self.reach {
            Reach::AllDates | Reach::Mounted => first..=last,
            Reach::OpenDate | Reach::Today => self.shards.open_date()?.max(first)..=last,
            Reach::ClosedDates => first..=last_closed(self.shards)?.min(last),
            Reach::NoDates => return Ok(None),
        }))
    }

    /// The mounts are asked second, so the shards' very answers say which dates they must leave out.
    fn ask(&self, mut question: Question) -> Result<Answer> {
        let mut answer = Answer::default();
        let Some(dates) = self.within_reach(question.dates)? else { return Ok(answer) };
        question.dates = dates;
        if self.reach != Reach::Mounted {
            self.shards.ask(question.clone())?.iter().try_for_each(|each| answer.add(each))?;
            question.dates = self.shards.mountable(question.dates)?;
        }
        if let Some(mounted) = ask_mounts(self.shards, &question, &answer.effort.held)? {
            answer.add(&mounted)?;
        }
        Ok(answer)
    }

    /// `kept` are the constraints that the gateway will apply.
    fn scan(&self, constraints: &[Value], columns: &[Symbol], work: Work, kept: &[Value]) -> Result<Vec<Item>> {
        let (table, constraints, columns) = (self.name.clone(), constraints.to_vec(), columns.to_vec());
        let scan = Scan { table, open: Date::default(), constraints, columns, work };
        let request = |work| Request::Scan(Scan { work, ..scan.clone() }.into()).to_value();
        let relay = matches!(scan.work, Work::PerSymbol(_)).then(|| request(Work::Rows));
        let dates = dates_meeting(&scan.constraints);
        let answer = self.ask(Question { request: request(scan.work.clone()), dates, relay })?;
        self.steps.note(&scan, &answer, kept);
        Ok(answer.items)
    }

    fn rows(&self, names: &[Symbol], items: Vec<Item>) -> Result<Table> {
        rows_like(table::project(&self.schema, names)?, items)
    }
}

/// For work that treats each symbol apart, whether one has rows in two places, so that the answer is of no use.
fn has_shared_symbol(items: &[Item]) -> Result<bool> {
    if items.is_empty() {
        return Ok(false);
    }
    let symbols = tables_at(items, 0)?;
    Ok(Groups::of(&symbols.clone().into())?.len() < symbols.rows())
}

/// The result of such work that groups, before any limit; `None` if it has no groups.
fn by_symbol(query: &Query, mut items: Vec<Item>) -> Result<Option<Value>> {
    items.retain(|item| item.tables.get(1).is_some_and(|keys| keys.rows() > 0));
    if items.is_empty() {
        return Ok(None);
    }
    keyed(query, &tables_at(&items, 1)?, tables_at(&items, 2)?.columns().to_vec()).map(Some)
}

fn last_closed(shards: &dyn Shards) -> Result<Date> {
    Ok(Date(shards.open_date()?.0 - 1))
}

/// Of the dates that the question wants, those that any shard or mount holds.
fn held_dates(shards: &dyn Shards, question: Question) -> Result<BTreeSet<Date>> {
    let mut dates = dates_answering(shards, question.clone())?;
    if let Some(mounted) = ask_mounts(shards, &question, &dates)? {
        dates.append(&mut dates_in(&mounted)?);
    }
    Ok(dates)
}

/// The items' rows in order, in the columns of `empty`.
fn rows_like(empty: Table, items: Vec<Item>) -> Result<Table> {
    let pieces = pieces_of(items);
    if pieces.is_empty() {
        return Ok(empty);
    }
    let rows = gather(empty.names(), pieces)?;
    // Some of the items of a mixed list may all be atoms of one type.
    let fits = |(found, like): (&Value, &Value)| like.as_vector().is_none() || found.type_code() == like.type_code();
    if rows.columns().iter().zip(empty.columns()).all(fits) { Ok(rows) } else { Err(malformed()) }
}
