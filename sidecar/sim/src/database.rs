//! A volume on which every roll has finished, read as kdb+ would read it: without the catalogue or our own reader.

use std::path::Path;

use tickstack_core::{ALL_DATES, Part, Schema, Scope};
use tickstack_kdb::file::{ColumnFile, Shape, names, names_file};
use tickstack_kdb::{Date, Symbol, Table, Value};
use tickstack_spec::Role;
use tickstack_store::archive::{Layout, Volume};

use crate::Violation;
use crate::checker::{Places, check_sorted};
use crate::disk::PretendDisk;
use crate::rows::longs;
use crate::shard::Shard;

/// Checks that `hdb` holds exactly the logged rows of the closed dates, and that nothing else is left of those.
pub fn check(shard: &mut Shard) -> Result<Places, Violation> {
    let (volume, expected) = (shard.volume.spared(), shard.tickerplant.read_logs()?);
    ensure(volume.list("staging")?.is_empty(), "staging", "is not empty")?;
    ensure(
        volume.list("segments")?.iter().all(|name| *name == expected.open.to_string()),
        "segments",
        "has old dates",
    )?;
    shard.look(Role::Hdb)?;
    let parts = read(&volume, shard.schema(Role::Wdb))?;
    let served = shard.hdb.cut().map(|cut| Scope::new(cut.offset, cut, ALL_DATES));
    let served = served
        .and_then(|scope| shard.hdb.holdings(&scope).ok())
        .ok_or(Violation::Stuck("an hdb that serves the history"))?;
    ensure(dates(&volume)? == served.dates(), "hdb", "has other dates than the hdb serves")?;
    expected.check(&parts, &(*ALL_DATES.start()..=Date(expected.open.0 - 1)), shard.expired())
}

fn ensure(holds: bool, path: &str, otherwise: &str) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(Violation::Untidy(format!("{path} {otherwise}"))) }
}

fn dates(volume: &PretendDisk) -> Result<Vec<Date>, Violation> {
    let date = |name: &String| name.parse().map_err(|_| Violation::Untidy(format!("hdb has {name}")));
    volume.list("hdb")?.iter().filter(|name| *name != "sym").map(date).collect()
}

/// A sym file or a `.d`.
fn read_names(volume: &PretendDisk, path: &str) -> Result<Vec<Symbol>, Violation> {
    let contents = volume.contents(path)?;
    let all: Vec<Symbol> = names(&contents).into_iter().flatten().map(Symbol::new).collect();
    ensure(*contents == names_file(&all), path, "has a wrong count or a torn end")?;
    Ok(all)
}

fn read(volume: &PretendDisk, schema: &Schema) -> Result<Vec<Part>, Violation> {
    let (symbols, mut parts) = (read_names(volume, "hdb/sym")?, Vec::new());
    let layouts: Vec<_> = schema.layouts().iter().filter(|layout| layout.persist).collect();
    for date in dates(volume)? {
        let folder = format!("hdb/{date}");
        ensure(volume.list(&folder)?.len() == layouts.len(), &folder, "has other tables than the manifest")?;
        for layout in &layouts {
            let part = read_table(volume, date, layout, &symbols)?;
            check_sorted(&part)?;
            parts.extend((part.rows.rows() > 0).then_some(part));
        }
    }
    Ok(parts)
}

fn read_table(volume: &PretendDisk, date: Date, layout: &Layout, symbols: &[Symbol]) -> Result<Part, Violation> {
    let folder = format!("hdb/{date}/{}", layout.name);
    let names = read_names(volume, &format!("{folder}/.d"))?;
    ensure(names == **layout.empty.names(), &folder, "has other columns than the manifest")?;
    let column = |name: &str| {
        let path = format!("{folder}/{name}");
        let file = ColumnFile::open(Path::new(&path), |suffix| volume.contents(&format!("{path}{suffix}")))?;
        let items = file.read(std::slice::from_ref(&(0..file.len())))?;
        let Some(positions) = longs(&items).filter(|_| file.shape() == Shape::Enumerated) else { return Ok(items) };
        if name == "sym" {
            let runs = || positions.chunk_by(i64::eq);
            let ends = runs().scan(0, |end, run| Some(*end + run.len() as i64).inspect(|&next| *end = next));
            let index = (runs().map(|run| run[0]).collect(), [0].into_iter().chain(ends).collect());
            let stored = file.runs()?.map(|(keys, starts)| (keys.to_vec(), starts.to_vec()));
            ensure(stored == Some(index), &path, "has a wrong p# index")?;
        }
        let named: Option<Vec<_>> = positions.iter().map(|&position| symbols.get(position as usize)).collect();
        named.map(Value::symbols).ok_or(Violation::Altered)
    };
    let columns: Vec<_> = names.iter().map(|name| column(&name.to_string())).collect::<Result<_, _>>()?;
    let arrivals = longs(&column(".arrival")?).ok_or(Violation::Altered)?.to_vec().into();
    Ok(Part { table: layout.name.clone(), date, rows: Table::new(names, columns)?, arrivals })
}
