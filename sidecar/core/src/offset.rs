//! Places in a shard's logs that stay meaningful across its restarts.

use tickstack_kdb::Date;
use tickstack_kdb::ipc::{DecodeError, Reader};
use tickstack_store::Position;

/// A cursor older than this many restarts starts afresh.
const MAX_RUNS: usize = 1024;

/// A position as one run of a tickerplant saw it. A power loss can give the same position to other rows in a later run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offset {
    pub run: u64,
    pub position: Position,
}

impl Offset {
    pub fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.run.to_le_bytes());
        put_position(out, self.position);
    }

    pub fn read(reader: &mut Reader) -> Result<Offset, DecodeError> {
        Ok(Offset { run: reader.fixed()?, position: read_position(reader)? })
    }
}

pub(crate) fn put_position(out: &mut Vec<u8>, position: Position) {
    Place::of(position).put(out);
    out.extend_from_slice(&position.side.to_le_bytes());
}

pub(crate) fn read_position(reader: &mut Reader) -> Result<Position, DecodeError> {
    let Place(date, messages) = Place::read(reader)?;
    Ok(Position { date, messages, side: reader.fixed()? })
}

/// A date, and a count of its log's messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Place(pub Date, pub u64);

impl Place {
    pub const BEGINNING: Place = Place(Date(i32::MIN), 0);

    pub fn of(position: Position) -> Place {
        Place(position.date, position.messages)
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0.0.to_le_bytes());
        out.extend_from_slice(&self.1.to_le_bytes());
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Place, DecodeError> {
        Ok(Place(Date(reader.fixed()?), reader.fixed()?))
    }

    /// One for each shard, at most.
    pub(crate) fn put_all(out: &mut Vec<u8>, places: &[Place]) {
        out.push(places.len() as u8);
        places.iter().for_each(|place| place.put(out));
    }

    pub(crate) fn read_all(reader: &mut Reader) -> Result<Vec<Place>, DecodeError> {
        (0..reader.fixed::<u8>()?).map(|_| Place::read(reader)).collect()
    }
}

/// Where each of a tickerplant's recent runs began, which is where the one before was cut.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Runs(Vec<Offset>);

impl Runs {
    /// 0 before the first.
    pub fn current(&self) -> u64 {
        self.0.last().map_or(0, |start| start.run)
    }

    pub(crate) fn begin(&mut self, start: Offset) {
        if self.0.len() == MAX_RUNS {
            self.0.remove(0);
        }
        self.0.push(start);
    }

    /// The same place in the current run; `None` if messages before it were lost, or its run is unknown.
    pub fn carry_over(&self, offset: Offset) -> Option<Position> {
        let index = self.0.iter().rposition(|start| start.run == offset.run)?;
        let Some(&Offset { position: cut, .. }) = self.0.get(index + 1) else { return Some(offset.position) };
        // A cut that took only other kinds of record lost no rows.
        let kept = Place::of(offset.position) <= Place::of(cut);
        kept.then(|| offset.position.min(cut))
    }

    /// How much of the log before `offset` still stands.
    pub fn resume_point(&self, offset: Offset) -> Position {
        let cut = self.0.iter().find(|start| start.run > offset.run);
        cut.map_or(offset.position, |cut| cut.position.min(offset.position))
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.0.len() as u32).to_le_bytes());
        self.0.iter().for_each(|start| start.put(out));
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Runs, DecodeError> {
        (0..reader.fixed::<u32>()?).map(|_| Offset::read(reader)).collect::<Result<_, _>>().map(Runs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(run: u64, messages: u64, side: u64) -> Offset {
        Offset { run, position: Position { date: Date(1), messages, side } }
    }

    #[test]
    fn an_offset_carries_over_unless_its_run_was_cut_before_it() {
        let runs = Runs(vec![at(1, 0, 24), at(5, 10, 1000), at(9, 30, 3000)]);
        assert_eq!(runs.carry_over(at(1, 9, 900)), Some(at(9, 9, 900).position));
        assert_eq!(runs.carry_over(at(1, 10, 1050)), Some(at(9, 10, 1000).position));
        assert_eq!(runs.carry_over(at(1, 11, 1100)), None);
        assert_eq!(runs.carry_over(at(5, 11, 1100)), Some(at(9, 11, 1100).position));
        assert_eq!(runs.carry_over(at(9, 99, 9900)), Some(at(9, 99, 9900).position));
        assert_eq!(runs.carry_over(at(2, 0, 24)), None);
    }

    #[test]
    fn the_log_before_an_offset_stands_as_far_as_the_next_run_began() {
        let runs = Runs(vec![at(1, 0, 24), at(5, 10, 1000), at(9, 30, 3000)]);
        assert_eq!(runs.resume_point(at(1, 9, 900)), at(9, 9, 900).position);
        assert_eq!(runs.resume_point(at(1, 40, 4000)), at(9, 10, 1000).position);
        assert_eq!(runs.resume_point(at(7, 40, 4000)), at(9, 30, 3000).position);
        assert_eq!(runs.resume_point(at(9, 40, 4000)), at(9, 40, 4000).position);
    }
}
