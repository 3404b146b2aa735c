//! The wdb's side of changes to closed dates: it takes their steps, and tidies up after them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use tickstack_core::wdb::changes::{ChangeError, Changes, Turn};
use tickstack_core::wdb::roll::Policy;
use tickstack_core::wire::{Call, LEADING_SHARD, Request, Step, answer_frame};
use tickstack_kdb::ipc::MessageKind;
use tickstack_server::{Client, accept};
use tokio::sync::{Mutex, Notify, OwnedMutexGuard};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tracing::info;

use super::{Shared, policy};
use crate::evaluate::{Answer, reply, whole};
use crate::shard_calls::ShardCalls;
use crate::udfs;

/// How long a change waits for another to end.
const TURN_WAIT: Duration = Duration::from_secs(10);
/// Shorter, because a shard that asks for an outcome keeps its own turn meanwhile.
const OUTCOME_WAIT: Duration = Duration::from_secs(1);
/// A change that takes no step for this long is dropped, so that it keeps no other waiting.
const MAX_IDLE: Duration = Duration::from_secs(10 * 60);
const TIDY_PAUSE: Duration = Duration::from_secs(1);
const BUSY: &str = "busy: another change to closed dates is under way";

/// It goes to the thread that does the work, so the next change cannot begin before a step has ended.
type HeldTurn = OwnedMutexGuard<Turn>;

struct Desk {
    shared: Arc<Shared>,
    changes: Changes,
    turn: Arc<Mutex<Turn>>,
    has_work: Notify,
}

pub async fn serve(shared: Arc<Shared>) -> Result<()> {
    let (node, changes) = (shared.node.clone(), Changes::new(shared.writer.clone()));
    let desk = Arc::new(Desk { shared, changes, turn: Arc::default(), has_work: Notify::new() });
    tokio::select! {
        tidied = keep_tidying(desk.clone()) => tidied,
        accepted = accept(&node, move |client| serve_client(desk.clone(), client)) => accepted,
    }
}

async fn serve_client(desk: Arc<Desk>, mut client: Client) -> Result<()> {
    if !client.user.internal {
        return crate::conversation::serve_plain(client).await;
    }
    let mut turn = None;
    loop {
        let is_open = tokio::select! {
            is_open = client.inbox.fill() => is_open?,
            () = tokio::time::sleep(MAX_IDLE), if turn.is_some() => bail!("dropped a change that was idle for {MAX_IDLE:?}"),
        };
        if !is_open {
            return Ok(());
        }
        let Some(frame) = client.inbox.next_frame() else { continue };
        let body = frame.body?;
        let Request::Change(call) = Request::read(&body)? else { bail!("that request is not for a wdb") };
        let (call, rows) = Call::read(call)?;
        let answer = desk.answer(call, body.slice_ref(rows), &mut turn).await?;
        reply(&mut client.outbox, MessageKind::Sync, answer);
        client.outbox.flush().await?;
    }
}

impl Desk {
    async fn answer(self: &Arc<Desk>, call: Call, rows: Bytes, held: &mut Option<HeldTurn>) -> Result<Answer> {
        let take_turn = async |wait| timeout(wait, self.turn.clone().lock_owned()).await.ok();
        if let Call::Flush(wanted) = call {
            return Ok(Ok(whole(answer_frame(&self.shared.flush_early(wanted)))));
        } else if let Call::UpsertUdfs = call {
            let stored = self.off_thread(move |desk, _| udfs::store(&desk.shared.writer, &rows)).await?;
            return Ok(stored.map(|()| whole(answer_frame(&()))));
        }
        let is_step = matches!(call, Call::Step(_));
        let mut turn = match call {
            Call::Step(_) if held.is_some() => held.take(),
            Call::Step(_) => take_turn(TURN_WAIT).await.inspect(|_| self.has_work.notify_one()),
            Call::Outcome(_) => take_turn(OUTCOME_WAIT).await,
            _ => None,
        };
        let work = move |desk: &Desk, policy: &Policy| (desk.take(call, &rows, turn.as_deref_mut(), policy), turn);
        let (answer, turn) = self.off_thread(work).await?;
        if is_step {
            *held = turn;
        }
        Ok(answer.map_err(|error| error.to_string()).and_then(|frame| frame.map(whole).ok_or_else(|| BUSY.into())))
    }

