//! Picking rows out of serialised columns, without decoding them.

use tickstack_kdb::Name;
use tickstack_kdb::ipc::Reader;

use crate::Column;

/// The serialised items of one column, without its header, already checked.
pub(crate) struct Cells<'a> {
    bytes: &'a [u8],
    layout: Layout<'a>,
}

enum Layout<'a> {
    Fixed(usize),
    /// Row `i` is the bytes `bounds[i]..bounds[i + 1]`.
    Varying(&'a [u32]),
}

impl<'a> Cells<'a> {
    /// `bounds` is scratch space.
    pub fn new(column: &Column, bytes: &'a [u8], bounds: &'a mut Vec<u32>) -> Cells<'a> {
        if let Some(width) = column.kind.width().filter(|_| !column.nested) {
            return Cells { bytes, layout: Layout::Fixed(width) };
        }
        bounds.clear();
        if column.nested {
            bounds.push(0);
            let mut reader = Reader::new(bytes);
            while reader.skip().is_ok() {
                bounds.push((bytes.len() - reader.rest().len()) as u32);
            }
        } else {
            let mut end = 0;
            bounds.push(0);
            bounds.extend(Name::all(bytes).map(|name| {
                end += name.text.len() as u32 + 1;
                end
            }));
        }
        Cells { bytes, layout: Layout::Varying(bounds) }
    }

    pub fn put_rows(&self, out: &mut Vec<u8>, rows: &[u32]) {
        match self.layout {
            Layout::Fixed(1) => self.put_fixed::<1>(out, rows),
            Layout::Fixed(2) => self.put_fixed::<2>(out, rows),
            Layout::Fixed(4) => self.put_fixed::<4>(out, rows),
            Layout::Fixed(8) => self.put_fixed::<8>(out, rows),
            Layout::Fixed(_) => self.put_fixed::<16>(out, rows),
            Layout::Varying(bounds) => {
                for &row in rows {
                    let (start, end) = (bounds[row as usize] as usize, bounds[row as usize + 1] as usize);
                    // A copy of a fixed size, cut back, is much quicker than one of a few bytes.
                    match self.bytes[start..].first_chunk::<16>() {
                        Some(block) if end - start <= block.len() => {
                            let len = out.len() + end - start;
                            out.extend_from_slice(block);
                            out.truncate(len);
                        }
                        _ => out.extend_from_slice(&self.bytes[start..end]),
                    }
                }
            }
        }
    }

    fn put_fixed<const WIDTH: usize>(&self, out: &mut Vec<u8>, rows: &[u32]) {
        let items = self.bytes.as_chunks::<WIDTH>().0;
        let start = out.len();
        out.resize(start + rows.len() * WIDTH, 0);
        out[start..].as_chunks_mut().0.iter_mut().zip(rows).for_each(|(slot, &row)| *slot = items[row as usize]);
    }
}
