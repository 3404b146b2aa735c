//! Tables and columns added under feeds and subscribers that stay connected.

use tickstack_kdb::ipc::Client;

use crate::days::wait_until;
use crate::harness::*;

/// With a `venue` for trades, and a table listed ahead of the others.
fn wider() -> String {
    let size = "        - {name: size, type: long}\n";
    let bid = "  tables:\n    - {name: bid, columns: [{name: time, type: timestamp}, {name: sym, type: symbol}]}\n";
    MANIFEST
        .replace(size, &format!("{size}        - {{name: venue, type: symbol, optional: true}}\n"))
        .replace("  tables:\n", bid)
}

fn expect_push(subscriber: &mut Client, table: &str, rows: &str) {
    assert_eq!(subscriber.receive().unwrap(), q(&format!("(`upd;`{table};enlist {rows})")));
}

#[test]
fn a_subscription_keeps_the_tables_and_columns_that_it_was_given() {
    let stack = Stack::start(MANIFEST);
    let subscribe = |name| {
        let mut subscriber = stack.connect(name);
        subscriber.query(".u.sub[`;`A]").unwrap();
        subscriber
    };
    let (mut feed, mut early) = (stack.router(), ["router-0", "tickerplant-0"].map(subscribe));
    stack.edit(&wider());
    wait_until(&mut feed, "`bid in .u.t");
    let mut late = ["router-0", "tickerplant-0"].map(subscribe);

    publish(&mut feed, "bid", "(2024.01.02D10;`A)");
    publish(&mut feed, "trade", "(2#2024.01.02D10;`A`B;1 1f;1 0;`X`Y)");
    publish(&mut feed, "trade", "(2024.01.02D10;`A;1f;2)");
    let narrow = |size| format!("`time`sym`price`size!(2024.01.02D10;`A;1f;{size})");
    let wide = |size, venue| format!("`time`sym`price`size`venue!(2024.01.02D10;`A;1f;{size};`{venue})");
    for subscriber in &mut late {
        expect_push(subscriber, "bid", "`time`sym!(2024.01.02D10;`A)");
        expect_push(subscriber, "trade", &wide(1, "X"));
        expect_push(subscriber, "trade", &wide(2, ""));
    }
    for subscriber in &mut early {
        expect_push(subscriber, "trade", &narrow(1));
        expect_push(subscriber, "trade", &narrow(2));
    }

    // The router's stream from the shard is opened again, and one subscriber asks afresh.
    let [merged, _] = &mut early;
    stack.kill("tickerplant-0");
    publish(&mut feed, "trade", "(2024.01.02D10;`A;1f;3;`X)");
    expect_push(merged, "trade", &narrow(3));
    merged.query(".u.sub[`trade;`]").unwrap();
    publish(&mut feed, "trade", "(2024.01.02D10;`A;1f;4;`X)");
    expect_push(merged, "trade", &wide(4, "X"));
}
