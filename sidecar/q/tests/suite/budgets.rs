//! Whatever a request does, it ends in an error rather than taking the process with it.

use std::time::Duration;

use tickstack_kdb::{Value, ipc};
use tickstack_q::budget::MAX_NESTING;
use tickstack_q::{Cancel, Host, Limits, NoHost, Session};

use crate::console::{Console, on_big_stack};

fn all_fail_with(word: &str, limits: Limits, queries: &[&str]) {
    for query in queries {
        let printed = on_big_stack(|| Console { limits, ..Console::default() }.enter(query));
        assert_eq!(printed, format!("'{word}"), "{query:.80}");
    }
}

#[test]
fn endless_work_stops_and_no_trap_can_catch_that() {
    let endless = [
        "while[1;]",
        "do[0W;1]",
        "(not/)42",
        "0W{x}/1",
        "{1b}{x}/1",
        "while[1;@[{while[1;]};0;0]]",
        "f:{@[f;x;f]};f 0",
        "x:til 100000;while[1;sum x]",
        "system\"t:99999999999 1+1\"",
    ];
    all_fail_with("stop", Limits { time: Duration::from_millis(50), ..Limits::default() }, &endless);
}

#[test]
fn a_cancel_stops_a_request_that_is_running() {
    struct CancelsWhenCalled(Cancel);
    impl Host for CancelsWhenCalled {
        fn print(&self, _: &[u8]) {
            self.0.cancel();
        }
    }
    let host = CancelsWhenCalled(Cancel::default());
    let error =
        Session::default().run(&Value::string("show 1;while[1;]"), &host, &Limits::default(), &host.0).unwrap_err();
    assert_eq!(error.to_string(), "stop: the query was cancelled");
}

#[test]
fn greedy_work_runs_out_of_memory() {
    let greedy = [
        "til 10000000000",
        "(0W-1)#0",
        "1000000 1000000#0",
        "where 0W 0W",
        "9999999999$\"a\"",
        "9999999999?1f",
        "-9999999999?0W",
        "x:til 10;while[1;x,:x]",
        "x:();while[1;x,:enlist til 10000]",
        "x:\"ab\";while[1;x:x sv(x;x;x)]",
        "x:til 3000;x cross x",
        "x:til 3000;x+/:x",
        "x:1;do[100;x:(x;x;::)]",
        "f:{x,y};do[100;f:{z}[f;f]]",
        "10000#enlist til 10000",
        "-8!10000#enlist til 10000",
        "distinct 100000#enlist til 100000",
        ".j.j 10000#enlist til 10000",
        "{(`$\"v\",string x)set til 10000}each til 10000",
        "x:`$100000#\"a\";string 1000#x",
        "x:100000#\"a\";y:{(`$x,string y;1)}[x]each til 1000;0",
    ];
    all_fail_with("wsfull", Limits { memory_bytes: 8 << 20, ..Limits::default() }, &greedy);
}

#[test]
fn a_result_is_measured_as_it_would_be_sent() {
    let large = ["til 200000", "([]a:1000#`$100000#\"a\")", "20#enlist til 10000"];
    all_fail_with("limit", Limits { result_bytes: 1 << 20, ..Limits::default() }, &large);
}

#[test]
fn freed_memory_can_be_used_again_but_variables_count_against_later_requests() {
    let mut console = Console { limits: Limits { memory_bytes: 10 << 20, ..Limits::default() }, ..Console::default() };
    assert_eq!(console.enter("do[20;sum til 500000];a:til 800000;count a"), "800000");
    assert_eq!(console.enter("count til 800000"), "'wsfull");
    assert_eq!(console.enter("a:0"), "");
    assert_eq!(console.enter("count til 800000"), "800000");
}

#[test]
fn runaway_recursion_fits_the_stated_stack() {
    let runaway = [
        "{.z.s x}0",
        "f:{1+f each x,1};f 1",
        "f:{f/[1;x]};f 1",
        "f:{@[x;0;{f enlist x}]};f 1 2",
        "f:{select f a from([]a:x)};f 1 2",
        "f:{select b:f a by a from([]a:x)};f 1 2",
        "s:\"value s\";value s",
        "t:(eval;`t);eval t",
        "a:`a;a[1]",
        "f:{.Q.fu[f]x};f 1 2",
    ];
    for query in runaway {
        let printed = on_big_stack(|| Console::default().enter(query));
        assert!(["'stack", "'limit"].contains(&&*printed), "{query}: {printed}");
    }
    assert_eq!(on_big_stack(|| Console::default().enter("{$[x;1+.z.s x-1;0]}500")), "500");
}

#[test]
fn deep_text_and_deep_values_are_refused() {
    let texts = [
        "(".repeat(100_000),
        "{".repeat(100_000),
        "1+".repeat(100_000),
        format!("x{}", "[0]".repeat(100_000)),
        format!("f{}", "'".repeat(100_000)),
    ];
    let values = [
        "100000 enlist/1",
        "x:1;do[100000;x:enlist x]",
        "f:+;do[100000;f:(f')]",
        "f:neg;do[100000;f:('[neg;f])]",
        "x:(1;`a);do[100000;x[0]:x]",
    ];
    all_fail_with("limit", Limits::default(), &texts.each_ref().map(String::as_str));
    all_fail_with("limit", Limits::default(), &values);
}

#[test]
fn the_deepest_value_can_be_sent_and_dropped_on_an_ordinary_stack() {
    let text = Value::string(format!("{} enlist/1", MAX_NESTING + 1));
    let value =
        on_big_stack(|| Session::default().run(&text, &NoHost, &Limits::default(), &Cancel::default())).unwrap();
    assert_eq!(value.extent().depth, MAX_NESTING);
    assert!(ipc::encode(&value).len() > MAX_NESTING);
}

#[test]
fn a_variable_outlives_the_error_that_interrupts_its_amendment() {
    let mut console = Console::default();
    assert_eq!(console.enter("x:(1;`a);do[1000;x[0]:x]"), "'limit");
    assert_eq!(console.enter("x 1"), "`a");
    console.enter("y:til 100000");
    console.limits.time = Duration::from_millis(20);
    assert_eq!(console.enter("while[1;y[1]+:0]"), "'stop");
    console.limits = Limits::default();
    assert_eq!(console.enter("count y"), "100000");
}
