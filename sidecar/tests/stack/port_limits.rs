//! The limits that every port has. Each refusal is quick, counted and logged.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tickstack_kdb::ipc::Client;

use crate::harness::*;
use crate::operating::{get, metric};
use crate::resident::{peak, reserved};

fn refusals(stack: &Stack, name: &str, limit: &str) -> u64 {
    metric(stack, name, &format!("tickstack_refusals_total{{limit=\"{limit}\"}}"))
}

fn wait_for_refusals(stack: &Stack, name: &str, limit: &str, count: u64) {
    eventually(|| (refusals(stack, name, limit) == count).then_some(()));
}

fn open(port: u64) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port as u16)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// What comes before the other end closes.
fn last_words(mut socket: TcpStream) -> String {
    let mut words = Vec::new();
    if let Err(error) = socket.read_to_end(&mut words) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&words).into()
}

/// That of a sync message.
fn header(len: u32, is_compressed: bool) -> Vec<u8> {
    [[1, 1, is_compressed.into(), 0], len.to_le_bytes()].concat()
}

#[test]
fn every_port_refuses_what_is_too_long_too_deep_or_too_slow() {
    let stack = Stack::start(&format!("{}  roles: {{chained: {{}}}}\n  queries: {{memory: 16Mi}}\n", one_shard()));
    let mut ports = Vec::new();
    for process in stack.processes() {
        let own = ["port", "todayPort", "historyPort"].map(|field| process[field].as_u64());
        ports.push((process["name"].as_str().unwrap().to_owned(), Vec::from_iter(own.into_iter().flatten())));
    }
    let silent = ports.iter().flat_map(|(name, own)| own.iter().copied().chain([stack.field(name, "httpPort")]));
    let silent = Vec::from_iter(silent.map(open));

    for (name, own) in &ports {
        for &port in own {
            let log_in = || {
                let client = Client::connect(("127.0.0.1", port as u16), "", "").unwrap();
                client.socket().set_read_timeout(Some(PATIENCE)).unwrap();
                client
            };
            let mut client = log_in();
            client.query("1").unwrap();
            let (reserved_before, peak_before) = (reserved(&stack, name), peak(&stack, name));
            let _unfinished = [(); 4].map(|()| {
                let mut unfinished = log_in();
                unfinished.send_frames(&[header(256 << 20, false), vec![0; 100]].concat()).unwrap();
                unfinished
            });
            let mut refusal = |frame: Vec<u8>| {
                client.send_frames(&frame).unwrap();
                signal(client.response())
            };
            let plain = |body: Vec<u8>| [header(body.len() as u32 + 8, false), body].concat();
            let packed = |expanded: u32| [header(14, true), expanded.to_le_bytes().into(), vec![0, 0]].concat();
            let too_long = "limit: a message of 2000000000 bytes is over the limit of 268435456";
            assert_eq!(refusal(packed(2_000_000_000)), too_long, "{name}");
            assert_eq!(refusal(packed(256 << 20)), "badmsg: a malformed compressed message", "{name}");
            for kind in [0, 7, 11] {
                assert_eq!(refusal(plain(vec![kind, 0, 0xff, 0xff, 0xff, 0x7f])), "badmsg: the value ends early");
            }
            let nested = [[0, 0, 1, 0, 0, 0].repeat(128), vec![101, 0]].concat();
            assert_eq!(refusal(plain(nested)), "badmsg: values nest more than 128 deep", "{name}");
            let atoms = [vec![0, 0], 1_000_000u32.to_le_bytes().into(), [0xff, 1].repeat(1_000_000)].concat();
            assert!(refusal(plain(atoms)).starts_with("wsfull: the message has over"), "{name}");
            // The answer comes before any of the body has.
            assert_eq!(refusal(header(2_000_000_000, false)), too_long, "{name}");
            assert!(reserved(&stack, name) < reserved_before + 512, "{name} made room for bytes that never came");
            assert!(peak(&stack, name) < peak_before + 24, "{name}");

            let mut socket = open(port);
            socket.write_all(&[b'x'; 4096]).unwrap();
            assert_eq!(last_words(socket), "");
        }
        let mut socket = open(stack.field(name, "httpPort"));
        socket.write_all(&[&b"GET /healthz HTTP/1.1\r\nlong: "[..], &[b'x'; 64 << 10]].concat()[..64 << 10]).unwrap();
        assert!(last_words(socket).starts_with("HTTP/1.1 431"), "{name}");
    }
    let mut socket = open(stack.field("gateway-0", "httpPort"));
    socket.write_all(b"POST /data HTTP/1.0\r\nContent-Length: 2000000000\r\n\r\n").unwrap();
    assert!(last_words(socket).starts_with("HTTP/1.0 413"));
    assert_eq!(refusals(&stack, "gateway-0", "http_body"), 1);

    silent.into_iter().for_each(|socket| assert_eq!(last_words(socket), ""));
    for (name, own) in &ports {
        let each = own.len() as u64;
        let counts = [("message_size", 2 * each), ("nesting", each), ("decoded_size", each), ("login_size", each)];
        for (limit, count) in counts.into_iter().chain([("login_time", each + 1), ("http_head", 1)]) {
            wait_for_refusals(&stack, name, limit, count);
        }
    }
    for reason in ["a message of 2000000000 bytes", "nest more than", "the login is over", "no login came", "headers"] {
        eventually(|| stack.log().lines().any(|line| line.contains("refused") && line.contains(reason)).then_some(()));
    }
}

#[test]
fn clients_at_the_limit_on_connections_keep_out_other_clients_and_no_role() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let (stack, name) = (Stack::start(&one_shard()), "tickerplant-0");
    let port = stack.field(name, "port");
    let log_in = || Client::connect(("127.0.0.1", port as u16), "", "");
    let mut clients = Vec::from_iter((0..4096).map(|_| log_in().unwrap()));
    assert!(log_in().is_err());
    assert_eq!(last_words(open(port)), "");
    eventually(|| (refusals(&stack, name, "connections") >= 2).then_some(()));

    ["router-0", "rdb-0-0"].iter().for_each(|name| stack.kill(name));
    publish(&mut stack.router(), "trade", "(`A;1f;1)");
    assert_eq!(stack.query("count trade"), q("1"));
    clients.pop();
    assert_eq!(eventually(|| log_in().ok()).query("1+1").unwrap(), q("2"));

    let crowd = Vec::from_iter((0..256).map(|_| open(stack.field(name, "httpPort"))));
    assert!(get(&stack, name, "/healthz").is_none_or(|answer| answer.is_empty()));
    drop(crowd);
    eventually(|| get(&stack, name, "/healthz").filter(|answer| answer.ends_with("ok\n")));
    assert!(refusals(&stack, name, "http_connections") > 0);
    assert!(stack.log().contains("4096 connections are open"));
}
