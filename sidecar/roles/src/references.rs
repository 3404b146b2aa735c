//! The gateway's copies of the reference tables, which each query brings up to date.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use tickstack_core::reference::{from_file, upsert};
use tickstack_core::wire::{End, ReferenceFile, Request};
use tickstack_core::{Offset, TableSchema};
use tickstack_kdb::ipc::decode;
use tickstack_kdb::{Symbol, Table};
use tickstack_q::Error;
use tickstack_q::budget::{reserve, tick};
use tickstack_spec::Role;

use crate::lock;
use crate::shard_calls::{GONE, MOVED};

/// For an idb that is behind the rdb.
const RETRY_AFTER: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct References(Mutex<HashMap<Symbol, Kept>>);

#[derive(Clone)]
struct Kept {
    /// What the file of this stamp holds.
    file: Table,
    stamp: u64,
    /// The same with the upserts before `at`.
    rows: Table,
    at: Offset,
}

/// Calls a role of the shard that holds them.
type Ask<'a> = &'a dyn Fn(Role, Request) -> Result<Bytes, Error>;

impl References {
    /// With every upsert that has been acknowledged, in the manifest's columns.
    pub fn read(&self, table: &TableSchema, ask: Ask) -> Result<Table, Error> {
        let mut copy = self.kept(table).map_or_else(|| load(table, None, ask), Ok)?;
        let mut first_end = None;
        loop {
            // Found only now, since the copy may be ahead of any end that the query already has.
            let end = End::read(&ask(Role::Tickerplant, Request::End)?).map_err(Error::signal)?.offset;
            let needed = *first_end.get_or_insert(end);
            match catch_up(table, &mut copy, end, ask) {
                Err(error) if [MOVED, GONE].contains(&&*error.to_string()) => {
                    let at = copy.at;
                    copy = load(table, Some(copy), ask)?;
                    // An rdb at its cap may never reach the latest end, but the file passes the first.
                    if copy.at.run >= needed.run && copy.at.position >= needed.position {
                        break;
                    } else if copy.at == at {
                        std::thread::sleep(RETRY_AFTER);
                    }
                }
                outcome => break outcome?,
            }
            tick()?;
        }
        // Another query may have got further. Going back only means that some upserts are applied again.
        lock(&self.0).insert(table.name.clone(), copy.clone());
        Ok(copy.rows)
    }

    /// As it was at the latest point that can be reached, which may be its beginning.
    pub fn read_in_part(&self, table: &TableSchema, ask: Ask) -> Table {
        let kept = self.kept(table);
        let loaded = load(table, kept.clone(), ask).ok();
        let Some(copy) = kept.into_iter().chain(loaded).max_by_key(|copy| copy.at.position) else {
            return table.empty();
        };
        let mut newer = copy.clone();
        let end = ask(Role::Tickerplant, Request::End).ok().and_then(|body| End::read(&body).ok());
        if end.is_some_and(|end| catch_up(table, &mut newer, end.offset, ask).is_ok()) { newer.rows } else { copy.rows }
    }

    fn kept(&self, table: &TableSchema) -> Option<Kept> {
        lock(&self.0).get(&table.name).filter(|copy| *copy.file.names() == table.names).cloned()
    }
}

fn load(table: &TableSchema, kept: Option<Kept>, ask: Ask) -> Result<Kept, Error> {
    let known = kept.as_ref().map(|copy| copy.stamp).unwrap_or_default();
    let body = ask(Role::Idb, Request::Reference { table: &table.name, known })?;
    let ReferenceFile { from, stamp, contents } = ReferenceFile::read(&body).map_err(Error::signal)?;
    reserve(contents.len(), 1)?;
    let file = match kept.filter(|copy| copy.stamp == stamp) {
        Some(copy) => copy.file,
        None => from_file(table, contents).map_err(|misfit| Error::new("os", misfit.of_file(table)))?,
    };
    Ok(Kept { rows: file.clone(), file, stamp, at: from })
}

fn catch_up(table: &TableSchema, copy: &mut Kept, end: Offset, ask: Ask) -> Result<(), Error> {
    let body = ask(Role::Rdb, Request::Upserts { table: &table.name, from: copy.at, end })?;
    reserve(body.len(), 1)?;
    for rows in decode(&body).map_err(Error::signal)?.items() {
        let rows = rows.as_table().and_then(|rows| upsert(table, &copy.rows, rows).ok());
        copy.rows = rows.ok_or_else(|| Error::new("badmsg", "the rdb's rows do not fit the manifest's columns"))?;
    }
    copy.at = end;
    Ok(())
}
