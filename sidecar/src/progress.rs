//! The progress bar: one at a time, on standard error, and only if that is a terminal.

use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tickstack_transfer::Watcher;

use crate::output::printable;

const TICK: Duration = Duration::from_millis(100);

/// Any part of a command may move the bar, or write a line above it.
static SHOWN: Mutex<Option<ProgressBar>> = Mutex::new(None);

#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Rows,
    /// Of uneven sizes, so the time left cannot be told. The word is what they are.
    Steps(&'static str),
}

/// Shown until it is dropped, or another takes its place.
pub struct Bar(ProgressBar);

impl Bar {
    /// With no `total`, it shows only how much is done.
    pub fn show(verb: &'static str, unit: Unit, total: Option<u64>) -> Bar {
        let figures: String = match (unit, total) {
            (Unit::Bytes, Some(_)) => "[{bar:24}] {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left".into(),
            (Unit::Bytes, None) => "{bytes} read, {elapsed}".into(),
            (Unit::Rows, Some(_)) => "[{bar:24}] {human_pos}/{human_len} rows, {eta} left".into(),
            (Unit::Rows, None) => "{human_pos} rows, {elapsed}".into(),
            (Unit::Steps(what), _) => format!("[{{bar:24}}] {{pos}}/{{len}} {what}, {{elapsed}}"),
        };
        let style = ProgressStyle::with_template(&format!("{{spinner}} {verb} {figures} {{wide_msg}}"));
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr())
            .with_style(style.expect("the templates are fixed").progress_chars("=> "));
        if !bar.is_hidden() {
            shown().replace(bar.clone()).inspect(ProgressBar::finish_and_clear);
            bar.tick();
            bar.enable_steady_tick(TICK);
        }
        Bar(bar)
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        shown().take_if(|bar| bar.is_finished());
    }
}

fn shown() -> std::sync::MutexGuard<'static, Option<ProgressBar>> {
    SHOWN.lock().expect("never poisoned")
}

pub fn advance(amount: u64) {
    shown().iter().for_each(|bar| bar.inc(amount));
}

/// `what` is the step that comes after the `done`.
pub fn reach(done: usize, total: usize, what: &str) {
    shown().iter().for_each(|bar| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(printable(what));
    });
}

/// Runs `write` with the bar out of the way.
pub fn aside<T>(write: impl FnOnce() -> T) -> T {
    let bar = shown().clone();
    match bar {
        Some(bar) => bar.suspend(write),
        None => write(),
    }
}

/// Follows a backup, restore or export. Its bar appears once the steps are known.
pub struct Transfer {
    verb: &'static str,
    bar: Option<Bar>,
}

impl Transfer {
    pub fn new(verb: &'static str) -> Transfer {
        Transfer { verb, bar: None }
    }
}

impl Watcher for Transfer {
    fn say(&mut self, line: String) {
        note!("{line}");
    }

    fn begin_step(&mut self, done: usize, total: usize, what: &str) {
        self.bar.get_or_insert_with(|| Bar::show(self.verb, Unit::Steps("parts"), Some(total as u64)));
        reach(done, total, what);
    }
}
