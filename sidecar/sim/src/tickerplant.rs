//! A tickerplant's process, and the routers' sockets that lead to it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use tickstack_core::router::{Now, Router};
use tickstack_core::tickerplant::{Cursor, Legacy, Link, Tickerplant, TickerplantError, last_expired};
use tickstack_core::wire::{End, Event, History, Receipt, Start, Write};
use tickstack_core::{Filter, Offset, Position};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::{HEADER_BYTES, Header};
use tickstack_kdb::log::LogReader;
use tickstack_spec::Durability;
use tickstack_store::archive::Volume;
use tickstack_store::{Disk, StoreError, SyncJob, log_name};

use crate::checker::{Expected, Logged};
use crate::disk::{Fault, PretendDisk};
use crate::router::RouterProcess;
use crate::rows::{logged_ids, schema};
use crate::safeguard::from_another_sender;
use crate::{Mishap, Paths, Safeguard, Violation};

pub struct TickerplantProcess {
    pub disk: PretendDisk,
    /// `None` while it is down.
    pub up: Option<Running>,
    /// Where each sync ended.
    syncs: BTreeSet<Position>,
    /// What its logs held when they were last read, those since deleted included.
    logged: Logged,
    /// What the disks that it had before held.
    replaced: Logged,
    mishap: Mishap,
    lacks: Option<Safeguard>,
    connections_made: u64,
    /// How many it has met.
    faults: u64,
    pub paths: Paths,
}

/// All that a crash takes with it.
pub struct Running {
    pub core: Tickerplant,
    sync: Option<Syncing>,
    pub sockets: Vec<Socket>,
}

/// A sync runs on a thread of its own, so writes and rolls may come between its stages.
enum Syncing {
    /// With how many faults had been met. A later one fails it, even one that struck something else.
    Begun(SyncJob, u64),
    Done(Position),
    Failed(StoreError),
}

/// A router's connection. Once the router has left it, what it had sent can still arrive.
#[derive(Default)]
pub struct Socket {
    router: Option<usize>,
    number: u64,
    link: Link,
    writes: VecDeque<Bytes>,
    receipts: Vec<u8>,
}

impl TickerplantProcess {
    pub fn new(disk: PretendDisk, lacks: Option<Safeguard>) -> TickerplantProcess {
        let (syncs, logged, replaced, connections_made, faults, paths) = Default::default();
        TickerplantProcess {
            disk,
            up: None,
            syncs,
            logged,
            replaced,
            mishap: Mishap::Error,
            lacks,
            connections_made,
            faults,
            paths,
        }
    }

    /// Stops it, and gives it another disk.
    pub fn replace_disk(&mut self, disk: PretendDisk) {
        let replaced = self.read_logs().expect("the logs are sound").logged;
        *self = TickerplantProcess { replaced, ..TickerplantProcess::new(disk, self.lacks) };
    }

    pub fn end(&self) -> Option<End> {
        self.up.as_ref().map(|up| up.core.end())
    }

    pub fn is_stalled(&self) -> bool {
        self.up.as_ref().is_some_and(|up| up.core.stall().is_some())
    }

    pub fn is_writable(&self) -> bool {
        self.up.is_some() && !self.is_stalled()
    }

    /// It will strike once so many more operations, of one kind or of any, have succeeded.
    pub fn plan(&mut self, kind: Option<&'static str>, mishap: Mishap, after: u32) {
        self.mishap = mishap;
        self.disk.set_fault(Some(Fault { kind, after, is_fatal: mishap != Mishap::Error }));
    }

    pub fn lose_power(&mut self) {
        self.up = None;
        self.disk.lose_power().note(&mut self.paths, "a log");
    }

    pub fn dates_with_rows(&self) -> &[Date] {
        self.up.as_ref().map_or(&[], |up| up.core.dates_with_rows())
    }

    /// `None` if it is down, or goes down.
    pub fn seal(&mut self) -> Result<Option<Legacy>, Violation> {
        let outcome = self.up.as_mut().map(|up| up.core.seal()).transpose();
        Ok(self.survive("sealing", outcome)?.flatten())
    }

