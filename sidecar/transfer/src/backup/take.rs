//! Takes a backup through a gateway.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tickstack_kdb::{Table, Value};
use tickstack_q::kernel::table::{project, unkey};
use tickstack_spec as spec;

use super::claim::{Claim, Work};
use super::lineage::check_lineage;
use super::page::{Checksum, Page, stored};
use super::place::InFlight;
use super::prune::prune;
use super::{Index, Piece, Place, list};
use crate::pages::{Day, rows_per_page};
use crate::remote::Verbatim;
use crate::stack::{Stack, is_dated, symbols};
use crate::{Held, Progress, Remote, held, udfs};

const PAUSE_FOR_PRUNING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Options {
    /// Read every date and write every page, trusting nothing that the place holds.
    pub full: bool,
    /// Go on even if the place's newest backup is not of this stack's history.
    pub force: bool,
    /// How many backups to keep.
    pub keep: Option<u32>,
}

pub struct Taken {
    pub number: u64,
    /// False if backup `number` held all the same already.
    pub is_new: bool,
    pub index: Index,
    pub pages_written: usize,
    pub bytes_written: u64,
    /// What went wrong once the backup was safe.
    pub warnings: Vec<String>,
}

pub fn back_up(gateway: &mut dyn Remote, place: &Place, options: &Options, progress: Progress) -> Result<Taken> {
    let stack = &mut Stack(&mut Verbatim(gateway));
    let mut taken = take(stack, place, options, progress)?;
    let pruned = options.keep.map_or(Ok(()), |keep| prune(place, keep as usize, progress));
    taken.warnings.extend(pruned.err().map(|error| format!("old backups were not removed: {error:#}")));
    let recorded = stack.apply(".ts.backedUp", &[Value::string(place.to_string())]);
    taken.warnings.extend(recorded.err().map(|error| format!("status will not show this backup: {error}")));
    Ok(taken)
}

fn take(stack: &mut Stack, place: &Place, options: &Options, progress: Progress) -> Result<Taken> {
    stack.require_gateway()?;
    let closed = stack.closed_once_merged(progress)?;
    let (dates, mut tables) = (stack.dates(".ts.dates[]", closed)?, stack.manifest()?);
    tables.extend((stack.whole(udfs::NAME)?.count() > 0).then(udfs::table));

    let claim = claim(place, progress)?;
    let files = list(place)?;
    let whole = files.iter().rev().find_map(|file| Some((file.number, file.read_if_whole(place).transpose()?)));
    let last = whole.map(|(number, index)| index.map(|index| (number, index))).transpose()?;
    let mut copier = Copier { place, stored: Arc::new(stored(place)?), written: HashMap::new() };
    let mut known = HashMap::new();
    if let Some((number, last)) = last.as_ref().filter(|_| !options.force) {
        check_lineage(stack, place, *number, last)?;
        known.extend(last.pieces.iter().map(|piece| ((piece.date, &*piece.table), piece)));
    }
    if options.full {
        copier.stored = Arc::default();
        known.clear();
    }

    let mut pieces = Vec::new();
    for table in tables.iter().filter(|table| !table.keys.is_empty()) {
        pieces.push(copier.reference(&unkey(&stack.whole(&table.name)?)?, table)?);
    }
    let dated = Vec::from_iter(tables.iter().filter(|table| is_dated(table)));
    for (dates_done, &date) in dates.iter().enumerate() {
        let held = held(stack, date)?;
        for (done, &table) in (dates_done * dated.len()..).zip(&dated) {
            progress.begin_step(done, dates.len() * dated.len(), &format!("{date} {}", table.name));
            let Some(held) = held.get(&table.name).filter(|held| held.rows > 0 || held.change > 0) else { continue };
            match known.get(&(Some(date), &*table.name)) {
                Some(piece) if held.rows > 0 && piece.is_unchanged(held) && copier.has(piece) => {
                    pieces.push(Piece { change: held.change, digest: held.digest.clone(), ..(*piece).clone() });
                }
                _ => {
                    claim.check()?;
                    let day = Day { date, table: &table.name };
                    let piece = day.steadily(stack, |stack, held| copier.day(stack, day, table, held))?;
                    let copied = piece.iter().filter(|piece| piece.rows() > 0);
                    copied.for_each(|piece| progress.say(format!("{piece}: {} rows", piece.rows())));
                    pieces.extend(piece);
                }
            }
        }
    }

    claim.check()?;
    let (index, newest) = (Index::new(closed, tables, pieces), files.last().map_or(0, |file| file.number));
    let is_new = !last.is_some_and(|(number, last)| number == newest && last.holds_the_same(&index));
    let number = newest + u64::from(is_new);
    if is_new {
        index.write(place, number)?;
    }
    let (pages_written, bytes_written) = (copier.written.len(), copier.written.values().sum());
    Ok(Taken { number, is_new, index, pages_written, bytes_written, warnings: Vec::new() })
}

