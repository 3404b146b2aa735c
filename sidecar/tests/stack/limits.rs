use tickstack_kdb::ipc::{MessageKind, encode};

use crate::harness::*;

#[test]
fn each_limit_of_the_manifest_stops_a_query_and_leaves_the_connection_up() {
    let stack =
        Stack::start(&format!("{MANIFEST}  queries: {{timeout: 2s, memory: 16Mi, depth: 100, resultSize: 1Mi}}\n"));
    publish(&mut stack.router(), "trade", "(200000#`A`Z;200000#1f;til 200000)");
    let mut gateway = stack.connect("gateway-0");
    let cases = [
        ("while[1;]", "stop"),
        ("@[{while[1;]};0;`trapped]", "stop"),
        ("select {while[1;]}each size from trade", "stop"),
        ("count til 10000000", "wsfull"),
        ("select sum {sum til 10000000}each size from trade where size<2", "wsfull"),
        ("{$[x;1+.z.s x-1;0]}200", "stack"),
        ("exec size from trade", "limit"),
        ("200000#`$20#\"a\"", "limit"),
        ("`trade insert (.z.d;.z.p;`A;1f;1)", "noupdate"),
        ("delete from `trade", "noupdate"),
    ];
    for (text, word) in cases {
        assert_eq!(signal(gateway.query(text)).split(':').next(), Some(word), "{text}");
    }
    assert_eq!(gateway.query("count trade").unwrap(), q("200000"));

    stack.edit(MANIFEST);
    assert_eq!(eventually(|| gateway.query("exec size from trade").ok()).count(), 200_000);
}

/// Whether any of its threads is running or waits for a core.
#[cfg(target_os = "linux")]
fn is_busy(stack: &Stack, name: &str) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{}/task", stack.field(name, "pid"))).unwrap();
    threads
        .filter_map(|thread| std::fs::read_to_string(thread.ok()?.path().join("stat")).ok())
        .any(|stat| stat.contains(") R "))
}

#[test]
#[cfg(target_os = "linux")]
fn an_endless_query_holds_up_nobody_and_stops_when_its_client_leaves() {
    let stack = Stack::start(&format!("{MANIFEST}  queries: {{timeout: 1h}}\n"));
    let mut leaving = stack.connect("gateway-0");
    leaving.send_encoded(MessageKind::Sync, &encode(&q("\"count trade;while[1;]\""))).unwrap();
    for size in 1..=20 {
        publish(&mut stack.router(), "trade", "(`A;1f;1)");
        assert_eq!(stack.query("exec sum size from trade"), q(&size.to_string()));
    }
    eventually(|| is_busy(&stack, "gateway-0").then_some(()));
    drop(leaving);
    eventually(|| (!is_busy(&stack, "gateway-0")).then_some(()));
}

#[test]
fn variables_last_for_one_connection() {
    let stack = Stack::start(MANIFEST);
    let mut gateway = stack.connect("gateway-0");
    gateway.query("mine:42").unwrap();
    assert_eq!(gateway.query("mine+1").unwrap(), q("43"));
    assert_eq!(signal(stack.connect("gateway-0").query("mine")), "mine");
}
