//! Nonsense gets an answer or an error, never a panic or a hang. `SEED` and `ROUNDS` widen the search.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use tickstack_kdb::{Value, ipc};
use tickstack_q::display::{self, Size};
use tickstack_q::{Cancel, Limits, NoHost, Session, builtin};

use crate::console::on_big_stack;

/// Awkward values of every type and shape, with `¦` or a new line between them.
const VALUES: &str = r#"
0¦1¦2¦-1¦-3¦0N¦0W¦-0W¦9223372036854775806¦1b¦0b¦0x00¦0xff¦2h¦0Nh¦-7h¦3i¦0Wi¦0Ni¦1.5e¦-2.5¦0n¦0w¦1e300¦"a"¦" "¦"J"
"j"¦","¦`¦`a¦`t¦`k¦`d¦`.¦`s¦`u¦`date¦`year¦`3¦0Ng¦2024.01.02¦0Nd¦0Wd¦-0Wd¦2024.01m¦0Wm¦2024.01.02D03:04:05¦0Wp
-0Wp¦0Np¦2024.01.02T03:04¦0wz¦0D00:05¦-0Wn¦09:30¦0Wu¦09:30:01¦09:30:01.002¦()¦""¦0#0¦0#`¦0#0n¦enlist 1¦enlist`a
enlist()¦0 1¦1 2 3¦3 0N -1¦0N 2¦2 0N¦0W 0W¦101b¦0x0102¦0x0102030405060708¦1 0N 3h¦2 1 2i¦1 0n -0w¦1 2 3e¦"abc"
"a*[b"¦"S=;"¦"1+1"¦"2024.01.02"¦"[1,{\"a\":null}]"¦`a`b¦`a`a`¦`b`c`a¦3#0Ng¦2024.01.02 0N 0W¦09:30 0N 10:00
(1;`a;"b")¦(1 2;3 4)¦(1 2f;3 4f)¦(1 2;3;())¦("ab";"";"c")¦("JS";",")¦("J*";1 2)¦(::;1)¦(sum;1 2 3)¦(+;`a;1)
enlist(>;`a;1)¦()!()¦d¦1 2!`a`b¦`a`b!(1 2;3 4)¦`b`c!(1;"x")¦`s#1 2!3 4¦("ab";1)!(d;d)¦(enlist`a)!enlist(sum;`b)¦t
0#t¦k¦0#k¦([]a:(1 2;3);c:("x";"yz"))¦([]a:1 2)!3 4¦1 2!([]a:1 2)¦flip(0#`)!()¦flip`a`a!(1 2;3 4)¦`s#1 2 3¦::¦+
neg¦,¦:¦{x}¦{x+y}¦{z}¦+[1]¦(1;)¦sums¦<>¦'¦count'"#;

const OPERATORS: &str = ": + - * % & | ^ = < > $ , # _ ~ ! ? @ . 0: <> <= >=";
const ITERATORS: [&str; 6] = ["'", "/", "\\", "':", "/:", "\\:"];
const SYNTAX: &str = "( ) [ ] { } ; ; :: +: ' / \\ ': /: \\: \" ` ([] ([ $[ if[ do[ while[ \
    select exec update delete by from where distinct x y t k d a b i .z.s .n.a a.b k) 0x 1e 2024.01 12: 0D -";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn survives(rounds: u64, mut request: impl FnMut(&mut Rng) -> String + Send) {
    let limits =
        Limits { time: Duration::from_millis(100), memory_bytes: 4 << 20, result_bytes: 4 << 20, ..Limits::default() };
    let mut prepared = Session::default();
    let variables = Value::string("d:`a`b!1 2;t:([]a:1 2 1;b:`x`y`z);k:([a:1 2]b:3 0n)");
    prepared.run(&variables, &NoHost, &Limits::default(), &Cancel::default()).unwrap();
    let (mut random, mut panics, mut answers) = (Rng::with_seed(setting("SEED", 1)), Vec::new(), 0);
    on_big_stack(|| {
        for _ in 0..setting("ROUNDS", rounds) {
            let text = request(&mut random);
            let attempt = || {
                let value = prepared.clone().run(&Value::string(&text), &NoHost, &limits, &Cancel::default()).ok()?;
                Some((display::console(&value, Size::CONSOLE), ipc::encode(&value)))
            };
            match catch_unwind(AssertUnwindSafe(attempt)) {
                Ok(answer) => answers += usize::from(answer.is_some()),
                Err(_) => panics.push(text),
            }
        }
    });
    assert!(panics.is_empty(), "{panics:#?}");
    assert!(answers > 0, "every request failed, so little was tested");
}

#[test]
fn token_soup_never_panics() {
    let (values, functions): (Vec<_>, Vec<_>) = (VALUES.trim().split(['¦', '\n']).collect(), builtin::names());
    let syntax: Vec<_> = SYNTAX.split(' ').chain(OPERATORS.split(' ')).chain(["\n", "\n/\n", "é", "\0"]).collect();
    survives(30_000, |random| {
        let length = random.usize(1..10);
        let token = |_| {
            let choices = [&values, &values, &functions, &syntax, &syntax][random.usize(..5)];
            [pick(random, choices), pick(random, &["", " "])].concat()
        };
        (0..length).map(token).collect()
    });
}

#[test]
fn no_function_panics_on_any_arguments() {
    let (values, operators): (Vec<_>, Vec<_>) =
        (VALUES.trim().split(['¦', '\n']).collect(), OPERATORS.split(' ').collect());
    let names = builtin::names();
    survives(60_000, |random| {
        let function = match random.u8(..8) {
            0..3 => pick(random, &operators),
            3 => pick(random, &values),
            _ => pick(random, &names),
        };
        let iterator = if random.u8(..5) == 0 { pick(random, &ITERATORS) } else { "" };
        let count = [1, 1, 2, 2, 2, 2, 3, 4][random.usize(..8)];
        let args: Vec<String> = (0..count).map(|_| format!("({})", pick(random, &values))).collect();
        format!("({function}){iterator}[{}]", args.join(";"))
    });
}

#[test]
fn no_query_or_amendment_panics() {
    let values: Vec<_> = VALUES.trim().split(['¦', '\n']).collect();
    let (operators, names): (Vec<_>, _) = (OPERATORS.split(' ').collect(), builtin::names());
    let templates = [
        "select E,n:E from T where E",
        "select E by E from T",
        "select[E] by E,m:E from T",
        "exec E by E from T",
        "update E by E from T",
        "update b:E from T where E",
        "delete from T where E",
        "v:T;v[E]:E;v[E;E],:E;v",
        "v:E;v[E]+:E;v,:E;v",
    ];
    survives(20_000, |random| {
        let template = pick(random, &templates);
        let operand =
            |random: &mut Rng| if random.bool() { pick(random, &["a", "b", "i"]) } else { pick(random, &values) };
        let fill = |character| match (character, random.u8(..3)) {
            ('T', _) => pick(random, &["t", "k", "d", "0#t", "0#k"]).to_owned(),
            ('E', 0) => format!("({})", operand(random)),
            ('E', 1) => format!("({})[({})]", pick(random, &names), operand(random)),
            ('E', _) => format!("({})[({});({})]", pick(random, &operators), operand(random), operand(random)),
            _ => character.to_string(),
        };
        format!("a:1 0;b:`a;i:0;{}", template.chars().map(fill).collect::<String>())
    });
}
