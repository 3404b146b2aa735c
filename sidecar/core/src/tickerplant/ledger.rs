//! What a tickerplant must remember to recognise a resend. It is a pure fold over the side file's records, so
//! recovery rebuilds exactly what was held.

use std::collections::BTreeMap;

use tickstack_kdb::ipc::{DecodeError, Reader, put_name};
use tickstack_kdb::log::Update;
use tickstack_kdb::log::side::{Claim, Label, Origin, Record};
use tickstack_kdb::{Date, Symbol};

use crate::wire::{Marks, REFERENCE_MARK, put_marks, raise_marks, read_marks};
use crate::{Offset, Position, Runs};

/// Each start of a router is a sender. Beyond these, the one that has been silent longest is forgotten.
const MAX_SENDERS: usize = 4096;
/// Beyond these, the one that connected longest ago is forgotten.
pub const MAX_PRODUCERS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Ledger {
    pub runs: Runs,
    pub highest_arrival: i64,
    /// The closed dates that had rows, whether or not their logs are still kept.
    pub dates_with_rows: Vec<Date>,
    senders: BTreeMap<u64, Sender>,
    producers: BTreeMap<Symbol, Producer>,
}

#[derive(Clone, Debug, PartialEq)]
struct Sender {
    sequence: u64,
    /// `highest_arrival` when it last sent.
    heard_at: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Producer {
    pub holder: i64,
    pub marks: Marks,
}

impl Ledger {
    pub fn has_seen(&self, origin: Origin) -> bool {
        self.senders.get(&origin.sender).is_some_and(|sender| origin.sequence <= sender.sequence)
    }

    pub fn producer(&self, name: &[u8]) -> Option<&Producer> {
        self.producers.get(name)
    }

    pub fn is_fenced(&self, claim: Claim) -> bool {
        self.producer(claim.producer).is_some_and(|producer| claim.token < producer.holder)
    }

    /// `at` is the place before the record.
    pub fn replay(&mut self, record: Record, message: &[u8], at: Position) -> Result<(), DecodeError> {
        match record {
            Record::Message(_, label) => self.note_rows(label, message)?,
            Record::Claim(origin, claim) => self.note_claim(origin, claim),
            Record::Switch(origin, _) => self.note_origin(origin),
            Record::Inheritance(producers) => self.inherit(&mut Reader::new(producers))?,
            Record::Run(run) => self.runs.begin(Offset { run, position: at }),
            Record::Checkpoint(state) => *self = Ledger::read(&mut Reader::new(state))?,
            Record::Lost(_) | Record::Anchor(_) => {}
        }
        Ok(())
    }

    pub fn note_rows(&mut self, label: Label, message: &[u8]) -> Result<(), DecodeError> {
        if let Some((claim, sequence)) = label.produced {
            let syms = (!label.is_reference).then(|| Update::parse(message)?.syms()).transpose()?;
            let marks = &mut self.hold(claim).marks;
            for sym in syms.into_iter().flatten().chain(label.is_reference.then_some(REFERENCE_MARK)) {
                match marks.get_mut(sym) {
                    Some(mark) => *mark = sequence.max(*mark),
                    None => _ = marks.insert(Symbol::new(sym), sequence),
                }
            }
        }
        self.highest_arrival = self.highest_arrival.max(label.arrivals.last);
        self.note_origin(label.origin);
        Ok(())
    }

    pub fn note_claim(&mut self, origin: Origin, claim: Claim) {
        self.hold(claim);
        self.note_origin(origin);
    }

    pub fn note_origin(&mut self, origin: Origin) {
        if self.senders.len() == MAX_SENDERS && !self.senders.contains_key(&origin.sender) {
            forget_least(&mut self.senders, |sender| sender.heard_at);
        }
        self.senders.insert(origin.sender, Sender { sequence: origin.sequence, heard_at: self.highest_arrival });
    }

    fn hold(&mut self, claim: Claim) -> &mut Producer {
        if !self.producers.contains_key(claim.producer) {
            if self.producers.len() == MAX_PRODUCERS {
                forget_least(&mut self.producers, |producer| producer.holder);
            }
            self.producers
                .insert(Symbol::new(claim.producer), Producer { holder: claim.token, marks: Marks::default() });
        }
        let producer = self.producers.get_mut(claim.producer).expect("inserted above");
        producer.holder = producer.holder.max(claim.token);
        producer
    }

    pub fn checkpoint(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.runs.put(&mut out);
        out.extend_from_slice(&self.highest_arrival.to_le_bytes());
        out.extend_from_slice(&(self.senders.len() as u32).to_le_bytes());
        for (&sender, &Sender { sequence, heard_at }) in &self.senders {
            Origin { sender, sequence }.put(&mut out);
            out.extend_from_slice(&heard_at.to_le_bytes());
        }
        self.put_producers(&mut out);
        out.extend_from_slice(&(self.dates_with_rows.len() as u32).to_le_bytes());
        out.extend(self.dates_with_rows.iter().flat_map(|date| date.0.to_le_bytes()));
        out
    }

    pub fn put_producers(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.producers.len() as u32).to_le_bytes());
        for (name, producer) in &self.producers {
            put_name(out, name);
            out.extend_from_slice(&producer.holder.to_le_bytes());
            put_marks(out, &producer.marks);
        }
    }

    /// Takes in what [`Ledger::put_producers`] wrote. Safe to repeat.
    pub fn inherit(&mut self, reader: &mut Reader) -> Result<(), DecodeError> {
        for _ in 0..reader.fixed::<u32>()? {
            let (claim, marks) = (Claim::read(reader)?, read_marks(reader)?);
            raise_marks(&mut self.hold(claim).marks, marks);
        }
        Ok(())
    }

    fn read(reader: &mut Reader) -> Result<Ledger, DecodeError> {
        let mut ledger = Ledger { runs: Runs::read(reader)?, highest_arrival: reader.fixed()?, ..Ledger::default() };
        for _ in 0..reader.fixed::<u32>()? {
            let Origin { sender, sequence } = Origin::read(reader)?;
            ledger.senders.insert(sender, Sender { sequence, heard_at: reader.fixed()? });
        }
        ledger.inherit(reader)?;
        ledger.dates_with_rows =
            (0..reader.fixed::<u32>()?).map(|_| reader.fixed().map(Date)).collect::<Result<_, _>>()?;
        Ok(ledger)
    }
}

fn forget_least<Key: Ord + Clone, Entry>(entries: &mut BTreeMap<Key, Entry>, age: impl Fn(&Entry) -> i64) {
    if let Some(key) = entries.iter().min_by_key(|(_, entry)| age(entry)).map(|(key, _)| key.clone()) {
        entries.remove(&key);
    }
}
