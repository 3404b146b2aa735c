//! The splayed and partitioned tables of a database's folder, read only as far as a query needs.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use tickstack_kdb::file::{Database, Partition, Splayed};
use tickstack_kdb::{Symbol, Table, Value, Vector};
use tickstack_q::kernel::{group, table};
use tickstack_q::sql::{Clause, names_in};
use tickstack_q::{Error, Evaluator, Host, Query, Result};

use super::union::Union;

pub struct Folder {
    database: Database,
    schemas: RefCell<BTreeMap<Symbol, Table>>,
}

impl Folder {
    pub fn new(database: Database) -> Folder {
        Folder { database, schemas: RefCell::default() }
    }

    fn partition_column(&self) -> Symbol {
        Symbol::new(self.database.partition_column)
    }

    /// `None` reads every column.
    fn read(&self, folder: &Path, wanted: Option<&[Symbol]>) -> Result<Table> {
        let read = |table: Splayed| table.read(wanted.unwrap_or(table.names()), &self.database.enumerations);
        Splayed::open(folder).and_then(read).map_err(Error::signal)
    }

    fn read_partition(&self, name: &[u8], partition: &Partition, wanted: &[Symbol]) -> Result<Option<Table>> {
        let folder = partition.folder.join(Symbol::new(name).to_string());
        let read = || self.dated(partition, &self.read(&folder, Some(wanted))?);
        Splayed::is_at(&folder).then(read).transpose()
    }

    fn dated(&self, partition: &Partition, rows: &Table) -> Result<Table> {
        let virtual_column = (self.partition_column(), Vector::repeat(&partition.value, rows.rows()).into());
        let stored = rows.names().iter().cloned().zip(rows.columns().to_vec());
        let stored = stored.filter(|(name, _)| *name != self.partition_column());
        Ok(Table::from_columns([virtual_column].into_iter().chain(stored))?)
    }

    /// As in kdb+, the latest partition that has the table gives its columns.
    fn known_schema(&self, name: &[u8]) -> Result<Table> {
        if let Some(schema) = self.schemas.borrow().get(name) {
            return Ok(schema.clone());
        }
        let schema = match (self.database.partitioned.get(name), self.database.splayed.get(name)) {
            (Some(latest), _) => self.dated(&self.database.partitions[0], &self.read(latest, None)?.slice(0..0))?,
            (None, Some(folder)) => self.read(folder, None)?.slice(0..0),
            (None, None) => return Err(Error::unknown(name)),
        };
        self.schemas.borrow_mut().insert(Symbol::new(name), schema.clone());
        Ok(schema)
    }

    fn rows(&self, name: &[u8], partitions: &[&Partition], wanted: &[Symbol]) -> Result<Table> {
        if !self.database.partitioned.contains_key(name) {
            return self.read(self.database.splayed.get(name).ok_or_else(|| Error::unknown(name))?, Some(wanted));
        }
        let mut union = Union::default();
        union.add(&table::project(&self.known_schema(name)?, wanted)?)?;
        for partition in partitions {
            if let Some(rows) = self.read_partition(name, partition, wanted)? {
                union.add(&rows)?;
            }
        }
        table::project(&union.finish()?, wanted)
    }

    fn values(&self) -> Value {
        Value::from_items(self.database.partitions.iter().map(|partition| partition.value.clone().into()).collect())
    }

    /// The partitions that meet constraints on their column alone.
    fn choose(&self, constraints: &[Value], evaluator: &mut Evaluator) -> Result<Vec<&Partition>> {
        let partitions = &self.database.partitions;
        if constraints.is_empty() {
            return Ok(partitions.iter().collect());
        }
        let values = Table::from_columns([(self.partition_column(), self.values())])?;
        let query = Query { constraints: constraints.to_vec(), ..Query::default() };
        let chosen = table::unkey(&evaluator.select(&values.into(), &query)?)?;
        let chosen: Vec<Value> = chosen.columns()[0].items().collect();
        Ok(partitions.iter().filter(|partition| chosen.contains(&partition.value.clone().into())).collect())
    }
}

/// Those of `names` that the trees mention, in the order of `names`.
fn mentioned(names: &[Symbol], trees: &[Value]) -> Vec<Symbol> {
    let mut found = Vec::new();
    trees.iter().for_each(|tree| names_in(tree, &mut |name| found.push(Symbol::new(name))));
    names.iter().filter(|name| found.contains(name)).cloned().collect()
}

impl Host for Folder {
    fn variable(&self, name: &[u8]) -> Option<Result<Value>> {
        let column = self.database.partition_column;
        Some(match name {
            _ if self.database.partitions.is_empty() => return None,
            b".Q.pf" => Ok(Value::symbol(column)),
            b".Q.pv" | b".Q.PV" => group::distinct(&self.values()),
            _ if name == column.as_bytes() => group::distinct(&self.values()),
            _ => return None,
        })
    }

    fn tables(&self) -> Vec<Symbol> {
        self.database.partitioned.keys().chain(self.database.splayed.keys()).cloned().collect()
    }

    fn schema(&self, name: &[u8]) -> Option<Result<Table>> {
        self.tables().contains(&Symbol::new(name)).then(|| self.known_schema(name))
    }

    fn count(&self, name: &[u8]) -> Result<usize> {
        if let (None, Some(folder)) = (self.database.partitioned.get(name), self.database.splayed.get(name)) {
            return Ok(self.read(folder, Some(&[]))?.rows());
        }
        let rows = |partition| Ok(self.read_partition(name, partition, &[])?.map_or(0, |rows| rows.rows()));
        self.database.partitions.iter().map(rows).sum()
    }

    fn table(&self, name: &[u8]) -> Result<Table> {
        self.rows(name, &Vec::from_iter(&self.database.partitions), self.known_schema(name)?.names())
    }

    fn select(&self, name: &[u8], query: &Query, evaluator: &mut Evaluator) -> Result<Value> {
        let schema = self.known_schema(name)?;
        let per_row: Vec<Symbol> = schema.names().iter().cloned().chain([Symbol::new("i")]).collect();
        let prunes = |constraint: &&Value| {
            self.database.partitioned.contains_key(name)
                && mentioned(&per_row, std::slice::from_ref(constraint)) == [self.partition_column()]
        };
        let (pruning, rest) = query.constraints.split_at(query.constraints.iter().take_while(prunes).count());
        let rest = Query { constraints: rest.to_vec(), ..query.clone() };

        let mut wanted = mentioned(schema.names(), &rest.trees()?);
        if Clause::new(&rest.columns)?.trees.is_empty() {
            wanted = schema.names().to_vec();
        } else if wanted.is_empty() {
            wanted.extend(schema.names().first().cloned());
        }
        let rows = self.rows(name, &self.choose(pruning, evaluator)?, &wanted)?;
        evaluator.select(&rows.into(), &rest)
    }
}
