use std::time::{Duration, Instant};

use tickstack_kdb::Value;
use tickstack_kdb::ipc::Client;

use crate::harness::*;

/// A, M and Z each have a shard.
fn three_shards(divert_after: &str) -> String {
    let manifest = MANIFEST.replace("shards: 2", "shards: 3").replace("alphabet", &format!("alphabet{divert_after}"));
    manifest.replace(
        "- {name: size, type: long}",
        "- {name: size, type: long}\n        - {name: pad, type: string, optional: true}",
    )
}

fn is_diverting(stack: &Stack) -> bool {
    stack.query(r#"exec any detail like "sending the new rows of shard 1*" from .ts.processes"#) == q("1b")
}

fn rows_logged(stack: &Stack, shard: u32) -> i64 {
    stack.connect(&format!("tickerplant-{shard}")).query(".u.i").unwrap().as_atom().unwrap().as_integer().unwrap()
}

/// `TICKSTACK_FREEZE_SECONDS` sets for how long.
#[test]
fn an_async_feed_goes_on_while_a_tickerplant_is_frozen_and_every_row_is_stored_once_and_in_order() {
    // Half are for the frozen shard: 100 MiB, which is more than the router and the sockets can hold.
    const BATCHES: u32 = 6400;
    const ROW_BYTES: usize = 8192;
    let seconds = std::env::var("TICKSTACK_FREEZE_SECONDS").map_or(8, |text| text.parse().unwrap());
    let stack = Stack::start(&three_shards(""));
    let (mut feed, pad) = (stack.router(), Value::string("x".repeat(ROW_BYTES)));
    let (syms, prices, pads) = (q("`A`M`N`Z"), q("4#1f"), Value::list(vec![pad; 4]));
    let mut sent = 0;
    let mut send = |feed: &mut Client| {
        let columns = Value::list([syms.clone(), prices.clone(), q(&format!("{sent}+til 4")), pads.clone()]);
        let (call, began) = (Value::list([Value::symbol(".u.upd"), Value::symbol("trade"), columns]), Instant::now());
        feed.send(&call).expect("the router keeps reading");
        sent += 4;
        began.elapsed()
    };
    feed.socket().set_write_timeout(Some(PATIENCE)).unwrap();
    send(&mut feed);
    feed.query("").unwrap();

    let frozen = stack.freeze("tickerplant-1");
    let (began, mut longest) = (Instant::now(), Duration::ZERO);
    for batch in 0..BATCHES {
        std::thread::sleep((Duration::from_secs(seconds) * batch / BATCHES).saturating_sub(began.elapsed()));
        longest = longest.max(send(&mut feed));
    }
    eventually(|| is_diverting(&stack).then_some(()));
    drop(frozen);
    println!("frozen for {:.1?}; the longest of {BATCHES} writes took {longest:.1?}", began.elapsed());

    eventually(|| {
        send(&mut feed);
        (!is_diverting(&stack)).then_some(())
    });
    feed.query("").unwrap();
    let before = rows_logged(&stack, 1);
    send(&mut feed);
    feed.query("").unwrap();
    assert_eq!(rows_logged(&stack, 1), before + 1);

    assert_eq!(longs(&stack.query("exec size from trade")), Vec::from_iter(0..sent));
    let ends = q(&format!("([sym:`A`M`N`Z]low:til 4;high:{sent}-4 3 2 1)"));
    let by_sym = "select low:first size,high:last size by sym from trade";
    assert_eq!(stack.query(by_sym), ends);
}

#[test]
fn new_feeds_are_acknowledged_and_subscribers_served_with_a_shard_down_even_by_a_router_that_restarts() {
    let stack = Stack::start(&three_shards(", divertAfter: 1s"));
    let mut subscriber = stack.router();
    subscriber.query(".u.sub[`trade;`]").unwrap();
    let mut held = stack.router();
    publish(&mut held, "trade", "(`M;1f;0)");
    assert_eq!(receive_sizes(&mut subscriber, 1), [0]);

    let frozen = stack.freeze("tickerplant-1");
    held.send(&q("(`.u.upd;`trade;(`M;1f;1))")).unwrap();
    eventually(|| is_diverting(&stack).then_some(()));
    publish(&mut stack.router(), "trade", "(`M;1f;2)");
    assert_eq!(receive_sizes(&mut subscriber, 1), [2]);
    drop(frozen);
    held.query("").unwrap();
    assert_eq!(receive_sizes(&mut subscriber, 1), [1]);

    let frozen = stack.freeze("tickerplant-1");
    stack.kill("router-0");
    eventually(|| is_diverting(&stack).then_some(()));
    publish(&mut stack.router(), "trade", "(`M;1f;3)");
    drop(frozen);
    assert_eq!(stack.query("exec size from trade"), q("til 4"));
    stack.router().query(".u.endofday[]").unwrap();
    assert_eq!(stack.query("exec size from trade where date=2024.01.02,sym=`M"), q("til 4"));
}
