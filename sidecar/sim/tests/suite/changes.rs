//! A change to a closed date is stopped at each of its operations in turn. It must count if and only if it is logged.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tickstack_core::Spread;
use tickstack_core::wdb::changes::{ChangeError, Changes, Turn};
use tickstack_core::wdb::roll::Policy;
use tickstack_core::wire::{Step, read_answer};
use tickstack_kdb::file::Compression;
use tickstack_kdb::ipc::encode;
use tickstack_kdb::{Date, Kind, Value};
use tickstack_sim::{Fault, PretendDisk, Script, schema};
use tickstack_spec::{ShardMap, Strategy};
use tickstack_store::archive::{Change, Content, Entry, Reader, Writer};

use crate::FIRST;

const HEADER_BYTES: usize = 8;

fn policy() -> Policy<'static> {
    let layouts = schema(false).layouts();
    Policy { layouts, compression: Compression::None, retention_days: None, keeps_from: None, grace: Duration::ZERO }
}

fn wdb(volume: &PretendDisk) -> Changes {
    Changes::new(Arc::new(Writer::new(Arc::new(volume.clone()))))
}

/// Puts so many rows in place, of symbols that are new; or else undoes the last change.
fn change(wdb: &Changes, date: Date, rows: Option<usize>) -> Result<(), ChangeError> {
    let mut turn = Turn::default();
    let mut take = |step, rows: &[u8]| wdb.take(&mut turn, step, rows, &policy());
    let (revision, last): (u64, Option<Entry>) = read_answer(&take(Step::Lead, &[])?[HEADER_BYTES..])?;
    let (number, made) = last.map_or((0, 0), |last| (last.number, last.change.revision));
    take(Step::Settle(made), &[])?;
    let change = Change { revision, date, table: "trade".into() };
    take(Step::Begin(change.clone()), &[])?;
    let placement = ShardMap { epoch: 1, shards: 1, strategy: Strategy::Hash, pins: Vec::new() }.placement();
    let mut spread = Spread::new(schema(false).tables()[0].clone(), date, placement);
    if let Some(rows) = rows {
        let columns = [
            Value::vector(Kind::Timestamp, vec![0i64; rows]),
            Value::symbols((0..rows).map(|row| format!("{rows}.{row}"))),
            Value::vector(Kind::Long, vec![0i64; rows]),
            Value::list((0..rows).map(|_| Value::string("note"))),
        ];
        take(Step::Add, &spread.split(&encode(&Value::list(columns))).unwrap()[0].1)?;
    }
    let content = rows.map_or(Content::Before(made), |_| spread.content());
    let after = read_answer(&take(Step::Prepare(content), &[])?[HEADER_BYTES..])?;
    let (user, action, source, digest) = Default::default();
    let entry = Entry { number: number + 1, change, time: 0, user, action, before: None, after, source, digest };
    take(Step::Commit { entry, based_on: None }, &[])?;
    take(Step::Settle(revision), &[])?;
    wdb.sweep(&mut turn, &policy(), Instant::now()).map(drop)
}

fn tidy(wdb: &Changes) {
    let mut turn = Turn::default();
    let made = wdb.pending().unwrap().filter(|&revision| wdb.outcome(&mut turn, revision).unwrap());
    wdb.take(&mut turn, Step::Settle(made.unwrap_or_default()), &[], &policy()).unwrap();
    assert!(!wdb.sweep(&mut turn, &policy(), Instant::now()).unwrap());
}

/// The rows that a query finds, and how many changes the log has.
fn seen(volume: &PretendDisk, date: Date) -> (usize, usize) {
    let snapshot = Reader::new(Arc::new(volume.spared())).refresh().unwrap().unwrap();
    let snapshot = snapshot.clone().as_of(Some(snapshot.catalogue.revision));
    let (trade, mut rows) = (&policy().layouts[0], 0);
    if snapshot.dates().any(|held| held == date) {
        snapshot.check_merged(date, trade).unwrap();
        rows = snapshot.merged(date, trade).unwrap().rows();
    }
    (rows, wdb(&volume.spared()).log(None).unwrap().1.len())
}

#[test]
fn a_change_that_is_cut_short_anywhere_is_whole_and_logged_or_is_neither() {
    let mut script = Script::new(FIRST);
    script.publish(3);
    script.close_date();
    script.finish().unwrap();
    let (mut volume, mut trials) = (script.shard.volume.clone(), 0);
    let earlier = Date(FIRST.0 - 9);
    for (date, rows, expected) in [(FIRST, Some(5), 5), (FIRST, None, 3), (earlier, Some(4), 4), (earlier, None, 0)] {
        let before = seen(&volume, date);
        let after = (expected, before.1 + 1);
        for (operation, mishap) in (0..).flat_map(|operation| ["error", "kill", "power"].map(|it| (operation, it))) {
            let copy = volume.copy(operation.into());
            let mut process = wdb(&copy);
            copy.set_fault(Some(Fault { kind: None, after: operation, is_fatal: mishap != "error" }));
            let outcome = change(&process, date, rows);
            let has_struck = copy.take_strike().is_some();
            copy.set_fault(None);
            if mishap == "power" {
                copy.lose_power();
            }
            if mishap != "error" {
                process = wdb(&copy);
            }
            let (found, trial) = (seen(&copy, date), format!("{date} {rows:?}: {mishap} at {operation}"));
            assert!(found == after || found == before && outcome.is_err(), "{trial}: {found:?}");
            tidy(&process);
            assert_eq!(seen(&copy, date), found, "{trial}");
            if found == before {
                change(&process, date, rows).unwrap_or_else(|error| panic!("{trial}: {error}"));
            }
            copy.lose_all_unsynced();
            assert_eq!(seen(&copy, date), after, "{trial}");
            trials += 1;
            if !has_struck {
                volume = copy;
                break;
            }
        }
    }
    assert!(trials > 600, "{trials}");
}
