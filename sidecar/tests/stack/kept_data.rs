//! Data folders that earlier releases wrote, which every later one must open. `docs/formats.md` says how to add one.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value as Json;
use tickstack_spec::{Secrets, StackConfig};

use crate::harness::*;
use crate::repairs::{SUMMING, spoil_message, wait_for_total};
use crate::shard_folder::*;

const REFERENCE: &str =
    "    - {name: ref, keys: [sym], columns: [{name: sym, type: symbol}, {name: lot, type: long}]}\n";
const LATER_THAT_DAY: &str = "2024-01-03T13:00:00Z";
const HISTORY: &str = "select date,time,sym,price,size from trade where date=2024.01.02";
const CORRECTED: &str = "([]date:2#2024.01.02;time:2024.01.02D10 2024.01.02D11;sym:`A`Z;price:1.5 2.5;size:1 2)";

fn manifest(flush_every: &str) -> String {
    format!("{MANIFEST}{REFERENCE}{SUMMING}  writedown: {{interval: {flush_every}}}\n")
}

fn port(stack: &Stack, name: &str) -> String {
    stack.field(name, "port").to_string()
}

fn produce(stack: &Stack, sequence: i64, columns: &str) {
    stack.router().call(&q(&format!("(`.ts.upd;`feed;{sequence};`trade;{columns})"))).unwrap();
}

