//! Finding messages in a stretch of log that no record describes. With no checksum, only their form can be checked.

use std::ops::Range;

use tickstack_kdb::ipc::{Reader, Shape, put_list_header};
use tickstack_kdb::log::{Update, put_update_header};

/// How every message begins: a list of three, `` `upd ``, and the type of a symbol.
const OPENING: &[u8] = b"\0\0\x03\0\0\0\xf5upd\0\xf5";

/// Each whole message with its count of rows, and each run of bytes between them with `None`.
pub fn split(log: &[u8], stretch: Range<usize>) -> impl Iterator<Item = (Range<usize>, Option<u64>)> {
    let (log, mut at) = (&log[..stretch.end], stretch.start);
    std::iter::from_fn(move || {
        let start = Some(at).filter(|&at| at < log.len())?;
        let found = measure(&log[start..]);
        let next_whole = || (start + 1..log.len()).find(|&at| measure(&log[at..]).is_some()).unwrap_or(log.len());
        at = found.map_or_else(next_whole, |(len, _)| start + len);
        Some((start..at, found.map(|(_, rows)| rows)))
    })
}

/// The length and rows of the message that `bytes` starts with.
fn measure(bytes: &[u8]) -> Option<(usize, u64)> {
    let Update { width, mut columns, .. } = Update::parse(bytes.starts_with(OPENING).then_some(bytes)?).ok()?;
    let (mut rows, mut ends_for_certain) = (None, false);
    for _ in 0..width {
        let (kind, count) = match columns.clone().shape().ok()? {
            Shape::Vector(kind, _, count) => (Some(kind), count),
            Shape::List(_, count) => (None, count),
            _ => return None,
        };
        columns.value().ok().filter(|_| *rows.get_or_insert(count) == count)?;
        ends_for_certain = kind.is_some_and(|kind| kind.width().is_some());
    }
    // Damage to a last column of text can end it early, and the rest would then count as another message.
    let rest = columns.rest();
    let is_followed = rest.iter().zip(OPENING).all(|(byte, expected)| byte == expected);
    rows.filter(|_| ends_for_certain || is_followed).map(|rows| (bytes.len() - rest.len(), rows as u64))
}

/// What stands for a lost message: an update like the log's first, with no rows, which any replay takes.
pub fn placeholder(log: &[u8]) -> Vec<u8> {
    let Some((first, _)) = split(log, 0..log.len()).find(|(_, rows)| rows.is_some()) else {
        // `(::;::)`
        return b"\0\0\x02\0\0\0\x65\0\x65\0".to_vec();
    };
    let (mut update, mut out) = (Update::parse(&log[first]).expect("it was measured"), Vec::new());
    put_update_header(&mut out, update.table);
    put_list_header(&mut out, None, update.width);
    for _ in 0..update.width {
        let kind = if let Ok(Shape::Vector(kind, ..)) = update.columns.clone().shape() { Some(kind) } else { None };
        put_list_header(&mut out, kind, 0);
        _ = Reader::skip(&mut update.columns);
    }
    out
}

/// The tables that damaged bytes still name.
pub fn tables(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_name = |name: &&[u8]| !name.is_empty() && name.iter().all(u8::is_ascii_graphic);
    let starts = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(OPENING));
    starts.filter_map(|at| Reader::new(&bytes[at + OPENING.len()..]).name().ok()).filter(is_name)
}
