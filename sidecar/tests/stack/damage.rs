//! A partition that cannot be read fails only the queries that need it, and heals when it is put back.

use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::days::log_dates;
use crate::harness::*;
use crate::shard_folder::*;

const DAMAGED: &str = "2024.01.03";
/// Enough for a column to span several pages.
const ROWS: i64 = 5000;

type Repair = Box<dyn FnOnce()>;
type Damage<'a> = &'a dyn Fn(&Path) -> Repair;

/// Three closed dates and an open one, each with the same rows.
fn start() -> (Stack, ShardFolder) {
    let stack = Stack::start(MANIFEST);
    let publish_day = || publish(&mut stack.router(), "trade", &format!("({ROWS}#`A`Z;{ROWS}#1f;{ROWS}#1)"));
    for date in ["2024.01.02", DAMAGED, "2024.01.04"] {
        publish_day();
        close(&stack, date);
    }
    publish_day();
    close_and_merge(&stack, "2024.01.04");
    let shard = ShardFolder::of(&stack, 0);
    (stack, shard)
}

fn total(constraints: &str) -> String {
    format!("exec sum size from trade where {constraints}")
}

/// Changes a file in place, so that a process that has mapped it sees the change.
fn spoil(path: &Path, change: fn(&mut Vec<u8>)) -> Repair {
    let (path, sound) = (path.to_owned(), fs::read(path).unwrap());
    let mut spoilt = sound.clone();
    change(&mut spoilt);
    fs::write(&path, spoilt).unwrap();
    Box::new(move || fs::write(path, sound).unwrap())
}

fn take_away(stack: &Stack, path: &Path) -> Repair {
    let (path, aside) = (path.to_owned(), stack.path("aside"));
    fs::rename(&path, &aside).unwrap();
    Box::new(move || fs::rename(aside, path).unwrap())
}

#[test]
fn each_kind_of_damage_shows_in_status_and_fails_only_the_queries_that_need_the_date() {
    let (stack, shard) = start();
    let (before, mut gateway) = (pids(&stack), stack.connect("gateway-0"));
    let damages: [(&str, Damage); 7] = [
        ("/trade/size", &|path| spoil(path, |bytes| bytes.truncate(100))),
        ("/trade/size", &|path| spoil(path, |bytes| bytes[..16].fill(0x5a))),
        ("/trade/size", &|path| take_away(&stack, path)),
        ("/trade/sym", &|path| spoil(path, Vec::clear)),
        ("/trade/.d", &|path| spoil(path, |bytes| bytes.fill(0x5a))),
        ("/trade/.d", &|path| take_away(&stack, path)),
        ("", &|path| take_away(&stack, path)),
    ];
    for (file, damage) in damages {
        // This also leaves the columns mapped.
        assert_eq!(gateway.query(total("price>0")).unwrap(), q(&format!("4*{ROWS}")));
        let file = format!("hdb/{DAMAGED}{file}");
        let restore = damage(&shard.path(&file));

        for needs_it in [total(&format!("date={DAMAGED}")), "select from trade".into()] {
            let failure = signal(gateway.query(&needs_it));
            assert!(failure.contains(&file), "{file}: {needs_it}: {failure}");
        }
        for (constraints, dates) in [("date=2024.01.02", 1), ("date>2024.01.03", 2), ("date<>2024.01.03", 3)] {
            assert_eq!(gateway.query(total(constraints)).unwrap(), q(&format!("{dates}*{ROWS}")), "{file}");
        }
        assert_eq!(stack.today().query("exec sum size from trade").unwrap(), q(&ROWS.to_string()));
        let detail = wait_for_status(&stack, "hdb-0-0", "health=`degraded");
        assert!(detail.starts_with(&format!("cannot read {DAMAGED}: ")) && detail.contains(&file), "{detail}");

        restore();
        wait_for_status(&stack, "hdb-0-0", "health=`ready");
    }
    assert_eq!(gateway.query(total("price>0")).unwrap(), q(&format!("4*{ROWS}")));
    assert_eq!(pids(&stack), before);
}

#[test]
fn damage_is_found_with_no_query_and_keeps_the_dates_log_until_it_is_mended() {
    let (stack, shard) = start();
    let restore = take_away(&stack, &shard.path(&format!("hdb/{DAMAGED}/trade/price")));
    let gateway = stack.field("gateway-0", "port").to_string();
    let is_reported = |line: &str| ["hdb-0-0", "degraded", DAMAGED].iter().all(|word| line.contains(word));
    eventually(|| run(&["status", "--to", &gateway]).lines().any(is_reported).then_some(()));

    // A restart neither forgets the damage nor is stopped by it, and later dates still roll.
    stack.kill("hdb-0-0");
    wait_for_status(&stack, "hdb-0-0", "health=`degraded");
    close_and_merge(&stack, "2024.01.05");

    stack.edit(&format!("{MANIFEST}  storage: {{logRetentionDays: 0}}\n"));
    eventually(|| (log_dates(&stack, 1) == "2024.01.06" && !log_dates(&stack, 0).contains("01.02")).then_some(()));
    assert_eq!(log_dates(&stack, 0), "2024.01.03 2024.01.04 2024.01.05 2024.01.06");
    restore();
    eventually(|| (log_dates(&stack, 0) == "2024.01.06").then_some(()));
    assert_eq!(stack.query(&total("price>0")), q(&format!("4*{ROWS}")));
}

#[test]
fn roles_that_start_on_a_damaged_catalogue_say_so_once_and_recover_with_no_traffic() {
    let stack = Stack::start(&one_shard());
    publish(&mut stack.router(), "trade", "(`A;1f;1)");
    close_and_merge(&stack, "2024.01.02");
    let roles = ["wdb-0", "idb-0-0", "hdb-0-0"];
    stack.signal("wdb-0", Signal::STOP);
    let restore = spoil(&ShardFolder::of(&stack, 0).path("catalogue.json"), |bytes| bytes.fill(0x5a));
    roles.iter().for_each(|name| stack.kill(name));
    for name in roles {
        let detail = wait_for_status(&stack, name, "detail like \"waiting for a volume*\"");
        assert_eq!(detail.matches("catalogue.json: it is damaged").count(), 1, "{detail}");
    }
    restore();
    roles.iter().for_each(|name| _ = wait_for_status(&stack, name, "health=`ready"));
    assert_eq!(stack.query("exec size from trade"), q("enlist 1"));
}

#[test]
fn a_damaged_segment_shows_in_status_and_is_rebuilt_from_the_log() {
    let stack = Stack::start(&format!("{}  writedown: {{interval: 50ms}}\n", one_shard()));
    let shard = ShardFolder::of(&stack, 0);
    publish(&mut stack.router(), "trade", "(`A`B;1 2f;1 2)");
    wait_for_status(&stack, "idb-0-0", "rows=2");
    wait_for_status(&stack, "rdb-0-0", "rows=0");
    let file = "segments/2024.01.02/0/trade/size";
    fs::remove_file(shard.path(file)).unwrap();

    assert!(signal(stack.connect("gateway-0").query(total("sym=`A"))).contains(file));
    assert!(wait_for_status(&stack, "idb-0-0", "health=`degraded").contains(file));
    fs::remove_dir_all(shard.path("segments")).unwrap();
    stack.kill("wdb-0");
    shard.wait_for_segments("2024.01.02", 1);
    wait_for_status(&stack, "idb-0-0", "health=`ready");
    assert_eq!(stack.query("exec size from trade"), q("1 2"));
}
