//! One file means the same to `tickstack up` and to kubectl, or its author is told.

use serde_json::{Value as Json, json};
use tickstack_spec::{Manifest, Problem, Spec};

use crate::{EQUITIES, TIME_AND_SYM, file, spec, trade};

fn warnings(lines: &str) -> Vec<String> {
    Manifest::read(file(lines)).unwrap().warnings.iter().map(Problem::to_string).collect()
}

fn refusal(lines: &str) -> String {
    Manifest::read(file(lines)).err().expect("the manifest was accepted").to_string()
}

fn setting(written: &str) -> Json {
    spec(&format!("settings:\n  x: {written}")).settings["x"].clone()
}

/// The values are what `kubectl patch --local -o json` of version 1.32 printed.
#[test]
fn a_bare_word_has_the_value_that_kubectl_gives_it() {
    let text = "17:00 17:00:00 9:30 09:30 1:30.5 2024-12-25 2024.12.25 2024-1-2 2024-12-25T10:00:00Z 0700.HK 1,000 _1 ._5 \
                0x 1e 1e999 inf NaN Infinity oN tRue =";
    text.split(' ').for_each(|word| assert_eq!(setting(word), word));
    let others = "0700=448 0800=800 089=89 007=7 00=0 -010=-8 +010=8 0_7=7 0o17=15 0O17=15 0X1F=31 -0x1F=-31 0b11=3 \
                  -0b11=-3 1_000=1000 1_=1 1_0.5=10.5 1e3=1000 1.e3=1000 12E4=120000 1.=1 2.0=2 .5=0.5 +.5=0.5 .5_0=0.5 \
                  1.10=1.1 1e-7=1e-7 +1=1 ON=true On=true y=true Y=true yes=true TRUE=true n=false NO=false Off=false";
    for (word, value) in others.split(' ').filter_map(|pair| pair.split_once('=')) {
        assert_eq!(setting(word), value.parse::<Json>().unwrap(), "{word}");
        for quoted in [format!("'{word}'"), format!("\"{word}\""), format!("!!str {word}"), format!("|-\n    {word}")] {
            assert_eq!(setting(&quoted), word);
        }
    }
}

#[test]
fn text_that_kubectl_would_refuse_keeps_its_spelling_with_a_warning() {
    for symbol in ["0700", "0800", "ON", "NO", "y", "N", "1_000", "1E3", "1.10", ".inf"] {
        let pin = |written: &str| format!("sharding: {{pins: [{{symbol: {written}, shard: 0}}]}}");
        let warning =
            format!("spec.sharding.pins[0].symbol: kubectl will refuse this unless it is in quotes: {symbol:?}");
        assert_eq!(warnings(&pin(symbol)), [warning]);
        assert_eq!(spec(&pin(symbol)), spec(&pin(&format!("'{symbol}'"))));
        assert!(warnings(&pin(&format!("'{symbol}'"))).is_empty());
    }
    assert_eq!(spec("shards: '2'\npaused: 'true'"), spec("shards: 2\npaused: true"));
    assert_eq!(warnings("shards: '2'"), ["spec.shards: kubectl will refuse this unless it is 2, without quotes"]);
    assert_eq!(warnings("paused: 'true'"), ["spec.paused: kubectl will refuse this unless it is true, without quotes"]);
}

#[test]
fn a_reading_that_loses_the_spelling_is_the_operators_and_is_warned_of() {
    let lines = "shards: 010\nattributes: {version: [1.10, 7]}\nsettings: {codes: {hk: [0700, ON, 0.50, 2.0, True]}}";
    let from_kubectl = json!({
        "tables": spec("").tables,
        "shards": 8,
        "attributes": {"version": [1.1, 7]},
        "settings": {"codes": {"hk": [448, true, 0.5, 2, true]}},
    });
    assert_eq!(spec(lines), Spec::read(&from_kubectl).unwrap());
    let expected = [
        "spec.shards: 010 is read as 8",
        "spec.attributes.version[0]: 1.10 is read as 1.1",
        "spec.settings.codes.hk[0]: 0700 is read as 448",
        "spec.settings.codes.hk[1]: ON is read as true",
        "spec.settings.codes.hk[3]: 2.0 is read as 2",
    ];
    assert_eq!(warnings(lines), expected.map(|start| format!("{start}, here and by kubectl; in quotes it is text")));
}

#[test]
fn a_name_that_kubectl_would_change_is_refused_in_the_file_and_on_the_cluster() {
    for field in ["settings", "attributes"] {
        let found = refusal(&format!("{field}: {{n: 1}}"));
        assert!(found.contains("read the name n as false, so it must be in quotes at line 6"), "{found}");
        assert!(warnings(&format!("{field}: {{'n': 1}}")).is_empty());
        let found = Spec::read(&json!({"tables": spec("").tables, field: {"false": 1}})).unwrap_err().to_string();
        assert!(found.contains("kubectl makes false of a bare name"), "{found}");
    }
}

#[test]
fn bare_times_dates_and_sizes_read_like_quoted_ones() {
    for lines in [
        "endOfDay: {time: '17:00', holidays: ['2024-12-25', '2024.12.26']}",
        "endOfDay: {time: '17:00:00'}",
        "endOfDay: {time: '9:30'}",
        "writedown: {maxBytes: '1048576'}\nstorage: {size: '10000000000'}",
    ] {
        let bare = lines.replace('\'', "");
        assert_eq!((spec(&bare), warnings(&bare)), (spec(lines), vec![]));
    }
    assert_eq!(spec("writedown: {maxBytes: 1_048_576}"), spec("writedown: {maxBytes: 1048576}"));
    assert!(
        refusal("queries: {timeout: 60}")
            .ends_with(r#""60" is not a length of time above zero, such as 30s, 5m or 1h30m"#)
    );
}

#[test]
fn a_merge_replaces_what_stands_before_it_as_it_does_for_kubectl() {
    assert_eq!(setting("{a: 1, <<: [{a: 2, b: 2}, {a: 3, b: 3, c: 3}], b: 4}"), json!({"a": 2, "b": 4, "c": 3}));
}

#[test]
fn files_joined_on_windows_read_like_one_clean_file() {
    let joined = format!("\u{feff}{}", EQUITIES.replace("---\n", "--- # the stack\n\u{feff}").replace('\n', "\r\n"));
    assert!(Manifest::read(joined).unwrap() == Manifest::read(EQUITIES).unwrap());
}

#[test]
fn q_source_keeps_its_tabs_and_loses_its_carriage_returns() {
    let clean = file("code:\n- name:\tf\n  roles: [rdb]\n  source: |\n    f:{\n    \tx}\n    g:1");
    let read = |text: &str| Manifest::read(text).unwrap().spec.code;
    assert_eq!(read(&clean.replace('\n', "\r\n")), read(&clean));
    assert_eq!(serde_json::to_value(read(&clean)).unwrap()[0]["source"], "f:{\n\tx}\ng:1\n");
}

#[test]
fn names_that_some_disks_cannot_tell_apart_are_warned_of() {
    let start =
        |lines: &str| Vec::from_iter(warnings(lines).iter().map(|it| it[..it.find(" differ").unwrap()].to_owned()));
    let tables =
        ["trade", "Trade", "SYM"].map(|name| format!("{{name: {name}, columns: [{TIME_AND_SYM}]}}")).join(", ");
    assert_eq!(
        start(&format!("tables: [{tables}]")),
        ["spec.tables[1].name: Trade and trade", "spec.tables[2].name: SYM and sym"]
    );
    assert_eq!(start(&trade("{name: Time, type: int}")), ["spec.tables[0].columns[2].name: Time and time"]);
}
