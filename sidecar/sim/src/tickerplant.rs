//! A tickerplant's process, and the routers' sockets that lead to it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use tickstack_core::router::{Now, Router};
use tickstack_core::tickerplant::{Cursor, Legacy, Link, Tickerplant, TickerplantError, last_expired};
use tickstack_core::wire::{End, Event, History, Receipt, Start, Write};
use tickstack_core::{Filter, Offset, Position};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::{HEADER_BYTES, Header, decode};
use tickstack_kdb::log::LogReader;
use tickstack_spec::Durability;
use tickstack_store::archive::Volume;
use tickstack_store::{StoreError, SyncJob, log_name};

use crate::checker::{Expected, Logged};
use crate::disk::PretendDisk;
use crate::rows::{longs, schema};
use crate::{Paths, Violation};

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
    pub paths: Paths,
}

/// All that a crash takes with it.
pub struct Running {
    pub core: Tickerplant,
    sync: Option<SyncJob>,
    pub sockets: Vec<Socket>,
}

/// A router's connection. Once the router has left it, what it had sent can still arrive.
#[derive(Default)]
pub struct Socket {
    pub router: Option<usize>,
    link: Link,
    writes: VecDeque<Bytes>,
    receipts: Vec<u8>,
}

impl TickerplantProcess {
    pub fn new(disk: PretendDisk) -> TickerplantProcess {
        let (syncs, logged, replaced, paths) = Default::default();
        TickerplantProcess { disk, up: None, syncs, logged, replaced, paths }
    }

    /// Stops it, and gives it another disk.
    pub fn replace_disk(&mut self, disk: PretendDisk) {
        let replaced = self.read_logs().expect("the logs are sound").logged;
        *self = TickerplantProcess { replaced, ..TickerplantProcess::new(disk) };
    }

    pub fn end(&self) -> Option<End> {
        self.up.as_ref().map(|up| up.core.end())
    }

    pub fn dates_with_rows(&self) -> &[Date] {
        self.up.as_ref().map_or(&[], |up| up.core.dates_with_rows())
    }

    /// `None` if it is down, or goes down.
    pub fn seal(&mut self) -> Result<Option<Legacy>, Violation> {
        let outcome = self.up.as_mut().map(|up| up.core.seal()).transpose();
        Ok(self.survive(outcome)?.flatten())
    }

    /// Returns whether the producers are on its disk.
    pub fn inherit(&mut self, producers: &[u8]) -> Result<bool, Violation> {
        match self.up.as_mut().map(|up| up.core.inherit(producers)) {
            Some(Err(TickerplantError::Store(error))) => self.survive::<()>(Err(error)).map(|_| false),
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
        let opened = Tickerplant::open(Arc::new(self.disk.clone()), durability, now.date, now.clock as u64);
        let Some((core, recovered)) = self.survive(opened)? else { return Ok(()) };
        self.up = Some(Running { core, sync: None, sockets: Vec::new() });
        self.paths.note_if(recovered.cut_bytes > 0, "a torn log");
        Ok(())
    }

    /// An injected fault stops the process, as a real one does. Any other error is the store's own.
    fn survive<T>(&mut self, outcome: Result<T, StoreError>) -> Result<Option<T>, Violation> {
        if self.disk.take_strike().is_none() {
            return Ok(Some(outcome?));
        }
        self.up = None;
        Ok(None)
    }

    /// Connects the router if need be, then moves one frame each way.
    pub fn exchange(&mut self, shard: usize, number: usize, router: &mut Router) -> Result<(), Violation> {
        let Some(up) = &mut self.up else { return Ok(()) };
        let Some(socket) = up.sockets.iter_mut().find(|socket| socket.router == Some(number)) else {
            up.sockets.push(Socket { router: Some(number), ..Socket::default() });
            router.handle_connected(shard, up.core.end());
            return Ok(());
        };
        socket.writes.extend(router.poll_frame(shard));
        if let Some(body) = take_frame(&mut socket.receipts) {
            router.handle_receipt(shard, Receipt::read(&body)?);
        }
        Ok(())
    }

    /// Gives the tickerplant the next write on one of its sockets.
    pub fn receive(&mut self, pick: usize) -> Result<(), Violation> {
        let Some(up) = &mut self.up else { return Ok(()) };
        up.sockets.retain(|socket| socket.router.is_some() || !socket.writes.is_empty());
        let Some(socket) = pick.checked_rem(up.sockets.len()).map(|index| &mut up.sockets[index]) else {
            return Ok(());
        };
        let received = match socket.writes.pop_front() {
            Some(frame) => up.core.receive(&mut socket.link, Write::read(&frame[HEADER_BYTES..])?),
            None => Ok(()),
        };
        match received {
            Err(TickerplantError::Store(error)) => self.survive::<()>(Err(error)).map(drop),
            // Only a router that has died can still have rows on their way to a removed shard.
            Err(TickerplantError::Sealed) if socket.router.is_none() => {
                socket.writes.clear();
                Ok(())
            }
            received => {
                received.map(|()| up.core.put_receipts(&mut socket.link, &mut socket.receipts)).map_err(Into::into)
            }
        }
    }

    /// Begins a sync, or finishes the one begun.
    pub fn sync(&mut self) -> Result<(), Violation> {
        let Some(up) = &mut self.up else { return Ok(()) };
        let outcome = match up.sync.take() {
            Some(job) => job.run().map(|through| {
                up.core.finish_sync(through);
                self.syncs.insert(through);
            }),
            None => {
                up.sync = up.core.begin_sync();
                Ok(())
            }
        };
        self.survive(outcome).map(drop)
    }

    pub fn advance_to(&mut self, date: Date) -> Result<(), Violation> {
        let outcome = self.up.as_mut().map_or(Ok(()), |up| up.core.advance_to(date));
        self.survive(outcome).map(drop)
    }

    pub fn resume(&mut self, from: Option<Offset>) -> Result<Option<(Cursor, Event<'static>)>, Violation> {
        let outcome = self.up.as_mut().map(|up| up.core.resume(from)).transpose();
        Ok(self.survive(outcome)?.flatten())
    }

    /// Deletes the logs whose retention has passed.
    pub fn delete_logs(&mut self, history: History, days: u32) -> Result<(), Violation> {
        let Some(up) = &self.up else { return Ok(()) };
        let Some(date) = last_expired(&up.core.dates()?, history, days, |date| Date(date.0 + 1)) else { return Ok(()) };
        self.read_logs()?;
        self.paths.note("a log is deleted");
        let outcome = self.up.as_ref().map_or(Ok(()), |up| up.core.begin_deletion(date).run());
        self.survive(outcome).map(drop)
    }

    /// What a query that ends now must find. It reads the logs as kdb+ would, without their side files.
    pub fn read_logs(&mut self) -> Result<Expected, Violation> {
        let dates = self.up.as_ref().expect("only called while it is up").core.dates()?;
        // The dates before this one had closed when they were last read.
        let first = self.logged.last_key_value().map_or(dates[0], |((date, _), _)| dates[0].max(*date));
        self.logged.retain(|(date, _), _| *date < first);
        for &date in dates.iter().filter(|&&date| date >= first) {
            let contents = self.disk.spared().contents(&log_name(date))?;
            let mut log = LogReader::new(&contents[..])?;
            while let Some(message) = log.next_message()? {
                let message = decode(message)?;
                let (table, ids) = message.item(1).zip(message.item(2).and_then(|it| it.item(2))).expect("an update");
                let table = table.as_symbol().expect("a table's name").clone();
                self.logged.entry((date, table)).or_default().extend(longs(&ids).expect("a column of ids"));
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
