//! Writes a stack's history as one kdb+ database.

mod folder;
mod splay;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tickstack_kdb::file::{Compression, OBJECT, names_file};
use tickstack_kdb::ipc::encode_into;
use tickstack_kdb::{Domain, Symbol, Table, Value};
use tickstack_q::kernel::table::{project, without};

use crate::pages::Day;
use crate::stack::{Stack, unexpected};
use crate::{Progress, Remote, disk};
use folder::Unfinished;
use splay::{Mixed, Splay, child};

const SYM_FILE: &str = "sym";

pub struct Exported {
    pub dates: usize,
    pub tables: usize,
    pub rows: usize,
}

/// Every closed date, mounted or not, and every table that has no dates.
pub fn export(gateway: &mut dyn Remote, root: &Path, compression: Compression, progress: Progress) -> Result<Exported> {
    let stack = &mut Stack(&mut crate::remote::Verbatim(gateway));
    stack.require_gateway()?;
    let closed = stack.closed_once_merged(progress)?;
    let (dates, manifest) = (stack.dates("date", closed)?, stack.manifest()?);
    let mut tables = stack.names("tables[]")?;
    tables.retain(|name| !manifest.iter().any(|table| table.name == *name && !table.persist));
    let partitioned = stack.names(".Q.pt")?;
    let (dated, undated): (Vec<_>, Vec<_>) = tables.iter().partition(|name| partitioned.contains(name));
    ensure!(undated.iter().all(|name| *name != SYM_FILE), "the table {SYM_FILE} would take the sym file's place");
    let schemas = dated.iter().map(|name| schema(stack, name)).collect::<Result<Vec<_>>>()?;

    let unfinished = Unfinished::begin(root)?;
    let mut writer = Writer { symbols: Arc::default(), compression };
    let mut rows = 0;
    for (dates_done, &date) in dates.iter().enumerate() {
        let folder = root.join(date.to_string());
        disk::make_folder(&folder)?;
        for (done, (table, schema)) in (dates_done * dated.len()..).zip(dated.iter().zip(&schemas)) {
            progress.begin_step(done, dates.len() * dated.len(), &format!("{date} {table}"));
            let (day, folder) = (Day { date, table }, child(&folder, table.as_bytes())?);
            let count = day.steadily(stack, |stack, _| writer.write(stack, day, schema, &folder))?;
            if count > 0 {
                progress.say(format!("{date} {table}: {count} rows"));
            }
            rows += count;
        }
        disk::sync(&folder)?;
    }
    for name in undated {
        let (table, mut contents) = (stack.whole(name)?, OBJECT.to_vec());
        encode_into(&mut contents, &table);
        disk::write(&child(root, name.as_bytes())?, &contents)?;
        progress.say(format!("{name}: {} rows", table.count()));
        rows += table.count();
    }
    disk::write(&root.join(SYM_FILE), &names_file(writer.symbols.names()))?;
    unfinished.finish(root)?;
    Ok(Exported { dates: dates.len(), tables: tables.len(), rows })
}

/// Fixed at the start, so that every date gets the same columns even if one is added meanwhile.
fn schema(stack: &mut Stack, name: &str) -> Result<Table> {
    let empty = stack.run("{0#value x}", [Value::symbol(name)]).with_context(|| format!("cannot read {name}"))?;
    let empty = empty.as_table().with_context(unexpected)?;
    Ok(without(empty, &[Symbol::new("date")])?)
}

struct Writer {
    symbols: Arc<Domain>,
    compression: Compression,
}

impl Writer {
    /// Returns the number of rows.
    fn write(&mut self, stack: &mut Stack, day: Day, schema: &Table, folder: &Path) -> Result<usize> {
        let (rows, mut mixed) = (day.count(stack)?, BTreeSet::<Symbol>::new());
        // The schema does not say what a column of lists holds.
        let sample = if rows == 0 { schema.clone() } else { project(&day.first_rows(stack, 1)?, schema.names())? };
        loop {
            let mut splay = Splay::create(folder.into(), &sample, rows, &mixed, self.compression)?;
            match day.read(stack, rows, &mut |page| splay.append(&page, &mut self.symbols)) {
                Ok(()) => return splay.finish().map(|()| rows),
                Err(error) => _ = mixed.insert(error.downcast::<Mixed>()?.0),
            }
        }
    }
}
