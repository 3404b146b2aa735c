//! One subscriber's place in every shard's stream.

use tickstack_kdb::Date;
use tickstack_kdb::ipc::Reader;
use tickstack_kdb::log::side::checksum;

use crate::wire::{Event, Start};
use crate::{Offset, Place};

/// Leads a position, which clients keep across releases.
const POSITION_VERSION: u8 = 1;

/// Keeps the streams to one date at a time, so that a subscriber gets all of a date, then `.u.end`, then the next. It
/// also holds back a symbol's rows on its new shard until those on its old one have been delivered.
#[derive(Clone, Debug)]
pub struct Merge {
    streams: Vec<Stream>,
    date: Date,
}

#[derive(Clone, Debug)]
struct Stream {
    /// How far it has been delivered.
    at: Start,
    /// By shard, how far the others must be before it goes on. A router logs these only once they are reached, so no
    /// two streams wait for each other.
    after: Vec<Place>,
}

impl Stream {
    fn new(at: Start) -> Stream {
        Stream { at, after: Vec::new() }
    }

    fn place(&self) -> Place {
        match self.at {
            Start::At(offset) => Place::of(offset.position),
            Start::Since(date) => Place(date, 0),
        }
    }

    fn offset(&self) -> Option<Offset> {
        if let Start::At(offset) = self.at { Some(offset) } else { None }
    }
}

impl Merge {
    pub fn new(offsets: &[Offset]) -> Merge {
        let date = offsets.iter().map(|offset| offset.position.date).min().unwrap_or_default();
        Merge { streams: offsets.iter().map(|&offset| Stream::new(Start::At(offset))).collect(), date }
    }

    /// At the start of `date` on every shard.
    pub fn since(date: Date, shards: usize) -> Merge {
        Merge { streams: vec![Stream::new(Start::Since(date)); shards], date }
    }

    /// What a client keeps in order to go on from here, on any router.
    pub fn position(&self) -> Vec<u8> {
        let mut out = vec![POSITION_VERSION, self.streams.len() as u8];
        for Stream { at, after } in &self.streams {
            at.put(&mut out);
            Place::put_all(&mut out, after);
        }
        out.extend(checksum(&out).to_le_bytes());
        out
    }

    /// `None` unless [`Merge::position`] made it.
    pub fn from_position(position: &[u8]) -> Option<Merge> {
        let (body, _) = position.split_last_chunk().filter(|(body, sum)| checksum(body).to_le_bytes() == **sum)?;
        let mut reader = Reader::new(body.strip_prefix(&[POSITION_VERSION])?);
        let shards: u8 = reader.fixed().ok()?;
        let stream = |_| Some(Stream { at: Start::read(&mut reader).ok()?, after: Place::read_all(&mut reader).ok()? });
        let streams: Vec<Stream> = (0..shards).map(stream).collect::<Option<_>>()?;
        Some(Merge { date: streams.iter().map(|stream| stream.place().0).min()?, streams })
    }

    /// Whether every shard's messages before its place have been delivered.
    pub fn has_passed(&self, places: &[Place]) -> bool {
        self.streams.iter().zip(places).all(|(stream, place)| stream.place() >= *place)
    }

