//! The q that the readers send, and what they make of the replies.

use tickstack_kdb::{Date, Value};
use tickstack_q::{Cancel, Limits, NoHost, Session};

use super::history::{Answer, Question, Totals};
use super::rows::{Row, floats, integers};

pub const TOTALS: &str = "0!select rows:count i,ids:sum id,highest:max id,prices:sum price by sym from trade";

/// One for each way in which the gateway splits or prunes a query. `ASKED` stands for the question's constraint.
const EXTRAS: [&str; 8] = [
    "select first id,last id,price wavg id,max time by date,sym from trade where ASKED",
    "select by sym from trade where ASKED",
    "select med price,steps:deltas id by sym from trade where ASKED",
    "select[-40] from trade where ASKED",
    "select[25;>id] from trade where ASKED",
    "select id,note from trade where sym in `A`M`Y,ASKED",
    "select id from trade where time<2024.01.02D10,ASKED",
    "select count i,last id by sym from trade where date>2024.01.02,ASKED",
];

pub struct Request {
    pub question: Question,
    extra: String,
}

impl Request {
    pub fn new(question: Question) -> Request {
        Request { extra: fastrand::choice(EXTRAS).unwrap().replace("ASKED", &question.constraint()), question }
    }

    pub fn text(&self) -> String {
        let rows = format!("select from trade where {}", self.question.constraint());
        format!("(`long$.u.d;{rows};{TOTALS};exec batch from ref;{})", self.extra)
    }

    /// Checks the extra query, which must give what one process would that held the reply's rows.
    pub fn read(&self, reply: &Value) -> Answer {
        let [open, rows, totals, upserts, extra] = [0, 1, 2, 3, 4].map(|index| reply.item(index).unwrap());
        let open = Date(open.as_atom().unwrap().as_integer().unwrap() as i32);

        let mut alone = Session::default();
        alone.set(b"trade", rows.clone());
        alone.set(b"found", extra.clone());
        let mut run = |text: &str| alone.run(&Value::string(text), &NoHost, &Limits::default(), &Cancel::default());
        let expected = run(&format!("expected:{};expected", self.extra)).unwrap();
        let agrees = run("`long$found~expected").unwrap() == Value::long(1);
        assert!(agrees, "{}\n gave {extra:?}\n  not {expected:?}", self.extra);

        let column = |name| totals.as_table().unwrap().column(name).unwrap();
        let ([counts, ids, highest], prices) =
            (["rows", "ids", "highest"].map(|name| integers(column(name))), floats(column("prices")));
        let of_sym = |(at, sym): (usize, Value)| {
            let totals = Totals { rows: counts[at], ids: ids[at], highest: highest[at], prices: prices[at] };
            (sym.as_symbol().unwrap().to_string(), totals)
        };
        Answer {
            open,
            rows: Row::read_all(&rows, None),
            totals: column("sym").items().enumerate().map(of_sym).collect(),
            upserts: integers(&upserts).into_iter().map(|batch| batch as usize).collect(),
        }
    }
}
