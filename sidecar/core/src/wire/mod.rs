//! What roles say to each other. Each message is a kdb+ IPC frame holding a byte vector, so that rows pass from
//! socket to log to socket without being decoded.

mod change;
mod event;
mod request;
mod watermark;
mod write;

pub use change::{Call, EarlyFlush, LEADING_SHARD, Step, answer_frame, read_answer};
pub use event::Event;
use foldhash::HashMap;
pub use request::{End, Flow, History, LogDates, ReferenceFile, Request, Start};
use tickstack_kdb::ipc::{DecodeError, MessageKind, Reader, Shape, put_frame, put_name};
use tickstack_kdb::{Kind, Symbol};
pub use watermark::Watermark;
pub use write::{Item, Receipt, Write};

const UNKNOWN: DecodeError = DecodeError::Malformed("message between roles");

/// A producer's highest sequence number for each symbol.
pub type Marks = HashMap<Symbol, i64>;
/// Stands among them for the rows of all reference tables, which one log holds in order. It is not text, so no
/// feed's symbol.
pub(crate) const REFERENCE_MARK: &[u8] = b"\xff\xfe\xff";

/// A symbol that has moved has a mark on more than one shard.
pub(crate) fn raise_marks(marks: &mut Marks, others: Marks) {
    for (sym, sequence) in others {
        let mark = marks.entry(sym).or_insert(sequence);
        *mark = sequence.max(*mark);
    }
}

/// In order, so that the same marks always give the same bytes.
pub(crate) fn put_marks(out: &mut Vec<u8>, marks: &Marks) {
    let mut marks = Vec::from_iter(marks);
    marks.sort_unstable();
    out.extend_from_slice(&(marks.len() as u32).to_le_bytes());
    for (sym, sequence) in marks {
        put_name(out, sym);
        out.extend_from_slice(&sequence.to_le_bytes());
    }
}

pub(crate) fn read_marks(reader: &mut Reader) -> Result<Marks, DecodeError> {
    (0..reader.fixed::<u32>()?).map(|_| Ok((Symbol::new(reader.name()?), reader.fixed()?))).collect()
}

/// Appends what `contents` writes, after its length.
#[inline]
pub(crate) fn put_sized(out: &mut Vec<u8>, contents: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    contents(out);
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_le_bytes());
}

#[inline]
fn read_sized<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], DecodeError> {
    let len: u32 = reader.fixed()?;
    reader.take(len as usize)
}

pub(crate) fn put_packet(out: &mut Vec<u8>, kind: MessageKind, contents: impl FnOnce(&mut Vec<u8>)) {
    let body = |out: &mut Vec<u8>| {
        out.extend_from_slice(&[Kind::Byte as u8, 0]);
        put_sized(out, contents);
    };
    put_frame(out, kind, body).expect("the limit on a batch keeps packets within a frame");
}

pub(crate) fn open_packet(body: &[u8]) -> Result<Reader<'_>, DecodeError> {
    let mut reader = Reader::new(body);
    match reader.shape()? {
        Shape::Vector(Kind::Byte, _, len) if len == reader.rest().len() => Ok(reader),
        _ => Err(UNKNOWN),
    }
}
