//! A router's connection to one tickerplant.

use std::convert::Infallible;
use std::sync::Arc;

use tickstack_core::wire::{End, Receipt, Request};
use tickstack_server::{Backoff, Inbox, Outbox, PeerError};
use tracing::{info, warn};

use super::Shared;
use crate::follow::dial_tickerplant;
use crate::lock;

const FRAMES_PER_WRITE: usize = 64;

pub async fn keep(shared: Arc<Shared>, shard: usize) {
    let mut backoff = Backoff::default();
    loop {
        let Err(error) = exchange(&shared, shard).await;
        shared.with_core(|core| core.handle_disconnected(shard));
        if shared.troubles.borrow()[shard].is_none() {
            warn!("holding rows for shard {shard}, whose tickerplant was lost: {error}");
            backoff = Backoff::default();
        }
        shared.troubles.send_modify(|troubles| troubles[shard] = Some(error.to_string()));
        shared.receipts.send_replace(());
        backoff.wait().await;
    }
}

async fn exchange(shared: &Shared, shard: usize) -> Result<Infallible, PeerError> {
    let mut peer = dial_tickerplant(&shared.desk.node, shard as u32).await?;
    let end = End::read(&peer.call(&Request::Write.frame()).await?)?;
    shared.with_core(|core| core.handle_connected(shard, end));
    shared.receipts.send_replace(());
    shared.troubles.send_modify(|troubles| troubles[shard] = None);
    info!("connected to the tickerplant of shard {shard}");
    tokio::select! {
        failure = send_frames(shared, shard, &mut peer.outbox) => failure,
        failure = take_receipts(shared, shard, &mut peer.inbox) => failure,
    }
}

async fn send_frames(shared: &Shared, shard: usize, outbox: &mut Outbox) -> Result<Infallible, PeerError> {
    loop {
        let frames: Vec<_> =
            std::iter::from_fn(|| lock(&shared.core).poll_frame(shard)).take(FRAMES_PER_WRITE).collect();
        if frames.is_empty() {
            shared.output[shard].notified().await;
        } else {
            outbox.put_parts(frames);
            outbox.flush().await?;
        }
    }
}

async fn take_receipts(shared: &Shared, shard: usize, inbox: &mut Inbox) -> Result<Infallible, PeerError> {
    loop {
        let receipt = Receipt::read(&inbox.receive().await?)?;
        // A later date from one shard is work for the other links.
        shared.with_core(|core| core.handle_receipt(shard, receipt));
        shared.receipts.send_replace(());
    }
}
