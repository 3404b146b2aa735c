//! The companion's port in the stack. Each connection that may query is joined to one of its own to the program.

use std::sync::Arc;

use anyhow::Result;
use tickstack_kdb::Symbol;
use tickstack_kdb::ipc::{MessageKind, decode, put_frame};
use tickstack_server::limits::MAX_UNSENT_BYTES;
use tickstack_server::{Client, Frame, Outbox, Peer};

use super::{Companion, program};
use crate::evaluate::reply;
use crate::servers::require_every_table;

/// Starts the answer to a request that the program has not seen, so that a replica may be tried.
pub const NOT_READY: &str = "unavailable: the companion is waiting for ";

pub async fn serve(companion: Arc<Companion>, mut client: Client) -> Result<()> {
    let mut user = client.user.name.clone();
    let mut program = loop {
        client.outbox.flush().await?;
        if !client.inbox.fill().await? {
            return Ok(());
        }
        let Some(frame) = client.inbox.next_frame() else { continue };
        if client.user.internal
            && let Some(named) = user_named(&frame)
        {
            user = named;
            continue;
        }
        match connect(&companion, &client, &user).await {
            Ok(mut program) => break pass(frame, &mut program.outbox, &mut client.outbox).map(|()| program)?,
            Err(reason) => reply(&mut client.outbox, frame.kind, Err(reason)),
        }
    };
    loop {
        let (to_program, to_client) = (program.outbox.unsent(), client.outbox.unsent());
        tokio::select! {
            flushed = program.outbox.flush(), if to_program > 0 => flushed?,
            flushed = client.outbox.flush(), if to_client > 0 => flushed?,
            is_open = client.inbox.fill(), if to_program == 0 && to_client < MAX_UNSENT_BYTES => {
                let (true, Some(frame)) = (is_open?, client.inbox.next_frame()) else { return Ok(()) };
                match require_ready(&companion) {
                    Err(reason) if frame.kind == MessageKind::Sync => reply(&mut client.outbox, frame.kind, Err(reason)),
                    _ => pass(frame, &mut program.outbox, &mut client.outbox)?,
                }
            }
            is_open = program.inbox.fill(), if to_client == 0 && to_program < MAX_UNSENT_BYTES => {
                let (true, Some(frame)) = (is_open?, program.inbox.next_frame()) else { return Ok(()) };
                pass(frame, &mut client.outbox, &mut program.outbox)?;
            }
        }
    }
}

/// A gateway first says, with an async symbol, whom it asks for.
fn user_named(frame: &Frame) -> Option<Symbol> {
    let body = frame.body.as_ref().ok().filter(|_| frame.kind == MessageKind::Async)?;
    decode(body).ok()?.as_symbol().cloned()
}

fn require_ready(companion: &Companion) -> Result<(), String> {
    companion.node.report().waiting_for.map_or(Ok(()), |need| Err(format!("{NOT_READY}{need}")))
}

/// The program finds `user` in `.z.u`. No password is passed on.
async fn connect(companion: &Companion, client: &Client, user: &Symbol) -> Result<Peer, String> {
    let settings = companion.node.settings();
    require_every_table(&client.user, &settings.process.name)?;
    require_ready(companion)?;
    let port = settings.process.program_port.ok_or("domain: the manifest gives this program no port")?;
    let (address, limit) = (program::address(port, user.to_string()), settings.query_limits.result_bytes);
    Peer::log_in(&address, limit).await.map_err(|error| format!("{NOT_READY}its program, on port {port} ({error})"))
}

/// A frame that cannot be read becomes an error, for whichever side waits.
fn pass(Frame { kind, body }: Frame, onward: &mut Outbox, back: &mut Outbox) -> Result<()> {
    match (kind, body) {
        (_, Ok(body)) => put_frame(onward.buffer(), kind, |out| out.extend_from_slice(&body))?,
        (MessageKind::Response, Err(error)) => reply(onward, MessageKind::Sync, Err(error.to_string())),
        (_, Err(error)) => reply(back, kind, Err(error.to_string())),
    }
    Ok(())
}
