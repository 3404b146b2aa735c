//! Recognising a feed's messages without decoding them.

use tickstack_kdb::ipc::{DecodeError, Reader, Shape};
use tickstack_kdb::{Atom, Kind};

use super::Refusal;

pub const MAX_PRODUCER_BYTES: usize = 128;

/// A call of `.u.upd` or `.ts.upd`.
#[derive(Clone, Copy)]
pub struct Publication<'a> {
    /// For `.ts.upd`: the producer and its sequence number.
    pub produced: Option<(&'a [u8], i64)>,
    /// Stands at the table's name, which the data follows.
    arguments: Reader<'a>,
}

impl<'a> Publication<'a> {
    /// `None` leaves the message to the evaluator: it is another call, q text, or a call made only of symbols.
    #[inline]
    pub fn recognise(body: &'a [u8]) -> Option<Result<Publication<'a>, Refusal>> {
        let mut reader = Reader::new(body);
        let (function, items, is_general) = match reader.shape().ok()? {
            Shape::List(_, items @ 1..) => (name(&mut reader).ok()??, items, true),
            Shape::Vector(Kind::Symbol, _, items @ 1..) => (reader.name().ok()?, items, false),
            _ => return None,
        };
        Some(match (function, items - 1) {
            (b".u.upd" | b"upd", 2) | (b".ts.upd", 4) if !is_general => return None,
            (b".u.upd" | b"upd", 2) => Ok(Publication { produced: None, arguments: reader }),
            (b".ts.upd", 4) => {
                produced(&mut reader).map(|produced| Publication { produced: Some(produced), arguments: reader })
            }
            // Too few arguments would make a projection in q, and lose the rows in silence.
            (b".u.upd" | b"upd", found) => Err(Refusal::Rank { usage: ".u.upd[table;data]", found }),
            (b".ts.upd", found) => Err(Refusal::Rank { usage: ".ts.upd[producer;sequence;table;data]", found }),
            _ => return None,
        })
    }

    /// Whether any table that the call is for passes `test`.
    pub(super) fn names_any(self, test: impl Fn(&[u8]) -> bool) -> bool {
        let mut found = false;
        // What is wrong with the call comes out when it is published.
        _ = self.for_each_table(|name, data| {
            found |= test(name);
            Ok(data.skip().map(drop)?)
        });
        found
    }

    /// The same rows, as `.u.upd` would bring them.
    pub fn without_producer(self) -> Publication<'a> {
        Publication { produced: None, ..self }
    }

    /// The names that it gives, whether or not the data fits them.
    pub fn tables(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (only, mut names) = (name(&mut self.arguments.clone()).ok().flatten(), self.arguments);
        let listed = if let Ok(Shape::Vector(Kind::Symbol, _, count)) = names.shape() { count } else { 0 };
        only.into_iter().chain((0..listed).map_while(move |_| names.name().ok()))
    }

    /// Calls `each` with a table's name and a reader at its data: once, or for each of a list of tables as TorQ's
    /// segmented tickerplant takes them. `each` must read the data.
    #[inline]
    pub(super) fn for_each_table(
        mut self,
        mut each: impl FnMut(&'a [u8], &mut Reader<'a>) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let mut names = self.arguments;
        if let Some(table) = name(&mut self.arguments)? {
            each(table, &mut self.arguments)?;
        } else {
            let (Shape::Vector(Kind::Symbol, _, tables), None) = (names.shape()?, self.produced) else {
                return Err(Refusal::Argument("the table's name must be a symbol"));
            };
            self.arguments = names;
            self.arguments.items(Kind::Symbol, tables)?;
            if !matches!(self.arguments.shape()?, Shape::List(_, payloads) if payloads == tables) {
                return Err(Refusal::Argument("a list of tables needs a list of as many batches"));
            }
            for _ in 0..tables {
                each(names.name()?, &mut self.arguments)?;
            }
        }
        Ok(self.arguments.finish()?)
    }
}

/// A symbol or a string.
#[inline]
fn name<'a>(reader: &mut Reader<'a>) -> Result<Option<&'a [u8]>, DecodeError> {
    match reader.shape()? {
        Shape::Atom(Kind::Symbol) => reader.name().map(Some),
        Shape::Atom(Kind::Char) => reader.take(1).map(Some),
        Shape::Vector(Kind::Char, _, len) => reader.take(len).map(Some),
        _ => Ok(None),
    }
}

fn produced<'a>(reader: &mut Reader<'a>) -> Result<(&'a [u8], i64), Refusal> {
    let producer = name(reader)?.filter(|name| (1..=MAX_PRODUCER_BYTES).contains(&name.len()) && !name.contains(&0));
    let producer = producer.ok_or(Refusal::Argument("the producer must be a symbol of 1 to 128 bytes"))?;
    let sequence = match reader.shape()? {
        Shape::Atom(kind) => Atom::from_bytes(kind, reader.items(kind, 1)?).as_integer(),
        _ => None,
    };
    let sequence = sequence.filter(|&sequence| sequence != i64::MIN);
    Ok((producer, sequence.ok_or(Refusal::Argument("the sequence must be a long that is not null"))?))
}
