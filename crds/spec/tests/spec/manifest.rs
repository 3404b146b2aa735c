use tickstack_spec::{ColumnType, Durability, Manifest, Problem, Quantity, Spec, Strategy};

use crate::{EQUITIES, TIME_AND_SYM, file, spec, trade};

fn refusal(file: impl AsRef<[u8]>) -> String {
    Manifest::read(file).err().expect("the manifest was accepted").to_string()
}

fn warnings(file: &str) -> Vec<String> {
    Manifest::read(file).unwrap().warnings.iter().map(Problem::to_string).collect()
}

fn user(fields: &str) -> String {
    format!("credentials: {{users: [{{passwordSecretRef: {{name: p, key: k}}, permissions: [query], {fields}}}]}}")
}

#[test]
fn the_example_reads_without_warnings() {
    let manifest = Manifest::read(EQUITIES).unwrap();
    assert_eq!(
        (&*manifest.name, manifest.spec.shards, manifest.spec.sharding.strategy),
        ("equities", 2, Strategy::Alphabet)
    );
    assert_eq!(manifest.secrets["equities-passwords"]["feed"], b"change-me-feed");
    assert!(manifest.warnings.is_empty());
}

#[test]
fn a_spec_reads_the_same_from_the_api_server() {
    let spec = Manifest::read(EQUITIES).unwrap().spec;
    assert_eq!(Spec::read(&serde_json::to_value(&spec).unwrap()).unwrap(), spec);
}

#[test]
fn only_tables_are_required() {
    let spec = spec("sharding:\nroles: {rdb: null}");
    assert_eq!((spec.shards, spec.durability, spec.roles.rdb.replicas), (1, Durability::Disk, 1));
    assert_eq!(spec.storage.log_size().0, "10Gi");
    assert_eq!((spec.storage.log_retention_days, spec.storage.history_retention_days), (7, None));
    assert!(spec.tables[0].persist);
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{EQUITIES}").encode_utf16().flat_map(bytes).collect();
    let variants: [Vec<u8>; 7] = [
        format!("\u{feff}{}", EQUITIES.replace('\n', "\r\n")).into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        EQUITIES.replace("\"17:00\"", "17:00").into(),
        EQUITIES.trim_end().into(),
        format!("---\n# nothing\n---\nkind: Namespace\nmetadata: {{name: x}}\n---\n{EQUITIES}\n---\n").into(),
        EQUITIES
            .replace("stringData:\n  feed: change-me-feed", "data: {feed: Y2hhbmdlLW1lLWZlZWQ=}\nstringData:")
            .into(),
    ];
    let clean = Manifest::read(EQUITIES).unwrap();
    for (index, variant) in variants.iter().enumerate() {
        assert!(Manifest::read(variant).unwrap() == clean, "variant {index}");
    }
}

#[test]
fn text_that_looks_like_a_number_keeps_its_spelling() {
    let symbols = ["0700", "1.10", "TRUE", "ON", "0x1F", "1e3", ".INF", "7203"];
    let pins = symbols.map(|symbol| format!("{{symbol: {symbol}, shard: 0}}")).join(", ");
    let spec = spec(&format!("sharding: {{pins: [{pins}]}}\nattributes: {{version: '1.10', mixed: [1, a, true]}}"));
    assert_eq!(spec.sharding.pins.iter().map(|pin| &*pin.symbol).collect::<Vec<_>>(), symbols);
    assert_eq!(spec.attributes["version"].0, ["1.10"]);
    assert_eq!(spec.attributes["mixed"].0, ["1", "a", "true"]);
}

#[test]
fn anchors_and_merge_keys_work_as_they_do_for_kubectl() {
    let roles =
        spec("roles:\n  rdb: &big {replicas: 2, nodeSelector: {a: b}}\n  gateway: {<<: *big, replicas: 3}").roles;
    assert_eq!((roles.gateway.replicas, &roles.gateway.node_selector), (3, &roles.rdb.node_selector));
}

