//! The two directions of a kdb+ IPC socket. Their futures can be dropped at any point without losing a byte.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Buf, Bytes, BytesMut};
use tickstack_kdb::ipc::{DecodeError, FrameError, HEADER_BYTES, Header, MessageKind, compress_like_kdb};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use crate::Limit;
use crate::transport::{Io, Transport};

/// Reads start small, so that a quiet connection costs little, and grow while they come back full.
const FIRST_READ_BYTES: usize = 4 << 10;
const LARGEST_READ_BYTES: usize = 256 << 10;
/// How many times over a buffer may grow at once. Each step copies it, which a large answer from a shard would feel.
const CLIENT_GROWTH: usize = 8;
const SERVER_GROWTH: usize = 64;
/// A buffer that one large message grew beyond this is not kept.
const KEPT_BYTES: usize = 4 << 20;
/// The most that Linux takes in one write.
const PARTS_AT_ONCE: usize = 1024;

pub struct Frame {
    pub kind: MessageKind,
    /// A plain, little-endian value. After an error here the connection can still be used.
    pub body: Result<Bytes, FrameError>,
}

/// `limit` bounds a frame that is received.
pub(crate) fn split(transport: Transport, limit: usize, compresses: bool) -> (Inbox, Outbox) {
    let (reader, writer) = tokio::io::split(transport.io);
    let inbox = Inbox {
        socket: reader,
        buffer: BytesMut::new(),
        read_bytes: FIRST_READ_BYTES,
        limit,
        discard: 0,
        sender: None,
    };
    (
        inbox,
        Outbox {
            socket: writer,
            parts: VecDeque::new(),
            part_bytes: 0,
            buffer: Vec::new(),
            written: 0,
            is_flushing: false,
            compresses,
            backlog: Arc::default(),
        },
    )
}

pub struct Inbox {
    socket: ReadHalf<Box<dyn Io>>,
    buffer: BytesMut,
    read_bytes: usize,
    limit: usize,
    /// What is still to come of a frame that was too long.
    discard: usize,
    /// `None` unless it is a client.
    sender: Option<IpAddr>,
}

impl Inbox {
    /// Has what it refuses logged and counted.
    pub(crate) fn sent_by(self, sender: IpAddr) -> Inbox {
        Inbox { sender: Some(sender), ..self }
    }

    #[cold]
    fn refuse(&self, error: FrameError) -> FrameError {
        match (&error, self.sender) {
            (FrameError::TooLong { .. }, Some(sender)) => Limit::MessageSize.note(sender, &error),
            (FrameError::Body(DecodeError::TooDeep), Some(sender)) => Limit::Nesting.note(sender, &error),
            _ => {}
        }
        error
    }

    /// Waits until [`Inbox::next_frame`] has something to give. False once the peer has closed.
    pub async fn fill(&mut self) -> io::Result<bool> {
        loop {
            let missing = match self.header()? {
                Some(header) if header.len > self.limit || header.len <= self.buffer.len() => return Ok(true),
                Some(header) => header.len - self.buffer.len(),
                None => 0,
            };
            // Room follows the bytes that have come, not the length that was claimed.
            let growth = if self.sender.is_some() { CLIENT_GROWTH } else { SERVER_GROWTH };
            if !self.read(missing.min(growth * self.buffer.len())).await? {
                return Ok(false);
            }
        }
    }

    /// A frame that has already arrived.
    #[inline]
    pub fn next_frame(&mut self) -> Option<Frame> {
        // A bad header is left for `fill` to report, so that the frames before it are served.
        let header = self.header().ok()??;
        if header.len > self.limit {
            self.discard = header.len;
            self.drop_discarded();
            return Some(Frame {
                kind: header.kind,
                body: Err(self.refuse(FrameError::TooLong { bytes: header.len, limit: self.limit })),
            });
        }
        if header.len > self.buffer.len() {
            return None;
        }
        self.buffer.advance(HEADER_BYTES);
        let sent = self.buffer.split_to(header.len - HEADER_BYTES).freeze();
        if sent.len() > KEPT_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        let body = match header.body(&sent, self.limit) {
            Ok(Cow::Borrowed(_)) => Ok(sent),
            Ok(Cow::Owned(plain)) => Ok(plain.into()),
            Err(error) => Err(self.refuse(error)),
        };
        Some(Frame { kind: header.kind, body })
    }

    /// Returns once the peer has gone. What it sends meanwhile is kept, up to a bound.
    pub async fn closed(&mut self) {
        while self.buffer.len() < KEPT_BYTES {
            if !self.read(0).await.unwrap_or(false) {
                return;
            }
        }
        std::future::pending().await
    }

    #[inline]
    fn header(&self) -> io::Result<Option<Header>> {
        let header = self.buffer.first_chunk().map(|&bytes| Header::parse(bytes)).transpose();
        header.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }

    async fn read(&mut self, wanted: usize) -> io::Result<bool> {
        self.buffer.reserve(wanted.max(self.read_bytes));
        let count = match self.socket.read_buf(&mut self.buffer).await {
            // Many clients close without TLS's farewell. Frames carry their lengths, so none can be cut unnoticed.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            count => count?,
        };
        if count >= self.read_bytes {
            self.read_bytes = (self.read_bytes * 2).min(LARGEST_READ_BYTES);
        }
        self.drop_discarded();
        Ok(count > 0)
    }

