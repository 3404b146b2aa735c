//! What one request may spend. The budget belongs to the thread, so that any kernel can consult it.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tickstack_kdb::{Data, Extent, Function, Value, held_bytes};

use crate::error::{Error, Flow, Result};

/// The stack that a thread needs to evaluate to the default [`Limits::depth`], even in a debug build.
pub const STACK_BYTES: usize = 64 << 20;

/// How deep lists, dictionaries and functions may nest. Dropping or sending such a value fits an ordinary stack.
pub const MAX_NESTING: usize = 250;

/// How many times the memory limit a list may be, written out in full. It is less in memory when its items are shared.
const MAX_SHARING: usize = 8;

const MAX_REPRIEVES: u32 = 4;
const REPRIEVE_TIME: Duration = Duration::from_millis(250);

/// Work between two looks at the clock, in items.
const CHECK_EVERY: usize = 1 << 15;
/// The work of one step of the interpreter, in items.
const STEP: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub time: Duration,
    /// For the session's variables and what the request makes. Stored tables that it only reads are free.
    pub memory_bytes: usize,
    /// Of expressions and calls within one another. See [`STACK_BYTES`].
    pub depth: usize,
    /// As it would be sent.
    pub result_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Limits { time: Duration::from_secs(60), memory_bytes: 2 << 30, depth: 4000, result_bytes: 1 << 30 }
    }
}

/// Stops a request from another thread.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Stops>);

#[derive(Debug, Default)]
struct Stops {
    is_cancelled: AtomicBool,
    is_by_admin: AtomicBool,
    deadline: Mutex<Option<Instant>>,
    /// How many more traps may catch a stop, and until when the last of them may run.
    reprieves: Mutex<(u32, Option<Instant>)>,
}

impl Cancel {
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// For a request that is not the admin's own, whose user would otherwise not know why it stopped.
    pub fn cancel_by_admin(&self) {
        self.0.is_by_admin.store(true, Ordering::Relaxed);
        self.0.is_cancelled.store(true, Ordering::Release);
    }

    /// What to tell the request's user once it is cancelled.
    pub fn reason(&self) -> &'static str {
        let is_by_admin = self.0.is_cancelled.load(Ordering::Acquire) && self.0.is_by_admin.load(Ordering::Relaxed);
        if is_by_admin { "the query was cancelled by an admin" } else { "the query was cancelled" }
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled.load(Ordering::Relaxed)
    }

    /// For as long as `work` runs, every budget that shares this ends within `timeout`.
    pub fn with_timeout<T>(&self, timeout: Duration, work: impl FnOnce() -> T) -> T {
        let set = |deadline| *self.0.deadline.lock().expect("never poisoned") = deadline;
        let outer = self.deadline();
        set(outer.into_iter().chain(Instant::now().checked_add(timeout)).min());
        let done = work();
        set(outer);
        done
    }

    /// Lets a few traps catch the request's `stop`. An async request has no other way to tell its sender.
    pub fn allow_reprieves(&self) {
        self.reprieves().0 = MAX_REPRIEVES;
    }

    /// Whether a trap may catch a stop, and so go on for a moment.
    pub(crate) fn reprieve(&self) -> bool {
        let mut reprieves = self.reprieves();
        reprieves.0.checked_sub(1).map(|left| *reprieves = (left, Some(Instant::now() + REPRIEVE_TIME))).is_some()
    }

    fn reprieves(&self) -> MutexGuard<'_, (u32, Option<Instant>)> {
        self.0.reprieves.lock().expect("never poisoned")
    }

    fn deadline(&self) -> Option<Instant> {
        *self.0.deadline.lock().expect("never poisoned")
    }
}

/// A request's limits, with its clock running.
#[derive(Clone, Debug)]
pub struct Budget {
    limits: Limits,
    started: Instant,
    cancel: Cancel,
}

thread_local! {
    static ACTIVE: RefCell<Option<Budget>> = const { RefCell::new(None) };
    /// The reading of `held_bytes` at which memory runs out.
    static CEILING: Cell<isize> = const { Cell::new(isize::MAX) };
    static UNCHECKED_WORK: Cell<usize> = const { Cell::new(0) };
}

