use std::net::Ipv4Addr;

use tickstack_spec::{
    Address, Compression, InternalTls, Process, Report, Role, Site, StackConfig, Standing, Step, check_tables_extend,
    next_step,
};

use crate::{TIME_AND_SYM, spec, trade};

/// From processes that have all caught up.
pub fn reports(config: &StackConfig) -> Vec<Report> {
    let report = |process: &Process| Report {
        name: process.name.clone(),
        config_revision: config.revision,
        secrets_revision: 1,
        standing: Standing { map_epoch: Some(config.shard_map.epoch), ..Standing::default() },
        ..Report::default()
    };
    config.processes.iter().map(report).collect()
}

pub fn step(lines: &str, previous: Option<&StackConfig>, reports: &[Report]) -> Step {
    let address_of =
        &|slot: tickstack_spec::Slot| Address { host: slot.name(), port: 1, http_port: 2, ..Address::default() };
    let site = Site {
        stack: "s",
        listen: Ipv4Addr::LOCALHOST.into(),
        clock_offset_nanos: 0,
        shards_found: 0,
        folders: tickstack_spec::Folders::InClaims,
        address_of,
    };
    next_step(&spec(lines), site, previous, 1, reports)
}

/// The next configuration, when every process has caught up with `previous`.
pub fn publish(lines: &str, previous: Option<&StackConfig>) -> StackConfig {
    match step(lines, previous, &previous.map(reports).unwrap_or_default()) {
        Step::Publish(config) => *config,
        other => panic!("expected to publish, got {other:?}"),
    }
}

/// The configuration of a new stack, once it has come up.
pub fn settled(lines: &str) -> StackConfig {
    let first = publish(lines, None);
    assert!(!first.established);
    publish(lines, Some(&first))
}

#[test]
fn the_memory_cap_is_as_given_or_a_third_of_the_limit() {
    let cap = |rdb: &str| publish(&format!("roles: {{rdb: {{{rdb}}}}}"), None).rdb_memory_cap;
    assert_eq!(cap(""), None);
    assert_eq!(cap("memoryCap: 1048576"), Some(1 << 20));
    assert_eq!(cap("resources: {limits: {memory: 3Gi}}"), Some(1 << 30));
    assert_eq!(cap("memoryCap: 2Gi, resources: {limits: {memory: 3Gi}}"), Some(2 << 30));
}

#[test]
fn processes_are_named_and_take_their_roles_attributes() {
    let lines = "shards: 2\nattributes: {a: x, b: x}\nroles: {rdb: {replicas: 2, attributes: {b: ['y', z]}}}";
    let processes = publish(lines, None).processes;
    assert_eq!(
        processes.iter().map(|process| &*process.name).collect::<Vec<_>>().join(" "),
        "router-0 tickerplant-0 tickerplant-1 rdb-0-0 rdb-0-1 rdb-1-0 rdb-1-1 \
         wdb-0 wdb-1 idb-0-0 idb-1-0 hdb-0-0 hdb-1-0 gateway-0 discovery"
    );
    let values = |index: usize| processes[index].attributes.values().map(|values| values.join("+")).collect::<Vec<_>>();
    assert_eq!([values(0), values(3)], [["x", "x"], ["x", "y+z"]]);
}

#[test]
fn the_revision_rises_only_with_a_change_that_roles_see() {
    let first = publish("endOfDay: {days: [mon]}\nsharding: {pins: [{symbol: A, shard: 0}]}", None);
    let stored: StackConfig = serde_json::from_str(&serde_json::to_string(&first).unwrap()).unwrap();
    assert_eq!(stored, first);

    let first = settled("");
    assert_eq!(step("image: other", Some(&first), &reports(&first)), Step::Settled);
    let second = publish("durability: process", Some(&first));
    assert_eq!((first.revision, second.revision, second.shard_map.epoch), (2, 3, 1));
}

