//! Other programs' databases, served where they lie.

#[path = "../../query/tests/suite/files.rs"]
mod files;

use std::fs;
use std::path::PathBuf;

use tickstack_kdb::Attribute;
use tickstack_kdb::file::{Compression, OBJECT};
use tickstack_kdb::ipc::encode;

use crate::harness::*;
use crate::shard_folder::*;

/// Databases to mount, each in a folder of its name.
struct Databases(tempfile::TempDir);

impl Databases {
    fn new() -> Databases {
        Databases(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Saves a table, written in q, in a folder whose symbols are those of `database`.
    fn splay(&self, database: &str, folder: &str, rows: &str) {
        let (root, rows) = (self.path(database), q(rows));
        files::splay(&root, &root.join(folder), rows.as_table().unwrap(), Attribute::Parted, Compression::None);
    }

    fn trades(&self, database: &str, date: &str, sizes: &str) {
        let rows = format!("([]time:{date}D10;sym:`A`Z;price:1f;size:{sizes})");
        self.splay(database, &format!("{date}/trade"), &rows);
    }

    fn set(&self, file: &str, value: &str) {
        fs::write(self.path(file), [OBJECT, &encode(&q(value))].concat()).unwrap();
    }

    fn manifest(&self, names: &[&str]) -> String {
        let mounts = names.iter().map(|name| format!("{{name: {name}, path: {:?}}}", self.path(name)));
        format!("{MANIFEST}  history: [{}]\n", Vec::from_iter(mounts).join(", "))
    }
}

fn gateway(stack: &Stack) -> String {
    format!("127.0.0.1:{}", stack.field("gateway-0", "port"))
}

#[track_caller]
fn check(stack: &Stack, cases: &[(&str, &str)]) {
    for (query, expected) in cases {
        let (found, expected) = (stack.query(query), q(expected));
        assert!(found == expected, "{query} gave {}", tickstack_q::display::line(&found));
    }
}

fn wait_for(stack: &Stack, query: &str, expected: &str) {
    let (mut gateway, expected) = (stack.connect("gateway-0"), q(expected));
    eventually(|| (gateway.query(query).ok()? == expected).then_some(()));
}

const FSP_TABLES: &str = "
apiVersion: tickstack.io/v1alpha1
kind: TickStack
metadata: {name: test}
spec:
  shards: 2
  tables:
    - name: trade
      columns: [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: price, type: float},
        {name: size, type: int}, {name: stop, type: boolean}, {name: cond, type: char}, {name: ex, type: char}]
    - name: quote
      columns: [{name: time, type: timestamp}, {name: sym, type: symbol}, {name: bid, type: float},
        {name: ask, type: float}, {name: bsize, type: long}, {name: asize, type: long}, {name: mode, type: char},
        {name: ex, type: char}]
";

#[test]
fn databases_that_kdb_saved_answer_as_their_files_do_and_one_join_spans_them_and_today() {
    let Some(samples) = samples().map(|folder| folder.join("hdb")) else { return };
    let [fsp, crypto, root, segment] = ["fsp", "crypto", "segmented/hdb2", "segmented/par1"].map(|it| samples.join(it));
    let listed = fs::read_to_string(root.join("par.txt")).unwrap();
    let stack = Stack::start(&format!(
        "{FSP_TABLES}  history:
    - {{name: fsp, path: {fsp:?}}}
    - {{name: crypto, path: {crypto:?}}}
    - {{name: segmented, path: {root:?}, segments: [{{listedAs: {listed:?}, path: {segment:?}}}]}}\n"
    ));
    check(&stack, &[("(count trade;count quote;count trade_iex)", "196519 344455 0"), ("tab1", "([]c:1 2 3)")]);
    let cases = [
        (&fsp, "raze string md5 \"c\"$-8!{`#x}each flip select from trade"),
        (&fsp, "select n:count i,sum size,vwap:\"j\"$1e6*size wavg price,last time by date,sym from trade"),
        (&fsp, "select first bid,max ask,med bsize by sym,30 xbar time.minute from quote where sym in `IBM`AIG"),
        (&fsp, "select from quote where date=2015.01.07,sym=`GOOG,time within 2015.01.07D09:00 2015.01.07D09:05"),
        (&fsp, "select[-5] from trade where ex=\"N\""),
        (&fsp, "select from trade where size=(max;size) fby sym,stop"),
        (&fsp, "aj[`sym`time;select sym,time,price from trade where size>98;select sym,time,bid from quote]"),
        (&fsp, "select c,t from meta quote_iex"),
        (&crypto, "select[-20] time,sym,bid,askSize from finex"),
        (&segment, "select from tab3"),
    ];
    for (database, query) in cases {
        let saved = run(&["query", "-o", "json", "--open", database.to_str().unwrap(), query]);
        assert_eq!(run(&["query", "-o", "json", "--to", &gateway(&stack), query]), saved, "{query}");
    }

    let mut router = stack.router();
    publish(&mut router, "quote", "(2024.01.02D10;`IBM;150f;151f;1;1;\"A\";\"N\")");
    publish(&mut router, "trade", "(2024.01.02D09 2024.01.02D11;`IBM`IBM;1 2f;1 2i;00b;\"AA\";\"NN\")");
    let last_bid = "exec last bid from quote where sym=`IBM";
    let last_saved = run(&["query", "-o", "json", "--open", fsp.to_str().unwrap(), last_bid]);
    let today = "select sym,time from trade where date=.u.d";
    let joined = format!("select date,bid from aj[`sym`time;{today};select date,sym,time,bid from quote]");
    check(&stack, &[(&joined, &format!("([]date:2015.01.07 2024.01.02;bid:({};150f))", last_saved.trim()))]);
}

#[test]
fn every_kind_of_table_is_served_to_those_who_may_read_it_and_can_be_exported() {
    let databases = Databases::new();
    databases.splay("old", "a/2023.12.01/trade", "([]size:1 2i;sym:`Z`A;time:0D10)");
    databases.splay("old", "b/2023.12.01/trade", "([]time:enlist 0D11;sym:`M;price:1.5e;size:3h;venue:`X)");
    databases.splay("old", "a/2023.12.01/rates", "([]tenor:1 2 3;rate:.1 .2 .3)");
    databases.splay("old", "b/2023.12.04/rates", "([]tenor:1 2;rate:.4 .5;source:(\"ab\";\"cd\"))");
    databases.splay("old", "venues", "([]venue:`X`Y;name:(\"ex\";\"why\");fee:1 2)");
    databases.set("old/sectors", "([sym:`A`Z]sector:`oil`gas)");
    databases.set("old/holidays", "([]date:2023.12.25 2024.01.01;name:`christmas`newyear)");
    fs::write(databases.path("old/par.txt"), "a\r\n/gone/b\r\n").unwrap();
    fs::write(databases.path("old/notes"), "not a table").unwrap();
    let moved = format!("\", segments: [{{listedAs: /gone/b, path: {:?}}}]}}]", databases.path("old/b"));
    let manifest = databases.manifest(&["old"]).replace("\"}]", &moved);
    let stack = Stack::start(&manifest);
    publish(&mut stack.router(), "trade", "(2024.01.02D10;`A;2f;4)");

    let rates =
        "([]date:2023.12.01+0 0 0 3 3;tenor:1 2 3 1 2;rate:.1 .2 .3 .4 .5;source:(\"\";\"\";\"\";\"ab\";\"cd\"))";
    let trades = "([]time:2023.12.01D10 2023.12.01D10 2023.12.01D11;sym:`Z`A`M;price:0n 0n 1.5;size:1 2 3)";
    let cases = [
        ("tables[]", "`holidays`news`rates`sectors`trade`venues"),
        (".Q.pt", "`news`rates`trade"),
        ("exec name!kind from .ts.tables`mounted", "`holidays`rates`sectors`venues!`root`dated`root`root"),
        ("date", "2023.12.01 2023.12.04 2024.01.02"),
        ("select time,sym,price,size from trade where date<.u.d", trades),
        ("select from rates", rates),
        ("select last rate by tenor from rates where rate>.1", "([tenor:1 2 3]rate:.4 .5 .3)"),
        ("exec sector from (select from trade) lj sectors", "`gas`oil``oil"),
        ("sectors[`Z]", "(enlist`sector)!enlist`gas"),
        ("exec name from venues where fee>1", "enlist\"why\""),
        ("exec name from holidays where date>2023.12.31", "enlist`newyear"),
        ("count each(rates;venues;sectors)", "5 2 2"),
        ("(cols .ts.schema`rates;keys .ts.schema`sectors)", "(`tenor`rate`source;enlist`sym)"),
        (".ts.page[`rates;2023.12.01;::;0;1]", "(([]tenor:enlist 2;rate:.2;source:enlist\"\");1)"),
        ("select table,column from .ts.history", "([]table:enlist`trade;column:`venue)"),
    ];
    check(&stack, &cases);
    assert_eq!(stack.today().query("(tables[];exec size from trade)").unwrap(), q("(`news`trade;enlist 4)"));
    assert!(signal(stack.connect("gateway-0").query("`venues insert(`Z;\"z\";3)")).starts_with("noupdate"));

    let copy = databases.path("copy");
    run(&["export", "--to", &gateway(&stack), copy.to_str().unwrap()]);
    for query in ["select from trade where date<2024.01.02", "select from rates", "venues", "sectors", "holidays"] {
        let exported = run(&["query", "-o", "json", "--open", copy.to_str().unwrap(), query]);
        assert_eq!(exported, run(&["query", "-o", "json", "--to", &gateway(&stack), query]), "{query}");
    }

    stack.apply(&format!(
        "{manifest}  credentials:
    users: [{{name: desk, passwordSecretRef: {{name: secret, key: desk}}, permissions: [query], tables: [rates]}}]
---\n{{apiVersion: v1, kind: Secret, metadata: {{name: secret}}, stringData: {{desk: pw}}}}\n"
    ));
    let mut desk = stack.log_in("gateway-0", "desk", "pw").unwrap();
    assert_eq!(desk.query("(tables[];count rates;count .ts.history)").unwrap(), q("(enlist`rates;5;0)"));
    for query in ["trade", "count venues", "sectors`A", ".ts.schema`holidays", ".ts.page[`trade;2023.12.01;::;0N;1]"] {
        assert!(signal(desk.query(query)).starts_with("access: "), "{query}");
    }
}

#[test]
fn a_date_that_is_held_twice_counts_once_and_is_reported() {
    const SIZES: &str = "exec size from trade";
    const LEFT_OUT: &str = "select mount,date,rows,reason from .ts.history";
    let databases = Databases::new();
    databases.trades("old", "2024.01.01", "1 2");
    databases.trades("old", "2024.01.02", "90 91");
    databases.trades("older", "2023.12.31", "-1 0");
    databases.trades("older", "2024.01.01", "92 93");
    let stack = Stack::start(&databases.manifest(&["old", "older"]));
    publish(&mut stack.router(), "trade", "(`Z;1f;3)");
    let left_out = |reason| {
        format!(
            "([]mount:`old`older;date:2024.01.02 2024.01.01;rows:2;reason:({reason:?};\"history old holds this date\"))"
        )
    };
    check(&stack, &[(SIZES, "-1 0 1 2 3"), (LEFT_OUT, &left_out("the stack has not closed this date"))]);

    // One shard's row hides the whole mounted date, even from a query that wants none of that shard's.
    close_and_merge(&stack, "2024.01.02");
    check(&stack, &[(SIZES, "-1 0 1 2 3"), (LEFT_OUT, &left_out("the shards hold this date"))]);
    check(&stack, &[("count trade", "5"), ("exec size from trade where sym=`A", "-1 1"), ("-2#trade`size", "2 3")]);
    let note = "2024.01.02 of trade in history old is left out: the shards hold this date";
    wait_for_status(&stack, "gateway-0", &format!("health=`ready,detail like \"{note}; see .ts.history for 1 more\""));
    assert!(stack.log().contains(note));

    // A date on which the stack had no rows hides nothing.
    close_and_merge(&stack, "2024.01.03");
    databases.trades("old", "2024.01.03", "4 5");
    wait_for(&stack, SIZES, "-1 0 1 2 3 4 5");

    stack.query(".ts.save[2024.01.01;`trade;select from trade where date=2024.01.01,size<>1]");
    check(&stack, &[(SIZES, "-1 0 2 3 4 5")]);
    stack.query(".ts.save[2023.12.31;`trade;select from trade where date=2023.12.31,size>0]");
    check(&stack, &[(SIZES, "2 3 4 5"), ("count trade", "4"), ("count .ts.history", "4")]);
    stack.query(".ts.undo[]");
    check(&stack, &[(SIZES, "-1 0 2 3 4 5")]);

    stack.apply(MANIFEST);
    check(&stack, &[(SIZES, "2 3"), ("count .ts.history", "0")]);
}

#[test]
fn what_cannot_be_read_fails_only_the_queries_that_need_it_until_it_is_mended() {
    let databases = Databases::new();
    let stack = Stack::start(&databases.manifest(&["old"]));
    publish(&mut stack.router(), "trade", "(`Z;1f;5)");
    let before = pids(&stack);
    let fails = |query: &str, cause: &str| {
        let detail = eventually(|| stack.connect("gateway-0").query(query).err()).to_string();
        assert!(detail.contains("unreadable: history old: ") && detail.contains(cause), "{detail}");
        wait_for_status(&stack, "hdb-0-0", &format!("health=`degraded,detail like \"*{cause}*\""));
        check(&stack, &[("exec size from trade where date=.u.d", "enlist 5")]);
        assert_eq!(stack.today().query("count trade").unwrap(), q("1"));
    };
    let mended = || {
        wait_for(&stack, "exec size from trade", "1 2 3 4 5");
        wait_for_status(&stack, "hdb-0-0", "health=`ready");
    };
    fails("count trade", "No such file");

    databases.trades("new", "2023.12.01", "1 2");
    databases.trades("new", "2023.12.04", "3 4");
    databases.set("new/venues", "([]venue:`X`Y)");
    fs::rename(databases.path("new"), databases.path("old")).unwrap();
    mended();

    databases.trades("old", "2023.12.01", "1.5 2");
    fails("select from trade", "its type is float, which cannot be widened to long");
    check(&stack, &[("exec size from trade where date>2023.12.01", "3 4 5"), ("count exec price from trade", "5")]);
    databases.trades("old", "2023.12.01", "1 2");
    mended();

    // A volume that has gone leaves an empty folder.
    wait_for(&stack, "count venues", "2");
    fs::rename(databases.path("old"), databases.path("away")).unwrap();
    fs::create_dir(databases.path("old")).unwrap();
    wait_for_status(&stack, "hdb-0-0", "detail like \"*holds no*\"");
    fails("venues", "holds no kdb+ tables");
    fails("count trade", "holds no kdb+ tables");
    fs::rename(databases.path("away"), databases.path("old")).unwrap();
    mended();
    assert_eq!(pids(&stack), before);
}

#[test]
fn a_table_that_only_old_dates_have_is_served_and_a_lost_mount_stops_no_backup() {
    let databases = Databases::new();
    databases.splay("old", "2023.11.01/gone", "([]a:1 2)");
    databases.splay("old", "2023.11.02/gone", "([]a:3 4;b:`x`y)");
    (1..=20).for_each(|day| databases.trades("old", &format!("2023.12.{day:02}"), "1 2"));
    let stack = Stack::start(&databases.manifest(&["old"]));
    wait_for(&stack, "select a,b from gone", "([]a:1 2 3 4;b:```x`y)");

    stack.query(".ts.save[2023.12.29;`trade;([]time:1#0Np;sym:`A;price:1f;size:1)]");
    stack.apply(&databases.manifest(&["old", "mistyped"]));
    let place = stack.path("backups").display().to_string();
    run(&["backup", "--to", &gateway(&stack), &place]);
    assert!(run(&["backup", "--list", "-o", "json", &place]).contains("\"rows\":1,"));
}

#[test]
fn a_partial_answer_never_gives_a_mounted_date_that_a_missing_shard_has_replaced() {
    let databases = Databases::new();
    databases.trades("old", "2023.12.01", "1 2");
    let stack = Stack::start(&databases.manifest(&["old"]));
    publish(&mut stack.router(), "trade", "(`A;1f;5)");
    let partial = "a:.ts.partial\"exec size from trade\";(a`result;exec shard from a`missing)";
    wait_for(&stack, partial, "(1 2 5;0#0)");
    stack.query(".ts.save[2023.12.01;`trade;([]time:enlist 2023.12.01D10;sym:`Z;price:1f;size:3)]");
    let _frozen = stack.freeze("hdb-1-0");
    wait_for(&stack, partial, "(enlist 5;0 1)");
}
