//! The same rows twice: in one table in memory, and on shards that are reached only through bytes.

use std::cell::Cell;
use std::sync::Arc;

use tickstack_kdb::ipc::{decode, encode};
use tickstack_kdb::{Date, Function, Lambda, Symbol, Table, Value};
use tickstack_q::sql::{Matched, StoredJoin, names_in};
use tickstack_q::{Budget, Cancel, Error, Evaluator, Host, Limits, NoHost, Query, Result, Session};
use tickstack_query::{EXPLAIN, Question, Reach, Shard, Shards, Steps, Stored, mounted};
use tickstack_store::mounted::Snapshot;

use crate::market::Market;

pub struct Stack<'a> {
    market: &'a Market,
    /// Each one's processes, oldest rows first.
    shards: &'a [Vec<Shard>],
    pub mounts: Option<Snapshot>,
    steps: Steps,
    pub answered_bytes: Cell<usize>,
}

pub fn run(session: &Session, host: &dyn Host, text: &str) -> Result<Value> {
    session.clone().run(&Value::string(text), host, &Limits::default(), &Cancel::default())
}

/// A session in which the market's tables are ordinary variables.
pub fn whole(market: &Market, session: &Session) -> Session {
    let mut session = session.clone();
    market.tables.iter().for_each(|table| session.set(table.name.as_bytes(), table.whole(market).into()));
    session
}

/// The same tables, for a query that reads `i`, which counts only the dates that its leading constraints choose.
pub struct Dated<'a>(pub &'a Market);

impl Host for Dated<'_> {
    fn schema(&self, name: &[u8]) -> Option<Result<Table>> {
        self.table(name).ok().map(|table| Ok(table.slice(0..0)))
    }

    fn table(&self, name: &[u8]) -> Result<Table> {
        let table = self.0.tables.iter().find(|table| table.name.as_bytes() == name);
        Ok(table.ok_or_else(|| Error::unknown(name))?.whole(self.0))
    }

    fn select(&self, name: &[u8], query: &Query, evaluator: &mut Evaluator) -> Result<Value> {
        let is_on_date = |constraint: &&Value| {
            let mut names = Vec::new();
            names_in(constraint, &mut |name| names.push(name == b"date"));
            !names.is_empty() && !names.contains(&false)
        };
        let (dates, rest) = query.constraints.split_at(query.constraints.iter().take_while(is_on_date).count());
        let rows =
            evaluator.select(&self.table(name)?.into(), &Query { constraints: dates.into(), ..Query::default() })?;
        evaluator.select(&rows, &Query { constraints: rest.into(), ..query.clone() })
    }
}

pub fn session_with(script: &str) -> Session {
    let mut session = Session::default();
    session.load(script.as_bytes(), &NoHost, &Limits::default(), &Cancel::default()).unwrap();
    session
}

impl<'a> Stack<'a> {
    /// For one request.
    pub fn new(market: &'a Market, shards: &'a [Vec<Shard>]) -> Stack<'a> {
        Stack { market, shards, mounts: None, steps: Steps::default(), answered_bytes: Cell::new(0) }
    }

    pub fn steps(&self) -> Table {
        self.steps.table().unwrap().as_table().unwrap().clone()
    }

    fn stored(&self, name: &[u8]) -> Result<Stored<'_>> {
        let table = self.market.tables.iter().find(|table| table.name.as_bytes() == name);
        Stored::new(
            Symbol::new(name),
            &table.ok_or_else(|| Error::unknown(name))?.rows,
            Reach::AllDates,
            self,
            &self.steps,
        )
    }
}

impl Shards for Stack<'_> {
    fn ask(&self, question: Question) -> Result<Vec<Value>> {
        let budget = Budget::start(&Limits::default(), &Cancel::default());
        let answer = |process: &Shard, request: &Value, relayed: &[Value]| {
            let answer =
                encode(&process.answer(&decode(&encode(request)).unwrap(), relayed, self.market.open, &budget)?);
            self.answered_bytes.set(self.answered_bytes.get() + answer.len());
            Ok(decode(&answer).unwrap())
        };
        let each = |processes: &[&Shard], request| {
            processes.iter().map(|it| answer(it, request, &[])).collect::<Result<Vec<_>>>()
        };
        let mut answers = Vec::new();
        for processes in self.shards {
            let is_wanted = |process: &&Shard| match process {
                Shard::Memory { dates, .. } => dates.iter().any(|date| question.dates.contains(date)),
                Shard::Disk { holdings, .. } => holdings.dates().iter().any(|date| question.dates.contains(date)),
                Shard::Mounted { .. } => unreachable!("the mounts are asked apart"),
            };
            let processes: Vec<&Shard> = processes.iter().filter(is_wanted).collect();
            match (&question.relay, processes.split_first()) {
                (Some(relay), Some((oldest, others))) => {
                    answers.push(answer(oldest, &question.request, &each(others, relay)?)?)
                }
                _ => answers.extend(each(&processes, &question.request)?),
            }
        }
        Ok(answers)
    }

    fn open_date(&self) -> Result<Date> {
        Ok(self.market.open)
    }

    fn ask_mounts(&self, request: &Value) -> Result<Option<Value>> {
        let Some(mounts) = self.mounts.clone() else { return Ok(None) };
        let (request, budget) =
            (decode(&encode(request)).unwrap(), Budget::start(&Limits::default(), &Cancel::default()));
        let answer = mounted::answer(mounts, &request, self.market.shape.chunk_rows, &budget)?;
        Ok(Some(decode(&encode(&answer)).unwrap()))
    }
}

impl Host for Stack<'_> {
    fn variable(&self, name: &[u8]) -> Option<Result<Value>> {
        let explain = || Value::Function(Function::Lambda(Arc::new(Lambda::new(Symbol::default(), EXPLAIN.into()))));
        match name {
            b".ts.explain" => Some(Ok(explain())),
            b".ts.steps" => Some(self.steps.table()),
            _ => None,
        }
    }

    fn rank(&self, name: &[u8]) -> Option<usize> {
        (name == b".ts.page").then_some(5)
    }

    fn call(&self, _: &[u8], args: &[Value]) -> Result<Value> {
        self.stored(args[0].as_symbol().unwrap())?.page(&args[1], &args[2], &args[3], &args[4])
    }

    fn schema(&self, name: &[u8]) -> Option<Result<Table>> {
        self.stored(name).ok().map(|stored| Ok(stored.schema()))
    }

    fn count(&self, name: &[u8]) -> Result<usize> {
        self.stored(name)?.count()
    }

    fn table(&self, name: &[u8]) -> Result<Table> {
        self.stored(name)?.table()
    }

    fn select(&self, name: &[u8], query: &Query, evaluator: &mut Evaluator) -> Result<Value> {
        self.stored(name)?.select(query, evaluator)
    }

    fn join(&self, join: &StoredJoin, evaluator: &mut Evaluator) -> Result<Option<Value>> {
        self.stored(&join.left.0)?.join(&self.stored(&join.right.0)?, join, evaluator)
    }

    fn as_of(&self, name: &[u8], query: &Query, wanted: &Table, evaluator: &mut Evaluator) -> Result<Matched> {
        self.stored(name)?.as_of(query, wanted, evaluator)
    }
}
