//! Writing the state to disk beside the engine, and choosing when.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tickstack_kdb::Date;
use tickstack_server::Node;
use tickstack_store::{Directory, Disk};
use tickstack_stream::{Delivery, Pipeline, State};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, spawn_blocking};

const FILE: &str = "checkpoint";
const DRAFT: &str = "checkpoint.new";
/// One that nothing waits for only shortens the replay after a crash.
const UNHURRIED_REST: Duration = Duration::from_secs(1);
/// A rest is so many times as long as the last checkpoint took, which bounds their share of the machine.
const UNHURRIED_FACTOR: u32 = 20;
const HURRIED_FACTOR: u32 = 4;
/// A smaller one is mostly a wait for the disk, and needs no rest.
const LARGE_BYTES: usize = 1 << 20;

pub struct Checkpoints {
    node: Arc<Node>,
    directory: Arc<Directory>,
    writing: Option<(JoinHandle<std::io::Result<()>>, Instant, Covered)>,
    /// Those who wait for the next one to be begun and finished.
    callers: Vec<Acknowledgement>,
    is_stale: bool,
    is_hurried: bool,
    has_failed: bool,
    /// The latest result and the date, as the one on disk has them.
    on_disk: Option<(i64, Option<Date>)>,
    hurried_from: Instant,
    unhurried_from: Instant,
}

pub type Acknowledgement = oneshot::Sender<Result<(), String>>;

/// What a checkpoint makes safe.
struct Covered {
    deliveries: Vec<(i64, Delivery)>,
    callers: Vec<Acknowledgement>,
    marks: (i64, Option<Date>),
}

fn marks(pipeline: &Pipeline) -> (i64, Option<Date>) {
    (pipeline.last_sequence(), pipeline.state().intake().date())
}

impl Checkpoints {
    pub async fn open(node: &Arc<Node>, folder: &Path) -> Result<(Checkpoints, State)> {
        let directory = loop {
            match Directory::lock(folder).with_context(|| format!("the folder {}", folder.display()))? {
                Some(directory) => break Arc::new(directory),
                None => node.set_waiting_for(Some(format!("another pipeline to let go of {}", folder.display()))),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        // An earlier run may have renamed the file and died before that was safe.
        directory.sync()?;
        let path = folder.join(FILE);
        let state = match tokio::fs::read(&path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                State::new(&format!("{}-{:016x}", node.settings().process.name, getrandom::u64()?))
            }
            read => read.map_err(anyhow::Error::from).and_then(|it| Ok(State::from_checkpoint(&it)?)).with_context(|| {
                format!(
                    "cannot use {}. Restore it; or delete it to start again from the open date, which publishes that \
                     date's results again",
                    path.display()
                )
            })?,
        };
        report_date(node, state.intake().date());
        let (node, now) = (node.clone(), Instant::now());
        let (writing, callers, is_stale, is_hurried, has_failed, on_disk) = Default::default();
        Ok((
            Checkpoints {
                node,
                directory,
                writing,
                callers,
                is_stale,
                is_hurried,
                has_failed,
                on_disk,
                hurried_from: now,
                unhurried_from: now,
            },
            state,
        ))
    }

    /// Of the input, in the one on disk.
    pub fn date(&self) -> Option<Date> {
        self.on_disk?.1
    }

    pub fn note_change(&mut self) {
        self.is_stale = true;
    }

    /// Asks for one at once, whose results go by the script as it is now.
    pub fn note_new_script(&mut self) {
        self.is_hurried = true;
    }

    /// Answers `caller` once the state as it is now is on disk.
    pub fn acknowledge(&mut self, caller: Acknowledgement) {
        self.callers.push(caller);
    }

    pub fn begin_if_due(&mut self, pipeline: &Pipeline) {
        let is_awaited = self.is_hurried || !self.callers.is_empty() || self.on_disk != Some(marks(pipeline));
        let now = Instant::now();
        let is_small = || !self.has_failed && pipeline.state().checkpoint_bytes() < LARGE_BYTES;
        let is_due =
            || is_awaited && (now >= self.hurried_from || is_small()) || self.is_stale && now >= self.unhurried_from;
        if self.writing.is_none() && is_due() {
            self.begin(pipeline);
        }
    }

    fn begin(&mut self, pipeline: &Pipeline) {
        let (state, directory) = (pipeline.state().clone(), self.directory.clone());
        let callers = std::mem::take(&mut self.callers);
        let covered = Covered { deliveries: pipeline.deliveries(), callers, marks: marks(pipeline) };
        self.writing = Some((spawn_blocking(move || write(&directory, &state)), Instant::now(), covered));
        (self.is_stale, self.is_hurried) = (false, false);
    }

    /// Waits for one to be finished, and gives the results that may now leave. Dropping the future loses nothing.
    pub async fn finished(&mut self) -> Result<Option<Vec<(i64, Delivery)>>> {
        let Some((task, ..)) = &mut self.writing else { return std::future::pending().await };
        let written = task.await?;
        let (_, began, Covered { deliveries, callers, marks }) = self.writing.take().expect("it was awaited above");
        let (now, took) = (Instant::now(), began.elapsed());
        self.node.set_fault(FILE, written.as_ref().err().map(|error| format!("cannot write a checkpoint: {error}")));
        self.has_failed = written.is_err();
        if self.has_failed {
            self.callers.extend(callers);
            (self.is_stale, self.hurried_from, self.unhurried_from) =
                (true, now + UNHURRIED_REST, now + UNHURRIED_REST);
            return Ok(None);
        }
        self.hurried_from = now + took * HURRIED_FACTOR;
        self.unhurried_from = now + UNHURRIED_REST.max(took * UNHURRIED_FACTOR);
        self.on_disk = Some(marks);
        report_date(&self.node, marks.1);
        callers.into_iter().for_each(|caller| _ = caller.send(Ok(())));
        Ok(Some(deliveries))
    }

    /// So that a clean stop repeats nothing.
    pub async fn write_last(&mut self, pipeline: &Pipeline) -> Result<()> {
        if self.writing.is_some() {
            self.finished().await?;
        }
        self.begin(pipeline);
        self.finished().await.map(drop)
    }
}

/// The planner keeps removed shards by this, and tickerplants their logs.
fn report_date(node: &Node, date: Option<Date>) {
    node.change_standing(|standing| standing.subscribers_date = date.and_then(Date::to_civil));
}

fn write(directory: &Directory, state: &State) -> std::io::Result<()> {
    let (bytes, draft) = (state.to_checkpoint(), directory.create(DRAFT)?);
    // Part of one would keep a full disk full.
    draft.write_at(0, &bytes).and_then(|()| draft.sync()).inspect_err(|_| _ = directory.remove(DRAFT))?;
    directory.rename(DRAFT, FILE)?;
    directory.sync()
}
