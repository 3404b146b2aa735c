//! A request to evaluate: q text, or a serialised list of a function and its arguments.

use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io, panic, thread};

use fastrand::Rng;
use tickstack_kdb::{Value, ipc};
use tickstack_q::display::{self, Size, json};
use tickstack_q::{Cancel, Limits, NoHost, STACK_BYTES, Session, builtin, lint};

use crate::{Target, pick, values, within_memory};

pub const Q_TEXT: Target = Target { name: "q_text", sample: sample_text, check: check_text };
pub const Q_CALL: Target = Target { name: "q_call", sample: sample_call, check: check_call };

const MEMORY_BYTES: usize = 1 << 20;
/// The budget counts values. It does not see a kernel's scratch space, or a program's syntax tree.
const MOST_HELD: usize = 64 * MEMORY_BYTES;

/// Each file of the evaluator's own cases, as the lines that it enters.
static CASES: LazyLock<Vec<Vec<String>>> = LazyLock::new(|| {
    let folders = ["", "/sql"].map(|it| format!("{}/../sidecar/q/tests/cases{it}", env!("CARGO_MANIFEST_DIR")));
    let mut files =
        Vec::from_iter(folders.iter().flat_map(|it| fs::read_dir(it).unwrap()).map(|it| it.unwrap().path()));
    files.sort();
    let entered = |text: String| text.lines().filter_map(|line| line.strip_prefix("q)")).map(String::from).collect();
    files.iter().filter(|path| path.is_file()).map(|path| entered(fs::read_to_string(path).unwrap())).collect()
});

static SESSION: LazyLock<Session> = LazyLock::new(|| {
    let (mut session, names) = (Session::default(), Value::string("a:1 0;b:`a`b!1 2;t:([]a:1 2 1;b:`x`y`z)"));
    session.run(&names, &NoHost, &Limits::default(), &Cancel::default()).unwrap();
    session
});

fn sample_text(random: &mut Rng) -> Vec<u8> {
    let lines = &CASES[random.usize(..CASES.len())];
    let at = random.usize(..lines.len());
    // The nearest assignments before a line are usually those that it needs.
    let is_assignment = |line: &&String| line.trim_start_matches(char::is_alphanumeric).starts_with(':');
    let mut chosen = Vec::from_iter(lines[..at].iter().rev().filter(is_assignment).take(3).map(String::as_str));
    chosen.reverse();
    chosen.push(&lines[at]);
    chosen.join(";").into()
}

fn sample_call(random: &mut Rng) -> Vec<u8> {
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(builtin::names);
    let function = if random.bool() { Value::string(pick(random, &NAMES)) } else { values::function(random, 1) };
    let arguments = (0..pick(random, &[1, 1, 2, 2, 2, 3, 4])).map(|_| values::value(random, 1));
    ipc::encode(&Value::list([function].into_iter().chain(arguments)))
}

fn check_text(text: &[u8]) -> bool {
    on_a_query_stack(|| {
        within_memory(MOST_HELD, || (lint::check(text, &|_| false), lint::definitions(text)));
        answers(&Value::string(text))
    })
}

fn check_call(call: &[u8]) -> bool {
    ipc::decode(call).is_ok_and(|call| on_a_query_stack(|| answers(&call)))
}

/// An answer is also shown and sent, in every form that a client can ask for.
fn answers(request: &Value) -> bool {
    let time = Duration::from_millis(20);
    let limits = Limits { time, memory_bytes: MEMORY_BYTES, result_bytes: 64 << 10, ..Limits::default() };
    let mut session = SESSION.clone();
    let Ok(answer) = within_memory(MOST_HELD, || session.run(request, &NoHost, &limits, &Cancel::default())) else {
        return false;
    };
    display::console(&answer, Size::CONSOLE);
    json::write(&mut io::sink(), &answer).unwrap();
    let sent = ipc::encode(&answer);
    assert_eq!(ipc::Reader::new(&sent).skip().map(<[u8]>::len), Ok(sent.len()));
    true
}

fn on_a_query_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap();
        thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}
