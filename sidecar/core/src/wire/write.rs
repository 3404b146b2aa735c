//! What passes between a router and a tickerplant.

use tickstack_kdb::ipc::{DecodeError, HEADER_BYTES, MessageKind, Reader, put_list_header};
use tickstack_kdb::log::side::{Claim, Label, Origin};
use tickstack_kdb::{Date, Kind};

use super::{Marks, UNKNOWN, open_packet, put_marks, put_packet, put_sized, read_marks, read_sized};
use crate::Place;

const VECTOR_HEADER_BYTES: usize = 6;

/// All that one socket read brought a router for one shard.
pub struct Write<'a> {
    /// The sender's open date.
    pub date: Date,
    /// A client is waiting, so sync now.
    pub urgent: bool,
    items: Reader<'a>,
}

pub enum Item<'a> {
    /// A log message.
    Rows(Label<'a>, &'a [u8]),
    Claim(Origin, Claim<'a>),
    /// For each shard, a [`Place`] after all that the router sent it by its earlier shard map.
    Switch(Origin, &'a [u8]),
}

impl<'a> Write<'a> {
    /// Left free at the start of a buffer of items, so that [`Write::seal`] need not copy them.
    pub(crate) const PREFIX_BYTES: usize = HEADER_BYTES + VECTOR_HEADER_BYTES + 5;

    pub(crate) fn put_rows(out: &mut Vec<u8>, label: Label, message: impl FnOnce(&mut Vec<u8>)) {
        out.push(1);
        label.put(out);
        put_sized(out, message);
    }

    pub(crate) fn put_claim(out: &mut Vec<u8>, origin: Origin, claim: Claim) {
        out.push(2);
        origin.put(out);
        claim.put(out);
    }

    pub(crate) fn put_switch(out: &mut Vec<u8>, origin: Origin, places: &[Place]) {
        out.push(3);
        origin.put(out);
        put_sized(out, |out| places.iter().for_each(|place| place.put(out)));
    }

    /// Fills in the prefix, making `frame` ready to send.
    pub(crate) fn seal(frame: &mut [u8], date: Date, urgent: bool) {
        let mut prefix = Vec::with_capacity(Write::PREFIX_BYTES);
        prefix.extend_from_slice(&[1, MessageKind::Async as u8, 0, 0]);
        prefix.extend_from_slice(&(frame.len() as u32).to_le_bytes());
        put_list_header(&mut prefix, Some(Kind::Byte), frame.len() - HEADER_BYTES - VECTOR_HEADER_BYTES);
        prefix.extend_from_slice(&date.0.to_le_bytes());
        prefix.push(urgent.into());
        frame[..Write::PREFIX_BYTES].copy_from_slice(&prefix);
    }

    pub fn read(body: &'a [u8]) -> Result<Write<'a>, DecodeError> {
        let mut items = open_packet(body)?;
        Ok(Write { date: Date(items.fixed()?), urgent: items.fixed::<u8>()? == 1, items })
    }

    #[inline]
    pub fn next_item(&mut self) -> Result<Option<Item<'a>>, DecodeError> {
        let reader = &mut self.items;
        match reader.fixed::<u8>().ok() {
            None => Ok(None),
            Some(1) => Ok(Some(Item::Rows(Label::read(reader)?, read_sized(reader)?))),
            Some(2) => Ok(Some(Item::Claim(Origin::read(reader)?, Claim::read(reader)?))),
            Some(3) => Ok(Some(Item::Switch(Origin::read(reader)?, read_sized(reader)?))),
            Some(_) => Err(UNKNOWN),
        }
    }
}

/// A tickerplant's word to a router. What it says of an item comes before the confirmation that covers the item.
#[derive(Clone, Debug, PartialEq)]
pub enum Receipt {
    /// Every item sent on this connection, up to `sequence`, is dealt with for good, and lies before `stored`; and
    /// `date` is open.
    Confirmed { sequence: u64, stored: Place, date: Date },
    /// The producer is now held by `holder`: by `token` itself, unless a higher one came first.
    Claimed { sequence: u64, token: i64, holder: i64, highest_arrival: i64, marks: Marks },
    /// Rows under `token` were dropped, because a higher one holds their producer.
    Fenced { token: i64 },
}

impl Receipt {
    pub fn put_frame(&self, out: &mut Vec<u8>) {
        put_packet(out, MessageKind::Async, |out| match self {
            Receipt::Confirmed { sequence, stored, date } => {
                out.push(1);
                out.extend_from_slice(&sequence.to_le_bytes());
                stored.put(out);
                out.extend_from_slice(&date.0.to_le_bytes());
            }
            Receipt::Claimed { sequence, token, holder, highest_arrival, marks } => {
                out.push(2);
                out.extend_from_slice(&sequence.to_le_bytes());
                out.extend_from_slice(&token.to_le_bytes());
                out.extend_from_slice(&holder.to_le_bytes());
                out.extend_from_slice(&highest_arrival.to_le_bytes());
                put_marks(out, marks);
            }
            Receipt::Fenced { token } => {
                out.push(3);
                out.extend_from_slice(&token.to_le_bytes());
            }
        });
    }

    pub fn read(body: &[u8]) -> Result<Receipt, DecodeError> {
        let reader = &mut open_packet(body)?;
        Ok(match reader.fixed::<u8>()? {
            1 => Receipt::Confirmed {
                sequence: reader.fixed()?,
                stored: Place::read(reader)?,
                date: Date(reader.fixed()?),
            },
            2 => Receipt::Claimed {
                sequence: reader.fixed()?,
                token: reader.fixed()?,
                holder: reader.fixed()?,
                highest_arrival: reader.fixed()?,
                marks: read_marks(reader)?,
            },
            3 => Receipt::Fenced { token: reader.fixed()? },
            _ => return Err(UNKNOWN),
        })
    }
}