#[test]
fn warnings_say_what_will_not_work_elsewhere() {
    assert_eq!(
        warnings(&file("sharding: {pins: [{symbol: 7203, shard: 0}]}")),
        [r#"spec.sharding.pins[0].symbol: kubectl will refuse this unless it is in quotes: "7203""#]
    );
    assert_eq!(
        warnings(&file(&user("name: u"))),
        [
            r#"spec.credentials.users[0].passwordSecretRef: Secret "p" is not in this file, where `tickstack up` needs it"#
        ]
    );
}

#[test]
fn roles_that_share_a_node_are_warned_of_being_sent_to_different_ones() {
    let roles = "roles: {wdb: &disk {nodeSelector: {pool: disk}}, idb: *disk}";
    assert_eq!(
        warnings(&file(roles)),
        ["spec.roles.hdb: shares a node with the wdb, so give both the same nodeSelector and tolerations"]
    );
    assert!(warnings(&file(&format!("{roles}\nstorage: {{accessMode: ReadWriteMany}}"))).is_empty());
}

#[test]
fn writedown_has_defaults_and_takes_small_limits() {
    let limits = |lines| spec(lines).writedown.limits().map(|it| (it.interval.as_millis(), it.max_bytes)).unwrap();
    assert_eq!(limits(""), (300_000, 256 << 20));
    assert_eq!(limits("writedown: {interval: 10ms, maxBytes: 1024}"), (10, 1024));
}

#[test]
fn a_bad_field_gets_its_path_and_the_reason() {
    let table = |name: &str, columns: &str| format!("tables: [{{name: {name}, columns: [{columns}]}}]");
    let cases: &[(&str, &str)] = &[
        ("shard: 2", r#"spec.shard: unknown field; did you mean "shards"?"#),
        ("endofday: {}", r#"spec.endofday: unknown field; did you mean "endOfDay"?"#),
        ("roles: {rbd: {}}", r#"spec.roles.rbd: unknown field; did you mean "rdb"?"#),
        ("history: [{name: a, path: x}, {name: a, path: y}]", "spec.history[1].name: \"a\" is listed twice"),
        ("backup: {to: 's3://b/p'}", "spec.backup.secretName: is required for S3"),
        ("backup: {to: 'gs://b/p'}", "spec.backup.to: must be a folder, or s3://bucket/prefix"),
        ("backup: {to: here, region: x}", "spec.backup.region: is only for S3"),
        ("roles: {hdb: {memoryCap: 1Gi}}", "spec.roles.hdb.memoryCap: only the rdb has one"),
        ("roles: {rdb: {memoryCap: 512m}}", "spec.roles.rdb.memoryCap: \"512m\" is not a size of at least 1Ki"),
        (
            "roles: {rdb: {memoryCap: 1Gi, resources: {limits: {memory: 1G}}}}",
            "spec.roles.rdb.memoryCap: 1Gi is not below resources.limits.memory",
        ),
        (&table("t, keys: [syn]", TIME_AND_SYM), "spec.tables[0].keys[0]: there is no column \"syn\""),
        (&table("t, keys: [sym, time]", TIME_AND_SYM), "spec.tables[0].keys: a keyed table needs a column that is not"),
        (&table("t, keys: [sym], persist: false", TIME_AND_SYM), "spec.tables[0].persist: a reference table is always"),
        ("shards: 0", "spec.shards: must be from 1 to 64, found 0"),
        ("shards: 1.5", "spec.shards: expected a whole number, found 1.5"),
        ("shards: '65'", "spec.shards: must be from 1 to 64, found 65"),
        ("shards: 18446744073709551615", "spec.shards: expected a whole number"),
        ("durability: fsync", r#"spec.durability: "fsync" is not one of disk, process"#),
        ("sharding: alphabet", r#"spec.sharding: expected a map of fields, found "alphabet""#),
        ("sharding: {pins: [{symbol: A, shard: 1}]}", "spec.sharding.pins[0].shard: there is no shard 1"),
        ("sharding: {pins: [{symbol: A, shard: -1}]}", "spec.sharding.pins[0].shard: must be from 0 to 63"),
        ("sharding: {pins: [&a {symbol: A, shard: 0}, *a]}", r#"spec.sharding.pins[1].symbol: "A" is listed twice"#),
        ("tables:", "spec.tables: this field is required"),
        ("tables: []", "spec.tables: the number of items must be from 1 to 256, found 0"),
        (&table("my-table", TIME_AND_SYM), r#"spec.tables[0].name: "my-table" is not a q name"#),
        (&table("sym", TIME_AND_SYM), r#"spec.tables[0].name: "sym" is taken"#),
        (&table("t", &TIME_AND_SYM.replace("name: time", "name: ts")), "spec.tables[0].columns[0].name: the first"),
        (&table("t", &TIME_AND_SYM.replace("timestamp", "time")), "spec.tables[0].columns[0].type: time must be"),
        (&table("t", &TIME_AND_SYM.replace("symbol", "string")), "spec.tables[0].columns[1].type: sym must be"),
        (&table("t", &TIME_AND_SYM.replace("symbol", "symbol, optional: yes")), "spec.tables[0].columns[1].optional"),
        (&trade("{name: date, type: date}"), r#"spec.tables[0].columns[2].name: "date" is taken"#),
        // The files beside a column, kdb+'s and ours, have a `#` or a `.` in their names.
        (&trade("{name: 'note#', type: int}"), r#"spec.tables[0].columns[2].name: "note#" is not a q name"#),
        (&trade("{name: .d, type: int}"), r#"spec.tables[0].columns[2].name: ".d" is not a q name"#),
        (&trade("{name: select, type: int}"), r#"spec.tables[0].columns[2].name: "select" is a reserved word"#),
        (&trade("{name: sym, type: int}"), r#"spec.tables[0].columns[2].name: "sym" is listed twice"#),
        (&trade("{name: p}"), "spec.tables[0].columns[2].type: this field is required"),
        (
            &trade("{name: p, type: flaot}"),
            r#"spec.tables[0].columns[2].type: "flaot" is not a known value; did you mean "float"?"#,
        ),
        (
            &trade("{name: a, type: int, optional: true}, {name: b, type: int}"),
            "spec.tables[0].columns[3].optional: b follows an optional column",
        ),
        ("attributes: {a: {b: c}}", "spec.attributes.a: expected a value or a list of values, found a map"),
        (&user("name: tickstack-internal"), r#"spec.credentials.users[0].name: "tickstack-internal" is taken"#),
        (&user("name: 'a:b'"), "spec.credentials.users[0].name: a kdb+ login cannot carry a colon"),
        (
            &user("name: u, tables: [trades]"),
            r#"spec.credentials.users[0].tables[0]: there is no table "trades"; did you mean "trade"?"#,
        ),
        ("credentials: {users: []}", "spec.credentials: is empty"),
        ("writedown: {interval: 5}", r#"spec.writedown.interval: "5" is not a length of time"#),
        ("writedown: {interval: 0s}", r#"spec.writedown.interval: "0s" is not a length of time"#),
        ("writedown: {maxBytes: 1000}", r#"spec.writedown.maxBytes: "1000" is not a size of at least 1Ki"#),
        (
            "storage: {compression: zip}",
            r#"spec.storage.compression: "zip" is not a known value; did you mean "gzip"?"#,
        ),
        ("storage: {accessMode: ReadOnlyMany}", "spec.storage.accessMode: "),
        ("storage: {logRetentionDays: -1}", "spec.storage.logRetentionDays: must be from 0 to 36500"),
        ("storage: {historyRetentionDays: 0}", "spec.storage.historyRetentionDays: must be from 1 to 36500"),
        ("roles: {wdb: {replicas: 2}}", "spec.roles.wdb.replicas: must be 1"),
        ("credentials:", "spec.credentials: is empty"),
        ("queries: {timeout: 0s}", r#"spec.queries.timeout: "0s" is not a length of time"#),
        ("queries: {memory: 500m}", r#"spec.queries.memory: "500m" is not a size of at least 1Mi"#),
        ("queries: {depth: 5000}", "spec.queries.depth: "),
        ("endOfDay: {time: 24:00}", r#"spec.endOfDay.time: "24:00" is not a time of day"#),
        ("endOfDay: {time: 17:5}", r#"spec.endOfDay.time: "17:5" is not a time of day"#),
        (
            "endOfDay: {timezone: America/NewYork}",
            r#"spec.endOfDay.timezone: "America/NewYork" is not an IANA time zone; did you mean "America/New_York"?"#,
        ),
        ("endOfDay: {days: [mon, funday]}", r#"spec.endOfDay.days[1]: "funday" is not a day"#),
        ("endOfDay: {holidays: [2023-02-29]}", r#"spec.endOfDay.holidays[0]: "2023-02-29" is not a date"#),
        ("storage: {size: 10GB}", r#"spec.storage.size: "10GB" is not a quantity"#),
        ("storage: {logSize: 10}", "spec.storage.logSize: 10 is less than 1Mi"),
        ("roles: {chained: {replicas: 33}}", "spec.roles.chained.replicas: must be from 0 to 32, found 33"),
        ("roles: {chained: {batchInterval: 2h}}", "spec.roles.chained.batchInterval: must be at most 1h"),
        ("roles: {router: {replicas: 33}}", "spec.roles.router.replicas: must be from 1 to 32, found 33"),
        ("roles: {tickerplant: {replicas: 2}}", "spec.roles.tickerplant.replicas: must be 1"),
        (
            "roles: {rdb: {service: {type: NodePort}}}",
            "spec.roles.rdb.service: only the router, gateway, chained and discovery",
        ),
        (
            "roles: {rdb: {resources: {requests: {cpu: 1}, limits: {cpu: 500m}}}}",
            "spec.roles.rdb.resources.requests.cpu: 1 is more than the limit of 500m",
        ),
    ];
    for (lines, expected) in cases {
        let found = refusal(file(lines));
        assert!(found.starts_with(expected) && found.lines().count() == 1, "{lines}\ngave: {found}");
    }
}

#[test]
fn problems_are_reported_together() {
    let paths =
        |lines| refusal(file(lines)).lines().map(|line| line.split(':').next().unwrap().to_owned()).collect::<Vec<_>>();
    assert_eq!(paths("shards: 0\ndurability: x\nfoo: 1"), ["spec.shards", "spec.durability", "spec.foo"]);
    assert_eq!(
        paths("foo: 1\nendOfDay: {time: x, timezone: x}"),
        ["spec.foo", "spec.endOfDay.time", "spec.endOfDay.timezone"]
    );
}

#[test]
fn a_bad_file_gets_the_reason() {
    let cases: [(Vec<u8>, &str); 12] = [
        ("".into(), "kind: no document in the file has `kind: TickStack`; found nothing"),
        ("kind: Tickstack".into(), "kind: no document in the file has `kind: TickStack`; found \"Tickstack\""),
        (vec![0xff, 0x01, 0x80], "the file is not UTF-8 or UTF-16 text"),
        (vec![b' '; 4 << 20], "a manifest has at most 3 MiB"),
        ("a: [1,\nb: }".into(), "not valid YAML: "),
        (file("shards: 1\nshards: 2").into(), "not valid YAML: spec: duplicate entry with key \"shards\""),
        (format!("{0}---\n{0}", file("")).into(), "kind: a file holds one TickStack, found 2"),
        (file("").replace("v1alpha1", "v1").into(), "apiVersion: expected tickstack.io/v1alpha1"),
        (file("").replace("name: s}", "name: 1st}").into(), "metadata.name: \"1st\" cannot name a stack"),
        (file("").replace("name: s}", &format!("name: {}}}", "x".repeat(38))).into(), "metadata.name: "),
        (EQUITIES.replace("stringData", "data").into(), "Secret equities-passwords: data.feed: not base64"),
        (
            EQUITIES.replace("key: feed", "key: fed").into(),
            r#"spec.credentials.users[0].passwordSecretRef: Secret "equities-passwords" has no key "fed"; did you mean "feed"?"#,
        ),
    ];
    for (file, expected) in cases {
        let found = refusal(file);
        assert!(found.starts_with(expected) && !found.contains("change-me"), "expected: {expected}\ngave: {found}");
    }
}

#[test]
fn column_types_have_their_kdb_numbers() {
    let read = |name| spec(&trade(&format!("{{name: c, type: {name}}}"))).tables[0].columns[2].r#type;
    assert!(ColumnType::ALL.iter().all(|&one| read(one.as_str()) == one));
    let described =
        ["boolean", "byte", "char", "string", "floats", "time"].map(read).map(|one| (one.code(), one.is_list()));
    assert_eq!(described, [(1, false), (4, false), (10, false), (10, true), (9, true), (19, false)]);
}

#[test]
fn quantities_have_their_kubernetes_values() {
    let values =
        ["2", "500m", "1.5Ki", "1k", "1E", "1E3", "-1", "Gi", "1K", ""].map(|text| Quantity(text.into()).value());
    assert_eq!(values[..6], [2.0, 0.5, 1536.0, 1e3, 1e18, 1e3].map(Some));
    assert_eq!(values[6..], [None; 4]);
}

#[test]
fn a_character_that_cannot_be_seen_is_named() {
    for (text, cause) in [
        ("spec:\n\tshards: 1", "line 2 is indented with a tab"),
        ("a:\u{a0}b\nc: d", "line 1 has a non-breaking space"),
    ] {
        assert!(Manifest::read(text).err().unwrap().to_string().ends_with(cause));
    }
}

#[test]
fn a_wrong_divert_after_names_the_word_that_turns_it_off() {
    let said = refusal(file("sharding: {divertAfter: off}"));
    assert!(said.contains("to turn diverting off, give never"), "{said}");
}
