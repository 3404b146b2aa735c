//! Real processes are killed and frozen at random under load, and all that clients see is checked against what they
//! sent. `docs/testing.md` says how to run it for longer.

mod doctored;
mod history;
mod load;
mod nemesis;
mod queries;
mod rows;

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Instant;

use tickstack_kdb::Date;

use self::load::{FEEDS, GATEWAYS, Load, Tally};
use self::nemesis::{Layout, MOST_SHARDS, Nemesis, Score};
use self::rows::{FIRST_DATE, Row};
use crate::harness::{Stack, q};
use crate::shard_folder::{ShardFolder, close_and_merge};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|error| panic!("{name}: {error}")))
}

/// Not `eprintln!`, which the test runner hides.
fn tell(text: String) {
    _ = writeln!(std::io::stderr(), "{text}");
}

#[test]
fn random_kills_and_freezes_lose_nothing_repeat_nothing_and_spoil_no_answer() {
    let kills = setting("TICKSTACK_KILLS").unwrap_or(1) as usize;
    let (seed, began) = (setting("TICKSTACK_KILL_SEED").unwrap_or_else(|| fastrand::u64(..1_000_000)), Instant::now());
    eprintln!("TICKSTACK_KILL_SEED={seed} takes the same steps");
    let mut random = fastrand::Rng::with_seed(seed);
    let layout = Layout::new(&mut random);
    let stack = Stack::start(&layout.manifest());
    assert_eq!(stack.query(&format!("exec work from .ts.explain {:?}", queries::TOTALS)), q("enlist`summary"));

    let load = &Load::new(&stack);
    let (score, pushes) = std::thread::scope(|scope| {
        let _alarm = load.alarm();
        let subscriber = scope.spawn(|| load.subscribe());
        let mut others = vec![scope.spawn(|| load.roll())];
        others.extend((0..FEEDS.len()).map(|number| scope.spawn(move || load.feed(number))));
        // Several on each, so that queries begin at many points of an outage.
        others.extend(GATEWAYS.repeat(3).into_iter().map(|gateway| scope.spawn(move || load.read(gateway))));
        load.wait_for_progress();

        let mut nemesis = Nemesis::new(&stack, load, layout, random);
        nemesis.run(kills);
        // This also shows that the last re-shard can finish.
        stack.apply(&Layout { query_seconds: 90, ..nemesis.layout }.manifest());
        load.end();
        others.into_iter().for_each(|client| client.join().unwrap());
        close_and_merge(&stack, &load.open_date().to_string());
        (nemesis.score.clone(), subscriber.join().unwrap())
    });

    let (stored, open) = (load.read_all(), Date(load.open_date().0 + 1));
    let has_followed = |date| date < open && !pushes.abandoned.contains(&date);
    let verdict = load.history().check_pushes(&pushes.rows, has_followed);
    verdict.unwrap_or_else(|anomaly| panic!("the subscriber: {anomaly}"));
    check_disks(&stack, load, open);
    let log = stack.log();
    let is_own_death =
        |line: &&str| line.contains("panicked") || line.contains(" ended (") && !line.contains("SIGKILL");
    assert_eq!(log.lines().find(is_own_death), None, "a process died by itself");

    let (tallies, sent, dates) = (load.tallies(), load.history().sent_rows(), open.0 - FIRST_DATE.0);
    let (diversions, abandoned) = (log.matches("no longer diverting").count(), pushes.abandoned.len());
    tell(format!("\nseed {seed}, {:.0?}: {sent} rows sent and {stored} stored", began.elapsed()));
    tell(format!(
        "  dates {dates} ({abandoned} abandoned by the subscriber), re-shards {}, diversions {diversions}",
        score.reshards
    ));
    tell(summary(&score, &tallies));
    check_significance(&score, &tallies, sent);
}

/// Reads the partitions with no server.
fn check_disks(stack: &Stack, load: &Load, open: Date) {
    let shards = (0..MOST_SHARDS).map(|shard| ShardFolder::of(stack, shard));
    let has_rows = |shard: &ShardFolder| {
        let has_trades = |date| shard.path(&format!("hdb/{}/trade", Date(date))).exists();
        (FIRST_DATE.0..open.0).any(has_trades)
    };
    let read = |shard: ShardFolder| {
        assert_eq!(shard.list("staging"), "");
        let columns = shard.open("value flip select `long$date,`long$time,sym,id,price,note from select from trade");
        let (dates, times, syms, ids, prices, notes): (Vec<_>, Vec<_>, Vec<String>, Vec<_>, Vec<_>, Vec<String>) =
            serde_json::from_value(columns).unwrap();
        let row = |(at, (sym, note)): (usize, (String, String))| Row {
            date: Date(dates[at]),
            time: times[at],
            sym,
            id: ids[at],
            price: prices[at],
            note: note.into(),
        };
        syms.into_iter().zip(notes).enumerate().map(row).collect()
    };
    let partitions: Vec<Vec<Row>> = shards.filter(has_rows).map(read).collect();
    let upserts: Vec<usize> = serde_json::from_value(ShardFolder::of(stack, 0).open("exec batch from ref")).unwrap();
    let verdict = load.history().check_partitions(&partitions, &upserts, open);
    verdict.unwrap_or_else(|anomaly| panic!("the partitions: {anomaly}"));
}

/// A stack that refused everything would break no promise.
fn check_significance(score: &Score, tallies: &BTreeMap<&str, Tally>, sent: usize) {
    let kills: usize = score.kills.values().sum();
    let total =
        |names: &[&str], count: fn(&Tally) -> usize| names.iter().map(|name| count(&tallies[name])).sum::<usize>();
    let feeds = FEEDS.map(|feed| feed.name);
    assert!(total(&feeds, |tally| tally.successes) >= kills, "too few acknowledgements to mean anything");
    assert!(total(&feeds, |tally| tally.rows) >= sent / 4, "too few rows were acknowledged to mean anything");
    assert!(total(&GATEWAYS, |tally| tally.successes) >= kills / 2, "too few answers to mean anything");
}

fn summary(score: &Score, tallies: &BTreeMap<&str, Tally>) -> String {
    let listed = |counts: &BTreeMap<String, usize>| {
        let each = Vec::from_iter(counts.iter().map(|(name, count)| format!("{name} {count}")));
        format!("{} ({})", counts.values().sum::<usize>(), each.join(", "))
    };
    let client = |(name, Tally { successes, rows, errors }): (&&str, &Tally)| {
        format!("\n  {name}: {successes} successes with {rows} rows; errors {}", listed(errors))
    };
    let (kills, freezes) = (listed(&score.kills), listed(&score.freezes));
    let clients: String = tallies.iter().map(client).collect();
    format!("  kills {kills}\n  freezes {freezes}{clients}")
}
