//! Threads that take turns at the sockets, for the roles whose work is queries.
//!
//! Waking another thread takes longer than a short query does. So the thread that read a request also evaluates it, and
//! drives the runtime again whenever the query waits for a shard. Only if it stays away does another take its place.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::runtime::{Handle, Runtime};
use tokio::sync::{Notify, oneshot};
use tracing::warn;

use crate::lock;

/// How long the sockets may go unattended.
const GRACE: Duration = Duration::from_millis(1);
/// A thread that is not needed for this long ends.
const SPARE_TIME: Duration = Duration::from_secs(10);

static CREW: OnceLock<&Crew> = OnceLock::new();

type Job = Box<dyn FnOnce() + Send>;

struct Crew {
    /// Its tasks run on one thread at a time: whichever is in [`Crew::attend`].
    runtime: Runtime,
    state: Mutex<State>,
    posted: Notify,
    summons: Condvar,
    alarm: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Whether a thread waits for the next job, or is on its way to.
    has_taker: bool,
    /// How many threads drive the runtime, or would if it were free.
    attendants: usize,
    /// When one last left, unless the watcher has since seen all to be well.
    left_at: Option<Instant>,
    spares: usize,
    is_summoned: bool,
    is_watcher_asleep: bool,
}

/// Runs `role` with a crew, which then takes all of this process's [`run`].
pub fn serve(runtime: Runtime, role: impl Future<Output = Result<()>> + Send + 'static) -> Result<()> {
    let crew = Crew::start(runtime)?;
    CREW.get_or_init(|| crew);
    let served = crew.runtime.handle().block_on(crew.runtime.spawn(role));
    served.unwrap_or_else(|failure| resume_unwind(failure.into_panic()))
}

/// Starts work that may block or take long.
pub fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = Result<T>> + Unpin {
    let (sender, outcome) = oneshot::channel();
    let job = move || _ = sender.send(work());
    match CREW.get() {
        Some(crew) => crew.post(Box::new(job)),
        None => drop(tokio::task::spawn_blocking(job)),
    }
    futures::FutureExt::map(outcome, |outcome| outcome.context("a request's thread failed"))
}

/// For the work of a [`run`] that has to wait.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    match CREW.get() {
        // The tasks that run meanwhile are no part of the query.
        Some(crew) => tickstack_q::budget::suspended(|| crew.attend(future)),
        None => Handle::current().block_on(future),
    }
}

impl Crew {
    fn start(runtime: Runtime) -> Result<&'static Crew> {
        let (state, posted, summons, alarm) = Default::default();
        let crew: &Crew = Box::leak(Box::new(Crew { runtime, state, posted, summons, alarm }));
        lock(&crew.state).left_at = Some(Instant::now());
        std::thread::Builder::new().name("watcher".into()).spawn(|| crew.watch())?;
        Ok(crew)
    }

    fn post(&'static self, job: Job) {
        let state = &mut *lock(&self.state);
        state.jobs.push_back(job);
        self.summon(state);
        self.posted.notify_one();
    }

    /// Sees that some thread will take the next job.
    fn summon(&'static self, state: &mut State) {
        if std::mem::replace(&mut state.has_taker, true) {
            return;
        }
        let thread = std::thread::Builder::new().name("crew".into()).stack_size(tickstack_q::STACK_BYTES);
        if state.spares > 0 {
            state.is_summoned = true;
            self.summons.notify_one();
        } else if let Err(error) = thread.spawn(|| self.work()) {
            warn!("cannot start a thread, so requests wait for those that are running: {error}");
            state.has_taker = false;
        }
    }

    fn work(&'static self) {
        let _in_runtime = self.runtime.enter();
        loop {
            _ = catch_unwind(AssertUnwindSafe(self.attend(self.next_job())));
            if !self.becomes_taker() {
                return;
            }
        }
    }

    async fn next_job(&'static self) -> Job {
        let take = || {
            let state = &mut *lock(&self.state);
            let job = state.jobs.pop_front()?;
            state.has_taker = false;
            if !state.jobs.is_empty() {
                self.summon(state);
            }
            Some(job)
        };
        loop {
            match take() {
                Some(job) => return job,
                None => self.posted.notified().await,
            }
        }
    }

    /// Waits as a spare while another thread has that part. False if it is not needed.
    fn becomes_taker(&self) -> bool {
        let mut state = lock(&self.state);
        if !std::mem::replace(&mut state.has_taker, true) {
            return true;
        }
        state.spares += 1;
        let waited = self.summons.wait_timeout_while(state, SPARE_TIME, |state| !state.is_summoned);
        let (mut state, _) = waited.expect("never poisoned");
        state.spares -= 1;
        std::mem::take(&mut state.is_summoned)
    }

    fn attend<T>(&self, future: impl Future<Output = T>) -> T {
        struct Leave<'a>(&'a Crew);
        impl Drop for Leave<'_> {
            fn drop(&mut self) {
                let mut state = lock(&self.0.state);
                (state.attendants, state.left_at) = (state.attendants - 1, Some(Instant::now()));
                if std::mem::take(&mut state.is_watcher_asleep) {
                    self.0.alarm.notify_one();
                }
            }
        }
        lock(&self.state).attendants += 1;
        let _leave = Leave(self);
        self.runtime.block_on(future)
    }

    /// Wakes at most once in each [`GRACE`], however many queries there are, and never while there are none.
    fn watch(&'static self) {
        loop {
            let mut state = lock(&self.state);
            state.is_watcher_asleep = state.left_at.is_none();
            let mut state = self.alarm.wait_while(state, |state| state.is_watcher_asleep).expect("never poisoned");
            let left = GRACE.saturating_sub(state.left_at.map_or(Duration::ZERO, |at| at.elapsed()));
            let pause = match state.attendants {
                0 if left.is_zero() => {
                    self.summon(&mut state);
                    GRACE
                }
                0 => left,
                _ => {
                    state.left_at = None;
                    GRACE
                }
            };
            drop(state);
            std::thread::sleep(pause);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier, mpsc};

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(20);

    fn crew() -> &'static Crew {
        Crew::start(crate::runtime().unwrap()).unwrap()
    }

    #[test]
    fn tasks_go_on_while_a_job_blocks() {
        let (crew, (done, finished)) = (crew(), mpsc::channel());
        crew.post(Box::new(move || {
            let (ring, rung) = mpsc::channel();
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(5)).await;
                ring.send(()).unwrap();
            });
            done.send(rung.recv_timeout(PATIENCE)).unwrap();
        }));
        assert_eq!(finished.recv().unwrap(), Ok(()));
    }

    #[test]
    fn no_job_waits_for_another_even_after_a_panic() {
        let (crew, (done, finished)) = (crew(), mpsc::channel());
        crew.post(Box::new(|| panic!("on purpose")));
        for _ in 0..50 {
            let all_running = Arc::new(Barrier::new(8));
            for number in 0..8 {
                let (all_running, done) = (all_running.clone(), done.clone());
                crew.post(Box::new(move || {
                    if number % 2 == 0 {
                        crew.attend(tokio::spawn(tokio::task::yield_now())).unwrap();
                    }
                    all_running.wait();
                    done.send(()).unwrap();
                }));
            }
            (0..8).for_each(|_| assert_eq!(finished.recv_timeout(PATIENCE), Ok(())));
        }
    }
}
