//! Makes up rows that look like a market, going by each column's name and type.

use tickstack_kdb::{Atom, Date, Kind, NANOS_PER_DAY, Symbol, Value, timestamp_from_instant};

/// Symbols and opening prices in cents, busiest first, and spread over the alphabet so that every shard gets some.
const LISTINGS: [(&str, i64); 12] = [
    ("AAPL", 19_000),
    ("NVDA", 12_000),
    ("MSFT", 42_000),
    ("TSLA", 25_000),
    ("AMZN", 18_000),
    ("GOOG", 17_000),
    ("XOM", 11_500),
    ("JPM", 21_000),
    ("PFE", 2_800),
    ("IBM", 22_000),
    ("WMT", 8_000),
    ("DIS", 9_500),
];
const VENUES: [&str; 4] = ["XNYS", "XNAS", "ARCX", "BATS"];

pub struct Column {
    meaning: Meaning,
    kind: Kind,
    is_list: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Sym,
    Side,
    Size,
    Bid,
    Ask,
    Price,
    Other,
}

impl Column {
    /// `letter` is the type as `meta` shows it.
    pub fn new(name: &str, letter: u8) -> Option<Self> {
        let kind = Kind::ALL.into_iter().find(|kind| kind.letter() == letter.to_ascii_lowercase())?;
        let has = |words: &[&str]| words.iter().any(|word| name.to_lowercase().contains(word));
        let meaning = match name {
            "sym" => Meaning::Sym,
            _ if has(&["side"]) => Meaning::Side,
            _ if has(&["size", "qty", "quantity", "volume", "amount"]) => Meaning::Size,
            _ if has(&["bid"]) => Meaning::Bid,
            _ if has(&["ask", "offer"]) => Meaning::Ask,
            _ if has(&["price", "px"]) || matches!(kind, Kind::Real | Kind::Float) => Meaning::Price,
            _ => Meaning::Other,
        };
        Some(Self { meaning, kind, is_list: letter.is_ascii_uppercase() })
    }
}

pub struct Market {
    random: fastrand::Rng,
    /// Each listing's bid, in cents.
    bids: [i64; LISTINGS.len()],
}

/// What all the columns of one row agree on.
struct Event {
    sym: &'static str,
    bid: i64,
    ask: i64,
    is_buy: bool,
    timestamp: i64,
}

impl Market {
    pub fn new() -> Self {
        Self { random: fastrand::Rng::new(), bids: LISTINGS.map(|(_, cents)| cents) }
    }

    /// A list of columns.
    pub fn batch(&mut self, columns: &[Column], rows: usize) -> Value {
        let timestamp = timestamp_from_instant(jiff::Timestamp::now());
        let events: Vec<_> = (0..rows).map(|_| self.event(timestamp)).collect();
        let column = |column| Value::from_items(events.iter().map(|event| self.cell(column, event)).collect());
        Value::list(columns.iter().map(column))
    }

    fn event(&mut self, timestamp: i64) -> Event {
        let listing = self.random.usize(..LISTINGS.len()).min(self.random.usize(..LISTINGS.len() * 2));
        let (sym, open) = LISTINGS[listing];
        let bid = (self.bids[listing] + self.random.i64(-1..=1)).clamp(open * 9 / 10, open * 11 / 10);
        self.bids[listing] = bid;
        Event { sym, bid, ask: bid + self.random.i64(1..=3), is_buy: self.random.bool(), timestamp }
    }

    fn cell(&mut self, column: &Column, event: &Event) -> Value {
        match column {
            Column { is_list: false, .. } => self.atom(column, event, 0).into(),
            Column { kind: Kind::Char, .. } => Value::string(self.word(column.meaning, event)),
            _ => Value::from_items((0..3).map(|depth| self.atom(column, event, depth).into()).collect()),
        }
    }

    /// `depth` is the level of the book, for a column of lists.
    fn atom(&mut self, column: &Column, event: &Event, depth: i64) -> Atom {
        let hundredths = match column.meaning {
            Meaning::Size => self.random.i64(1..=10) * 100 * 100,
            Meaning::Bid => event.bid - depth,
            Meaning::Ask => event.ask + depth,
            Meaning::Price => [event.bid, event.ask][usize::from(event.is_buy)],
            _ => self.random.i64(1..100) * 100,
        };
        let (day, nanos) = ((event.timestamp / NANOS_PER_DAY) as i32, event.timestamp % NANOS_PER_DAY);
        let second = (nanos / 1_000_000_000) as i32;
        match column.kind {
            Kind::Boolean if column.meaning == Meaning::Side => Atom::Boolean(event.is_buy),
            Kind::Boolean => Atom::Boolean(self.random.u8(..20) == 0),
            Kind::Guid => Atom::Guid(self.random.u128(..).to_le_bytes()),
            Kind::Byte => Atom::Byte((hundredths / 100) as u8),
            Kind::Short => Atom::Short((hundredths / 100) as i16),
            Kind::Int => Atom::Int((hundredths / 100) as i32),
            Kind::Long => Atom::Long(hundredths / 100),
            Kind::Real => Atom::Real(hundredths as f32 / 100.0),
            Kind::Float => Atom::Float(hundredths as f64 / 100.0),
            Kind::Char if column.meaning == Meaning::Side => Atom::Char(if event.is_buy { b'B' } else { b'S' }),
            Kind::Char => Atom::Char(b"ABNQ"[self.random.usize(..4)]),
            Kind::Symbol => Atom::Symbol(Symbol::new(self.word(column.meaning, event))),
            Kind::Timestamp => Atom::Timestamp(event.timestamp),
            Kind::Month => Atom::Month(
                Date(day)
                    .to_civil()
                    .map_or(0, |date| (i32::from(date.year()) - 2000) * 12 + i32::from(date.month()) - 1),
            ),
            Kind::Date => Atom::Date(day),
            Kind::Datetime => Atom::Datetime(event.timestamp as f64 / NANOS_PER_DAY as f64),
            Kind::Timespan => Atom::Timespan(nanos),
            Kind::Minute => Atom::Minute(second / 60),
            Kind::Second => Atom::Second(second),
            Kind::Time => Atom::Time((nanos / 1_000_000) as i32),
        }
    }

    fn word(&mut self, meaning: Meaning, event: &Event) -> &'static str {
        match meaning {
            Meaning::Sym => event.sym,
            Meaning::Side if event.is_buy => "buy",
            Meaning::Side => "sell",
            _ => VENUES[self.random.usize(..VENUES.len())],
        }
    }
}