impl Budget {
    pub fn start(limits: &Limits, cancel: &Cancel) -> Budget {
        Budget { limits: *limits, started: Instant::now(), cancel: cancel.clone() }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    pub fn cancel(&self) -> &Cancel {
        &self.cancel
    }

    pub fn time_left(&self) -> Duration {
        let (now, deadline) = (Instant::now(), self.cancel.deadline());
        let own = self.limits.time.saturating_sub(now - self.started);
        deadline.map_or(own, |deadline| own.min(deadline.saturating_duration_since(now)))
    }

    /// Fails once the request is cancelled or out of time.
    pub fn check(&self) -> Result<()> {
        let reason = if self.cancel.is_cancelled() {
            self.cancel.reason().to_owned()
        } else if self.time_left().is_zero() {
            format!("the query ran past its limit of {:?}", self.limits.time)
        } else {
            return Ok(());
        };
        if self.cancel.reprieves().1.is_some_and(|until| Instant::now() < until) {
            return Ok(());
        }
        Err(Error::new("stop", reason).with_flow(Flow::Stop))
    }

    /// Runs `work` on this thread under this budget, with `used_bytes` of its memory already gone.
    pub fn enforce<T>(&self, used_bytes: usize, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Budget>, isize);
        impl Drop for Restore {
            fn drop(&mut self) {
                ACTIVE.set(self.0.take());
                CEILING.set(self.1);
            }
        }
        // A session that is full must still be able to run the request that empties it.
        let room = self.limits.memory_bytes.saturating_sub(used_bytes).max(self.limits.memory_bytes / 64);
        let ceiling = held_bytes().saturating_add_unsigned(room).min(CEILING.get());
        let _restore = Restore(ACTIVE.replace(Some(self.clone())), CEILING.replace(ceiling));
        work()
    }
}

/// Call on each turn of a loop over general values.
#[inline]
pub fn tick() -> Result<()> {
    spend(STEP)
}

/// Call for a pass over `items` items of a vector.
#[inline]
pub fn spend(items: usize) -> Result<()> {
    let work = UNCHECKED_WORK.get().saturating_add(items);
    UNCHECKED_WORK.set(if work < CHECK_EVERY { work } else { 0 });
    if work >= CHECK_EVERY {
        ACTIVE.with_borrow(|budget| budget.as_ref().map_or(Ok(()), Budget::check))?;
    }
    if held_bytes() > CEILING.get() { Err(out_of_memory()) } else { Ok(()) }
}

/// Call before allocating `count` items of `width` bytes.
#[inline]
pub fn reserve(count: usize, width: usize) -> Result<()> {
    if held_bytes().saturating_add_unsigned(count.saturating_mul(width)) >= CEILING.get() {
        return Err(out_of_memory());
    }
    spend(count)
}

#[cold]
pub(crate) fn out_of_memory() -> Error {
    let limit = ACTIVE.with_borrow(|budget| budget.as_ref().map_or(usize::MAX, |budget| budget.limits.memory_bytes));
    Error::new("wsfull", format!("the query needs more than its limit of {limit} bytes"))
}

/// Refuses a value so deep, or so full of repeats of itself, that walking it would never end.
#[inline]
pub(crate) fn check_extent(value: &Value, extent: Extent, limits: &Limits) -> Result<()> {
    let can_repeat = matches!(value, Value::List(_) | Value::Function(_));
    if extent.depth > MAX_NESTING {
        Err(Error::new("limit", format!("values nest more than {MAX_NESTING} deep")))
    } else if extent.parts > limits.memory_bytes / size_of::<Value>()
        || can_repeat && extent.bytes / MAX_SHARING > limits.memory_bytes
    {
        Err(out_of_memory())
    } else {
        Ok(())
    }
}

/// Checks the result of an application, and charges for it.
#[inline]
pub(crate) fn admit(value: Value, limits: &Limits) -> Result<Value> {
    check_extent(&value, value.extent(), limits)?;
    spend(STEP + value.as_vector().map_or(0, |vector| vector.len())).map(|()| value)
}

/// About the bytes that `value` takes in a message.
pub fn size_in_bytes(value: &Value) -> usize {
    fn total<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
        values.into_iter().map(size_in_bytes).fold(0, usize::saturating_add)
    }
    const HEADER: usize = 6;
    match value {
        Value::Atom(atom) => 1 + atom.bytes().len(),
        Value::Vector(vector) => match vector.data() {
            Data::Symbols(symbols) => HEADER + symbols.domain().bytes_of(symbols.codes()),
            data => HEADER + data.bytes().map_or(0, <[u8]>::len),
        },
        Value::List(list) => match list.as_flat() {
            Some((items, bounds)) => {
                HEADER * bounds.len() + size_in_bytes(&items.slice(bounds[0]..bounds[list.len()]).into())
            }
            None => list.iter().map(|item| size_in_bytes(&item)).fold(HEADER, usize::saturating_add),
        },
        Value::Dict(dict) => total([dict.keys(), dict.values()]),
        Value::Table(table) => total(table.columns()),
        Value::Function(Function::Lambda(lambda)) => HEADER + lambda.source.len(),
        Value::Function(Function::Projection(parts) | Function::Composition(parts)) => total(parts.iter()),
        Value::Function(Function::Derived(_, operand)) => size_in_bytes(operand),
        Value::Function(_) => 2,
    }
}

/// Runs `work`, which is no part of this thread's request, outside its budget.
pub fn suspended<T>(work: impl FnOnce() -> T) -> T {
    let (budget, ceiling, held) = (ACTIVE.take(), CEILING.replace(isize::MAX), held_bytes());
    let done = work();
    ACTIVE.set(budget);
    if ceiling < isize::MAX {
        CEILING.set(ceiling.saturating_add(held_bytes().wrapping_sub(held)));
    }
    done
}