fn claim<'a>(place: &'a Place, progress: Progress) -> Result<Claim<'a>> {
    let (claim, mut awaited) = (Claim::take(place, Work::Writing)?, None);
    while let Some(rival) = claim.rival(Work::Pruning)? {
        if awaited.replace(rival.clone()).is_none() {
            progress.say(format!("waiting while old backups are removed, for as long as {rival} is there"));
        }
        std::thread::sleep(PAUSE_FOR_PRUNING);
    }
    Ok(claim)
}

struct Copier<'a> {
    place: &'a Place,
    /// The sizes of the pages that were there at the start.
    stored: Arc<HashMap<Checksum, u64>>,
    written: HashMap<Checksum, u64>,
}

impl Copier<'_> {
    fn has(&self, piece: &Piece) -> bool {
        piece.pages.iter().all(|page| self.stored.get(&page.sha256) == Some(&page.bytes))
    }

    fn reference(&mut self, rows: &Table, table: &spec::Table) -> Result<Piece> {
        let step = rows_per_page(rows);
        let mut pages = (0..rows.rows()).step_by(step).map(|start| rows.slice(start..rows.rows().min(start + step)));
        self.copy(table, |take| pages.try_for_each(take))
    }

    /// `None` if the rows are no longer the shards'.
    fn day(&mut self, stack: &mut Stack, day: Day, table: &spec::Table, held: &Held) -> Result<Option<Piece>> {
        if held.rows == 0 && (held.change == 0 || day.count(stack)? > 0) {
            return Ok(None);
        }
        let piece = self.copy(table, |take| day.read(stack, held.rows as usize, take))?;
        Ok(Some(Piece { date: Some(day.date), change: held.change, digest: held.digest.clone(), ..piece }))
    }

    /// Packs and writes the pages that `read` gives, while it reads the next. They are all durable on return.
    fn copy(
        &mut self,
        table: &spec::Table,
        read: impl FnOnce(&mut dyn FnMut(Table) -> Result<()>) -> Result<()>,
    ) -> Result<Piece> {
        let (mut in_flight, mut pages) = (InFlight::new(self.place), Vec::new());
        let names = symbols(table.columns.iter().map(|column| &column.name));
        let mut record = |outcome: Result<(Page, bool)>| {
            let (page, is_new) = outcome?;
            self.written.extend(is_new.then_some((page.sha256, page.bytes)));
            pages.push(page);
            Ok(())
        };
        read(&mut |rows| {
            // A column may have been added since the manifest was read.
            let rows = project(&rows, &names)?;
            let (files, stored) = (self.place.files.clone(), self.stored.clone());
            let write = async move {
                let (page, contents) = Page::pack(rows)?;
                let is_new = stored.get(&page.sha256) != Some(&page.bytes);
                if is_new {
                    files.write(&page.sha256.path(), contents).await?;
                }
                Ok((page, is_new))
            };
            in_flight.start(write)?.map_or(Ok(()), &mut record)
        })?;
        in_flight.finish(record)?;
        let (table, columns) = (table.name.clone(), table.columns.len());
        Ok(Piece { table, date: None, columns, change: 0, digest: String::new(), pages })
    }
}
