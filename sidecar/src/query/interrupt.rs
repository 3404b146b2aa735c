//! Ctrl-C at the prompt, which stops the query and not the program.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::signal::unix::{SignalKind, signal};

/// Is told how many times Ctrl-C has been pressed during this query. It must not block.
pub type Stopper = Box<dyn Fn(u32) + Send>;

pub struct Interrupts(Arc<Mutex<Option<(Stopper, u32)>>>);

impl Interrupts {
    /// Catches SIGINT from now on.
    pub fn catch() -> io::Result<Interrupts> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let mut signals = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        let running = Arc::<Mutex<Option<(Stopper, u32)>>>::default();
        let interrupts = Interrupts(running.clone());
        std::thread::spawn(move || {
            while runtime.block_on(signals.recv()).is_some() {
                if let Some((stop, presses)) = &mut *running.lock().expect("never poisoned") {
                    *presses += 1;
                    stop(*presses);
                }
            }
        });
        Ok(interrupts)
    }

    /// Also says whether Ctrl-C was pressed.
    pub fn during<T>(&self, stopper: Stopper, work: impl FnOnce() -> T) -> (T, bool) {
        let set = |running| std::mem::replace(&mut *self.0.lock().expect("never poisoned"), running);
        set(Some((stopper, 0)));
        (work(), set(None).is_some_and(|(_, presses)| presses > 0))
    }
}