    /// Returns whether the producers are on its disk.
    pub fn inherit(&mut self, producers: &[u8]) -> Result<bool, Violation> {
        match self.up.as_mut().map(|up| up.core.inherit(producers)) {
            Some(Err(TickerplantError::Store(error))) => self.survive::<()>("sealing", Err(error)).map(|_| false),
            outcome => Ok(outcome.transpose()?.is_some()),
        }
    }

    pub fn follow(&self, from: Start, filter: Filter) -> Result<Option<(Cursor, Event<'static>)>, Violation> {
        Ok(self.up.as_ref().map(|up| up.core.follow(from, filter, schema(false).clone())).transpose()?)
    }

    pub fn synced(&self) -> Option<Position> {
        self.up.as_ref().map(|up| up.core.synced())
    }

    /// The end of the first sync after `at`: as far as a follower of synced entries reads if it keeps up.
    pub fn sync_after(&self, at: Position) -> Option<Position> {
        self.syncs.range(at..).copied().find(|&end| end > at).into_iter().chain(self.synced()).min()
    }

    pub fn start(&mut self, durability: Durability, now: Now) -> Result<(), Violation> {
        // Only a failed sync gives pages up, and this durability promises nothing after one.
        if durability == Durability::Disk {
            self.disk.evict();
        }
        let opened = Tickerplant::open(Arc::new(self.disk.clone()), durability, now.date, now.clock as u64);
        let Some((core, recovered)) = self.survive("recovery", opened)? else { return Ok(()) };
        self.paths.note_if(core.stall().is_some(), "a tickerplant starts stalled");
        // It asks for room before it writes, so may have been refused nothing.
        self.faults += u64::from(self.disk.free_bytes()? < u64::MAX);
        self.up = Some(Running { core, sync: None, sockets: Vec::new() });
        self.paths.note_if(recovered.cut_bytes > 0, "a torn log");
        Ok(())
    }

    /// Counts and gives any fault that `work` met, and has it kill the process if it is of that kind.
    fn take_fault(&mut self, work: &str) -> Option<Mishap> {
        let (refusal, strike) = (self.disk.take_refusal(), self.disk.take_strike());
        if let Some(refusal) = refusal {
            self.paths.note(format!("{refusal} on full logs"));
            self.paths.note(format!("Full logs in {work}"));
        }
        if let Some(operation) = strike {
            self.paths.note(format!("{:?} of a tickerplant in {work}", self.mishap));
            match self.mishap {
                Mishap::Error => self.paths.note_if(operation == "sync file", "a sync of a log fails"),
                Mishap::Kill => self.up = None,
                Mishap::PowerLoss => self.lose_power(),
            }
        }
        let fault = strike.map(|_| self.mishap).or(refusal.map(|_| Mishap::Error));
        self.faults += u64::from(fault.is_some());
        fault
    }

    /// `None` if it has died, or `work` has failed for a fault or a stall. Any other error is the store's own.
    fn survive<T>(&mut self, work: &str, outcome: Result<T, StoreError>) -> Result<Option<T>, Violation> {
        let fault = self.take_fault(work);
        match outcome {
            _ if fault.is_some_and(|mishap| mishap != Mishap::Error) => Ok(None),
            Err(_) if fault.is_some() => Ok(None),
            Err(StoreError::Stalled(_)) if self.faults > 0 => Ok(None),
            Err(StoreError::NoRoom { .. }) if self.disk.free_bytes()? < u64::MAX => Ok(None),
            outcome => Ok(Some(outcome?)),
        }
    }

    /// Has it try to end a stall.
    pub fn recover(&mut self) -> Result<(), Violation> {
        let Some(up) = self.up.as_mut().filter(|up| up.core.stall().is_some()) else { return Ok(()) };
        let (before, outcome) = (up.core.end().offset, up.core.recover());
        let after = up.core.end().offset;
        if self.survive("recovery", outcome)?.is_some() {
            self.paths.note("a tickerplant recovers without restarting");
        }
        self.paths.note_if(after.run != before.run, "a recovery begins a new run");
        Ok(())
    }

