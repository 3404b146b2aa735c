use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use tickstack_kdb::ipc::{MessageKind, put_message};

use crate::harness::*;

pub fn get(stack: &Stack, name: &str, path: &str) -> Option<String> {
    let mut socket = TcpStream::connect(("127.0.0.1", stack.field(name, "httpPort") as u16)).ok()?;
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    let mut response = String::new();
    socket.read_to_string(&mut response).ok().map(|_| response)
}

pub fn metric(stack: &Stack, name: &str, metric: &str) -> u64 {
    let page = get(stack, name, "/metrics").unwrap();
    page.lines().find_map(|line| line.strip_prefix(metric)?.trim().parse().ok()).unwrap_or_else(|| panic!("{page}"))
}

#[test]
fn rows_that_arrive_together_share_log_messages_and_syncs() {
    let stack = Stack::start(MANIFEST);
    let (mut router, mut frames) = (stack.router(), Vec::new());
    let call = q("(`.u.upd;`trade;(`A;1f;1))");
    (0..1000).for_each(|_| put_message(&mut frames, MessageKind::Sync, &call).unwrap());
    router.socket().write_all(&frames).unwrap();
    (0..1000).for_each(|_| _ = router.response().unwrap());

    assert_eq!(metric(&stack, "router-0", r#"tickstack_rows_total{table="trade"}"#), 1000);
    assert!((1..50).contains(&metric(&stack, "tickerplant-0", "tickstack_log_sync_seconds_count")));
    assert_eq!(stack.connect("tickerplant-0").query(".u.i within 1 50").unwrap(), q("1b"));
}

#[test]
fn a_role_is_not_ready_until_what_it_needs_is_there() {
    let stack = Stack::start(MANIFEST);
    let roles = ["router-0", "rdb-1-0", "gateway-0"];
    stack.signal("tickerplant-1", Signal::STOP);
    roles.iter().for_each(|name| stack.kill(name));
    let waiting = roles.map(|name| eventually(|| get(&stack, name, "/readyz").filter(|page| page.contains("shard 1"))));
    stack.signal("tickerplant-1", Signal::CONT);

    assert!(waiting.iter().all(|page| page.contains(" 503 ")), "{waiting:?}");
    roles.iter().for_each(|name| _ = eventually(|| get(&stack, name, "/readyz").filter(|page| page.contains(" 200 "))));
}

#[test]
fn rows_flow_without_discovery_and_it_rebuilds_itself() {
    let stack = Stack::start(&format!("{MANIFEST}  attributes: {{region: us}}\n"));
    stack.signal("discovery", Signal::STOP);
    publish(&mut stack.router(), "trade", "(`A`Z;1 1f;1 2)");
    let answers = ["exec size from trade", "exec distinct health from .ts.processes"].map(|text| stack.query(text));
    stack.kill("discovery");
    assert_eq!(answers, [q("1 2"), q("`unknown`down")]);

    eventually(|| (stack.query("all `ready=.ts.processes`health") == q("1b")).then_some(()));
    let rdbs = stack.query("select offset,lag,rows,region:attributes[;`region] from .ts.processes where role=`rdb");
    assert_eq!(rdbs, q("([]offset:1 1;lag:0 0;rows:1 1;region:2#enlist enlist`us)"));
}
