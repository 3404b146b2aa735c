//! The batches that a router has refused, kept so that they can be found, mended and replayed.

mod shares;
mod wire;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tickstack_kdb::Symbol;

use self::shares::Shares;
pub use self::wire::{Order, Outcome, Report};
use crate::Schema;
use crate::router::Publication;

pub const MAX_KEPT_BYTES: usize = 64 << 20;
/// Of a larger message only the reason is kept.
pub const MAX_MESSAGE_BYTES: usize = MAX_KEPT_BYTES / 4;
/// Each batch counts for this much more than its message, which bounds their number too.
const OVERHEAD_BYTES: usize = 1 << 10;
/// A longer name is no table's.
const MAX_NAME_BYTES: usize = 256;
const MAX_TABLES: usize = 256;
/// An id is a count of these since 2000, so that a restart reuses none, and JSON's numbers still hold it.
const ID_TICK_NANOS: i64 = 10_000;
/// The low bits of an id hold the router's ordinal.
const ID_STEP: i64 = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub id: i64,
    /// When it came, as its rows would have been stamped.
    pub time: i64,
    pub user: Vec<u8>,
    pub handle: i32,
    /// Those that it names. None if it is not a well-formed call.
    pub tables: Vec<Vec<u8>>,
    /// For `.ts.upd`: the producer and its sequence number.
    pub produced: Option<(Vec<u8>, i64)>,
    pub reason: String,
    pub doubt: Option<Doubt>,
    /// The whole call, serialised. Empty if it was not kept.
    #[serde(skip)]
    pub message: Bytes,
}

/// Why a replay could do harm that only a person can rule out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    Denied,
    Produced,
    Told,
    Upsert,
}

impl Doubt {
    pub fn as_str(self) -> &'static str {
        match self {
            Doubt::Denied => "its sender was not allowed to publish it",
            Doubt::Produced => "its producer may have sent it again",
            Doubt::Told => "its sender got the error, and may have sent it again",
            Doubt::Upsert => "it may overwrite newer rows of a reference table",
        }
    }
}

impl Batch {
    /// Fills in what the message itself says. The copy lets go of the socket's buffer.
    pub fn of(message: &[u8]) -> Batch {
        let call = Publication::recognise(message).and_then(Result::ok);
        let tables = call.iter().flat_map(|call| call.tables().take(MAX_TABLES));
        Batch {
            tables: tables.map(|name| name[..name.len().min(MAX_NAME_BYTES)].to_vec()).collect(),
            produced: call.and_then(|call| call.produced).map(|(producer, sequence)| (producer.to_vec(), sequence)),
            message: if message.len() <= MAX_MESSAGE_BYTES { Bytes::copy_from_slice(message) } else { Bytes::new() },
            ..Batch::default()
        }
    }

    /// Why a replay passes over it.
    pub fn hold(&self, schema: &Schema, force: bool) -> Option<&'static str> {
        let is_upsert = self.tables.iter().any(|name| schema.find(name).is_some_and(|(_, table)| table.is_reference()));
        match self.doubt.or(is_upsert.then_some(Doubt::Upsert)) {
            _ if self.message.is_empty() => Some("only its reason was kept"),
            doubt => doubt.filter(|_| !force).map(Doubt::as_str),
        }
    }

    fn weight(&self) -> usize {
        OVERHEAD_BYTES + self.message.len() + self.reason.len() + self.tables.iter().map(Vec::len).sum::<usize>()
    }

    fn holder(&self) -> [Symbol; 3] {
        let table = self.tables.first().map(Symbol::new).unwrap_or_default();
        [Symbol::new(&self.user), table, Symbol::new(self.handle.to_string())]
    }

    fn production(&self) -> Option<Production> {
        self.produced.clone().map(|(producer, sequence)| (self.user.clone(), producer, sequence))
    }
}

/// A user, a producer and a sequence number.
type Production = (Vec<u8>, Vec<u8>, i64);

pub struct Rejected {
    ordinal: i64,
    last_tick: i64,
    batches: BTreeMap<i64, Batch>,
    shares: Shares,
    /// So that a batch of `.ts.upd` is here once, however often its producer retries.
    productions: BTreeMap<Production, i64>,
    dropped: u64,
}

impl Rejected {
    pub fn new(ordinal: u32) -> Rejected {
        let (batches, shares, productions) = Default::default();
        Rejected { ordinal: ordinal.into(), last_tick: 0, batches, shares, productions, dropped: 0 }
    }

