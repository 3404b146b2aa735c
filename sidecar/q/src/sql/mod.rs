//! q-sql, in its functional forms, and the joins. All of it works on tables in memory; stored ones go to the host.

mod as_of;
mod clause;
mod join;
mod partition;
mod rows;
mod select;
mod stored;
mod update;
mod window;

use tickstack_kdb::Value;

pub use self::as_of::{Matched, Moments, Search, as_of};
pub use self::clause::{Clause, call, is_aggregate, names_in};
pub use self::select::{in_key_order, limited};
pub use self::stored::StoredJoin;
pub(crate) use self::stored::join_to_stored;
pub(crate) use self::update::update;
use crate::kernel::list::{self, is_empty_list, items};
use crate::kernel::num::{boolean, integers};
use crate::kernel::table;
use crate::{Error, Evaluator, Keyword, Result, fail};

/// The keywords of q-sql and the joins.
pub(crate) const KEYWORDS: &[Keyword] = &[
    Keyword::evaluating("fby", 2, partition::fby),
    Keyword::evaluating("aj", 3, |evaluator, args| as_of::aj(evaluator, "aj", args)),
    Keyword::evaluating("aj0", 3, |evaluator, args| as_of::aj(evaluator, "aj0", args)),
    Keyword::evaluating("ajf", 3, |evaluator, args| as_of::aj(evaluator, "ajf", args)),
    Keyword::evaluating("ajf0", 3, |evaluator, args| as_of::aj(evaluator, "ajf0", args)),
    Keyword::evaluating("asof", 2, as_of::asof).taking_name(0),
    Keyword::evaluating("wj", 4, |evaluator, args| window::wj(evaluator, args, true)),
    Keyword::evaluating("wj1", 4, |evaluator, args| window::wj(evaluator, args, false)),
    Keyword::evaluating("lj", 2, |evaluator, args| {
        evaluator.change_table(&args[0], |_, x| join::left(x, &args[1], false))
    }),
    Keyword::evaluating("ljf", 2, |evaluator, args| {
        evaluator.change_table(&args[0], |_, x| join::left(x, &args[1], true))
    }),
    Keyword::evaluating("pj", 2, |evaluator, args| evaluator.change_table(&args[0], |_, x| join::plus(x, &args[1]))),
    Keyword::binary("ij", |x, y| join::inner(x, y, false)),
    Keyword::binary("ijf", |x, y| join::inner(x, y, true)),
    Keyword::binary("uj", |x, y| join::union(x, y, false)),
    Keyword::binary("ujf", |x, y| join::union(x, y, true)),
    Keyword::evaluating("ej", 3, |_, args| join::equi(&args[0], &args[1], &args[2])),
];

/// `?[table;constraints;by;columns;limit;order]`, without its table. Expressions are parse trees.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    /// Each sees only the rows that those before it kept.
    pub constraints: Vec<Value>,
    /// `0b`; `1b` for distinct; a dictionary from names to expressions; or for `exec`, `()` or one expression.
    pub by: Value,
    /// `()` for all; a dictionary from names to expressions; or for `exec`, one expression.
    pub columns: Value,
    /// A count, negative to count from the end; or an offset and a count.
    pub limit: Option<Value>,
    /// An expression that gives the rows' order, such as ``(idesc;`size)``.
    pub order: Option<Value>,
}

/// `select from`.
impl Default for Query {
    fn default() -> Query {
        Query { constraints: Vec::new(), by: boolean(false), columns: list::empty(), limit: None, order: None }
    }
}

impl Query {
    /// From the arguments that follow the table.
    fn new(args: &[Value]) -> Result<Query> {
        let [constraints, by, columns, rest @ ..] = args else { return fail("rank") };
        if rest.len() > 2 {
            return fail("rank");
        } else if !constraints.is_list() {
            return fail("type");
        }
        let (by, columns, limit, order) = (by.clone(), columns.clone(), rest.first().cloned(), rest.get(1).cloned());
        let query = Query { constraints: items(constraints).collect(), by, columns, limit, order };
        if query.trees()?.iter().any(clause::has_cond) {
            return Err(Error::new("rank", "$[;;] cannot be used in a query; use ?[;;], or put it in a lambda"));
        }
        Ok(query)
    }

    fn check_names(&self) -> Result<()> {
        if let (Some(keys), columns) = (self.keys()?, Clause::new(&self.columns)?)
            && let Some((name, _)) = columns.named().find(|(name, _)| keys.named().any(|(key, _)| key == *name))
        {
            return Err(Error::signal(format!("dup names for cols/groups {name}")));
        }
        Ok(())
    }

    /// Every expression in it.
    pub fn trees(&self) -> Result<Vec<Value>> {
        let (by, columns) = (Clause::new(&self.by)?.trees, Clause::new(&self.columns)?.trees);
        Ok(self.constraints.iter().cloned().chain(by).chain(columns).chain(self.order.clone()).collect())
    }

    /// The by phrase, if it makes groups.
    pub fn keys(&self) -> Result<Option<Clause>> {
        let is_flag = self.by == boolean(false) || self.by == boolean(true);
        Ok(Some(Clause::new(&self.by)?).filter(|keys| !is_flag && !keys.trees.is_empty()))
    }

    pub fn is_distinct(&self) -> bool {
        self.by == boolean(true)
    }

    /// Whether it is an `exec` with no by phrase.
    pub fn is_plain_exec(&self) -> bool {
        is_empty_list(&self.by)
    }

    /// Whether the order and limit choose among the table's rows, before the columns are worked out. Otherwise they
    /// choose among the result's.
    pub fn limits_rows(&self) -> Result<bool> {
        let (columns, mut is_computed) = (Clause::new(&self.columns)?, false);
        if let Some(order) = &self.order {
            names_in(order, &mut |name| {
                is_computed |= columns.named().any(|(alias, tree)| **alias == *name && tree.as_symbol() != Some(alias));
            });
        }
        Ok(!is_computed && !self.is_distinct() && self.keys()?.is_none())
    }
}

/// `?` with a table, or a table's name, as its first argument.
pub(crate) fn select(evaluator: &mut Evaluator, args: &[Value]) -> Result<Value> {
    match args {
        [source, indices, tree] => {
            let source = table::unkey(&evaluator.table_or_named(source)?)?;
            rows::Rows::new(&source, Some(integers(indices)?.as_slice().to_vec())).evaluate(evaluator, tree)
        }
        [source, clauses @ ..] => {
            let query = Query::new(clauses)?;
            query.check_names()?;
            evaluator.select_from(source, &query)
        }
        [] => fail("rank"),
    }
}
