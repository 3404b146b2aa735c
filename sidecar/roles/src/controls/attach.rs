//! A gateway's connection after `.ts.attach`, which leads to another process until either side closes.

use anyhow::Result;
use tickstack_kdb::ipc::put_frame;
use tickstack_server::limits::MAX_UNSENT_BYTES;
use tickstack_server::{Client, Frame, Peer};

use crate::evaluate::reply;

pub async fn relay(client: &mut Client, mut process: Peer) -> Result<()> {
    loop {
        let (to_process, to_client) = (process.outbox.unsent(), client.outbox.unsent());
        tokio::select! {
            flushed = process.outbox.flush(), if to_process > 0 => flushed?,
            flushed = client.outbox.flush(), if to_client > 0 => flushed?,
            is_open = client.inbox.fill(), if to_process == 0 && to_client < MAX_UNSENT_BYTES => {
                let (true, Some(Frame { kind, body })) = (is_open?, client.inbox.next_frame()) else { return Ok(()) };
                match body {
                    Ok(body) => put_frame(process.outbox.buffer(), kind, |out| out.extend_from_slice(&body))?,
                    Err(error) => {
                        // The process cannot report a batch that it never saw, so it must acknowledge no later one.
                        reply(&mut client.outbox, kind, Err(error.to_string()));
                        client.outbox.flush().await?;
                        return Err(error.into());
                    }
                }
            }
            is_open = process.inbox.fill(), if to_client == 0 => {
                let (true, Some(Frame { kind, body })) = (is_open?, process.inbox.next_frame()) else { return Ok(()) };
                let (body, mut frame) = (body?, Vec::new());
                put_frame(&mut frame, kind, |out| out.extend_from_slice(&body))?;
                client.outbox.put_plain(&frame);
            }
        }
    }
}
