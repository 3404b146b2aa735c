//! What happens when files are lost, damaged or restored, and that the remedy which each error names works.

use std::fmt::Debug;

use tickstack_kdb::Date;
use tickstack_kdb::file::names;
use tickstack_sim::{PretendDisk, Script, Violation};
use tickstack_spec::Role;
use tickstack_store::archive::Volume;

use crate::FIRST;

const SECOND: Date = Date(FIRST.0 + 1);
const CATALOGUE: &str = "catalogue.json";
const SYM_FILE: &str = "hdb/sym";

/// One date in the history, and two segments of the next.
fn running() -> Script {
    let mut script = Script::new(FIRST);
    script.publish(7);
    script.close_date();
    script.publish(7);
    script.publish(7);
    script.finish().unwrap();
    script.check_query().unwrap();
    script
}

/// With the second date closed, and so many steps of its roll taken.
fn rolling(steps: usize) -> Script {
    let mut script = running();
    script.close_date();
    script.write_down().unwrap();
    (0..steps).for_each(|_| assert_eq!(script.roll(), Ok(true)));
    script
}

/// More rows and another roll go through, and every row is there.
#[track_caller]
fn goes_on(script: &mut Script) {
    script.publish(2);
    script.finish().unwrap();
    script.check_query().unwrap();
    script.close_date();
    script.finish().unwrap();
    script.check_database().unwrap();
    script.check_query().unwrap();
}

#[track_caller]
fn fails(outcome: Result<impl Debug, Violation>, words: &str) {
    assert!(matches!(&outcome, Err(Violation::Failed(text)) if text.contains(words)), "{outcome:?}");
}

fn read(script: &Script, path: &str) -> Vec<u8> {
    script.shard.volume.contents(path).unwrap().to_vec()
}

fn write(script: &Script, path: &str, contents: &[u8]) {
    script.shard.volume.create(path).unwrap().write_at(0, contents).unwrap();
}

fn delete(script: &Script, path: &str) {
    assert!(script.shard.volume.stamp(path).unwrap().is_some(), "{path}");
    script.shard.volume.remove_folder(path).unwrap();
}

#[test]
fn deleted_segments_are_rebuilt_from_the_logs_at_any_stage_of_a_roll() {
    for steps in 0..=4 {
        let mut script = rolling(steps);
        script.publish(3);
        script.write_down().unwrap();
        script.check_query().unwrap();
        script.delete_logs().unwrap();
        delete(&script, "segments");
        script.shard.restart(Role::Wdb);
        goes_on(&mut script);
    }
}

#[test]
fn a_running_wdb_rebuilds_deleted_segments_after_its_next_flush_fails() {
    let mut script = running();
    delete(&script, "segments");
    script.publish(1);
    fails(script.finish(), "segments");
    goes_on(&mut script);
}

#[test]
fn the_rdb_keeps_the_rows_of_a_segment_that_the_idb_cannot_open() {
    for is_rebuilt in [false, true] {
        let mut script = running();
        let (cut, mut number) = (script.shard.cut(Role::Idb), 2);
        script.publish(7);
        if is_rebuilt {
            delete(&script, "segments");
            script.shard.restart(Role::Wdb);
            number = 0;
        }
        script.shard.finish(&mut script.now.clock, false).unwrap();
        delete(&script, &format!("segments/{SECOND}/{number}/trade/id"));
        fails(script.shard.look(Role::Idb), "trade/id");
        assert_eq!(script.shard.cut(Role::Idb), cut);
    }
}

#[test]
fn an_empty_log_in_place_of_the_real_one_costs_no_written_row() {
    for days_later in [0, 2] {
        let mut script = running();
        script.now.date.0 += days_later;
        script.replace_logs(PretendDisk::new(0, false));
        (0..3).for_each(|_| script.publish(2));
        fails(script.finish(), "the logs no longer hold message 2");
        goes_on(&mut script);
    }
}

#[test]
fn an_older_log_in_place_of_the_real_one_costs_no_written_row() {
    for is_of_an_earlier_date in [false, true] {
        let mut script = running();
        let older = script.shard.tickerplant.disk.copy(0);
        if is_of_an_earlier_date {
            script.close_date();
        }
        script.publish(4);
        script.publish(4);
        script.finish().unwrap();
        script.check_query().unwrap();
        script.replace_logs(older);
        (0..3).for_each(|_| script.publish(2));
        fails(script.finish(), "the logs no longer hold");
        goes_on(&mut script);
    }
}

