//! Going through a date's two files together, and deciding what stands for each part of them.

use std::cell::OnceCell;
use std::io;
use std::ops::Range;

use tickstack_kdb::ipc::Reader;
use tickstack_kdb::log::side::{self, Arrivals, Extent, Label, Origin, Record};
use tickstack_kdb::{Symbol, log};

use super::{DateFiles, Finding, Loss, orphans};

/// Looking for the next record among damaged bytes, a longer one is not worth its checksum.
const MAX_SOUGHT_RECORD_BYTES: usize = 64 << 20;

type Emit<'a> = &'a mut dyn FnMut(Record, &[u8]) -> io::Result<()>;

struct Walk<'a> {
    files: &'a DateFiles,
    emit: Emit<'a>,
    findings: Vec<Finding>,
    placeholder: OnceCell<Vec<u8>>,
    messages: u64,
    /// How much of the damaged log is accounted for.
    log_at: u64,
    highest_arrival: Option<i64>,
    /// Some messages could not be counted, so from here only the old side file's bytes name a place for certain.
    has_miscounted: bool,
    /// Records have changed in length since the last [`Record::Anchor`].
    has_shifted: bool,
}

/// Gives `emit` the records and messages of the mended files. The extents' positions are not set.
pub fn walk<'a>(files: &'a DateFiles, emit: Emit<'a>) -> io::Result<Vec<Finding>> {
    let (findings, placeholder, messages, highest_arrival, has_miscounted, has_shifted) = Default::default();
    let log_at = log::HEADER.len() as u64;
    let mut walk =
        Walk { files, emit, findings, placeholder, messages, log_at, highest_arrival, has_miscounted, has_shifted };
    walk.run().map(|()| walk.findings)
}

/// The record at a byte of a side file, and where it ends.
fn record_at(side: &[u8], at: usize) -> Option<(Record<'_>, usize)> {
    let mut reader = Reader::new(side.get(at..)?);
    Record::read(&mut reader).ok().map(|record| (record, side.len() - reader.rest().len()))
}

/// The first sound record from a byte on, and its bytes.
fn seek(side: &[u8], from: usize) -> Option<(Record<'_>, Range<usize>)> {
    let is_likely = |&at: &usize| Record::len_at(&side[at..]).is_some_and(|len| len <= MAX_SOUGHT_RECORD_BYTES);
    (from..side.len()).filter(is_likely).find_map(|at| record_at(side, at).map(|(record, end)| (record, at..end)))
}

impl<'a> Walk<'a> {
    fn run(&mut self) -> io::Result<()> {
        let (log, side) = (&self.files.log[..], &self.files.side[..]);
        if !log.starts_with(&log::HEADER) {
            self.findings.push(Finding::LogHeader);
        }
        let mark = side.first_chunk().and_then(|header| side::parse_header(header).ok());
        if mark.is_none() && !side.is_empty() {
            self.findings.push(Finding::SideHeader);
        }
        let mut at = side::HEADER_BYTES;
        loop {
            let may_be_torn = self.files.torn_from.is_some_and(|mark| at as u64 >= mark);
            let found =
                record_at(side, at).filter(|(record, _)| record.extent().is_none_or(|it| it.position >= self.log_at));
            if let Some((record, end)) = found {
                if may_be_torn && record.extent().is_some_and(|extent| self.message(extent).is_none()) {
                    return Ok(());
                }
                self.keep(record, at)?;
                at = end;
                continue;
            }
            let is_all_read = at == side.len() && mark.is_none_or(|mark| at as u64 >= mark);
            if may_be_torn || is_all_read && self.log_at >= log.len() as u64 {
                return Ok(());
            }
            let next = seek(side, at + 1).map(|(_, bytes)| bytes.start);
            self.bridge(at, next)?;
            let Some(next) = next else { return Ok(()) };
            at = next;
        }
    }

