use crate::harness::*;

#[test]
fn subscribers_get_one_end_of_day_between_the_dates() {
    let stack = Stack::start_at(
        &format!("{MANIFEST}  endOfDay: {{time: '17:00', days: [mon, fri]}}\n"),
        "2024-01-05T16:59:48Z",
    );
    let (mut feed, mut subscriber) = (stack.router(), stack.router());
    subscriber.query(".u.sub[`trade;`]").unwrap();
    let mut sent = 0;
    let mut send = || {
        publish(&mut feed, "trade", &format!("(`Z`A;1 1f;2#{sent})"));
        sent += 1;
        feed.query(".u.d").unwrap()
    };
    eventually(|| (send() == q("2024.01.08")).then_some(()));
    send();

    let counts = longs(&stack.query("value exec count i by date from trade"));
    assert_eq!(receive_sizes(&mut subscriber, counts[0] as usize).len() as i64, counts[0]);
    assert_eq!(subscriber.receive().unwrap(), q("(`.u.end;2024.01.05)"));
    assert_eq!(receive_sizes(&mut subscriber, counts[1] as usize).len() as i64, counts[1]);
    assert_eq!(counts.iter().sum::<i64>(), 2 * sent);
}

#[test]
fn rows_outlive_restarts_new_dates_new_columns_and_a_clock_set_back() {
    let mut stack = Stack::start(MANIFEST);
    let mut router = stack.router();
    router.call(&q("(`.ts.upd;`feed;7;`trade;(`Z`B`A`B;4#1f;1 2 3 4))")).unwrap();

    let size = "        - {name: size, type: long}\n";
    stack.stop();
    stack.edit(&MANIFEST.replace(size, &format!("{size}        - {{name: venue, type: symbol, optional: true}}\n")));
    stack.restart_at("2024-01-04T12:00:00Z");
    let mut router = stack.router();
    router.call(&q("(`.ts.upd;`feed;7;`trade;(`Z`B`A`B;4#1f;1 2 3 4))")).unwrap();
    publish(&mut router, "trade", "(`Z`A;1 1f;5 6;`X`Y)");

    stack.restart_at("2024-01-01T12:00:00Z");
    publish(&mut stack.router(), "trade", "(`M;1f;7)");
    let expected = "([]date:2024.01.02+0 0 0 0 2 2 2;size:3 2 4 1 5 6 7;venue:````,`X`Y`)";
    assert_eq!(stack.query("select date,size,venue from trade"), q(expected));
    assert_eq!(stack.query("(date;.u.d)"), q("(2024.01.02 2024.01.04;2024.01.04)"));
}