#[test]
fn an_rdb_sheds_no_row_of_a_new_log_for_a_cut_in_the_old_one() {
    let mut script = Script::new(FIRST);
    script.shard.settings.writedown.max_bytes = usize::MAX;
    script.publish(7);
    script.finish().unwrap();
    script.check_query().unwrap();
    script.replace_logs(PretendDisk::new(0, false));
    script.publish(7);
    script.publish(7);
    (0..10).for_each(|_| script.shard.follow().unwrap());
    // The wdb flushes what it had read before it hears of the new log.
    script.shard.settings.writedown.max_bytes = 1;
    script.shard.write_down(script.now.clock).unwrap();
    assert!(matches!(script.check_query(), Err(Violation::Stuck(_))));
    fails(script.finish(), "the logs no longer hold");
    goes_on(&mut script);
}

#[test]
fn a_database_restored_without_a_catalogue_is_taken_up() {
    for has_logs in [true, false] {
        let mut script = running();
        if !has_logs {
            script.delete_logs().unwrap();
        }
        [CATALOGUE, "segments", "staging"].into_iter().for_each(|path| delete(&script, path));
        script.shard.restart_machine();
        goes_on(&mut script);
    }
}

#[test]
fn a_database_restored_without_its_sym_file_is_not_given_a_new_one() {
    let mut script = running();
    let sym_file = read(&script, SYM_FILE);
    [CATALOGUE, SYM_FILE].into_iter().for_each(|path| delete(&script, path));
    script.shard.restart_machine();
    fails(script.finish(), "hdb/sym: it is missing");
    write(&script, SYM_FILE, &sym_file);
    goes_on(&mut script);
}

#[test]
fn a_catalogue_made_afresh_misses_no_date_and_keeps_its_log() {
    for has_logs in [true, false] {
        let (mut script, partition) = (rolling(4), format!("hdb/{FIRST}"));
        if !has_logs {
            script.delete_logs().unwrap();
        }
        script.shard.volume.rename(&partition, "aside").unwrap();
        delete(&script, CATALOGUE);
        script.shard.restart_machine();
        script.write_down().unwrap();
        fails(script.check_query(), &format!("{partition}: it is missing"));
        assert_eq!(script.shard.hdb.history().readable_through, None);
        script.shard.volume.rename("aside", &partition).unwrap();
        script.shard.restart(Role::Hdb);
        goes_on(&mut script);
    }
}

#[test]
fn a_partition_is_rebuilt_from_the_logs_once_it_and_all_after_it_are_gone() {
    let mut script = rolling(4);
    [&format!("hdb/{FIRST}"), &format!("hdb/{SECOND}"), CATALOGUE].into_iter().for_each(|path| delete(&script, path));
    script.shard.restart_machine();
    goes_on(&mut script);
}

#[test]
fn a_sym_file_older_than_the_partitions_is_refused_without_a_catalogue_too() {
    let mut script = running();
    let older = read(&script, SYM_FILE);
    script.widen();
    goes_on(&mut script);
    let current = read(&script, SYM_FILE);
    write(&script, SYM_FILE, &older);
    delete(&script, CATALOGUE);
    script.shard.restart_machine();
    fails(script.finish(), "hdb/sym: it is older than the partitions");
    assert_eq!(read(&script, SYM_FILE), older);
    write(&script, SYM_FILE, &current);
    goes_on(&mut script);
}

#[test]
fn a_foreign_partition_is_left_alone_and_holds_up_only_the_roll() {
    let (mut script, partition) = (rolling(0), format!("hdb/{SECOND}"));
    script.shard.volume.make_folder(&partition).unwrap();
    write(&script, &format!("{partition}/theirs"), b"mine");
    fails(script.finish(), "the stack did not write it");
    script.publish(3);
    script.write_down().unwrap();
    script.check_query().unwrap();
    assert_eq!(read(&script, &format!("{partition}/theirs")), b"mine");
    delete(&script, &partition);
    goes_on(&mut script);
}