    /// Returns whether the router had no connection, and now has one.
    pub fn connect(&mut self, shard: usize, number: usize, router: &mut Router) -> bool {
        let Some(up) = self.up.as_mut().filter(|up| up.sockets.iter().all(|it| it.router != Some(number))) else {
            return false;
        };
        let mut link = Link::default();
        if up.core.admit(&mut link).is_err() {
            return false;
        }
        self.connections_made += 1;
        up.sockets.push(Socket { router: Some(number), number: self.connections_made, link, ..Socket::default() });
        router.handle_connected(shard, up.core.end());
        true
    }

    fn socket_of(&mut self, router: usize) -> Option<&mut Socket> {
        self.up.as_mut()?.sockets.iter_mut().find(|socket| socket.router == Some(router))
    }

    /// Returns whether the router had a connection.
    pub fn cut_link(&mut self, router: usize, rng: &mut Rng) -> bool {
        let Some(socket) = self.socket_of(router) else { return false };
        let (sent, has_receipts) = (socket.writes.len(), !socket.receipts.is_empty());
        let kept = if rng.bool() { sent } else { rng.usize(..=sent) };
        socket.writes.truncate(kept);
        socket.router = None;
        self.paths.note_if(kept < sent, "a write is lost with its connection");
        self.paths.note_if(kept > 0, "a write outlives its connection");
        self.paths.note_if(has_receipts, "a receipt is lost with its connection");
        true
    }

    /// Has the router write a frame to its socket, and read one if it `hears` any; or find that the socket has gone.
    pub fn exchange(
        &mut self,
        shard: usize,
        number: usize,
        router: &mut RouterProcess,
        hears: bool,
    ) -> Result<(), Violation> {
        let lacks = self.lacks;
        let Some(socket) = self.socket_of(number) else {
            router.core.handle_disconnected(shard);
            return Ok(());
        };
        if let Some(frame) = router.core.poll_frame(shard) {
            router.unconfirmed.note_sent(shard, &frame)?;
            let is_disguised = lacks == Some(Safeguard::CheckForResends);
            socket.writes.push_back(if is_disguised { from_another_sender(frame, socket.number) } else { frame });
        }
        if hears && let Some(body) = take_frame(&mut socket.receipts) {
            let mut receipt = Receipt::read(&body)?;
            match &mut receipt {
                Receipt::Confirmed { sequence, .. } => router.unconfirmed.note_confirmed(shard, *sequence),
                Receipt::Claimed { marks, .. } if lacks == Some(Safeguard::CheckForRetries) => marks.clear(),
                _ => {}
            }
            router.core.handle_receipt(shard, receipt);
        }
        Ok(())
    }

    /// Gives the tickerplant the next write on one of its sockets, unless that router's are late.
    pub fn receive(&mut self, pick: usize, is_late: impl Fn(usize) -> bool) -> Result<(), Violation> {
        let Some(up) = &mut self.up else { return Ok(()) };
        let is_open = |socket: &Socket| socket.router.is_some() || !socket.writes.is_empty();
        up.sockets.retain_mut(|socket| is_open(socket) && up.core.admit(&mut socket.link).is_ok());
        let Some(socket) = pick.checked_rem(up.sockets.len()).map(|index| &mut up.sockets[index]) else {
            return Ok(());
        };
        let received = match socket.writes.pop_front_if(|_| !socket.router.is_some_and(is_late)) {
            Some(frame) => up.core.receive(&mut socket.link, Write::read(&frame[HEADER_BYTES..])?),
            None => Ok(()),
        };
        match received {
            Err(TickerplantError::Store(error)) => self.survive::<()>("an append", Err(error)).map(drop),
            // Only a router that has died can still have rows on their way to a removed shard.
            Err(TickerplantError::Sealed) if socket.router.is_none() => {
                socket.writes.clear();
                Ok(())
            }
            received => {
                received?;
                up.core.put_receipts(&mut socket.link, &mut socket.receipts);
                self.survive("an append", Ok(())).map(drop)
            }
        }
    }

