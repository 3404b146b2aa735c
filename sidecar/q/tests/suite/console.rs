//! A q console for tests: text in, printed text out.

use std::cell::RefCell;

use tickstack_kdb::{Symbol, Value};
use tickstack_q::{Cancel, Host, Limits, STACK_BYTES, Session};

/// Runs `work` on a thread with the stack that the default limits need.
pub fn on_big_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap();
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Its clock stands at 2024.07.01D14:30:00 UTC, in New York.
struct Terminal {
    printed: RefCell<Vec<u8>>,
    clock_shift: i64,
}

impl Host for Terminal {
    fn now(&self) -> i64 {
        tickstack_kdb::timestamp_from_instant("2024-07-01T14:30:00Z".parse().unwrap()) + self.clock_shift
    }

    fn time_zone(&self) -> jiff::tz::TimeZone {
        jiff::tz::TimeZone::get("America/New_York").unwrap()
    }

    fn user(&self) -> Symbol {
        Symbol::new(if self.clock_shift == 0 { "tester" } else { "another" })
    }

    fn print(&self, text: &[u8]) {
        self.printed.borrow_mut().extend_from_slice(text);
    }
}

#[derive(Default)]
pub struct Console {
    pub session: Session,
    pub limits: Limits,
    /// In nanoseconds. A shift also changes the user.
    pub clock_shift: i64,
}

impl Console {
    /// What q would print, without spaces at the ends of lines. An error prints as a quote and its word.
    pub fn enter(&mut self, text: &str) -> String {
        let terminal = Terminal { printed: RefCell::default(), clock_shift: self.clock_shift };
        let answer = match self.session.run(&Value::string(text), &terminal, &self.limits, &Cancel::default()) {
            Ok(value) => self.session.console(&value),
            Err(error) => format!("'{}", error.word()),
        };
        tidy((String::from_utf8_lossy(&terminal.printed.borrow()).into_owned() + &answer).lines())
    }
}

pub fn tidy<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    lines.into_iter().map(str::trim_end).collect::<Vec<_>>().join("\n").trim_end().to_owned()
}