    /// `None` if it is damaged.
    fn message(&self, extent: Extent) -> Option<&'a [u8]> {
        let log: &'a [u8] = &self.files.log;
        let message = log.get(extent.position as usize..)?.get(..extent.len as usize)?;
        (side::checksum(message) == extent.checksum).then_some(message)
    }

    /// A sound record, which lies at byte `at`.
    fn keep(&mut self, record: Record, at: usize) -> io::Result<()> {
        if let Record::Anchor(_) = record {
            self.has_shifted = true;
            return Ok(());
        }
        if self.has_miscounted && std::mem::take(&mut self.has_shifted) {
            (self.emit)(Record::Anchor(at as u64), &[])?;
        }
        let Some(extent) = record.extent() else { return (self.emit)(record, &[]) };
        let label = if let Record::Message(_, label) = record { Some(label) } else { None };
        self.log_at = extent.position.saturating_add(extent.len.into());
        self.highest_arrival = self.highest_arrival.max(label.map(|label| label.arrivals.last));
        if let Some(message) = self.message(extent) {
            self.messages += 1;
            return (self.emit)(record, message);
        }
        let produced = label.and_then(|label| label.produced);
        self.lose(Loss {
            bytes: extent.position..self.log_at,
            rows: Some(label.map_or(0, |label| label.arrivals.count() as u64)),
            arrivals: label.map(|label| (label.arrivals.first, label.arrivals.last)).unzip(),
            produced: produced.map(|(claim, it)| (Symbol::new(claim.producer), (it, it))).into_iter().collect(),
            ..Loss::default()
        })
    }

    fn lose(&mut self, mut loss: Loss) -> io::Result<()> {
        let log = &self.files.log;
        let present = |byte: u64| (byte as usize).min(log.len());
        loss.tables =
            orphans::tables(&log[present(loss.bytes.start)..present(loss.bytes.end)]).map(Symbol::new).collect();
        loss.messages = self.messages..self.messages + 1;
        self.has_miscounted |= loss.rows.is_none();
        Finding::Lost(loss).add_to(&mut self.findings);
        (self.messages, self.has_shifted) = (self.messages + 1, true);
        let placeholder = self.placeholder.get_or_init(|| orphans::placeholder(log));
        (self.emit)(Record::Lost(Extent::of(0, placeholder)), placeholder)
    }

    /// Makes records for what the side file held from byte `from` until the sound record at `to`.
    fn bridge(&mut self, from: usize, to: Option<usize>) -> io::Result<()> {
        let (log, side) = (&self.files.log[..], &self.files.side[..]);
        self.findings.push(Finding::Records(from as u64..to.map_or(u64::MAX, |to| to as u64)));
        self.has_shifted = true;
        if let Some(checkpoint) = self.files.checkpoint.as_ref().filter(|_| from == side::HEADER_BYTES) {
            (self.emit)(Record::Checkpoint(checkpoint), &[])?;
        }

        let later = std::iter::successors(to.and_then(|to| seek(side, to)), |(_, bytes)| seek(side, bytes.end));
        let next = later.map(|(record, _)| record).find(|it| it.extent().is_some_and(|it| it.position >= self.log_at));
        let end = next.and_then(|record| record.extent()).map_or(self.log_at.max(log.len() as u64), |it| it.position);
        let next_arrival = if let Some(Record::Message(_, label)) = next { Some(label.arrivals.first) } else { None };
        let present = (self.log_at as usize).min(log.len())..(end as usize).min(log.len());

        // As late as they can have been, so that they follow any of the same rows that are already written down.
        let rows: u64 = orphans::split(log, present.clone()).filter_map(|(_, rows)| rows).sum();
        let earliest = self.highest_arrival.map_or(0, |highest| highest + 1);
        let mut first = (next_arrival.unwrap_or(self.files.written_at) - rows as i64).max(earliest);
        let arrivals = (self.highest_arrival, next_arrival);
        for (bytes, rows) in orphans::split(log, present) {
            let (message, bytes) = (&log[bytes.clone()], bytes.start as u64..bytes.end as u64);
            self.log_at = bytes.end;
            match rows {
                Some(rows) => self.rebuild(message, rows, first).map(|()| first += rows as i64)?,
                None => self.lose(Loss { bytes, arrivals, ..Loss::default() })?,
            }
        }
        // The log is short as well. Unless a message was cut through, at least one lay in what has gone.
        match self.findings.last_mut() {
            _ if self.log_at >= end => {}
            Some(Finding::Lost(loss)) => loss.bytes.end = end,
            _ => self.lose(Loss { bytes: self.log_at..end, arrivals, ..Loss::default() })?,
        }
        self.log_at = end;
        Ok(())
    }

    fn rebuild(&mut self, message: &[u8], rows: u64, first: i64) -> io::Result<()> {
        Finding::Rebuilt { messages: self.messages..self.messages + 1, rows }.add_to(&mut self.findings);
        self.messages += 1;
        let Some(gaps) = rows.checked_sub(1) else { return (self.emit)(Record::Lost(Extent::of(0, message)), message) };
        let arrivals = Arrivals { first, last: first + gaps as i64, gaps: &vec![1; gaps as usize] };
        self.highest_arrival = Some(arrivals.last);
        let label = Label {
            origin: Origin { sender: 0, sequence: 0 },
            produced: None,
            is_reference: false,
            announced: None,
            arrivals,
        };
        (self.emit)(Record::Message(Extent::of(0, message), label), message)
    }
}
