//! The operator's controls, through a gateway that is not always the one concerned.

use std::io::Write;
use std::process::Command;

use tickstack_kdb::ipc::{Client, MessageKind, encode, put_message};

use crate::harness::*;

const FOR_EVER: &str = "while[1b;1]";

fn start() -> Stack {
    let user = |name, rest| format!("      - {{name: {name}, passwordSecretRef: {{name: pw, key: pw}}, {rest}}}\n");
    let users = [
        user("root", "permissions: [admin]"),
        user("ann", "permissions: [publish, subscribe, query]"),
        user("bob", "permissions: [query], tables: [news]"),
    ];
    let secret = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: pw}\nstringData: {pw: hush}\n";
    let roles = "  roles: {gateway: {replicas: 2}, chained: {replicas: 1}}\n";
    Stack::start(&format!("{}{roles}  credentials:\n    users:\n{}{secret}", one_shard(), users.concat()))
}

fn log_in(stack: &Stack, process: &str, user: &str) -> Client {
    stack.log_in(process, user, "hush").unwrap()
}

/// Whether it succeeded, and all that it wrote.
fn tickstack(stack: &Stack, user: &str, words: &str) -> (bool, String) {
    let to = format!("127.0.0.1:{}:{user}:hush", stack.field("gateway-0", "port"));
    let output = Command::new(env!("CARGO_BIN_EXE_tickstack")).args(words.split(' ')).args(["--to", &to]).output();
    let output = output.unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn begin(client: &mut Client, text: &str) {
    client.send_encoded(MessageKind::Sync, &encode(&tickstack_kdb::Value::string(text))).unwrap();
}

fn first_long(client: &mut Client, text: &str) -> i64 {
    eventually(|| longs(&client.query(text).unwrap()).first().copied())
}

fn wait_for_log(stack: &Stack, process: &str, text: &str) {
    eventually(|| stack.log().lines().any(|line| line.starts_with(process) && line.contains(text)).then_some(()));
}

#[test]
fn a_query_on_any_gateway_is_listed_and_cancelled_and_only_an_admin_has_the_other_controls() {
    let stack = start();
    let (mut root, mut bob) = (log_in(&stack, "gateway-0", "root"), log_in(&stack, "gateway-0", "bob"));
    let mut ann = log_in(&stack, "gateway-1", "ann");
    ann.query("kept:42").unwrap();
    begin(&mut ann, FOR_EVER);
    let id = first_long(&mut root, "exec id from .ts.queries where query like \"while*\"");
    assert_eq!(
        root.query("exec process,user from .ts.queries").unwrap(),
        q("`process`user!enlist each`$(\"gateway-1\";\"ann\")")
    );
    assert!(tickstack(&stack, "root", "admin queries").1.contains(FOR_EVER));
    assert_eq!(bob.query("count .ts.queries").unwrap(), q("0"));
    let (is_done, said) = tickstack(&stack, "bob", &format!("admin cancel {id}"));
    assert!(!is_done && said.contains("needs the admin permission"), "{said}");

    assert!(tickstack(&stack, "root", &format!("admin cancel {id}")).0);
    assert!(signal(ann.response()).starts_with("stop"));
    assert_eq!(ann.query("kept").unwrap(), q("42"));
    wait_for_log(&stack, "gateway-1", &format!("user \"root\" at 127.0.0.1 cancelled query {id} of user \"ann\""));

    for words in ["clients", "disconnect router-0 4", "retry", "log-level", "log-level debug"] {
        let (is_done, said) = tickstack(&stack, "ann", &format!("admin {words}"));
        assert!(!is_done && said.contains("access: user ann lacks the admin permission, which is needed to"), "{said}");
    }
    wait_for_log(&stack, "gateway-0", "user \"ann\" at 127.0.0.1 was refused leave to disconnect a client");
    for (call, reason) in [
        (".ts.disconnect[`nosuch;4]", "domain: there is no process \"nosuch\"; the processes are "),
        (".ts.disconnect[\"router-0\";`a]", "type: "),
        (".ts.logLevel[`;`loud]", "domain: the log levels are error, warn"),
        (".ts.retry 7", "domain: there is no shard 7"),
    ] {
        assert!(signal(root.query(call)).starts_with(reason), "{call}");
    }
    assert!(stack.log_in("rdb-0-0", "tickstack/delegate", "hush").is_err());

    // Levels apply to a process, a role or all, and hide no record of who did what.
    let levels = "exec level from .ts.logLevels where process in`$(\"gateway-0\";\"gateway-1\";\"rdb-0-0\")";
    assert!(tickstack(&stack, "root", "admin log-level error").0);
    assert!(tickstack(&stack, "root", "admin log-level warn --process gateway").0);
    assert!(tickstack(&stack, "root", "admin log-level debug --process gateway-1").0);
    assert_eq!(root.query(format!("asc[{levels}]~`debug`error`warn")).unwrap(), q("1b"));
    wait_for_log(&stack, "gateway-0", "user \"root\" at 127.0.0.1 set the log level to warn");
    for (client, name) in [(&mut root, "unlogged"), (&mut ann, "logged")] {
        client.send(&tickstack_kdb::Value::string(name)).unwrap();
        client.query("").unwrap();
    }
    wait_for_log(&stack, "gateway-1", "and failed with logged");
    assert!(!stack.log().contains("unlogged"));

    let _frozen = stack.freeze("rdb-0-0");
    let (is_done, said) = tickstack(&stack, "root", "admin log-level default");
    assert!(!is_done && said.contains("no answer came from rdb-0-0:") && said.contains(" info"), "{said}");
}

#[test]
fn a_disconnected_feed_loses_no_row_that_was_read_and_other_clients_go_at_once() {
    let stack = start();
    let (mut root, mut feed) = (log_in(&stack, "gateway-0", "root"), log_in(&stack, "router-0", "ann"));
    let mut subscriber = log_in(&stack, "chained-0", "ann");
    subscriber.query(".u.sub[`news;`]").unwrap();
    let mut analyst = log_in(&stack, "gateway-1", "ann");
    analyst.send(&tickstack_kdb::Value::string(FOR_EVER)).unwrap();
    first_long(&mut root, "exec id from .ts.queries");
    let listed =
        root.query("asc[exec process from .ts.clients where user=`ann]~`$(\"chained-0\";\"gateway-1\";\"router-0\")");
    assert_eq!(listed.unwrap(), q("1b"));

    // With the tickerplant frozen, the sync call waits, and the rows behind it are read but not yet taken.
    publish(&mut feed, "trade", "(`A;1f;0)");
    let (frozen, mut frames) = (stack.freeze("tickerplant-0"), Vec::new());
    put_message(&mut frames, MessageKind::Async, &q("(`.u.upd;`trade;(`A;1f;1))")).unwrap();
    put_message(&mut frames, MessageKind::Sync, &q("\"1+1\"")).unwrap();
    put_message(&mut frames, MessageKind::Async, &q("(`.u.upd;`trade;(`A;1f;2))")).unwrap();
    feed.socket().write_all(&frames).unwrap();
    let mut router = log_in(&stack, "router-0", "root");
    first_long(&mut router, "exec w from .clients.clients where u=`ann,hits=3");
    for process in ["router-0", "chained-0", "gateway-1"] {
        let own = if process == "router-0" { &mut router } else { &mut log_in(&stack, process, "root") };
        let handle = first_long(own, "exec w from .clients.clients where u=`ann");
        assert!(tickstack(&stack, "root", &format!("admin disconnect {process} {handle}")).0);
        wait_for_log(&stack, process, &format!("disconnected handle {handle}, of user \"ann\" at 127.0.0.1"));
    }
    drop(frozen);

    assert_eq!(feed.response().unwrap(), q("2"));
    assert!([feed, subscriber, analyst].iter_mut().all(|client| client.receive().is_err()));
    eventually(|| (root.query("exec size from trade").unwrap() == q("0 1 2")).then_some(()));
    eventually(|| (root.query("count .ts.queries").unwrap() == q("0")).then_some(()));
    let (is_done, said) = tickstack(&stack, "root", "admin disconnect router-0 9999");
    assert!(!is_done && said.contains("router-0 has no client 9999"), "{said}");
}

#[test]
fn an_attached_connection_reaches_one_process_with_the_users_own_rights() {
    let stack = start();
    publish(&mut log_in(&stack, "router-0", "ann"), "trade", "(`A;1f;1)");
    let attached = |user: &str, process: &str| {
        let mut client = log_in(&stack, "gateway-0", user);
        client.query(format!(".ts.attach\"{process}\"")).unwrap();
        client
    };
    for process in stack.processes() {
        let name = process["name"].as_str().unwrap();
        let mut client = attached("ann", name);
        assert_eq!(client.query("(.z.u;.z.i)").unwrap(), q(&format!("(`ann;{}i)", process["pid"])), "{name}");
    }
    eventually(|| (attached("ann", "rdb-0-0").query("count trade").unwrap() == q("1")).then_some(()));
    let mut bob = attached("bob", "rdb-0-0");
    assert_eq!(signal(bob.query("count trade")), "access: user bob may not use the table trade");
    assert_eq!(signal(bob.query(".gc.run[]")), "access: user bob lacks the admin permission");
    assert!(signal(attached("bob", "router-0").query(".u.upd[`news;(`A;\"x\")]")).starts_with("access: "));
    wait_for_log(&stack, "gateway-0", "user \"bob\" at 127.0.0.1 attached to rdb-0-0");
}

#[test]
fn a_retry_tries_the_failed_step_now_and_says_how_it_went() {
    let stack = Stack::start(&one_shard());
    assert!(tickstack(&stack, "root", "admin retry").1.contains("nothing to retry"));
    publish(&mut stack.router(), "trade", "(`A;1f;1)");
    let obstacle = stack.path("data/shard-0/hdb/2024.01.02");
    std::fs::create_dir_all(&obstacle).unwrap();
    std::fs::write(obstacle.join("notes"), "mine").unwrap();
    stack.router().query(".u.endofday[]").unwrap();
    wait_for_log(&stack, "wdb-0", "will be tried again");
    let said = eventually(|| Some(tickstack(&stack, "root", "admin retry --shard 0")).filter(|it| !it.0)).1;
    assert!(said.contains("it failed again") && said.contains("end of day 2024.01.02"), "{said}");

    std::fs::remove_dir_all(&obstacle).unwrap();
    let (is_done, said) = tickstack(&stack, "root", "admin retry");
    assert!(is_done && !(said.contains("succeeded") && said.contains("tried again")), "{said}");
    eventually(|| obstacle.join("trade/size").exists().then_some(()));
    wait_for_log(&stack, "wdb-0", "user \"root\" at 127.0.0.1 asked for a retry of end of day");
}

#[test]
fn the_debug_level_logs_connections_requests_flushes_and_cuts_without_passwords() {
    let stack = start();
    assert!(tickstack(&stack, "root", "admin log-level debug").0);
    let mut ann = log_in(&stack, "gateway-1", "ann");
    let handle = ann.query(".z.w").unwrap().as_atom().unwrap().as_integer().unwrap();
    signal(ann.query("'`hush"));
    drop(ann);
    wait_for_log(&stack, "gateway-1", &format!("user ann at 127.0.0.1 opened handle {handle}"));
    wait_for_log(&stack, "gateway-1", "and succeeded: .z.w");
    wait_for_log(&stack, "gateway-1", "and failed with ***");
    wait_for_log(&stack, "gateway-1", &format!("handle {handle} is closed"));
    log_in(&stack, "router-0", "root").query(".u.endofday[]").unwrap();
    wait_for_log(&stack, "wdb-0", "written down the rows before message 0 of 2024.01.03");
    wait_for_log(&stack, "rdb-0-0", "the idb has the rows before message 0 of 2024.01.03");
    assert!(!stack.log().contains("hush"));
}
