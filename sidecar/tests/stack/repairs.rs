//! `tickstack repair`, and what the roles that hold offsets into a log make of the mended one.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use tickstack_kdb::ipc::{MessageKind, Reader, encode};
use tickstack_kdb::log::side::{self, Record};

use crate::harness::*;
use crate::shard_folder::*;

const LOGS: &str = "data/shard-0/log";
const LOG: &str = "data/shard-0/log/tick2024.01.02";
const SIDE: &str = "data/shard-0/log/tick2024.01.02.side";

/// Ends the list of tables. Its pipeline sums the trades' sizes, and its results go to the last shard.
pub const SUMMING: &str =
    "    - {name: total, columns: [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: size, type: long}]}
  pipelines:
    - name: sum
      source: |
        .qsp.run
          .qsp.read.fromStream[`trade]
          .qsp.accumulate[{[md;rows;sofar] sofar+sum rows`size};0;{([]sym:enlist`Z;size:enlist x)}]
          .qsp.write.toStream[`total]
";

pub fn wait_for_total(stack: &Stack, expected: i64) {
    let total = eventually(|| longs(&stack.query("exec size from total")).pop().filter(|&total| total >= expected));
    assert_eq!(total, expected);
}

/// Each message's bytes in the log, and its record's in the side file.
fn places(log: &Path) -> Vec<[Range<usize>; 2]> {
    let side = fs::read(format!("{}{}", log.display(), side::SUFFIX)).unwrap();
    let (mut records, mut places) = (Reader::new(&side[side::HEADER_BYTES..]), Vec::new());
    while let (before, Ok(record)) = (records.rest().len(), Record::read(&mut records)) {
        let in_log = record.extent().map(|it| it.position as usize..it.position as usize + it.len as usize);
        places.extend(in_log.map(|in_log| [in_log, side.len() - before..side.len() - records.rest().len()]));
    }
    places
}

fn change(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

pub fn spoil_message(log: &Path, number: usize) {
    change(log, |bytes| bytes[places(log)[number][0].end - 1] ^= 1);
}

/// Whether it succeeded, and all that it said.
fn repair(stack: &Stack, options: &[&str]) -> (bool, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tickstack"));
    let output = command.arg("repair").args(options).arg(stack.path(LOGS)).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn says(outcome: (bool, String), succeeds: bool, expected: &str) {
    assert!(outcome.0 == succeeds && outcome.1.contains(expected), "{}", outcome.1);
}

/// Each is a message on shard 0.
fn publish_each(stack: &Stack, sizes: &[i64]) {
    sizes.iter().for_each(|size| publish(&mut stack.router(), "trade", &format!("(`A;1f;{size})")));
}

#[test]
fn a_tickerplant_waits_for_the_repair_that_it_names_and_a_subscriber_carries_on() {
    let stack = Stack::start(&one_shard());
    let mut subscriber = stack.router();
    subscriber.query(".u.sub[`trade;`]").unwrap();
    publish_each(&stack, &[1]);
    stack.router().call(&q("(`.ts.upd;`feed;7;`trade;(`A`B;1 1f;2 2))")).unwrap();
    publish_each(&stack, &[4]);
    assert_eq!(receive_sizes(&mut subscriber, 4), [1, 2, 2, 4]);
    spoil_message(&stack.path(LOG), 1);
    let (damaged, bytes) = (fs::read(stack.path(LOG)).unwrap(), places(&stack.path(LOG))[1][0].clone());
    says(repair(&stack, &[]), false, "stop it, or add --pause");

    stack.signal("wdb-0", Signal::STOP);
    ["tickerplant-0", "wdb-0", "rdb-0-0"].iter().for_each(|name| stack.kill(name));
    let detail = wait_for_status(&stack, "tickerplant-0", "detail like \"*repair*\"");
    assert!(detail.contains(&format!("run: tickstack repair {}", stack.path(LOGS).display())), "{detail}");
    let (waiting, loss) =
        (pids(&stack), format!("message 2, bytes {} to {}, 2 rows, of trade", bytes.start, bytes.end - 1));
    says(repair(&stack, &["--dry-run"]), false, &loss);
    assert_eq!(fs::read(stack.path(LOG)).unwrap(), damaged);

    says(repair(&stack, &[]), true, &loss);
    assert_eq!(fs::read(stack.path(&format!("{LOG}.damaged-1"))).unwrap(), damaged);
    let report = fs::read_to_string(stack.path(&format!("{LOG}.damaged-1.txt"))).unwrap();
    assert!(
        report.contains("arrived from 2024-01-02T12:0") && report.contains(r#"7 to 7 of the producer "feed""#),
        "{report}"
    );
    publish_each(&stack, &[8]);
    assert_eq!(stack.query("exec size from trade"), q("1 4 8"));
    assert_eq!(receive_sizes(&mut subscriber, 1), [8]);
    assert_eq!(stack.connect("tickerplant-0").query(".u.i").unwrap(), q("4"));
    assert_eq!(pids(&stack), waiting);
    says(repair(&stack, &["--pause"]), true, "nothing in");

    // Both the mended log and the original can be published.
    let router = stack.field("router-0", "port").to_string();
    fs::copy(stack.path(LOG), stack.path("copy")).unwrap();
    run(&["feed", "--to", &router, stack.path("copy").to_str().unwrap()]);
    run(&["feed", "--to", &router, "--salvage", stack.path(&format!("{LOG}.damaged-1")).to_str().unwrap()]);
    assert_eq!(stack.query("exec size from trade"), q("1 4 8 1 4 8 1"));
}

#[test]
fn whatever_is_damaged_no_row_is_stored_or_summed_twice_and_no_sound_one_is_left_out() {
    let manifest = |interval| format!("{MANIFEST}{SUMMING}  writedown: {{interval: {interval}}}\n");
    let mut stack = Stack::start(&manifest("50ms"));
    publish_each(&stack, &[1, 2, 4, 8]);
    wait_for_status(&stack, "idb-0-0", "rows=4");
    stack.apply(&manifest("1h"));
    publish_each(&stack, &[16, 32, 64]);
    wait_for_total(&stack, 127);
    stack.stop();
    let (data, log, side, places) = (stack.path("data"), stack.path(LOG), stack.path(SIDE), places(&stack.path(LOG)));
    let copy =
        |from: &Path, to: &Path| assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
    copy(&data, &stack.path("sound"));

    // The watermark is after the fourth message, and the pipeline's offset after the last.
    let zero = |file: usize, first: usize, last: usize| {
        change([&log, &side][file], |bytes| bytes[places[first][file].start..places[last][file].end].fill(0));
    };
    let damages: [(&dyn Fn(), &str, &str); 4] = [
        (&|| zero(1, 2, 4), "kept with no checksum to test: messages 3 to 5, 3 rows", "16 32 64"),
        (&|| fs::remove_file(&side).unwrap(), "messages 1 to 7, 7 rows", "16 32 64"),
        (&|| change(&log, |bytes| bytes.truncate(places[5][0].start + 9)), "LOST: messages 6 to 7", "16"),
        (&|| (0..2).for_each(|file| zero(file, 0, 2)), "LOST: one or more messages from number 1", "16 32 64"),
    ];
    for (damage, said, unflushed) in damages {
        fs::remove_dir_all(&data).unwrap();
        copy(&stack.path("sound"), &data);
        damage();
        says(repair(&stack, &[]), true, said);
        says(repair(&stack, &["--dry-run"]), true, "nothing in");
        stack.restart_at("2024-01-02T13:00:00Z");
        publish_each(&stack, &[128]);
        let expected = q(&format!("1 2 4 8 {unflushed} 128"));
        assert_eq!(stack.query("exec size from trade"), expected, "{said}");
        wait_for_total(&stack, 255);
        close_and_merge(&stack, "2024.01.02");
        assert_eq!(stack.query("exec size from trade"), expected, "{said}");
        stack.stop();
    }
}

#[test]
fn a_running_tickerplant_pauses_for_a_repair_and_a_lost_checkpoint_is_made_again() {
    let stack = Stack::start(&one_shard());
    let batch = q("(`.ts.upd;`feed;7;`trade;(`A;1f;1))");
    stack.router().call(&batch).unwrap();
    close_and_merge(&stack, "2024.01.02");
    publish_each(&stack, &[2]);
    let before = pids(&stack);
    change(&stack.path(&SIDE.replace(".02.", ".03.")), |bytes| bytes[side::HEADER_BYTES + 20] ^= 1);

    says(repair(&stack, &["--pause"]), true, "no rows are lost");
    stack.router().call(&batch).unwrap();
    publish_each(&stack, &[4]);
    assert_eq!(stack.query("exec size from trade"), q("1 2 4"));
    assert_eq!(pids(&stack), before);
}

#[test]
fn a_tickerplant_waits_for_its_open_dates_files_until_they_are_put_back_or_the_loss_is_accepted() {
    let stack = Stack::start(&format!("{}  writedown: {{interval: 50ms}}\n", one_shard()));
    publish_each(&stack, &[1, 2]);
    wait_for_status(&stack, "idb-0-0", "rows=2");
    let files = [LOG, SIDE].map(|name| (stack.path(name), fs::read(stack.path(name)).unwrap()));
    let lose_both = || {
        stack.signal("tickerplant-0", Signal::STOP);
        files.iter().for_each(|(path, _)| fs::remove_file(path).unwrap());
        stack.kill("tickerplant-0");
        let detail = wait_for_status(&stack, "tickerplant-0", "health=`waiting,detail like \"*accept the loss*\"");
        assert!(detail.contains(&format!("run: tickstack repair {}", stack.path(LOGS).display())), "{detail}");
        assert!(!stack.path(LOG).exists());
    };

    lose_both();
    files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    assert_eq!(stack.query("exec size from trade"), q("1 2"));
    wait_for_status(&stack, "tickerplant-0", "health=`ready");

    lose_both();
    says(repair(&stack, &["--dry-run"]), false, "LOST: the log and its side file");
    says(repair(&stack, &[]), true, "the log loses every row of that date");
    publish_each(&stack, &[4]);
    wait_for_status(&stack, "wdb-0", "detail like \"*no longer hold*\"");
    wait_for_status(&stack, "idb-0-0", "rows=3");
    assert_eq!(stack.query("exec size from trade"), q("1 2 4"));
}

#[test]
fn a_running_tickerplant_acknowledges_nothing_into_deleted_files() {
    let stack = Stack::start(&one_shard());
    publish_each(&stack, &[1]);
    wait_for_status(&stack, "wdb-0", "rows=1");
    [LOG, SIDE].iter().for_each(|name| fs::remove_file(stack.path(name)).unwrap());
    let mut feed = stack.router();
    feed.send_encoded(MessageKind::Sync, &encode(&q("(`.u.upd;`trade;(`A;1f;2))"))).unwrap();
    let detail = wait_for_status(&stack, "tickerplant-0", "health=`degraded,detail like \"*repair --pause*\"");
    assert!(detail.contains("tick2024.01.02, the open date's log, is missing"), "{detail}");

    says(repair(&stack, &["--pause"]), true, "the log loses every row of that date");
    feed.response().unwrap();
    wait_for_status(&stack, "idb-0-0", "rows>0");
    assert_eq!(stack.query("exec size from trade"), q("1 2"));
}

#[test]
fn a_shards_folder_or_one_of_its_logs_leads_to_the_folder_to_repair() {
    let mut stack = Stack::start(&one_shard());
    stack.stop();
    for path in ["data", "data/shard-0", LOG, SIDE] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tickstack"));
        let output = command.args(["repair", path]).current_dir(stack.path("")).output().unwrap();
        says((output.status.success(), String::from_utf8(output.stderr).unwrap()), false, &format!("give {LOGS}"));
    }
}

#[test]
fn after_a_repair_the_rows_that_the_wdb_had_read_are_kept_and_no_restart_changes_the_answer() {
    let stack = Stack::start(&format!("{}  writedown: {{interval: 1h}}\n", one_shard()));
    publish_each(&stack, &[1, 2, 4]);
    wait_for_status(&stack, "wdb-0", "rows=3");
    spoil_message(&stack.path(LOG), 1);
    stack.kill("rdb-0-0");
    wait_for_status(&stack, "rdb-0-0", "detail like \"*is damaged*\"");
    // It has a moment of hope each time that it asks again.
    eventually(|| signal(stack.connect("rdb-0-0").query("select from trade")).contains("is damaged").then_some(()));

    says(repair(&stack, &["--pause"]), true, "LOST: message 2");
    wait_for_status(&stack, "idb-0-0", "rows=3");
    wait_for_status(&stack, "rdb-0-0", "health=`ready,rows=0");
    ["rdb-0-0", "wdb-0"].iter().for_each(|name| stack.kill(name));
    eventually(|| (stack.query("exec size from trade") == q("1 2 4")).then_some(()));
    close_and_merge(&stack, "2024.01.02");
    assert_eq!(stack.query("exec size from trade"), q("1 2 4"));
}

#[test]
fn after_a_repair_an_rdb_drops_the_lost_rows_that_the_wdb_does_not_have() {
    let stack = Stack::start(&format!("{}  writedown: {{interval: 1h}}\n", one_shard()));
    publish_each(&stack, &[1, 2, 4]);
    wait_for_status(&stack, "rdb-0-0", "rows=3");
    spoil_message(&stack.path(LOG), 1);
    stack.kill("wdb-0");
    wait_for_status(&stack, "wdb-0", "detail like \"*is damaged*\"");

    says(repair(&stack, &["--pause"]), true, "LOST: message 2");
    wait_for_status(&stack, "idb-0-0", "rows=2");
    wait_for_status(&stack, "rdb-0-0", "rows=0");
    assert_eq!(stack.query("exec size from trade"), q("1 4"));
}
