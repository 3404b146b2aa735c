//! Real processes on small file systems that really fill.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use tickstack_kdb::ipc::{ClientError, MessageKind, encode};

use crate::days::log_dates;
use crate::harness::*;
use crate::repairs::{SUMMING, wait_for_total};
use crate::shard_folder::*;

const CLOCK: &str = "2024-01-02T12:00:00Z";
const INSIDE: &str = "TICKSTACK_TEST_HAS_OWN_MOUNTS";

/// Runs the calling test again in a mount namespace of its own, and says whether this is that run.
fn has_own_mounts() -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let (folder, thread) = (tempfile::tempdir().unwrap(), std::thread::current());
    let unshared = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount"]).env("TMPDIR", folder.path()).env(INSIDE, "1");
        command
    };
    let mounted = unshared().args(["mount", "-t", "tmpfs", "tmpfs"]).arg(folder.path()).output();
    if !mounted.is_ok_and(|output| output.status.success()) {
        // Not `eprintln!`, which the test runner hides.
        _ = writeln!(std::io::stderr(), "SKIPPED: `unshare --map-root-user --mount` may not mount a tmpfs here");
        return false;
    }
    let run = unshared().arg(std::env::current_exe().unwrap()).args(["--exact", thread.name().unwrap()]).output();
    let said = String::from_utf8(run.unwrap().stdout).unwrap();
    assert!(said.contains("1 passed"), "{said}");
    false
}

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(stack: &Stack, folder: &str) -> SmallDisk {
        let path = stack.path(folder);
        fs::create_dir_all(&path).unwrap();
        let mount = Command::new("mount").args(["-t", "tmpfs", "-o", "size=32m", "tmpfs"]).arg(&path).status();
        assert!(mount.unwrap().success());
        SmallDisk(path)
    }

    fn fill_but_for(&self, bytes: u64) {
        let mut ballast = File::options().create(true).append(true).open(self.0.join("ballast")).unwrap();
        assert_eq!(ballast.write_all(&vec![1; 33 << 20]).unwrap_err().kind(), ErrorKind::StorageFull);
        ballast.set_len(ballast.metadata().unwrap().len() - bytes).unwrap();
    }

    fn make_room(&self) {
        fs::remove_file(self.0.join("ballast")).unwrap();
    }
}

/// 32 bytes or so each, whose sizes count up from `first`.
fn rows(first: i64, count: i64) -> String {
    format!("({count}#`A;{count}#1f;{first}+til {count})")
}

#[test]
fn a_tickerplant_on_a_full_disk_confirms_nothing_serves_queries_restarts_rolls_and_recovers() {
    if !has_own_mounts() {
        return;
    }
    let mut stack = Stack::unstarted(&one_shard());
    let disk = SmallDisk::mount(&stack, "data/shard-0/log");
    stack.restart_at(CLOCK);
    let (mut feed, mut subscriber, mut direct) = (stack.router(), stack.router(), stack.connect("tickerplant-0"));
    subscriber.query(".u.sub[`trade;`]").unwrap();
    direct.query(".u.sub[`trade;`]").unwrap();
    let mut send_unanswered = |first| {
        feed.send_encoded(MessageKind::Sync, &encode(&q(&format!("(`.u.upd;`trade;{})", rows(first, 5000))))).unwrap();
        let detail = wait_for_status(&stack, "tickerplant-0", "health=`degraded,detail like \"*disk is full*\"");
        assert!(detail.contains("takes no rows"), "{detail}");
        assert_eq!(stack.query("exec size from trade"), q(&format!("til {first}")));
        feed.socket().set_read_timeout(Some(Duration::from_millis(1))).unwrap();
        assert!(matches!(feed.response(), Err(ClientError::Io(_))));
        feed.socket().set_read_timeout(Some(PATIENCE)).unwrap();
    };
    publish(&mut stack.router(), "trade", &rows(0, 10));

    let before = pids(&stack);
    disk.fill_but_for(20_000);
    send_unanswered(10);
    disk.make_room();
    wait_for_status(&stack, "tickerplant-0", "health=`ready");
    assert_eq!(receive_sizes(&mut direct, 5010), Vec::from_iter(0..5010));
    assert_eq!(pids(&stack), before);
    feed.response().unwrap();

    disk.fill_but_for(0);
    feed.send_encoded(MessageKind::Sync, &encode(&q(&format!("(`.u.upd;`trade;{})", rows(5010, 5000))))).unwrap();
    wait_for_status(&stack, "tickerplant-0", "health=`degraded");
    stack.kill("tickerplant-0");
    assert_eq!(stack.query("exec size from trade"), q("til 5010"));

    // The reserve pays for the roll, and the date is merged.
    close(&stack, "2024.01.02");
    assert_eq!(log_dates(&stack, 0), "2024.01.02 2024.01.03");
    ShardFolder::of(&stack, 0).wait_for_stage("2024.01.02", "confirmed");

    // With that gone too, a roll is put off, and a start is still possible.
    disk.fill_but_for(0);
    let refusal = signal(stack.connect("tickerplant-0").query(".u.endofday[]"));
    assert!(refusal.contains("No space left on device"), "{refusal}");
    stack.kill("tickerplant-0");
    assert_eq!(stack.query("exec size from trade"), q("til 5010"));
    wait_for_status(&stack, "tickerplant-0", "health=`degraded");

    disk.make_room();
    feed.response().unwrap();
    assert_eq!(stack.query("exec size from trade"), q("til 10010"));
    wait_for_status(&stack, "tickerplant-0", "health=`ready");
}

