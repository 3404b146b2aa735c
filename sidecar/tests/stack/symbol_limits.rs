//! How many symbols a column takes, and how long one may be.

use tickstack_kdb::ipc::Client;

use crate::harness::*;
use crate::operating::{get, metric};
use crate::shard_folder::close;

const ORDERS: &str = "    - name: orders
      columns:
        - {name: time, type: timestamp}
        - {name: sym, type: symbol}
        - {name: id, type: symbol}
        - {name: tags, type: symbols, optional: true}
";

fn manifest(limit: usize) -> String {
    format!("{MANIFEST}{ORDERS}  limits: {{distinctSymbols: {limit}}}\n")
}

/// Orders with these ids, given as q for a list of numbers.
fn orders(numbers: &str) -> String {
    format!("{{(count[x]#`A`Z;`$\"order-\",/:string x)}}(),{numbers}")
}

fn refusal(router: &mut Client, data: &str) -> String {
    signal(router.call(&q(&format!("(`.u.upd;`orders;{data})"))))
}

#[test]
fn ids_in_a_symbol_column_are_refused_while_known_symbols_flow() {
    let stack = Stack::start(&manifest(100));
    let mut router = stack.router();
    assert_eq!(
        refusal(&mut router, &orders("1000+til 101")),
        "limit: table orders, column id: `order-1100 would make more than 100 distinct symbols on one date. Put values \
         that seldom repeat, such as order ids, in a string or guid column; or raise spec.limits.distinctSymbols"
    );
    // The refused batch has used none of the limit.
    publish(&mut router, "orders", &orders("til 100"));
    assert!(refusal(&mut router, &orders("5 100")).contains("`order-100 "));
    let produced = q(&format!("(`.ts.upd;`feed;1;`orders;{})", orders("100")));
    assert!(signal(router.call(&produced)).starts_with("limit: table orders, column id"));
    publish(&mut router, "orders", "(`new;`$\"order-7\";`a`b)");
    assert!(refusal(&mut router, "(`A;`$\"order-7\";`$string til 99)").contains("column tags: `98 "));

    publish(&mut router, "trade", "(`$1024#\"x\";1f;1)");
    assert_eq!(
        refusal(&mut router, "(`$1025#\"x\";`$\"order-7\")"),
        "limit: table orders, column sym: a symbol of 1025 bytes is over the limit of 1024; put text in a string column"
    );
    assert_eq!(metric(&stack, "router-0", r#"tickstack_rejected_batches_total{reason="symbols"}"#), 5);
    assert_eq!(stack.query("count orders"), q("101"));

    // A new date starts a new count, and the last one's symbols pass even at the limit.
    close(&stack, "2024.01.02");
    publish(&mut router, "orders", &orders("200+til 100"));
    publish(&mut router, "orders", &orders("7"));
    assert!(refusal(&mut router, &orders("300")).starts_with("limit"));
    stack.apply(&manifest(200));
    eventually(|| router.call(&q(&format!("(`.u.upd;`orders;{})", orders("300")))).ok());
}

#[test]
fn a_restarted_router_learns_what_the_column_already_holds() {
    let stack = Stack::start(&manifest(100));
    publish(&mut stack.router(), "orders", &orders("til 100"));
    stack.kill("router-0");
    let mut router = stack.router();
    publish(&mut router, "orders", &orders("100+til 7"));
    let learned = r#"tickstack_distinct_symbols{column="id",table="orders"} 107"#;
    eventually(|| get(&stack, "router-0", "/metrics")?.contains(learned).then_some(()));
    assert!(refusal(&mut router, &orders("107")).starts_with("limit: table orders, column id"));
    publish(&mut router, "orders", &orders("til 107"));
}
