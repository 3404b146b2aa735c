//! Every type of column, in every tier and under every compression.

use std::collections::BTreeSet;

use serde_json::json;
use tickstack_spec::ColumnType;

use crate::harness::*;
use crate::shard_folder::*;

/// With a column of each of `types` in each table. The clock causes no flush, and a row in a new hour does.
fn manifest(tables: &[&str], types: &[ColumnType], compression: &str) -> String {
    let added = types.iter().map(|kind| json!({"name": format!("a_{kind}"), "type": kind, "optional": true}));
    let first = [json!({"name": "time", "type": "timespan"}), json!({"name": "sym", "type": "symbol"})];
    let columns: Vec<_> = first.into_iter().chain(added).collect();
    let spec = json!({
        "tables": Vec::from_iter(tables.iter().map(|name| json!({"name": name, "columns": columns}))),
        "writedown": {"interval": "1h"},
        "storage": {"compression": compression},
    });
    json!({"apiVersion": "tickstack.io/v1alpha1", "kind": "TickStack", "metadata": {"name": "types"}, "spec": spec})
        .to_string()
}

/// Three cells, in q. The second is null, or an empty list.
fn cells(kind: ColumnType) -> String {
    let items = match kind.code() {
        1 => "101b".into(),
        2 => "\"G\"$(\"8c680a01-5a49-5aab-5a65-d4bfddb6a661\";\"\";\"00000000-0000-0000-0000-000000000001\")".into(),
        4 => "0x0100ff".into(),
        10 => "\"a z\"".into(),
        11 => "`up``down".into(),
        code => format!("{code}h$7 0N -3"),
    };
    if kind.is_list() { format!("{{(x;0#x;1#x)}}{items}") } else { items }
}

/// Rows at an hour that take their cells from `picks`, a q list of numbers below 3.
fn rows(hour: u32, picks: &str) -> String {
    let columns = ColumnType::ALL.iter().map(|&kind| format!(";a_{kind}:{}", cells(kind)));
    format!("(([]time:3#0D{hour};sym:`Z`A`M{}){picks})", String::from_iter(columns))
}

fn assert_holds(stack: &Stack, query: &str, expected: &str) {
    let (answer, expected) = (stack.query(query), q(expected));
    let (answer, expected) = (answer.as_table().unwrap(), expected.as_table().unwrap());
    assert_eq!(answer.names(), expected.names());
    for name in expected.names().iter() {
        // The bytes, so that null floats are equal.
        let [got, wanted] = [answer, expected].map(|table| table.column(name).unwrap());
        let is_same = tickstack_kdb::ipc::encode(got) == tickstack_kdb::ipc::encode(wanted);
        assert!(is_same, "{query}: {name} is {got:?}, not {wanted:?}");
    }
}

fn without_attributes(table: &str) -> String {
    format!("flip `#'flip {table}")
}

#[test]
fn every_type_comes_back_from_memory_segments_and_a_partition_in_each_compression() {
    let manifest = |compression| manifest(&["wide"], ColumnType::ALL, compression);
    let stack = Stack::start(&manifest("none"));
    let (shard, mut files) = (ShardFolder::of(&stack, 0), BTreeSet::new());
    let batches = [rows(10, "3000#0 1 2"), rows(11, "2 1 0"), rows(11, "0 0 1")];
    let (open, closed) = (batches.join(","), without_attributes(&format!("`sym xasc {}", batches.join(","))));
    for (day, compression) in (2..).zip(["none", "gzip", "lz4", "snappy", "zstd"]) {
        let date = format!("2024.01.0{day}");
        let query = format!("delete date from select from wide where date={date}");
        if compression != "none" {
            stack.apply(&manifest(compression));
        }
        batches[..2].iter().for_each(|rows| publish(&mut stack.router(), "wide", rows));
        wait_for_status(&stack, "idb-0-0", "rows=3003");
        publish(&mut stack.router(), "wide", &batches[2]);
        assert_holds(&stack, &query, &open);

        close_and_merge(&stack, &date);
        wait_for_status(&stack, "idb-0-0", "rows=0");
        assert_holds(&stack, &query, &closed);
        assert_eq!(shard.open(&format!("({query})~{closed}")), true, "{compression}");
        let file = std::fs::read(shard.path(&format!("hdb/{date}/wide/a_long"))).unwrap();
        assert_eq!(file.starts_with(b"kxzipped"), compression != "none");
        assert!(files.insert(file), "{compression} wrote the same bytes as another");
    }
}

#[test]
fn a_table_and_columns_added_to_a_running_stack_read_as_null_in_every_tier() {
    let stack = Stack::start(&manifest(&["old"], &[], "none"));
    let (shard, before) = (ShardFolder::of(&stack, 0), pids(&stack));
    let publish_narrow = |hour| publish(&mut stack.router(), "old", &format!("(0D{hour};`A)"));
    publish_narrow(10);
    close_and_merge(&stack, "2024.01.02");
    [10, 11].into_iter().for_each(publish_narrow);
    wait_for_status(&stack, "idb-0-0", "rows=2");
    publish_narrow(11);
    assert_eq!(stack.query("count select from old"), q("4"));

    stack.apply(&manifest(&["new", "old"], ColumnType::ALL, "none"));
    let undated = |table| format!("delete date from select from {table}");
    let nulls = [10, 10, 11, 11].map(|hour| rows(hour, "enlist 1")).join(",");
    assert_holds(&stack, &undated("old"), &nulls);
    assert_eq!(stack.query("(count new;cols[new]~cols old)"), q("(0;1b)"));

    // Files that kdb+ can map as they are: each partition has every table and column.
    let names = |table| std::fs::read(shard.path(&format!("hdb/2024.01.02/{table}/.d"))).ok();
    eventually(|| (names("new")? == names("old")?).then_some(()));
    assert_eq!(shard.open(&format!("(({})~{};count new)", undated("old"), rows(10, "enlist 1"))), json!([true, 0]));

    // One segment now has rows from before and after, and the merge has segments from before and after.
    let added = rows(12, "1 2 0");
    ["old", "new"].iter().for_each(|table| publish(&mut stack.router(), table, &added));
    wait_for_status(&stack, "rdb-0-0", "rows<6");
    let expected = [("old", format!("{nulls},{added}")), ("new", added)];
    expected.iter().for_each(|(table, rows)| assert_holds(&stack, &undated(table), rows));
    close_and_merge(&stack, "2024.01.03");
    wait_for_status(&stack, "idb-0-0", "rows=0");
    for (table, rows) in &expected {
        assert_holds(&stack, &undated(table), rows);
        assert_eq!(shard.open(&format!("({})~{rows}", undated(table))), true, "{table}");
    }
    assert_eq!(pids(&stack), before);
}
