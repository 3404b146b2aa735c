//! The wdb is stopped at each of its operations in turn, and must end with the rows of an undisturbed run.

use tickstack_sim::{Mishap, PretendDisk, Script, Violation};

use crate::FIRST;

/// Four flushes and two rolls, the second of which takes the first's partition away.
fn two_days() -> (Script, PretendDisk) {
    let mut script = Script::new(FIRST);
    script.shard.settings.history_days = Some(1);
    for batches in [&[3][..], &[4, 2, 3]] {
        batches.iter().for_each(|&rows| script.publish(rows));
        script.close_date();
    }
    (script, PretendDisk::new(0, false))
}

/// A partition that is to be given a column and a table, and a date to roll beside it.
fn an_edit() -> (Script, PretendDisk) {
    let mut script = Script::new(FIRST);
    script.publish(3);
    script.close_date();
    script.finish().unwrap();
    script.widen();
    script.publish(9);
    script.close_date();
    let volume = script.shard.volume.clone();
    (script, volume)
}

/// Runs until the planned mishap has struck, and names the operation. `None` if the wdb finishes first.
fn until_struck(script: &mut Script) -> Result<Option<&'static str>, Violation> {
    while script.shard.struck.is_none() && script.shard.take_turns(&mut script.now.clock, true)? {}
    Ok(script.shard.struck)
}

/// `interrupt` is given each number in turn, until it says that the wdb has no operation of that number.
fn ends_the_same(
    (mut script, volume): (Script, PretendDisk),
    mut interrupt: impl FnMut(&mut Script, u32) -> Result<bool, Violation>,
) -> u32 {
    script.mount(volume.copy(0));
    script.finish().unwrap();
    let undisturbed = script.check_database().unwrap();
    assert!(!undisturbed.is_empty());
    let mut trial = |number: u32| {
        script.mount(volume.copy(number.into()));
        let has_struck = interrupt(&mut script, number)?;
        script.shard.volume.set_fault(None);
        script.finish()?;
        // What the second attempt took over from the first must be on disk too.
        script.shard.volume.lose_all_unsynced();
        script.shard.restart_machine();
        script.finish()?;
        assert_eq!(script.check_database()?, undisturbed, "operation {number}");
        Ok(has_struck)
    };
    (0..).find(|&number| !trial(number).unwrap_or_else(|it: Violation| panic!("operation {number}: {it:?}"))).unwrap()
}

fn survives_at_every_operation(mishap: Mishap) {
    for start in [two_days(), an_edit()] {
        let operations = ends_the_same(start, |script, number| {
            script.shard.plan(mishap, number);
            Ok(until_struck(script)?.is_some())
        });
        assert!(operations > 300, "{operations}");
    }
}

#[test]
fn a_kill_at_any_operation_changes_no_row() {
    survives_at_every_operation(Mishap::Kill);
}

#[test]
fn a_power_loss_at_any_operation_changes_no_row() {
    survives_at_every_operation(Mishap::PowerLoss);
}

#[test]
fn a_failure_of_any_operation_changes_no_row() {
    survives_at_every_operation(Mishap::Error);
}

/// A commit that failed at its last sync can be read, and can still be lost.
#[test]
fn no_step_builds_on_a_commit_that_a_power_loss_can_take_back() {
    let mut script = Script::new(FIRST);
    script.publish(3);
    script.close_date();
    script.write_down().unwrap();
    let closed = script.shard.volume.clone();
    let mut trials = 0;
    for first in 0.. {
        let fail_once = |script: &mut Script, seed| {
            script.mount(closed.copy(seed));
            script.shard.plan(Mishap::Error, first);
            while script.shard.struck.is_none() && script.roll().unwrap() {}
            script.shard.struck
        };
        match fail_once(&mut script, 0) {
            Some("sync folder" | "rename") => {}
            Some(_) => continue,
            None => break,
        }
        for second in 0..12 {
            fail_once(&mut script, second.into());
            script.shard.plan(Mishap::Kill, second);
            script.roll().unwrap();
            script.shard.volume.set_fault(None);
            script.shard.volume.lose_all_unsynced();
            script.shard.restart_machine();
            let outcome = script.check_query().and_then(|()| script.finish()).and_then(|()| script.check_database());
            assert_eq!(outcome.map(|rows| rows.len()), Ok(3), "operations {first} and {second}");
            script.restart_rdb_and_gateway();
            trials += 1;
        }
    }
    assert!(trials > 100);
}