    /// Gives it an id, and makes room at the cost of whoever holds most. `clock` is in nanoseconds since 2000.
    pub fn keep(&mut self, batch: Batch, clock: i64) {
        if let Some(&earlier) = batch.production().and_then(|production| self.productions.get(&production)) {
            self.take(earlier);
        }
        self.dropped += u64::from(batch.message.is_empty() && !batch.tables.is_empty());
        self.last_tick = (clock / ID_TICK_NANOS).max(self.last_tick + 1);
        self.insert(Batch { id: self.last_tick * ID_STEP + self.ordinal, ..batch });
        while self.bytes() > MAX_KEPT_BYTES
            && let Some(id) = self.shares.most_dispensable()
        {
            self.dropped += u64::from(self.take(id).is_some_and(|batch| !batch.message.is_empty()));
        }
    }

    /// Gives `publish` the batch as a plain `.u.upd`, and forgets it if that is accepted: so it is stored at most once.
    /// A claim on its producer would fence the live feed. `None` if the id is not kept.
    pub fn replay(
        &mut self,
        id: i64,
        (schema, force): (&Schema, bool),
        publish: impl FnOnce(&Batch, Publication) -> Result<(), String>,
    ) -> Option<Outcome> {
        if let Some(hold) = self.batches.get(&id)?.hold(schema, force) {
            return Some(Outcome::Held(hold.into()));
        }
        let batch = self.take(id)?;
        let published = match Publication::recognise(&batch.message) {
            Some(Ok(call)) => publish(&batch, call.without_producer()),
            _ => Err(batch.reason.clone()),
        };
        let Err(reason) = published else { return Some(Outcome::Stored) };
        self.insert(Batch { reason: reason.clone(), ..batch });
        Some(Outcome::Refused(reason))
    }

    pub fn take(&mut self, id: i64) -> Option<Batch> {
        let batch = self.batches.remove(&id)?;
        self.shares.remove(&batch.holder(), id, batch.weight());
        batch.production().and_then(|production| self.productions.remove(&production));
        Some(batch)
    }

    fn insert(&mut self, batch: Batch) {
        self.shares.add(&batch.holder(), batch.id, batch.weight());
        self.productions.extend(batch.production().map(|production| (production, batch.id)));
        self.batches.insert(batch.id, batch);
    }

    /// Oldest first.
    pub fn batches(&self) -> impl ExactSizeIterator<Item = &Batch> + DoubleEndedIterator {
        self.batches.values()
    }

    pub fn bytes(&self) -> usize {
        self.shares.weight()
    }

    /// How many messages were let go, or never kept, for want of room.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn batch(user: &str, table: &str, handle: i32, bytes: usize) -> Batch {
        let (user, tables) = (user.into(), vec![table.into()]);
        Batch { user, tables, handle, message: vec![0; bytes].into(), ..Batch::default() }
    }

    #[test]
    fn a_flood_costs_only_its_sender_and_is_counted() {
        let floods: [fn(i32) -> Batch; 4] = [
            |turn| batch("noisy", &format!("t{turn}"), turn, 1 << 20),
            |turn| batch("quiet", "other", turn, 1 << 20),
            |_| batch("quiet", "trade", -2, 1 << 20),
            |_| batch("noisy", "trade", -2, 1),
        ];
        for (flood, count) in floods.into_iter().zip([100, 100, 100, 70_000]) {
            let mut rejected = Rejected::new(3);
            (0..5).for_each(|_| rejected.keep(batch("quiet", "trade", -1, 1 << 20), 0));
            (0..count).for_each(|turn| rejected.keep(flood(turn), 0));
            assert_eq!(rejected.batches().filter(|batch| batch.handle == -1).count(), 5);
            assert!(rejected.bytes() <= MAX_KEPT_BYTES && rejected.dropped() > 0);
            assert_eq!(rejected.batches().len() as u64 + rejected.dropped(), 5 + count as u64);

            Vec::from_iter(rejected.batches().map(|batch| batch.id)).into_iter().for_each(|id| _ = rejected.take(id));
            assert_eq!((rejected.bytes(), rejected.shares.most_dispensable()), (0, None));
        }
    }

    #[test]
    fn ids_differ_between_routers_and_starts() {
        let id = |ordinal, clock| {
            let mut rejected = Rejected::new(ordinal);
            rejected.keep(batch("feed", "trade", 1, 1), clock);
            rejected.batches().next().unwrap().id
        };
        let year_2080 = 80 * 365 * tickstack_kdb::NANOS_PER_DAY;
        let ids = [id(0, year_2080), id(31, year_2080), id(0, year_2080 + ID_TICK_NANOS)];
        assert!(ids[0] < ids[1] && ids[1] < ids[2] && ids[2] < 1 << 53, "{ids:?}");
    }
}