    fn drop_discarded(&mut self) {
        let count = self.discard.min(self.buffer.len());
        self.buffer.advance(count);
        self.discard -= count;
    }
}

pub struct Outbox {
    socket: WriteHalf<Box<dyn Io>>,
    /// These go before `buffer`. None is empty.
    parts: VecDeque<Bytes>,
    part_bytes: usize,
    buffer: Vec<u8>,
    written: usize,
    /// TLS may hold bytes that count as written.
    is_flushing: bool,
    compresses: bool,
    backlog: Arc<AtomicUsize>,
}

impl Outbox {
    /// Whether kdb+ would compress large messages to this peer.
    pub fn compresses(&self) -> bool {
        self.compresses
    }

    pub fn unsent(&self) -> usize {
        (self.part_bytes + self.buffer.len() - self.written).max(self.is_flushing.into())
    }

    /// The bytes that wait for the peer to read, for other threads to see.
    pub fn backlog(&self) -> Arc<AtomicUsize> {
        self.backlog.clone()
    }

    /// Append whole frames to this.
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        if self.written > KEPT_BYTES && self.written >= self.buffer.len() / 2 {
            self.buffer.drain(..std::mem::take(&mut self.written));
        }
        &mut self.buffer
    }

    /// Queues frames as they are.
    pub fn put(&mut self, frames: Vec<u8>) {
        if self.buffer.is_empty() { self.buffer = frames } else { self.buffer().extend_from_slice(&frames) }
    }

    /// Queues what are whole frames when put end to end, without copying those that others hold.
    pub fn put_parts(&mut self, mut parts: Vec<Bytes>) {
        // Many short replies take least room end to end.
        if let [only] = &mut parts[..]
            && only.is_unique()
        {
            return self.put(std::mem::take(only).into());
        }
        let earlier = Bytes::from(std::mem::take(&mut self.buffer)).slice(std::mem::take(&mut self.written)..);
        for part in [earlier].into_iter().chain(parts).filter(|part| !part.is_empty()) {
            self.part_bytes += part.len();
            self.parts.push_back(part);
        }
    }

    /// Queues whole plain frames, compressing those that kdb+ would.
    pub fn put_plain(&mut self, mut frames: &[u8]) {
        while self.compresses
            && let Some(Ok(header)) = frames.first_chunk().map(|&bytes| Header::parse(bytes))
            && let Some(frame) = frames.split_off(..header.len)
        {
            let start = self.buffer().len();
            self.buffer.extend_from_slice(frame);
            compress_like_kdb(&mut self.buffer, start);
        }
        self.buffer().extend_from_slice(frames);
    }

    /// Sends all that is queued.
    pub async fn flush(&mut self) -> io::Result<()> {
        while self.part_bytes > 0 || self.written < self.buffer.len() {
            self.is_flushing = true;
            self.backlog.store(self.unsent(), Ordering::Relaxed);
            if self.part_bytes > 0 {
                self.write_parts().await?;
            } else {
                self.written += self.socket.write(&self.buffer[self.written..]).await?;
            }
        }
        self.socket.flush().await?;
        (self.written, self.is_flushing) = (0, false);
        self.backlog.store(0, Ordering::Relaxed);
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BYTES);
        Ok(())
    }

    async fn write_parts(&mut self) -> io::Result<()> {
        let slices = Vec::from_iter(self.parts.iter().take(PARTS_AT_ONCE).map(|part| IoSlice::new(part)));
        let mut count = self.socket.write_vectored(&slices).await?;
        self.part_bytes -= count;
        while let Some(part) = self.parts.pop_front_if(|part| part.len() <= count) {
            count -= part.len();
        }
        self.parts.front_mut().into_iter().for_each(|part| part.advance(count));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::transport::Security;

    #[tokio::test]
    async fn parts_and_copies_keep_their_order_however_often_a_flush_is_dropped() {
        let (mut rng, (near, mut far)) = (fastrand::Rng::with_seed(1), tokio::io::duplex(700));
        let (_inbox, mut outbox) = split(Transport { io: Box::new(near), security: Security::Plain }, 0, false);
        let (mut queued, mut received) = (Vec::new(), Vec::new());
        for _ in 0..3000 {
            let count = rng.usize(..4);
            let parts = Vec::from_iter((0..count).map(|_| Bytes::from_iter((0..rng.usize(..300)).map(|_| rng.u8(..)))));
            queued.extend(parts.concat());
            match rng.bool() {
                true => outbox.put_parts(parts),
                false => outbox.buffer().extend(parts.concat()),
            }
            if rng.bool() {
                _ = outbox.flush().now_or_never();
                _ = far.read_buf(&mut received).now_or_never();
                tokio::task::yield_now().await;
            }
            assert!(outbox.unsent() + 700 >= queued.len() - received.len());
        }
        let mut rest = vec![0; queued.len() - received.len()];
        tokio::try_join!(outbox.flush(), far.read_exact(&mut rest)).unwrap();
        assert_eq!(outbox.unsent(), 0);
        assert!([received, rest].concat() == queued);
    }
}