#[test]
fn a_new_shard_gets_rows_only_after_every_process_knows_of_it() {
    let shape =
        |config: &StackConfig| (config.revision, config.shards, config.shard_map.shards, config.shard_map.epoch);
    let announced = publish("shards: 3", Some(&settled("shards: 2")));
    assert_eq!(shape(&announced), (3, 2, 2, 1));

    let held_up_by = |change: fn(&mut Vec<Report>)| {
        let mut reports = reports(&announced);
        change(&mut reports);
        let Step::Wait(stragglers) = step("shards: 3", Some(&announced), &reports) else { panic!("did not wait") };
        stragglers.iter().map(ToString::to_string).collect::<String>()
    };
    assert_eq!(held_up_by(|reports| drop(reports.remove(3))), "tickerplant-2 is not answering");
    assert_eq!(held_up_by(|reports| reports[6].waiting_for = Some("its log".into())), "rdb-2-0 is waiting for its log");
    assert_eq!(held_up_by(|reports| reports[16].config_revision = 1), "gateway-0 has yet to read the new settings");
    assert_eq!(held_up_by(|reports| reports[0].secrets_revision = 0), "router-0 has yet to read the new Secrets");

    let read = publish("shards: 3", Some(&announced));
    assert_eq!(shape(&read), (4, 3, 2, 1));
    assert!(matches!(step("shards: 3", Some(&read), &reports(&announced)), Step::Wait(_)));
    let switched = publish("shards: 3", Some(&read));
    assert_eq!(shape(&switched), (5, 3, 3, 2));
    assert_eq!(step("shards: 3", Some(&switched), &reports(&switched)), Step::Settled);
}

#[test]
fn tls_between_roles_is_dialled_before_it_is_required_and_after() {
    let mut config = settled("");
    let (on, off) = ("tls: {secretName: c, internal: true, allowPlain: true}", "");
    for (lines, expected) in
        [(on, InternalTls::Dialled), (on, InternalTls::Required), (off, InternalTls::Dialled), (off, InternalTls::Off)]
    {
        assert!(matches!(step(lines, Some(&config), &[]), Step::Wait(_)));
        let mut unready = reports(&config);
        unready[0].waiting_for = Some("a peer whose certificate has expired".into());
        let Step::Publish(next) = step(lines, Some(&config), &unready) else { panic!("did not go on") };
        config = *next;
        assert_eq!(config.internal_tls, expected);
    }
    assert_eq!(publish(on, None).internal_tls, InternalTls::Required);
}

#[test]
fn a_new_strategy_or_pin_is_a_new_epoch() {
    for sharding in ["{strategy: alphabet}", "{pins: [{symbol: A, shard: 1}]}"] {
        assert_eq!(
            publish(&format!("shards: 2\nsharding: {sharding}"), Some(&settled("shards: 2"))).shard_map.epoch,
            2
        );
    }
}

#[test]
fn a_raise_that_never_came_up_can_be_taken_back() {
    let two = publish("shards: 2", None);
    let mistyped = publish("shards: 30", Some(&two));
    assert_eq!(publish("shards: 2", Some(&mistyped)).processes, two.processes);
}

#[test]
fn tables_may_only_grow() {
    let (price, note) = ("{name: price, type: float}", "{name: note, type: string, optional: true}");
    let check =
        |old: &str, new: &str| check_tables_extend(&spec(old).tables, &spec(new).tables).map_err(|why| why.to_string());
    let old = trade(price);
    let unsaved = old.replace("name: trade", "name: trade, persist: false");
    assert_eq!(check(&unsaved, &old), Ok(()));
    assert_eq!(check(&old, &trade(&format!("{price}, {note}"))), Ok(()));
    assert_eq!(
        check(&old, &old.replace("tables: [", &format!("tables: [{{name: q, columns: [{TIME_AND_SYM}]}}, "))),
        Ok(())
    );

    for (old, new, expected) in [
        (&old, old.replace("trade", "trades"), "spec.tables: table trade cannot be removed or renamed"),
        (&old, trade(""), "spec.tables[0].columns[2]: trade.price cannot be removed, renamed or moved"),
        (&old, old.replace("float", "real"), "spec.tables[0].columns[2].type: trade.price cannot become real"),
        (&old, unsaved.clone(), "spec.tables[0].persist: table trade cannot stop persisting"),
        (&trade(""), old.clone(), "spec.tables[0].columns[2].optional: trade.price is new"),
        (
            &trade(note),
            trade(note).replace("true", "false"),
            "spec.tables[0].columns[2].optional: trade.note must stay",
        ),
    ] {
        assert!(check(old, &new).unwrap_err().starts_with(expected), "{expected}");
        assert!(matches!(step(&new, Some(&publish(old, None)), &[]), Step::Refuse(_)));
    }
}

