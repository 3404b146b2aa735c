//! A feed's call of `.u.upd`, which a router checks and splits without decoding it.

use std::sync::{Arc, LazyLock};

use fastrand::Rng;
use tickstack_core::Schema;
use tickstack_core::router::{Feed, Now, Publication, Router};
use tickstack_core::wire::{Item, Write};
use tickstack_kdb::ipc::{HEADER_BYTES, encode};
use tickstack_kdb::log::Update;
use tickstack_kdb::{Date, Kind, Table, Value};
use tickstack_spec::{Manifest, ShardMap, Strategy};

use crate::{Target, pick, values, within_memory};

pub const BATCH: Target = Target { name: "batch", sample, check };

const SHARDS: usize = 2;
const NOW: Now = Now { clock: 1 << 59, stamp: 1 << 59, date: Date(6672) };

pub(crate) static SCHEMA: LazyLock<Arc<Schema>> = LazyLock::new(|| {
    let manifest = "
apiVersion: tickstack.io/v1alpha1
kind: TickStack
metadata: {name: fuzz}
spec:
  tables:
    - name: t
      columns: [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: a, type: float},
                {name: b, type: boolean}, {name: c, type: long, optional: true}]
    - name: u
      columns: [{name: time, type: timespan}, {name: sym, type: symbol}, {name: a, type: string},
                {name: b, type: symbols}, {name: c, type: guid, optional: true}, {name: d, type: ints, optional: true}]
    - name: k
      keys: [a]
      columns: [{name: a, type: string}, {name: b, type: char}, {name: c, type: date, optional: true}]
";
    Arc::new(Schema::new(&Manifest::read(manifest).unwrap().spec.tables))
});

pub(crate) fn sample(random: &mut Rng) -> Vec<u8> {
    let (table, rows) = (pick(random, SCHEMA.tables()), random.usize(1..6));
    let required = table.columns.iter().filter(|column| !column.optional).count();
    let first = usize::from(!table.is_reference() && random.bool());
    let given = &table.columns[first..random.usize(required..=table.columns.len())];
    let columns = Vec::from_iter(given.iter().map(|column| match column.kind {
        kind if column.nested => values::nested(random, kind, rows),
        Kind::Long if random.bool() => values::vector(random, Kind::Int, rows).into(),
        kind => values::vector(random, kind, rows).into(),
    }));
    let names = given.iter().map(|column| column.name.clone());
    let row = Value::list(columns.iter().filter_map(|column| column.item(0)));
    let data = match random.u8(..4) {
        0 => Value::list(columns),
        1 => row,
        2 => Value::dict(Value::symbols(names), row).unwrap(),
        _ => Table::from_columns(names.zip(columns)).unwrap().into(),
    };
    let arguments = match random.u8(..4) {
        0 => [Value::symbols([&table.name]), Value::list([data])],
        _ => [Value::symbol(&table.name), data],
    };
    encode(&Value::list([Value::symbol(".u.upd")].into_iter().chain(arguments)))
}

/// Whether a router takes the call, how many rows it counts, and the bodies of the frames that it sends its shards.
pub(crate) fn route(call: &[u8]) -> (bool, usize, Vec<Vec<u8>>) {
    let map = ShardMap { epoch: 0, shards: SHARDS as u32, strategy: Strategy::Hash, pins: Vec::new() };
    let (mut router, mut feed) = (Router::new(SCHEMA.clone(), SHARDS, map, 1, 0), Feed::default());
    let is_taken = within_memory((64 << 10) + 512 * call.len(), || {
        let mut gather = router.gather(&mut feed, NOW);
        let call = Publication::recognise(call).and_then(Result::ok).filter(|call| !gather.needs_claim(call));
        call.is_some_and(|call| gather.publish(call, |_| true).is_ok())
    });
    let mut bodies = Vec::new();
    for shard in 0..SHARDS {
        bodies.extend(std::iter::from_fn(|| router.poll_frame(shard)).map(|frame| frame[HEADER_BYTES..].to_vec()));
    }
    (is_taken, router.take_accepted().map(|(_, accepted)| accepted.rows as usize).sum(), bodies)
}

/// A tickerplant logs these bytes unread, so a batch that an rdb could not load would stop its shard for good.
fn check(call: &[u8]) -> bool {
    let (is_taken, counted, bodies) = route(call);
    let mut logged = 0;
    for body in &bodies {
        let mut write = Write::read(body).unwrap();
        while let Some(item) = write.next_item().unwrap() {
            let Item::Rows(label, message) = item else { continue };
            let Update { table, width, mut columns } = Update::parse(message).unwrap();
            let (table, rows) = (SCHEMA.find(table).unwrap().1, label.arrivals.count());
            assert_eq!(width, table.columns.len());
            table.columns.iter().for_each(|column| assert_eq!(columns.append_to(&mut column.empty()), Ok(rows)));
            columns.finish().unwrap();
            logged += rows;
        }
    }
    assert_eq!(logged, counted);
    assert!(is_taken || logged == 0, "part of a refused call was sent");
    is_taken
}
