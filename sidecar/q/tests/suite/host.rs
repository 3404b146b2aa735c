//! Requests as clients send them, against a host with variables, functions and a stored table.

use std::cell::{Cell, RefCell};

use tickstack_kdb::{Atom, Function, Kind, Lambda, Symbol, Table, Value, ipc};
use tickstack_q::{Cancel, Error, Evaluator, Host, Limits, NoHost, Query, Session, builtin, display};

#[derive(Default)]
struct Plant {
    fetches: Cell<usize>,
    queries: RefCell<Vec<Query>>,
    commands: RefCell<Vec<Value>>,
}

fn trades() -> Table {
    let dates = Value::vector(Kind::Date, vec![0i32, 0, 1]);
    Table::from_columns([
        ("date", dates),
        ("sym", Value::symbols(["a", "b", "a"])),
        ("size", Value::vector(Kind::Long, vec![1i64, 2, 3])),
    ])
    .unwrap()
}

impl Host for Plant {
    fn variable(&self, name: &[u8]) -> Option<Result<Value, Error>> {
        Some(Ok(match name {
            b".u" => {
                Value::dict(Value::symbols(["i", "L"]), Value::list([Value::long(7), Value::symbol(":log")])).unwrap()
            }
            b".u.t" => Value::symbols(["quote", "trade"]),
            b"date" => Value::vector(Kind::Date, vec![0i32, 1, 2]),
            _ => return None,
        }))
    }

    fn rank(&self, name: &[u8]) -> Option<usize> {
        match name {
            b".u.sub" => Some(2),
            b"system" => Some(1),
            _ => None,
        }
    }

    fn call(&self, name: &[u8], args: &[Value]) -> Result<Value, Error> {
        if name == b"system" {
            self.commands.borrow_mut().push(args[0].clone());
        }
        Ok(Value::from_items(args.to_vec()))
    }

    fn tables(&self) -> Vec<Symbol> {
        vec![Symbol::new("trade")]
    }

    fn schema(&self, name: &[u8]) -> Option<Result<Table, Error>> {
        (name == b"trade").then(|| Ok(trades().slice(0..0)))
    }

    fn count(&self, _: &[u8]) -> Result<usize, Error> {
        Ok(trades().rows())
    }

    fn table(&self, _: &[u8]) -> Result<Table, Error> {
        self.fetches.set(self.fetches.get() + 1);
        Ok(trades())
    }

    fn select(&self, _: &[u8], query: &Query, evaluator: &mut Evaluator) -> Result<Value, Error> {
        self.queries.borrow_mut().push(query.clone());
        evaluator.select(&trades().into(), query)
    }
}

fn run(host: &dyn Host, request: &Value) -> Result<Value, Error> {
    Session::default().run(request, host, &Limits::default(), &Cancel::default())
}

fn answer(host: &dyn Host, request: &Value) -> String {
    run(host, request).map_or_else(|error| format!("'{error}"), |value| display::line(&value))
}

fn ask(host: &dyn Host, text: &str) -> String {
    answer(host, &Value::string(text))
}

/// A lambda as it comes off the wire: only its text.
fn sent(context: &str, source: &str) -> Value {
    Value::Function(Function::Lambda(Lambda::new(Symbol::new(context), source.into()).into()))
}

#[test]
fn a_request_is_text_a_symbol_or_a_call() {
    let plant = Plant::default();
    let requests = [
        (Value::string(""), "::"),
        (Atom::Char(b'7').into(), "7"),
        (Value::string("a:1;a+1"), "2"),
        (Value::symbol(".u.t"), "`quote`trade"),
        (Value::symbols([".u.sub", "trade", ""]), "`trade`"),
        (Value::symbols(["nothing", "trade"]), "'nothing"),
        (Value::list([Value::string(".u.sub"), Value::symbol("trade"), Value::long(1)]), "(`trade;1)"),
        (Value::list([Value::string("{x+y}"), Value::long(1), Value::long(2)]), "3"),
        (Value::list([sent("", "{@[value;`tptype;`standard]}"), Value::symbol("")]), "`standard"),
        (Value::list([sent("", "{x}"), Value::symbol("unbound")]), "`unbound"),
        (Value::list([sent("", "1+1"), Value::NULL]), "'type: the text of a lambda must be one function in braces"),
    ];
    for (request, expected) in requests {
        assert_eq!(answer(&plant, &request), expected, "{request:?}");
    }
}

#[test]
fn subscribers_handshakes_run() {
    let plant = Plant::default();
    assert_eq!(ask(&plant, "(.u.sub[`;`];.u `i`L)"), "(``;(7;`:log))");
    assert_eq!(ask(&plant, "(.u.sub[`;`];$[`m in key`.u;(`.u `m)\"`.u `i`L\";`.u `i`L])"), "(``;(7;`:log))");
    assert_eq!(ask(&plant, ".u.sub[;`] each .u.t"), "(`quote`;`trade`)");
    assert_eq!(ask(&plant, "(.u.i;`trp in key .Q)"), "(7;1b)");
    ask(&plant, "\\l .");
    assert_eq!(*plant.commands.borrow(), [Value::string("l .")]);
    assert_eq!(ask(&NoHost, "\\l ."), "'access: \\l");
}

