//! A shard's tickerplant and rdb, and the sockets that lead to them.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tickstack_core::router::{Now, Router};
use tickstack_core::tickerplant::{Cursor, Link, Tickerplant, TickerplantError};
use tickstack_core::wire::{End, Event, Receipt, Write};
use tickstack_core::{Cut, Offset, Rdb, RdbError, Schema};
use tickstack_kdb::ipc::{HEADER_BYTES, Header};
use tickstack_spec::Durability;
use tickstack_store::{StoreError, SyncJob};

use crate::Violation;
use crate::disk::PretendDisk;

pub struct Shard {
    pub disk: PretendDisk,
    schema: Arc<Schema>,
    /// `None` until it has been told where the logs begin.
    pub rdb: Option<Rdb>,
    /// `None` while the tickerplant is down.
    pub up: Option<Running>,
}

/// All that a crash of the tickerplant takes with it.
pub struct Running {
    core: Tickerplant,
    sync: Option<SyncJob>,
    pub sockets: Vec<Socket>,
    /// The rdb's stream, and the bytes on their way to it.
    pub follower: Option<(Cursor, Vec<u8>)>,
}

/// A router's connection. Once the router has left it, what it had sent can still arrive.
#[derive(Default)]
pub struct Socket {
    pub router: Option<usize>,
    link: Link,
    writes: VecDeque<Bytes>,
    receipts: Vec<u8>,
}

impl Shard {
    pub fn new(schema: Arc<Schema>, disk: PretendDisk) -> Shard {
        Shard { disk, schema, rdb: None, up: None }
    }

    pub fn end(&self) -> Option<End> {
        self.up.as_ref().map(|up| up.core.end())
    }

    /// Returns how many torn bytes recovery cut.
    pub fn start(&mut self, durability: Durability, now: Now) -> Result<u64, Violation> {
        let opened = Tickerplant::open(Arc::new(self.disk.clone()), durability, now.date, now.clock as u64);
        let Some((core, recovered)) = self.survive(opened)? else { return Ok(0) };
        self.up = Some(Running { core, sync: None, sockets: Vec::new(), follower: None });
        Ok(recovered.cut_bytes)
    }

    /// An injected fault stops the process, as a real one does. Any other error is the store's own.
    fn survive<T>(&mut self, outcome: Result<T, StoreError>) -> Result<Option<T>, Violation> {
        match outcome {
            Ok(done) => Ok(Some(done)),
            Err(StoreError::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::Other => {
                self.up = None;
                self.disk.fail_after(None);
                Ok(None)
            }
            Err(error) => Err(Violation::Failed(error.to_string())),
        }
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
            received => {
                received.map(|()| up.core.put_receipts(&mut socket.link, &mut socket.receipts)).map_err(Into::into)
            }
        }
    }

    /// Begins a sync, or finishes the one begun.
    pub fn sync(&mut self) -> Result<(), Violation> {
        let Some(up) = &mut self.up else { return Ok(()) };
        let outcome = match up.sync.take() {
            Some(job) => job.run().map(|through| up.core.finish_sync(through)),
            None => {
                up.sync = up.core.begin_sync();
                Ok(())
            }
        };
        self.survive(outcome).map(drop)
    }

    pub fn look_at_clock(&mut self, now: Now) -> Result<(), Violation> {
        let outcome = self.up.as_mut().map_or(Ok(()), |up| up.core.advance_to(now.date));
        self.survive(outcome).map(drop)
    }

    /// Connects the rdb if need be, then moves one event. Returns whether it had to start afresh.
    pub fn follow(&mut self) -> Result<bool, Violation> {
        let Some(up) = &mut self.up else { return Ok(false) };
        let Some((cursor, bytes)) = &mut up.follower else {
            let from = self.rdb.as_ref().map(|rdb| rdb.offset().unwrap_or(rdb.cut().offset));
            let ((cursor, start), mut bytes) = (up.core.resume(from)?, Vec::new());
            let offset = Offset { position: cursor.position(), ..up.core.end().offset };
            self.rdb.get_or_insert_with(|| Rdb::new(self.schema.clone(), Cut { serial: 0, offset, history: None }));
            start.put_frame(&mut bytes);
            up.follower = Some((cursor, bytes));
            return Ok(false);
        };
        let body = take_frame(bytes);
        cursor.put_event(bytes, up.core.end().offset.position)?;
        let Some(event) = body.as_deref().map(Event::read).transpose()? else { return Ok(false) };
        match self.rdb.as_mut().expect("it has a stream").apply(&event) {
            Err(RdbError::Astray) => up.follower = None,
            applied => applied?,
        }
        Ok(up.follower.is_none())
    }
}

fn take_frame(bytes: &mut Vec<u8>) -> Option<Vec<u8>> {
    let header = Header::parse(*bytes.first_chunk()?).expect("roles write sound frames");
    Some(bytes.drain(..header.len).skip(HEADER_BYTES).collect())
}
