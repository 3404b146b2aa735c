//! Disconnecting a client. To whatever serves it, the client seems to have closed its end, so the messages that were
//! already read are still served. What the client is not ready to take is dropped, so that it cannot hold that up.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use futures::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;

use crate::transport::Io;

/// Those of the clients from outside the stack, by handle.
#[derive(Clone, Default)]
pub struct Lines(Arc<Mutex<HashMap<i32, Arc<Line>>>>);

#[derive(Default)]
pub(super) struct Line {
    is_cut: AtomicBool,
    reader: AtomicWaker,
    writer: AtomicWaker,
    pub cut: Notify,
}

impl Lines {
    pub fn has(&self, handle: i32) -> bool {
        self.all().contains_key(&handle)
    }

    /// False if there is no such client.
    pub fn cut(&self, handle: i32) -> bool {
        let Some(line) = self.all().get(&handle).cloned() else { return false };
        line.is_cut.store(true, Ordering::SeqCst);
        line.reader.wake();
        line.writer.wake();
        line.cut.notify_one();
        true
    }

    /// The line is listed until the socket that this returns is dropped.
    pub(super) fn add(&self, handle: i32, io: Box<dyn Io>) -> (Box<dyn Io>, Arc<Line>) {
        let line = Arc::<Line>::default();
        self.all().insert(handle, line.clone());
        (Box::new(Cuttable { io, line: line.clone(), lines: self.clone(), handle, is_discarding: false }), line)
    }

    fn all(&self) -> MutexGuard<'_, HashMap<i32, Arc<Line>>> {
        self.0.lock().expect("never poisoned")
    }
}

struct Cuttable {
    io: Box<dyn Io>,
    line: Arc<Line>,
    lines: Lines,
    handle: i32,
    /// Once any bytes are dropped all later ones are, so that the client never reads a stream with a gap.
    is_discarding: bool,
}

impl Cuttable {
    fn write<T>(
        &mut self,
        context: &mut Context,
        discarded: T,
        attempt: impl FnOnce(Pin<&mut Box<dyn Io>>, &mut Context) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.is_discarding {
            let outcome = attempt(Pin::new(&mut self.io), context);
            if matches!(outcome, Poll::Ready(Ok(_))) {
                return outcome;
            }
            self.line.writer.register(context.waker());
            if !self.line.is_cut.load(Ordering::SeqCst) {
                return outcome;
            }
            self.is_discarding = true;
        }
        Poll::Ready(Ok(discarded))
    }
}

impl AsyncRead for Cuttable {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.line.reader.register(context.waker());
        if self.line.is_cut.load(Ordering::SeqCst) {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut self.io).poll_read(context, buffer)
    }
}

impl AsyncWrite for Cuttable {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(context, bytes.len(), |io, context| io.poll_write(context, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        slices: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        let bytes = slices.iter().map(|slice| slice.len()).sum();
        self.write(context, bytes, |io, context| io.poll_write_vectored(context, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.write(context, (), |io, context| io.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.write(context, (), |io, context| io.poll_shutdown(context))
    }
}

impl Drop for Cuttable {
    fn drop(&mut self) {
        self.lines.all().remove(&self.handle);
    }
}

#[cfg(test)]
mod tests {
    use tickstack_kdb::Value;
    use tickstack_kdb::ipc::{MessageKind, put_message};
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::transport::{Security, Transport};

    #[tokio::test]
    async fn what_was_read_is_still_served_and_a_client_that_does_not_read_holds_nothing_up() {
        let (lines, (mut client, ours), mut frame) = (Lines::default(), tokio::io::duplex(1024), Vec::new());
        let transport = Transport { io: lines.add(4, Box::new(ours)).0, security: Security::Plain };
        let (mut inbox, mut outbox) = crate::connection::split(transport, 1024, false);
        put_message(&mut frame, MessageKind::Async, &Value::long(1)).unwrap();
        client.write_all(&frame.repeat(3)).await.unwrap();
        assert!(inbox.fill().await.unwrap());

        outbox.put(vec![0; 4096]);
        let (flushed, was_there) = tokio::join!(outbox.flush(), async { lines.cut(4) });
        assert!(flushed.is_ok() && was_there);
        client.write_all(&frame).await.unwrap();
        let mut served = 0;
        while inbox.fill().await.unwrap() {
            served += usize::from(inbox.next_frame().is_some());
        }
        assert_eq!(served, 3);
        drop((inbox, outbox));
        assert!(!lines.cut(4));
    }
}
