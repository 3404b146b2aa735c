//! A stack's router and tickerplants without `up`, so that each has its own environment and a test can play the hdb.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use aws_lc_rs::hmac;
use serde_json::json;
use tickstack_kdb::ipc::{Client, HEADER_BYTES, Header, MessageKind, put_message};
use tickstack_kdb::{Date, Kind, Value};

use crate::harness::*;

const ROLES: [(&str, &str); 3] = [
    ("router-0", "router"),
    ("tickerplant-0", "tickerplant --shard 0 --data data/shard-0/log"),
    ("tickerplant-1", "tickerplant --shard 1 --data data/shard-1/log"),
];

pub struct ByHand {
    /// Stopped. It lends its folder and settings.
    pub stack: Stack,
    config: serde_json::Value,
    children: Vec<Child>,
    /// What each shard's hdb answers. While that is empty, it is down.
    histories: [Arc<Mutex<Vec<u8>>>; 2],
}

impl ByHand {
    /// `zones` gives `TZ` to the router and to each tickerplant.
    pub fn take_over(mut stack: Stack, clock: &str, zones: [&str; 3]) -> ByHand {
        stack.stop();
        let mut config: serde_json::Value =
            serde_json::from_slice(&std::fs::read(stack.path("data/config.json")).unwrap()).unwrap();
        let offset = clock.parse::<jiff::Timestamp>().unwrap().duration_since(jiff::Timestamp::now());
        config["clockOffsetNanos"] = json!(offset.as_nanos() as i64);

        let secrets: serde_json::Value =
            serde_json::from_slice(&std::fs::read(stack.path("data/secrets.json")).unwrap()).unwrap();
        let token = secrets["internalToken"].as_str().unwrap().to_owned();
        let processes = config["processes"].as_array_mut().unwrap();
        processes.retain(|process| ROLES.iter().any(|(name, _)| process["name"] == *name));
        let histories = [0, 1].map(|shard| {
            let (listener, history) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<u8>>>::default());
            processes.push(json!({
                "name": format!("hdb-{shard}-0"), "role": "hdb", "shard": shard, "replica": 0, "host": "127.0.0.1",
                "port": listener.local_addr().unwrap().port(), "httpPort": 0, "attributes": {},
            }));
            let (served, token) = (history.clone(), token.clone());
            std::thread::spawn(move || {
                listener.incoming().flatten().for_each(|socket| _ = answer(socket, &token, shard, &served))
            });
            history
        });
        std::fs::write(stack.path("by-hand.json"), config.to_string()).unwrap();

        let start = |((_, role), zone): (&(&str, &str), &str)| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_tickstack"));
            command.arg("role").args(role.split(' ')).env("TZ", zone).current_dir(stack.path(""));
            command.args(["--config", "by-hand.json", "--secrets", "data/secrets.json", "--supervised"]);
            let log = std::fs::File::options().append(true).open(stack.path("log")).unwrap();
            command.stdin(Stdio::piped()).stderr(log).spawn().unwrap()
        };
        let children = ROLES.iter().zip(zones).map(start).collect();
        ByHand { stack, config, children, histories }
    }

    pub fn port(&self, name: &str) -> u64 {
        let processes = self.config["processes"].as_array().unwrap();
        processes.iter().find(|process| process["name"] == name).unwrap()["port"].as_u64().unwrap()
    }

    pub fn connect(&self, name: &str) -> Client {
        let client = eventually(|| Client::connect(("127.0.0.1", self.port(name) as u16), "", "").ok());
        client.socket().set_read_timeout(Some(PATIENCE)).unwrap();
        client
    }

    pub fn set_history(&self, shard: usize, served_through: &str, readable_through: &str) {
        let bytes = |date: &str| [&[1], &date.parse::<Date>().unwrap().0.to_le_bytes()[..]].concat();
        *self.histories[shard].lock().unwrap() = [bytes(served_through), bytes(readable_through), vec![0]].concat();
    }
}

impl Drop for ByHand {
    fn drop(&mut self) {
        for child in &mut self.children {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

/// Takes a login and one request.
fn answer(mut socket: TcpStream, token: &str, shard: u32, history: &Mutex<Vec<u8>>) -> io::Result<()> {
    let (mut reader, mut header) = (BufReader::new(socket.try_clone()?), [0; HEADER_BYTES]);
    let mut login = Vec::new();
    reader.read_until(0, &mut login)?;
    let theirs = hex::decode(&login["tickstack-internal:".len()..login.len() - 2]).unwrap();
    // The side, both challenges, no TLS session, and the name.
    let statement = [&[2], &theirs[..], &[0; 16 + 32], format!("hdb-{shard}-0").as_bytes()].concat();
    let proof = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token.as_bytes()), &statement);
    socket.write_all(&[&[3], &[0; 16][..], proof.as_ref()].concat())?;
    reader.read_exact(&mut [0; 32])?;
    reader.read_exact(&mut header)?;
    reader.read_exact(&mut vec![0; Header::parse(header).unwrap().len - HEADER_BYTES])?;
    let (history, mut frame) = (history.lock().unwrap().clone(), Vec::new());
    if !history.is_empty() {
        put_message(&mut frame, MessageKind::Response, &Value::vector(Kind::Byte, history)).unwrap();
    }
    socket.write_all(&frame)
}