#[test]
fn a_partition_deleted_before_it_is_confirmed_is_merged_again() {
    for (steps, folder) in [(1, "staging"), (2, "hdb")] {
        let mut script = rolling(steps);
        delete(&script, &format!("{folder}/{SECOND}"));
        script.check_query().unwrap();
        goes_on(&mut script);
    }
}

#[test]
fn a_partition_that_has_lost_a_table_is_not_confirmed() {
    for (steps, folder) in [(1, "staging"), (2, "hdb")] {
        let mut script = rolling(steps);
        delete(&script, &format!("{folder}/{SECOND}/trade"));
        fails(script.finish(), "it has 0 rows, and its segments have 14");
        script.check_query().unwrap();
        delete(&script, &format!("hdb/{SECOND}"));
        goes_on(&mut script);
    }
}

#[test]
fn a_damaged_catalogue_stops_the_wdb_until_it_is_deleted() {
    let damages: [fn(&str) -> String; 3] =
        [|_| String::new(), |text| text[..text.len() / 2].into(), |text| text.replace("\"rows\":7", "\"rows\":8")];
    // The last has confirmed a date and has yet to delete its segments.
    for (damage, steps) in damages.into_iter().zip(1..) {
        let mut script = rolling(steps);
        let damaged = damage(std::str::from_utf8(&read(&script, CATALOGUE)).unwrap());
        write(&script, CATALOGUE, damaged.as_bytes());
        script.shard.restart_machine();
        fails(script.finish(), "catalogue.json: it is damaged");
        fails(script.check_query(), "catalogue.json: it is damaged");
        assert_eq!(read(&script, CATALOGUE), damaged.as_bytes());
        delete(&script, CATALOGUE);
        goes_on(&mut script);
    }
}

#[test]
fn a_newer_releases_catalogue_is_left_alone() {
    let mut script = running();
    let newer = br#"{"version":2,"other":[]}"#;
    write(&script, CATALOGUE, newer);
    script.shard.restart_machine();
    fails(script.finish(), "its format is version 2");
    assert_eq!(read(&script, CATALOGUE), newer);
}

#[test]
fn a_short_sym_file_is_never_appended_to() {
    for restarts in [true, false] {
        let mut script = running();
        script.widen();
        let whole = read(&script, SYM_FILE);
        write(&script, SYM_FILE, &whole[..whole.len() - 3]);
        script.publish(3);
        if restarts {
            script.shard.restart(Role::Wdb);
        } else {
            fails(script.write_down(), SYM_FILE);
        }
        fails(script.write_down(), "hdb/sym: it is cut short");
        assert_eq!(read(&script, SYM_FILE), whole[..whole.len() - 3]);
        write(&script, SYM_FILE, &whole);
        goes_on(&mut script);
    }
}

#[test]
fn names_that_a_users_q_appends_to_the_sym_file_keep_their_places() {
    let mut script = running();
    script.widen();
    let theirs = [&read(&script, SYM_FILE)[..], b"theirs\0"].concat();
    write(&script, SYM_FILE, &theirs);
    script.publish(3);
    fails(script.write_down(), "something else has changed it");
    goes_on(&mut script);
    let ours = read(&script, SYM_FILE);
    assert!(names(&theirs).unwrap().zip(names(&ours).unwrap()).all(|(before, after)| before == after));
}

#[test]
fn every_partition_gains_an_added_column_and_table_whatever_its_stage() {
    for steps in 0..=4 {
        let mut script = rolling(steps);
        script.widen();
        script.check_query().unwrap();
        script.finish().unwrap();
        script.check_database().unwrap();
        goes_on(&mut script);
    }
}

#[test]
fn an_unreadable_partition_holds_up_the_backfill_of_no_other() {
    let (mut script, list) = (rolling(4), format!("hdb/{FIRST}/trade/.d"));
    let whole = read(&script, &list);
    write(&script, &list, b"junk");
    script.widen();
    fails(script.finish(), &list);
    assert!(read(&script, &format!("hdb/{SECOND}/trade/.d")).ends_with(b"venue\0"));
    write(&script, &list, &whole);
    goes_on(&mut script);
}