    /// Takes a sync through its next stage.
    pub fn sync(&mut self) -> Result<(), Violation> {
        let Some(up) = &mut self.up else { return Ok(()) };
        match up.sync.take() {
            None if self.lacks == Some(Safeguard::SyncBeforeAcknowledging) => {
                up.sync = up.core.begin_sync().map(|_| Syncing::Done(up.core.end().offset.position));
            }
            None => up.sync = up.core.begin_sync().map(|job| Syncing::Begun(job, self.faults)),
            Some(Syncing::Begun(job, faults)) => {
                let outcome = job.run();
                self.take_fault("a sync");
                let next = match outcome {
                    Err(error) if self.faults > faults => Syncing::Failed(error),
                    outcome => Syncing::Done(outcome?),
                };
                if let Some(up) = &mut self.up {
                    up.sync = Some(next);
                }
            }
            Some(Syncing::Done(through)) => {
                up.core.finish_sync(through);
                self.syncs.insert(through);
            }
            Some(Syncing::Failed(error)) => _ = up.core.fail(error),
        }
        Ok(())
    }

    pub fn advance_to(&mut self, date: Date) -> Result<(), Violation> {
        let outcome = self.up.as_mut().map_or(Ok(()), |up| up.core.advance_to(date));
        self.survive("a roll", outcome).map(drop)
    }

    pub fn resume(&mut self, from: Option<Offset>) -> Result<Option<(Cursor, Event<'static>)>, Violation> {
        let outcome = self.up.as_mut().map(|up| up.core.resume(from)).transpose();
        Ok(self.survive("a roll", outcome)?.flatten())
    }

    /// Deletes the logs whose retention has passed.
    pub fn delete_logs(&mut self, history: History, days: u32) -> Result<(), Violation> {
        let Some(up) = &self.up else { return Ok(()) };
        let Some(date) = last_expired(&up.core.dates()?, history, days, |date| Date(date.0 + 1)) else { return Ok(()) };
        self.read_logs()?;
        self.paths.note("a log is deleted");
        let outcome = self.up.as_ref().map_or(Ok(()), |up| up.core.begin_deletion(date).run());
        self.survive("a deletion", outcome).map(drop)
    }

    /// What a query that ends now must find. It reads the logs as kdb+ would, without their side files.
    pub fn read_logs(&mut self) -> Result<Expected, Violation> {
        let core = &self.up.as_ref().expect("only called while it is up").core;
        // A write or a roll that failed may have left more in the files.
        let (end, mut dates) = (core.end().offset.position, core.dates()?);
        dates.retain(|&date| date <= end.date);
        // The dates before this one had closed when they were last read.
        let first = self.logged.last_key_value().map_or(dates[0], |((date, _), _)| dates[0].max(*date));
        self.logged.retain(|(date, _), _| *date < first);
        for &date in dates.iter().filter(|&&date| date >= first) {
            let contents = self.disk.spared().contents(&log_name(date))?;
            let mut log = LogReader::new(&contents[..])?;
            for _ in 0..if date == end.date { end.messages } else { u64::MAX } {
                let Some(message) = log.next_message()? else { break };
                let (table, ids) = logged_ids(message)?;
                self.logged.entry((date, table)).or_default().extend(ids);
            }
        }
        let mut logged = self.logged.clone();
        for (key, ids) in &self.replaced {
            let all = logged.entry(key.clone()).or_default();
            all.retain(|id| !ids.contains(id));
            all.extend(ids);
        }
        Ok(Expected { logged, open: dates[dates.len() - 1] })
    }
}

pub fn take_frame(bytes: &mut Vec<u8>) -> Option<Vec<u8>> {
    let header = Header::parse(*bytes.first_chunk()?).expect("roles write sound frames");
    Some(bytes.drain(..header.len).skip(HEADER_BYTES).collect())
}