/// A stopped stack with a file of every kind.
fn write_a_folder() -> Stack {
    let mut stack = Stack::start(&manifest("50ms"));
    produce(&stack, 1, "(2024.01.02D11 2024.01.02D10;`Z`A;999 1.5;2 1)");
    publish(&mut stack.router(), "news", r#"(0D09;`Z;"up";1 2f;"y")"#);
    publish(&mut stack.router(), "ref", "(`Z`A;10 20)");
    wait_for_total(&stack, 3);
    close_and_merge(&stack, "2024.01.02");
    stack.query(&format!(".ts.save[2024.01.02;`trade;{CORRECTED}]"));
    run(&["backup", "--to", &port(&stack, "gateway-0"), stack.path("backup").to_str().unwrap()]);

    publish(&mut stack.router(), "trade", "(`Z`A;1 1f;4 8)");
    wait_for_total(&stack, 15);
    (0..2).for_each(|shard| _ = wait_for_status(&stack, &format!("rdb-{shard}-0"), "rows=0"));
    stack.apply(&manifest("1h"));
    produce(&stack, 2, "(`Z`A;1 1f;16 32)");
    publish(&mut stack.router(), "ref", "(`Z;11)");
    wait_for_total(&stack, 63);
    stack.stop();

    // Its row is in a segment, so no answer changes.
    let logs = stack.path("data/shard-0/log");
    spoil_message(&logs.join("tick2024.01.03"), 0);
    run(&["repair", logs.to_str().unwrap()]);
    stack
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Each of our own formats that a stack's folders have, with its version. A file of no known kind fails the test.
fn versions(stack: &Stack) -> BTreeSet<(&'static str, u64)> {
    let version = |path: &PathBuf| {
        let (name, bytes) = (path.file_name().unwrap().to_str().unwrap(), fs::read(path).unwrap());
        let is_in = |folder: &str| path.strip_prefix(stack.path("")).unwrap().iter().any(|part| part == folder);
        let after_magic = || u64::from(u32::from_le_bytes(bytes[8..12].try_into().unwrap()));
        let json = || serde_json::Deserializer::from_slice(&bytes).into_iter::<Json>().next().unwrap().unwrap();
        let named =
            ["catalogue.json", "changes.jsonl", "config.json", "secrets.json"].into_iter().find(|it| *it == name);
        Some(match (name, named) {
            (_, Some(format)) => (format, json()["version"].as_u64().unwrap()),
            ("checkpoint", _) => ("checkpoint", after_magic()),
            _ if name.ends_with(".side") => ("side file", after_magic()),
            _ if is_in("backups") => ("backup", json()["format"].as_u64().unwrap()),
            // Lists that are written for others, and never read. The second is in Prometheus's format.
            ("processes.json" | "targets.json", _) => return None,
            // No contents that matter; a report; kdb+'s formats; and pages, whose version is their index's.
            (".reserve", _) => return None,
            _ if bytes.is_empty() || name.ends_with(".txt") || name.starts_with("tick2") => return None,
            _ if ["hdb", "segments", "changes", "pages"].into_iter().any(is_in) => return None,
            _ => panic!("{} needs a format version, and a row in docs/formats.md", path.display()),
        })
    };
    ["data", "backup"].iter().flat_map(|folder| files_in(&stack.path(folder))).filter_map(|it| version(&it)).collect()
}

fn tar(stack: &Stack, arguments: &[&str]) {
    assert!(Command::new("tar").arg("-C").arg(stack.path("")).args(arguments).status().unwrap().success());
}

/// A copy of each, not yet started.
fn kept() -> Vec<Stack> {
    let unpack = |archive: &PathBuf| {
        let stack = Stack::unstarted("");
        tar(&stack, &["--no-same-owner", "-xzf", archive.to_str().unwrap()]);
        stack
    };
    let kept = Vec::from_iter(files_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kept")).iter().map(unpack));
    assert!(!kept.is_empty());
    kept
}

#[test]
fn every_format_version_that_is_written_has_a_kept_folder() {
    let stack = write_a_folder();
    if let Ok(name) = std::env::var("TICKSTACK_KEEP_AS") {
        let archive = format!("{}/tests/kept/{name}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        assert!(!Path::new(&archive).exists(), "a kept folder is never replaced");
        tar(&stack, &["--exclude=.reserve", "-czf", &archive, "stack.yaml", "data", "backup"]);
    }
    let (written, kept) = (versions(&stack), BTreeSet::from_iter(kept().iter().flat_map(versions)));
    assert_eq!(BTreeSet::from_iter(written.iter().map(|(format, _)| format)).len(), 7, "{written:?}");
    assert_eq!(Vec::from_iter(written.difference(&kept)), [&("", 0); 0], "docs/formats.md says how to keep a folder");
}

#[test]
fn each_kept_folder_gives_the_same_answers_and_carries_on() {
    for mut stack in kept() {
        stack.restart_at(LATER_THAT_DAY);
        for (text, expected) in [
            (HISTORY, CORRECTED),
            ("select sym,size from trade where date=2024.01.03", "([]sym:`Z`A`Z`A;size:4 8 16 32)"),
            (
                "select time,sym,text,levels,flag from news",
                r#"([]time:1#0D09;sym:1#`Z;text:enlist"up";levels:enlist 1 2f;flag:1#"y")"#,
            ),
            ("ref", "([sym:`Z`A]lot:11 20)"),
            (
                "select number,date,table,before,after from .ts.changes",
                "([]number:1#1;date:1#2024.01.02;table:1#`trade;before:1#2;after:1#2)",
            ),
        ] {
            assert_eq!(stack.query(text), q(expected), "{text}");
        }
        assert!(stack.processes().iter().all(|process| process["version"] == 1));

        // A batch that is sent again is dropped, and the pipeline has its sum.
        produce(&stack, 2, "(`Z`A;1 1f;16 32)");
        produce(&stack, 3, "(`A;1f;64)");
        wait_for_total(&stack, 127);
        close_and_merge(&stack, "2024.01.03");
        assert_eq!(stack.query("exec size from trade where date=2024.01.03"), q("8 32 64 4 16"));

        stack.query(".ts.undo[]");
        assert_eq!(stack.query("exec price from trade where date=2024.01.02"), q("1.5 999"));
        run(&["restore", "--replace", "--to", &port(&stack, "router-0"), stack.path("backup").to_str().unwrap()]);
        assert_eq!(stack.query(HISTORY), q(CORRECTED));
    }
}

#[test]
fn settings_from_before_they_had_a_version_are_read() {
    let stack = kept().remove(0);
    let without_version = |name: &str| {
        let mut json: Json = serde_json::from_slice(&fs::read(stack.path(name)).unwrap()).unwrap();
        json.as_object_mut().unwrap().remove("version").unwrap();
        json
    };
    serde_json::from_value::<StackConfig>(without_version("data/config.json")).unwrap();
    serde_json::from_value::<Secrets>(without_version("data/secrets.json")).map(drop).unwrap();
}

#[test]
fn a_later_version_of_any_file_is_refused_by_name_and_left_alone() {
    let mut stack = kept().remove(0);
    let raise = |path: PathBuf| {
        let mut bytes = fs::read(&path).unwrap();
        let digit = if bytes[0] == b'{' { bytes.iter().position(u8::is_ascii_digit).unwrap() } else { 8 };
        bytes[digit] = if bytes[0] == b'{' { b'9' } else { 9 };
        fs::write(&path, &bytes).unwrap();
        (path, bytes)
    };
    let is_refusal = |said: &str, name: &str| {
        said.lines().any(|it| it.contains(name) && it.contains("version 9, and this release reads"))
    };
    let refuses = |arguments: &[&str], name: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tickstack"));
        let said = command.args(arguments).current_dir(stack.path("")).output().unwrap().stderr;
        assert!(is_refusal(&String::from_utf8_lossy(&said), name), "{}", String::from_utf8_lossy(&said));
    };
    for (name, command) in [
        ("config.json", "up -f stack.yaml --data data --port 0"),
        ("secrets.json", "up -f stack.yaml --data data --port 0"),
        ("shard-1/log/tick2024.01.03.side", "repair data/shard-1/log"),
    ] {
        let (sound, (path, _)) =
            (fs::read(stack.path("data").join(name)).unwrap(), raise(stack.path("data").join(name)));
        refuses(&Vec::from_iter(command.split(' ')), name.rsplit('/').next().unwrap());
        fs::write(path, sound).unwrap();
    }

    stack.restart_at(LATER_THAT_DAY);
    let checkpoint = files_in(&stack.path("data")).into_iter().find(|path| path.ends_with("checkpoint")).unwrap();
    let owners = ["tickerplant-1", "wdb-1", "wdb-0", "pipeline-sum"];
    owners.iter().for_each(|name| stack.signal(name, rustix::process::Signal::STOP));
    let files = ["shard-1/log/tick2024.01.03.side", "shard-1/catalogue.json", "shard-0/changes.jsonl"];
    let raised =
        Vec::from_iter(files.map(|name| stack.path("data").join(name)).into_iter().chain([checkpoint]).map(raise));
    owners.iter().for_each(|name| stack.kill(name));
    for (path, bytes) in raised {
        let name = path.file_name().unwrap().to_str().unwrap();
        eventually(|| match name {
            "changes.jsonl" => is_refusal(&signal(stack.router().query(".ts.changes")), name).then_some(()),
            _ => is_refusal(&stack.log(), name).then_some(()),
        });
        assert_eq!(fs::read(path).unwrap(), bytes);
    }
}