    /// How far each stream has been delivered.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.streams.iter().map(Stream::place)
    }

    /// The date being delivered.
    pub fn date(&self) -> Date {
        self.date
    }

    pub fn shards(&self) -> usize {
        self.streams.len()
    }

    /// Where the shard's stream goes on.
    pub fn start(&self, shard: usize) -> Start {
        self.streams[shard].at
    }

    /// Takes in new shards, or lets go of retired ones. Returns the date that this ends, if any.
    pub fn set_shards(&mut self, shards: usize) -> Option<Date> {
        self.streams.resize(shards, Stream::new(Start::Since(self.date)));
        self.end_date()
    }

    /// False while the shard waits for the others.
    pub fn may_read(&self, shard: usize) -> bool {
        // Never for itself: a subscriber to one tickerplant has one stream, whichever shard's that is.
        let mut others = self.streams.iter().zip(&self.streams[shard].after).enumerate().filter(|it| it.0 != shard);
        !self.is_ahead(shard) && others.all(|(_, (other, place))| other.place() >= *place)
    }

    fn is_ahead(&self, shard: usize) -> bool {
        self.streams[shard].place().0 > self.date
    }

    /// Notes an event that has been delivered. Returns the date that it ends on every shard, if any.
    pub fn advance(&mut self, shard: usize, event: &Event) -> Option<Date> {
        let stream = &mut self.streams[shard];
        stream.at = event.advance(stream.offset()).map_or(stream.at, Start::At);
        stream.after.clear();
        if let Event::Pushes { then_after, .. } = event {
            let mut places = Reader::new(then_after);
            stream.after.extend(std::iter::from_fn(|| Place::read(&mut places).ok()));
        }
        self.end_date()
    }

    fn end_date(&mut self) -> Option<Date> {
        let earliest = self.streams.iter().map(|stream| stream.place().0).min()?;
        (earliest > self.date).then(|| std::mem::replace(&mut self.date, earliest))
    }

    /// Whether every stream on the date being delivered has got as far as `ends`, or has moved to a later run.
    pub fn has_reached(&self, ends: &[Offset]) -> bool {
        self.streams.iter().zip(ends).enumerate().all(|(shard, (stream, end))| {
            self.is_ahead(shard) || stream.offset().is_some_and(|at| at.run > end.run || at.position >= end.position)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Position, Runs};

    fn on(day: i32) -> Offset {
        Offset { run: 1, position: Position::start_of(Date(day)) }
    }

    fn pushes(messages: u64, then_after: &[u8]) -> Event<'_> {
        Event::Pushes { frames: &[], next: Position { messages, ..on(1).position }, then_after }
    }

    #[test]
    fn a_date_ends_once_and_only_when_every_shard_has_left_it() {
        let (mut merge, to) = (Merge::new(&[on(1), on(1)]), |day| Event::NextDate(Date(day)));
        assert_eq!(merge.advance(0, &to(3)), None);
        assert_eq!((merge.may_read(0), merge.may_read(1)), (false, true));
        assert_eq!(merge.advance(1, &to(2)), Some(Date(1)));
        assert_eq!((merge.may_read(0), merge.may_read(1)), (false, true));
        assert_eq!(merge.advance(1, &to(2)), None);
        assert_eq!(merge.advance(1, &to(3)), Some(Date(2)));
        assert!(merge.may_read(0));
    }

    #[test]
    fn a_new_shard_holds_the_date_open_until_it_is_heard_from_or_leaves() {
        let mut merge = Merge::new(&[on(1)]);
        merge.set_shards(3);
        assert_eq!(merge.start(1), Start::Since(Date(1)));
        assert_eq!(merge.advance(0, &Event::NextDate(Date(2))), None);
        let (at, runs) = (on(2).position, Runs::default());
        assert_eq!(merge.advance(1, &Event::Start { at, afresh: false, repaired: false, end: at, runs }), None);
        assert_eq!(merge.set_shards(2), Some(Date(1)));
    }

    #[test]
    fn rows_after_a_switch_wait_for_the_rows_before_it() {
        let (mut merge, mut places) = (Merge::new(&[on(1), on(1)]), Vec::new());
        [Place(Date(1), 5), Place::BEGINNING].iter().for_each(|place| place.put(&mut places));
        merge.advance(1, &pushes(0, &places));
        merge.advance(0, &pushes(4, &[]));
        assert_eq!((merge.may_read(0), merge.may_read(1)), (true, false));
        merge.advance(0, &pushes(5, &[]));
        assert!(merge.may_read(1));
    }

    #[test]
    fn a_position_keeps_every_place_and_wait_and_shows_any_damage() {
        let (mut merge, mut places) = (Merge::new(&[on(1), on(1)]), Vec::new());
        Place(Date(1), 5).put(&mut places);
        merge.advance(1, &pushes(2, &places));
        merge.set_shards(3);
        let position = merge.position();
        assert_eq!(format!("{:?}", Merge::from_position(&position).unwrap()), format!("{merge:?}"));
        for index in 0..position.len() {
            let mut damaged = position.clone();
            damaged[index] ^= 1;
            assert!(Merge::from_position(&damaged).is_none() && Merge::from_position(&position[..index]).is_none());
        }
    }
}
