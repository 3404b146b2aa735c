//! What a subscriber asked for, and the frames that it gets.

use std::collections::BTreeMap;

use foldhash::HashSet;
use tickstack_kdb::ipc::{DecodeError, MessageKind, Reader, Shape, put_frame, put_name, put_table_header};
use tickstack_kdb::log::side::Record;
use tickstack_kdb::log::{Update, put_update_header};
use tickstack_kdb::{Attribute, Name, Symbol, Value};
use tickstack_store::{Chunk, Position};

use crate::Schema;
use crate::cells::Cells;

const COLUMN_HEADER_BYTES: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Syms {
    All,
    Only(HashSet<Symbol>),
}

impl Syms {
    /// Reads `.u.sub`'s second argument: the null symbol for all, a symbol, or a list of symbols.
    pub fn from_value(value: &Value) -> Option<Syms> {
        match value.as_symbol() {
            Some(sym) if sym.is_empty() => Some(Syms::All),
            Some(sym) => Some(Syms::Only([sym.clone()].into_iter().collect())),
            None if value.is_list() => {
                value.items().map(|item| item.as_symbol().cloned()).collect::<Option<_>>().map(Syms::Only)
            }
            None => None,
        }
    }

    /// As `.u.w` shows it.
    pub fn to_value(&self) -> Value {
        let Syms::Only(syms) = self else { return Value::symbol("") };
        let mut syms: Vec<_> = syms.iter().collect();
        syms.sort();
        Value::symbols(syms)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
    pub syms: Syms,
    /// How many columns the subscriber was told of. It would fail on rows with any that were added since.
    pub width: usize,
}

/// Table → what is wanted of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(pub BTreeMap<Symbol, Wanted>);

impl Filter {
    /// Appends a ``(`upd;`table;rows)`` frame for each message of `chunk` that has rows wanted.
    /// It stops at a change of shard map.
    pub fn put_pushes(&self, out: &mut Vec<u8>, schema: &Schema, chunk: Chunk) -> Result<(), DecodeError> {
        let mut pusher = Pusher::new(self, schema);
        for entry in chunk.records() {
            match entry? {
                (Record::Message(..), message, _) => pusher.put(out, message)?,
                (Record::Switch(..), ..) => break,
                _ => {}
            }
        }
        Ok(())
    }

    /// The place after the change of shard map at which [`Filter::put_pushes`] stops, and the places that it names.
    pub fn stop(chunk: Chunk<'_>) -> Option<(Position, &[u8])> {
        chunk.records().find_map(|entry| match entry {
            Ok((Record::Switch(_, places), _, after)) => Some((after, places)),
            _ => None,
        })
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        for (table, Wanted { syms, width }) in &self.0 {
            put_name(out, table);
            out.extend_from_slice(&(*width as u32).to_le_bytes());
            tickstack_kdb::ipc::encode_into(out, &syms.to_value());
        }
    }

    pub(crate) fn read(reader: &mut Reader) -> Result<Filter, DecodeError> {
        let mut filter = Filter::default();
        while !reader.rest().is_empty() {
            let (table, width) = (Symbol::new(reader.name()?), reader.fixed::<u32>()? as usize);
            let syms = Syms::from_value(&reader.value()?).ok_or(DecodeError::Malformed("filter"))?;
            filter.0.insert(table, Wanted { syms, width });
        }
        Ok(filter)
    }
}

/// Makes a subscriber's frames from a log's messages.
pub struct Pusher<'a> {
    filter: &'a Filter,
    schema: &'a Schema,
    /// Scratch space.
    rows: Vec<u32>,
    bounds: Vec<u32>,
}

impl<'a> Pusher<'a> {
    pub fn new(filter: &'a Filter, schema: &'a Schema) -> Pusher<'a> {
        Pusher { filter, schema, rows: Vec::new(), bounds: Vec::new() }
    }

    /// Appends a ``(`upd;`table;rows)`` frame, if the message has rows that are wanted.
    pub fn put(&mut self, out: &mut Vec<u8>, message: &[u8]) -> Result<(), DecodeError> {
        let Pusher { filter, schema, rows, bounds } = self;
        let mut update = Update::parse(message)?;
        let Some(Wanted { syms, width }) = filter.0.get(update.table) else { return Ok(()) };
        let (_, table) = (schema.find(update.table).filter(|(_, table)| (2..=table.columns.len()).contains(width)))
            .ok_or(DecodeError::Malformed("subscription: it does not fit the manifest's tables"))?;
        let (Shape::Vector(_, _, logged) | Shape::List(_, logged)) = { update.columns }.shape()? else {
            return Err(DecodeError::Malformed("log message"));
        };
        let columns: Vec<&[u8]> =
            (0..update.width.min(*width)).map(|_| update.columns.skip()).collect::<Result<_, _>>()?;
        if !table.columns.iter().zip(&columns).all(|(column, whole)| column.opens(whole, logged)) {
            return Err(DecodeError::Malformed("log message: its columns do not fit the manifest's table"));
        }

        let mut wanted = logged;
        if let Syms::Only(syms) = syms
            && let Some(sym) = table.sym().filter(|&sym| sym < columns.len())
        {
            let names = Name::all(&columns[sym][COLUMN_HEADER_BYTES..]);
            rows.clear();
            rows.extend((0..).zip(names).filter(|(_, sym)| syms.contains(sym.text)).map(|(row, _)| row));
            wanted = rows.len();
        }
        if wanted == 0 {
            return Ok(());
        }
        let push = |out: &mut Vec<u8>| {
            put_update_header(out, update.table);
            put_table_header(out, Attribute::None, &table.names[..*width]);
            for (index, column) in table.columns[..*width].iter().enumerate() {
                match columns.get(index) {
                    None => column.put_missing(out, wanted),
                    Some(whole) if wanted == logged => out.extend_from_slice(whole),
                    Some(whole) => {
                        column.put_header(out, wanted);
                        Cells::new(column, &whole[COLUMN_HEADER_BYTES..], bounds).put_rows(out, rows);
                    }
                }
            }
        };
        put_frame(out, MessageKind::Async, push).map_err(|_| DecodeError::Malformed("message: it is too long"))
    }
}
