//! One subscriber's place in every shard's stream.

use tickstack_kdb::Date;

use crate::Offset;

/// Keeps the streams to one date at a time, so that a subscriber gets all of a date, then `.u.end`, then the next.
#[derive(Clone, Debug)]
pub struct Merge {
    /// `None` for a shard that was added later, until its stream starts.
    offsets: Vec<Option<Offset>>,
    date: Date,
}

impl Merge {
    pub fn new(offsets: &[Offset]) -> Merge {
        let date = offsets.iter().map(|offset| offset.position.date).min().unwrap_or_default();
        Merge { offsets: offsets.iter().copied().map(Some).collect(), date }
    }

    /// How far each shard's stream has been delivered.
    pub fn offsets(&self) -> &[Option<Offset>] {
        &self.offsets
    }

    /// A new shard is read from its first log, because all its rows came after the subscription.
    pub fn add_shard(&mut self) {
        self.offsets.push(None);
    }

    /// False while the shard waits for the others to finish the date.
    pub fn may_read(&self, shard: usize) -> bool {
        self.offsets[shard].is_none_or(|offset| offset.position.date <= self.date)
    }

    /// Returns the date that this ends on every shard, if any.
    pub fn advance(&mut self, shard: usize, offset: Option<Offset>) -> Option<Date> {
        self.offsets[shard] = offset;
        let earliest = self.offsets.iter().map(|offset| offset.map(|offset| offset.position.date)).min().flatten()?;
        (earliest > self.date).then(|| std::mem::replace(&mut self.date, earliest))
    }

    /// Whether every stream that may be read has been delivered as far as `ends`, or has moved to a later run.
    pub fn has_reached(&self, ends: &[Offset]) -> bool {
        self.offsets.iter().zip(ends).enumerate().all(|(shard, (offset, end))| {
            !self.may_read(shard) || offset.is_some_and(|at| at.run > end.run || at.position >= end.position)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Position;

    fn on(day: i32) -> Offset {
        Offset { run: 1, position: Position::start_of(Date(day)) }
    }

    #[test]
    fn a_date_ends_once_and_only_when_every_shard_has_left_it() {
        let mut merge = Merge::new(&[on(1), on(1)]);
        assert_eq!(merge.advance(0, Some(on(3))), None);
        assert_eq!((merge.may_read(0), merge.may_read(1)), (false, true));
        assert_eq!(merge.advance(1, Some(on(2))), Some(Date(1)));
        assert_eq!((merge.may_read(0), merge.may_read(1)), (false, true));
        assert_eq!(merge.advance(1, Some(on(2))), None);
        assert_eq!(merge.advance(1, Some(on(3))), Some(Date(2)));
        assert!(merge.may_read(0));
    }

    #[test]
    fn a_new_shard_holds_the_date_open_until_it_is_heard_from() {
        let mut merge = Merge::new(&[on(1)]);
        merge.add_shard();
        assert_eq!(merge.advance(0, Some(on(2))), None);
        assert_eq!(merge.advance(1, Some(on(2))), Some(Date(1)));
    }
}