    /// `None` if it needs the turn, and has not got it.
    fn take(
        &self,
        call: Call,
        rows: &[u8],
        turn: Option<&mut Turn>,
        policy: &Policy,
    ) -> Result<Option<Vec<u8>>, ChangeError> {
        let Desk { changes, shared, .. } = self;
        Ok(Some(match (call, turn) {
            (Call::Step(_) | Call::Outcome(_), None) => return Ok(None),
            (Call::Step(step), Some(turn)) => changes.take(turn, step, rows, policy)?,
            (Call::Outcome(revision), Some(turn)) => answer_frame(&changes.outcome(turn, revision)?),
            (Call::UpsertUdfs | Call::Flush(_), _) => unreachable!("it is no part of a change"),
            (Call::Closed, _) => answer_frame(&changes.closed()?),
            (Call::Dates(revision), _) => answer_frame(&changes.dates(revision)?),
            (Call::Log(date), _) => answer_frame(&changes.log(date)?),
            (Call::Rows { date, revision }, _) => answer_frame(&changes.rows(date, revision, policy.layouts)?),
            (Call::BackedUp(place), _) => {
                let now = shared.node.clock().now();
                shared.writer.note_backup(now)?;
                shared.show_backup(Some(now));
                info!("backed up to {}", place.escape_debug());
                answer_frame(&())
            }
        }))
    }

    async fn off_thread<T: Send + 'static>(
        self: &Arc<Desk>,
        work: impl FnOnce(&Desk, &Policy) -> T + Send + 'static,
    ) -> Result<T> {
        let desk = self.clone();
        Ok(spawn_blocking(move || work(&desk, &policy(&desk.shared.node.settings()))).await?)
    }
}

async fn keep_tidying(desk: Arc<Desk>) -> Result<()> {
    let calls = ShardCalls::new(&desk.shared.node);
    loop {
        if tidy(&desk, &calls).await? {
            desk.has_work.notified().await;
        } else {
            tokio::time::sleep(TIDY_PAUSE).await;
        }
    }
}

/// Settles what a change left when it was cut short, and deletes old rows. Returns whether nothing is left to do.
async fn tidy(desk: &Arc<Desk>, calls: &ShardCalls) -> Result<bool> {
    let mut turn = desk.turn.clone().lock_owned().await;
    // The flushing side reports a catalogue that cannot be read.
    let Ok(pending) = desk.off_thread(|desk, _| desk.changes.pending()).await? else { return Ok(false) };
    let heard = match pending.filter(|_| desk.shared.shard != LEADING_SHARD) {
        Some(revision) => match calls.wdb::<bool>(LEADING_SHARD, &Call::Outcome(revision)).await {
            Ok(is_made) => Some(is_made),
            Err(_) => return Ok(false),
        },
        None => None,
    };
    let work = move |Desk { changes, .. }: &Desk, policy: &Policy| {
        let is_made = match (pending, heard) {
            (Some(revision), None) => changes.outcome(&mut turn, revision)?,
            _ => heard == Some(true),
        };
        changes.take(&mut turn, Step::Settle(pending.filter(|_| is_made).unwrap_or_default()), &[], policy)?;
        changes.sweep(&mut turn, policy, Instant::now())
    };
    let has_more = desk.off_thread(work).await?;
    let failure = has_more.as_ref().err().map(|error| format!("cannot finish a change, and will try again: {error}"));
    desk.shared.report(|troubles| troubles.change = failure);
    Ok(matches!(has_more, Ok(false)))
}