#[test]
fn describing_or_sampling_a_stored_table_fetches_none_of_it() {
    let plant = Plant::default();
    let cases = [
        ("count trade", "3"),
        ("{count value x}each tables[]", ",3"),
        ("count get`trade", "3"),
        ("(cols trade;cols`trade;keys trade)", "(`date`sym`size;`date`sym`size;`symbol$())"),
        ("(exec t from meta trade;exec t from meta`trade)", "(\"dsj\";\"dsj\")"),
        ("(tables[];tables`.;system\"a\";key`.)", "(,`trade;,`trade;,`trade;,`trade)"),
        ("(type trade;count 0#trade;.Q.qt trade;.Q.qp trade)", "(98h;0;1b;1b)"),
        ("((-1#trade)`size;(2 sublist trade)`size;(4#trade)`size;last[trade]`size)", "(,3;1 2;1 2 3 1;3)"),
        ("(.Q.pt;.Q.pv;.Q.pn)", "(,`trade;2000.01.01 2000.01.02 2000.01.03;(,`trade)!,2 1 0)"),
        ("{[t;s]exec sum size from t where sym=s}[`trade;`a]", "4"),
    ];
    for (query, expected) in cases {
        assert_eq!(ask(&plant, query), expected, "{query}");
        assert_eq!(plant.fetches.get(), 0, "{query}");
    }
    assert_eq!((ask(&plant, "trade`size"), plant.fetches.get()), ("1 2 3".into(), 1));
}

#[test]
fn the_host_gets_the_functional_form() {
    let plant = Plant::default();
    ask(&plant, "select[2] sum size by sym from trade where size>1,sym=`a");
    let query = plant.queries.borrow()[0].clone();
    let shown = [Value::list(query.constraints), query.by, query.columns, query.limit.unwrap()]
        .map(|part| display::line(&part));
    assert_eq!(shown, ["((>;`size;1);(=;`sym;,`a))", "(,`sym)!,`sym", "(,`size)!,(sum;`size)", "2"]);
}

#[test]
fn a_stored_table_cannot_be_changed_but_a_local_may_hide_it() {
    let plant = Plant::default();
    for query in [
        "trade:1",
        "trade,:1",
        "`trade set 1",
        "`trade insert 1",
        "`trade upsert 1",
        "`sym xasc`trade",
        "@[`trade;0;:;1]",
        "trade::1",
        "1!`trade",
    ] {
        assert_eq!(run(&plant, &Value::string(query)).unwrap_err().word(), "noupdate", "{query}");
    }
    assert_eq!(ask(&plant, "{trade:til x;count trade}5"), "5");
    assert_eq!(plant.fetches.get(), 0);
}

#[test]
fn every_built_in_function_survives_a_round_trip() {
    for name in builtin::names().into_iter().chain(["+", "<=", "<>", "0:"]) {
        let returned = ipc::decode(&ipc::encode(&builtin::function(name).unwrap())).unwrap();
        let synonyms = [("and", "&"), ("or", "|"), ("get", "value"), ("mmu", "$")];
        assert_eq!(
            builtin::name_of(&returned),
            Some(synonyms.iter().find(|pair| pair.0 == name).map_or(name, |pair| pair.1))
        );
    }
}

#[test]
fn keywords_that_arrive_as_k_run() {
    let numbers = Value::vector(Kind::Long, vec![3i64, 8, 11]);
    let floor_to = sent("q", "k){x*_y%x}");
    assert_eq!(answer(&NoHost, &Value::list([floor_to, Value::long(5), numbers.clone()])), "0 5 10");
    assert_eq!(answer(&NoHost, &Value::list([sent("q", "k){$[0>@x;,x;|x@!#x]}"), numbers])), "11 8 3");
}

#[test]
fn an_error_points_at_its_place_in_the_request() {
    let cases = [
        ("1+`a", "type", 1),
        ("a:1;a+missing", "missing", 6),
        ("f:{x+`a};1+f 2", "type", 4),
        ("til[3]+til 4", "length", 6),
        ("1+(2*3", "(", 2),
        ("1+2)", ")", 3),
        ("x:\"open", "\"", 2),
        ("2024.13.01", "2024.13.01", 0),
        ("select sum size from trade where prize>1", "prize", 33),
        ("1+value\"2+`a\"", "type", 2),
        ("1+0N xrank`a", "rank", 5),
        ("count:1", "assign", 5),
    ];
    for (text, word, position) in cases {
        let error = run(&Plant::default(), &Value::string(text)).unwrap_err();
        assert_eq!((error.word(), error.position()), (word, Some(position)), "{text}");
    }
}

#[test]
fn an_error_in_an_earlier_request_s_function_points_at_the_call() {
    let mut session = Session::default();
    let mut run = |text: &str| session.run(&Value::string(text), &NoHost, &Limits::default(), &Cancel::default());
    run("f:{                  x+`a}").unwrap();
    assert_eq!(run("1+f 2").unwrap_err().position(), Some(2));
}

#[test]
fn a_script_s_statements_start_at_the_margin() {
    let script = "\u{feff}/ totals\r\n\\d .lib\r\ntotal:{[x]\r\n  / inside\r\n  sum x\r\n }\r\n\
        /\r\nnot code\r\n\\\r\nn:total 1 2\r\n\\\r\nnor this";
    let mut session = Session::default();
    session.load(script.as_bytes(), &NoHost, &Limits::default(), &Cancel::default()).unwrap();
    assert_eq!(session.get(b".lib.n"), Some(&Value::long(3)));
    let error = session.load(b"a:1\nb:a+`x", &NoHost, &Limits::default(), &Cancel::default()).unwrap_err();
    assert_eq!((error.position(), session.get(b"a")), (Some(7), Some(&Value::long(1))));
}

#[test]
fn pasted_spaces_are_spaces_except_in_strings() {
    assert_eq!(ask(&NoHost, "(1\u{a0}2;\u{a0}count\"\u{a0}\")"), "(1 2;2)");
}
