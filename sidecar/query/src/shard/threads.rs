//! Spreads one query's work over the cores.
//!
//! Each query starts threads of its own. With a shared pool, a short query would wait behind a long one's tasks.

use std::num::NonZero;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use tickstack_q::{Evaluator, NoHost, Result, Session};

pub(super) static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

/// Does `work` for each task, on as many as `threads` threads, of which this is one.
pub(super) fn each<T: Sync, R: Send>(
    evaluator: &mut Evaluator,
    threads: usize,
    tasks: &[T],
    work: impl Fn(&mut Evaluator, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, budget) = (AtomicUsize::new(0), evaluator.budget().clone());
    let drain = |evaluator: &mut Evaluator| {
        let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < tasks.len());
        let done = std::iter::from_fn(claim).map(|index| Ok((index, work(evaluator, &tasks[index])?)));
        done.collect::<Result<Vec<_>>>().inspect_err(|_| next.store(tasks.len(), Ordering::Relaxed))
    };
    let mut results = std::thread::scope(|scope| {
        // If a thread cannot be started, the others take its tasks.
        let start = |_| {
            let help = || Session::default().with_evaluator(&NoHost, budget.clone(), drain);
            std::thread::Builder::new().spawn_scoped(scope, help).ok()
        };
        let helpers: Vec<_> = (1..threads.min(tasks.len())).filter_map(start).collect();
        let mut results = drain(evaluator)?;
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok::<_, tickstack_q::Error>(results)
    })?;
    results.sort_by_key(|&(index, _)| index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
