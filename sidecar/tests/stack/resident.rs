//! The memory that a process really takes, and rows heavy enough to show in it.

use tickstack_kdb::Value;
use tickstack_kdb::ipc::{Client, MessageKind, encode};

use crate::harness::*;

/// In each mebibyte that [`publish_mebibytes`] sends.
pub const ROWS_PER_MEBIBYTE: usize = 256;

/// The most that it has ever had resident, in mebibytes.
pub fn peak(stack: &Stack, name: &str) -> usize {
    mebibytes(stack, name, "VmHWM:")
}

/// What it has asked for, whether or not it has touched it.
pub fn reserved(stack: &Stack, name: &str) -> usize {
    mebibytes(stack, name, "VmData:")
}

fn mebibytes(stack: &Stack, name: &str, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", stack.field(name, "pid"))).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

/// To `news`, with a row's number as its time. Each mebibyte is acknowledged.
pub fn publish_mebibytes(router: &mut Client, mebibytes: std::ops::Range<usize>) {
    let rows = ROWS_PER_MEBIBYTE;
    let (syms, texts) = (q(&format!("{rows}#`A")), q(&format!("{rows}#enlist {}#\"x\"", (1 << 20) / rows)));
    for first in mebibytes.map(|mebibyte| mebibyte * rows) {
        let columns = Value::list([q(&format!("`timespan${first}+til {rows}")), syms.clone(), texts.clone()]);
        let call = Value::list([Value::symbol(".u.upd"), Value::symbol("news"), columns]);
        router.send_encoded(MessageKind::Sync, &encode(&call)).unwrap();
        router.response().unwrap();
    }
}
