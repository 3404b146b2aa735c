//! Edits that need no restart, and those that stop things.

use crate::harness::*;
use crate::shard_folder::pids;

#[test]
fn a_new_calendar_and_durability_apply_without_closing_a_connection() {
    let stack = Stack::start(MANIFEST);
    let (before, mut client) = (pids(&stack), stack.router());
    client.query(".u.sub[`news;`]").unwrap();
    stack.apply(&format!(
        "{MANIFEST}  durability: process\n  timestamps: local\n  endOfDay: {{time: '17:00', timezone: Asia/Tokyo}}\n"
    ));
    assert_eq!(client.receive().unwrap(), q("(`.u.end;2024.01.02)"));
    publish(&mut client, "trade", "(`A;1f;1)");
    assert_eq!(stack.query("select date,time.hh from trade"), q("([]date:1#2024.01.03;hh:1#21i)"));
    assert_eq!(pids(&stack), before);
}

#[test]
fn a_paused_stack_takes_no_edit_and_a_hibernated_one_keeps_its_rows() {
    let stack = Stack::start(&one_shard());
    publish(&mut stack.router(), "trade", "(`A;1f;1)");
    let edit = |manifest: String, said: &str| {
        stack.edit(&manifest);
        eventually(|| stack.log().contains(said).then_some(()));
    };
    edit(format!("{MANIFEST}  paused: true\n"), "paused: edits wait");
    assert_eq!(stack.query("exec max shard from .ts.processes"), q("0i"));
    edit(format!("{MANIFEST}  hibernated: true\n"), "hibernated: nothing runs");
    assert_eq!(std::fs::read_to_string(stack.path("data/processes.json")).unwrap().trim(), "[]");
    stack.apply(MANIFEST);
    assert_eq!(stack.query("(count trade;exec max shard from .ts.processes)"), q("(1;1i)"));
}
