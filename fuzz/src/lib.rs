//! What must hold of each parser for any input. `cargo test` tries seeded inputs, and `make fuzz` searches for more.

mod batch;
mod column;
mod ipc;
mod log;
mod manifest;
mod q;
mod values;
mod wire;

use std::fs;
use std::path::Path;

pub use batch::BATCH;
pub use column::COLUMN;
use fastrand::Rng;
pub use ipc::IPC;
pub use log::LOG;
pub use manifest::MANIFEST;
pub use q::{Q_CALL, Q_TEXT};
pub use wire::WIRE;

const CORPUS_SAMPLES: u64 = 300;

/// Stands between the files of an input that has several.
pub const NEXT_FILE: &[u8] = b"<next>";

pub struct Target {
    pub name: &'static str,
    /// Makes a well-formed input.
    pub sample: fn(&mut Rng) -> Vec<u8>,
    /// Panics if a property does not hold. Says whether the parser took the input.
    pub check: fn(&[u8]) -> bool,
}

impl Target {
    /// Puts samples where `cargo fuzz` starts from.
    pub fn write_corpus(&self) {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(self.name);
        fs::create_dir_all(&folder).unwrap();
        for seed in 0..CORPUS_SAMPLES {
            fs::write(folder.join(format!("sample-{seed}")), (self.sample)(&mut Rng::with_seed(seed))).unwrap();
        }
    }
}

/// Panics if `work` ever holds more than `limit` bytes of the heap, whether or not it touches them.
pub fn within_memory<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let mut done = None;
    let peak = allocation_counter::measure(|| done = Some(work())).bytes_max;
    assert!(peak <= limit as u64, "it held {peak} bytes, where {limit} should do");
    done.expect("the work has run")
}

fn files(mut input: &[u8]) -> Vec<&[u8]> {
    let mut files = Vec::new();
    while let Some(at) = memchr::memmem::find(input, NEXT_FILE) {
        files.push(&input[..at]);
        input = &input[at + NEXT_FILE.len()..];
    }
    files.push(input);
    files
}

fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}