#[test]
fn a_wdb_on_a_full_disk_says_so_gives_back_the_room_that_it_took_and_tries_again() {
    if !has_own_mounts() {
        return;
    }
    let mut stack = Stack::unstarted(&format!("{}  writedown: {{interval: 50ms}}\n", one_shard()));
    let (disk, _log) = (SmallDisk::mount(&stack, "data/shard-0"), SmallDisk::mount(&stack, "data/shard-0/log"));
    stack.restart_at(CLOCK);
    let shard = ShardFolder::of(&stack, 0);
    let says = |step: &str| wait_for_status(&stack, "wdb-0", &format!("health=`degraded,detail like \"*{step}*\""));

    disk.fill_but_for(100_000);
    publish(&mut stack.router(), "trade", &rows(0, 20_000));
    assert!(says("cannot write down").contains("No space left on device"));
    eventually(|| shard.list("segments").is_empty().then_some(()));
    assert_eq!(stack.query("exec size from trade"), q("til 20000"));
    disk.make_room();
    shard.wait_for_segments("2024.01.02", 1);

    disk.fill_but_for(100_000);
    close(&stack, "2024.01.02");
    assert!(says("will be tried again").contains("No space left on device"));
    eventually(|| shard.list("staging").is_empty().then_some(()));
    assert_eq!(stack.query("exec size from trade"), q("til 20000"));
    disk.make_room();
    // Closing a date spares it the rest of its pause.
    close_and_merge(&stack, "2024.01.03");
    wait_for_status(&stack, "wdb-0", "health=`ready");

    disk.fill_but_for(100_000);
    let table = "([]time:20000#2024.01.02D10;sym:20000#`B;price:20000#2f;size:20000#7)";
    let replace = q(&format!("(`.ts.save;2024.01.02;`trade;{table})"));
    let refusal = signal(stack.router().call(&replace));
    assert!(refusal.contains("No space left on device"), "{refusal}");
    assert!(rustix::fs::statvfs(&disk.0).is_ok_and(|it| it.f_bavail * it.f_frsize > 80_000));
    assert_eq!(stack.query("exec size from trade"), q("til 20000"));
    disk.make_room();
    stack.router().call(&replace).unwrap();
    assert_eq!(stack.query("exec size from trade"), q("20000#7"));
}

#[test]
fn up_starts_on_a_full_disk_and_answers_queries() {
    if !has_own_mounts() {
        return;
    }
    let mut stack = Stack::unstarted(&one_shard());
    let disk = SmallDisk::mount(&stack, "data");
    stack.restart_at(CLOCK);
    publish(&mut stack.router(), "trade", &rows(0, 10));
    stack.stop();
    disk.fill_but_for(0);
    stack.restart_at(CLOCK);
    assert_eq!(stack.query("exec size from trade"), q("til 10"));
    wait_for_status(&stack, "tickerplant-0", "health=`degraded");
    disk.make_room();
    publish(&mut stack.router(), "trade", &rows(10, 10));
    assert_eq!(stack.query("exec size from trade"), q("til 20"));
}

#[test]
fn a_pipeline_on_a_full_disk_says_so_and_holds_its_results_until_there_is_room() {
    if !has_own_mounts() {
        return;
    }
    let mut stack = Stack::unstarted(&(one_shard() + SUMMING));
    let disk = SmallDisk::mount(&stack, "data/pipeline-sum");
    stack.restart_at(CLOCK);
    publish(&mut stack.router(), "trade", "(`A;1f;1)");
    wait_for_total(&stack, 1);
    disk.fill_but_for(0);
    publish(&mut stack.router(), "trade", "(`A;1f;2)");
    assert!(wait_for_status(&stack, "pipeline-sum", "health=`degraded").contains("No space left on device"));
    assert_eq!(stack.query("exec size from total"), q("enlist 1"));
    disk.make_room();
    wait_for_total(&stack, 3);
    wait_for_status(&stack, "pipeline-sum", "health=`ready");
}