/// The line for these tables, each with so many columns.
fn tables(widths: &[(&str, usize)]) -> String {
    let table = |(name, width): &(&str, usize)| {
        let more: String = (2..*width).map(|at| format!(", {{name: c{at}, type: int, optional: true}}")).collect();
        format!("{{name: {name}, columns: [{TIME_AND_SYM}{more}]}}")
    };
    format!("tables: [{}]", widths.iter().map(table).collect::<Vec<_>>().join(", "))
}

/// What the roles that store rows may use, then gateways, then routers, once the configuration has been through its file.
fn views(config: &StackConfig) -> [String; 3] {
    let config: StackConfig = serde_json::from_str(&serde_json::to_string(config).unwrap()).unwrap();
    for role in [Role::Tickerplant, Role::Rdb, Role::Idb, Role::Hdb] {
        assert_eq!(config.tables_for(role), config.tables_for(Role::Wdb));
    }
    [Role::Wdb, Role::Gateway, Role::Router].map(|role| {
        let tables = config.tables_for(role);
        tables.iter().map(|table| format!("{}{}", table.name, table.columns.len())).collect::<Vec<_>>().join(" ")
    })
}

#[test]
fn new_tables_and_columns_reach_stores_then_gateways_then_routers() {
    let mut config = settled(&tables(&[("a", 2), ("z", 2)]));
    // The new table is in the middle of the manifest's list, and still takes no other's number.
    let edited = tables(&[("a", 3), ("m", 2), ("z", 2)]);
    let (old, new) = ("a2 z2", "a3 z2 m2");
    for expected in [[new, old, old], [new, new, old], [new, new, new]] {
        let mut one_behind = reports(&config);
        config = publish(&edited, Some(&config));
        assert_eq!(views(&config), expected);
        one_behind[1..].iter_mut().for_each(|report| report.config_revision = config.revision);
        assert!(matches!(step(&edited, Some(&config), &one_behind), Step::Wait(_)));
    }
    assert_eq!(step(&edited, Some(&config), &reports(&config)), Step::Settled);
}

#[test]
fn a_second_edit_gives_no_role_more_or_less_than_it_had() {
    let (first, second) = (tables(&[("a", 3)]), tables(&[("b", 2), ("a", 4)]));
    let at_stores = publish(&first, Some(&settled(&tables(&[("a", 2)]))));
    let at_gateways = publish(&first, Some(&at_stores));
    let all = "a4 b2";
    for (mut config, at_gateway) in [(at_stores, "a2"), (at_gateways, "a3")] {
        let other_setting = publish(&format!("{first}\ndurability: process"), Some(&config));
        assert_eq!(views(&other_setting), views(&config));
        for expected in [[all, at_gateway, "a2"], [all, all, "a2"], [all, all, all]] {
            config = publish(&second, Some(&config));
            assert_eq!(views(&config), expected);
        }
        assert_eq!(step(&second, Some(&config), &reports(&config)), Step::Settled);
    }
}

#[test]
fn reordering_tables_changes_nothing() {
    let config = settled(&tables(&[("a", 2), ("b", 2)]));
    assert_eq!(step(&tables(&[("b", 2), ("a", 2)]), Some(&config), &reports(&config)), Step::Settled);
}

#[test]
fn storage_settings_reach_the_roles_and_an_older_file_has_their_defaults() {
    let config = publish("storage: {compression: zstd, logRetentionDays: 0, historyRetentionDays: 9}", None);
    assert_eq!(
        (config.compression, config.log_retention_days, config.history_retention_days),
        (Compression::Zstd, 0, Some(9))
    );

    let mut older = serde_json::to_value(config).unwrap();
    for field in ["writedown", "compression", "logRetentionDays", "historyRetentionDays"] {
        older.as_object_mut().unwrap().remove(field).unwrap();
    }
    older["tables"][0].as_object_mut().unwrap().remove("persist").unwrap();
    assert_eq!(serde_json::from_value::<StackConfig>(older).unwrap(), publish("", None));
}
