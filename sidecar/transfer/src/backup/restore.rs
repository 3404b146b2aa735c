//! Loads a backup through a router. Everything is checked before anything is stored.

use anyhow::{Context, Result, bail, ensure};
use tickstack_kdb::{Date, Value};
use tickstack_q::kernel::table::unkey;

use super::fit::{Overlap, Present, misfits};
use super::{Index, Piece, Place, find, verify};
use crate::pages::Day;
use crate::stack::Stack;
use crate::{Load, Progress, Remote, held, replace, udfs};

/// How many conflicts are named before the rest are only counted.
const MAX_NAMED: usize = 10;

pub struct Wanted {
    /// The newest if `None`.
    pub number: Option<u64>,
    /// All if empty.
    pub tables: Vec<String>,
    pub since: Option<Date>,
    pub until: Option<Date>,
    /// Whether other rows that the stack holds may be overwritten.
    pub replace: bool,
    pub dry_run: bool,
}

impl Wanted {
    fn includes(&self, piece: &Piece) -> bool {
        let is_named = self.tables.contains(&piece.table);
        let is_in_range = match piece.date {
            Some(date) => self.since.is_none_or(|first| first <= date) && self.until.is_none_or(|last| date <= last),
            // Someone who wants some dates back does not want last night's reference rows with them.
            None => is_named || self.since.is_none(),
        };
        is_in_range && (is_named || self.tables.is_empty())
    }
}

pub struct Restored {
    pub number: u64,
    pub rows: u64,
    /// Those that the stack held already.
    pub rows_skipped: u64,
}

/// What the stack has in a piece's place.
enum Found {
    Nothing,
    TheSame,
    Other(String),
}

pub fn restore(router: &mut dyn Remote, place: &Place, wanted: &Wanted, progress: Progress) -> Result<Restored> {
    let file = find(place, wanted.number)?;
    let (number, index) = (file.number, file.read(place)?);
    if let Some(name) = wanted.tables.iter().find(|name| !index.tables.iter().any(|table| table.name == **name)) {
        bail!("backup {number} has no table {name}");
    }
    let chosen: Vec<&Piece> = index.pieces.iter().filter(|piece| wanted.includes(piece)).collect();
    ensure!(!chosen.is_empty() || index.pieces.is_empty(), "backup {number} has nothing of those dates and tables");
    let stack = &mut Stack(&mut *router);
    check_tables(stack, &index, &chosen)?;
    check_closed(stack.closed_once_merged(progress)?, &chosen)?;

    let (mut missing, mut conflicts) = (Vec::new(), Vec::new());
    for &piece in &chosen {
        match look(stack, place, &index, piece)? {
            Found::TheSame => continue,
            Found::Other(what) if !wanted.replace => conflicts.push(format!("\n  {piece}: {what}")),
            _ => {}
        }
        missing.push(piece);
    }
    if !conflicts.is_empty() {
        let rest = conflicts.len().saturating_sub(MAX_NAMED);
        conflicts.splice(conflicts.len() - rest.., (rest > 0).then(|| format!("\n  and {rest} more")));
        bail!(
            "the stack has rows that were not restored from this backup, which --replace would overwrite; nothing was stored:{}",
            conflicts.concat()
        );
    }
    progress.say(format!("checking backup {number}, of {:.0}", index.time));
    verify(place, number, chosen.iter().copied()).context("nothing was stored")?;

    // The oldest date goes first, so that a stack whose retention refuses it is left as it was.
    missing.sort_by_key(|piece| (piece.date.is_none(), piece.date));
    let source = format!("backup {number} in {place}");
    for (done, piece) in missing.iter().enumerate() {
        progress.begin_step(done, missing.len(), &piece.to_string());
        if !wanted.dry_run {
            let stored = store(router, place, piece, &source, wanted.replace);
            stored.with_context(|| format!("cannot restore {piece} (another run would go on from there)"))?;
        }
        progress.say(format!("{piece}: {} rows", piece.rows()));
    }
    let [rows, all] = [missing, chosen].map(|pieces| pieces.iter().map(|piece| piece.rows()).sum::<u64>());
    Ok(Restored { number, rows, rows_skipped: all - rows })
}

fn check_tables(stack: &mut Stack, index: &Index, pieces: &[&Piece]) -> Result<()> {
    let (mut present, mut problems) = (stack.manifest()?, Vec::new());
    present.push(udfs::table());
    for saved in &index.tables {
        let needed = pieces.iter().filter(|piece| piece.table == saved.name);
        if let Some(columns) = needed.map(|piece| piece.columns).min() {
            problems.extend(misfits(saved, columns, present.iter().find(|table| table.name == saved.name)));
        }
    }
    ensure!(problems.is_empty(), "the stack's tables cannot take the backup:\n  {}", problems.join("\n  "));
    Ok(())
}

fn check_closed(closed: Date, pieces: &[&Piece]) -> Result<()> {
    match pieces.iter().filter_map(|piece| piece.date).max() {
        Some(latest) if latest > closed => bail!(
            "the backup runs to {latest}, and the stack has closed only up to {closed}: close each date up to \
             {latest} with `tickstack end-of-day`, or leave those out with --until {closed}"
        ),
        _ => Ok(()),
    }
}

fn look(stack: &mut Stack, place: &Place, index: &Index, piece: &Piece) -> Result<Found> {
    if let Some(date) = piece.date {
        return look_at_day(stack, Day { date, table: &piece.table }, piece);
    }
    let table = index.tables.iter().find(|table| table.name == piece.table).context("the index lacks a table")?;
    let name = Value::symbol(&piece.table);
    let rows = if piece.table == udfs::NAME { stack.call(&name) } else { stack.apply(".ts.reference", &[name]) };
    let (rows, mut overlap) = (unkey(&rows.with_context(|| format!("cannot read {piece}"))?)?, Overlap::default());
    if rows.rows() > 0 {
        let present = Present::new(rows, &table.keys)?;
        piece.load(place, |saved| present.compare(&saved, &mut overlap))?;
    }
    Ok(match overlap {
        Overlap { same, .. } if same == piece.rows() => Found::TheSame,
        Overlap { different: 0, .. } => Found::Nothing,
        Overlap { different, .. } => Found::Other(format!("other values for {different} of its keys")),
    })
}

fn look_at_day(stack: &mut Stack, day: Day, piece: &Piece) -> Result<Found> {
    let held = held(stack, day.date)?.remove(day.table).unwrap_or_default();
    Ok(match held.rows {
        _ if piece.is_proved_by(&held) => Found::TheSame,
        0 => Found::Nothing,
        rows if rows == piece.rows() => Found::Other("as many rows as the backup, and perhaps the same".into()),
        rows => Found::Other(format!("{rows} rows, where the backup has {}", piece.rows())),
    })
}

fn store(router: &mut dyn Remote, place: &Place, piece: &Piece, source: &str, may_replace: bool) -> Result<()> {
    let (stack, table) = (&mut Stack(&mut *router), &*piece.table);
    let Some(date) = piece.date else {
        return piece.load(place, |rows| {
            match table {
                udfs::NAME => stack.apply(udfs::UPSERT, &[rows.into()])?,
                _ => stack.apply(".u.upd", &[Value::symbol(table), rows.into()])?,
            };
            Ok(())
        });
    };
    // A restore can take hours, and others may write meanwhile.
    if !may_replace && let Found::Other(what) = look_at_day(stack, Day { date, table }, piece)? {
        bail!("the stack now holds {what}");
    }
    let load = Load { date, table, action: "restore", source, digest: &piece.restored_digest() };
    replace(router, &load, |add| piece.load(place, |rows| add(rows.into())))
}
