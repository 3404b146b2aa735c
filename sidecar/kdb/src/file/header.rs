//! What opens a column's file, in each layout that kdb+ has written.

use super::input::Cursor;
use super::{Fault, damaged};
use crate::{Attribute, Kind};

/// In the current layout, enumerated and nested columns have a page of header.
pub(super) const PAGE: usize = 4096;
/// The type, attribute and count that stand right before a vector's items.
pub(super) const VECTOR_HEADER_BYTES: usize = 16;
const DOMAIN_AT: usize = 16;
pub(super) const ENUMERATED: u8 = 20;
/// A list of anything. Added to a type, a list of vectors of that type.
pub(super) const NESTED: u8 = 77;

/// What a column's file holds for each row.
pub(super) enum Item {
    Plain(Kind),
    /// A position in the sym file named `domain`: an int in the old layout, and a long in the current one.
    Position {
        domain: Vec<u8>,
        is_old: bool,
    },
    /// Where the row ends among the bare items of the `#` file. This is the old nested layout.
    End(Kind),
    /// Where the row's value is in the heap of the `#` file.
    Entry,
}

impl Item {
    fn from_code(code: u8) -> Result<Item, Fault> {
        let kind = Kind::from_code(code.checked_sub(NESTED).unwrap_or(code));
        let kind = kind.filter(|&kind| kind != Kind::Symbol).ok_or(Fault::Foreign)?;
        Ok(if code < NESTED { Item::Plain(kind) } else { Item::End(kind) })
    }

    fn width(&self) -> usize {
        match self {
            Item::Plain(kind) => kind.width().expect("symbols are stored as positions"),
            Item::Position { is_old: true, .. } => 4,
            _ => 8,
        }
    }
}

/// What every layout's header comes to. The items are known to be in the file.
pub(super) struct Header {
    pub item: Item,
    pub attribute: Attribute,
    pub rows: usize,
    /// The byte at which the items begin.
    pub start: usize,
}

impl Header {
    pub fn read(file: &mut Cursor) -> Result<Header, Fault> {
        let (item, attribute, stated_rows, start) = match *file.items(0, file.input.len().min(4))? {
            [0xff, 0x20, ..] => {
                let [code, attribute] = file.number(8)?;
                (Item::from_code(code)?, attribute, file.number::<u32>(12)?.into(), VECTOR_HEADER_BYTES)
            }
            [0xfe, 0x20, code, attribute] => (Item::from_code(code)?, attribute, file.number(8)?, VECTOR_HEADER_BYTES),
            [0xfe, ..] => {
                let item = Item::Position { domain: until_nul(&file.items(1, 23)?), is_old: true };
                (item, file.number(11)?, file.number(16)?, 24)
            }
            [0xfd, 0x20, ..] => {
                let [_, _, code, attribute] = file.number(PAGE - VECTOR_HEADER_BYTES)?;
                let item = match code {
                    ENUMERATED..NESTED => {
                        Item::Position { domain: until_nul(&file.items(DOMAIN_AT, PAGE - DOMAIN_AT)?), is_old: false }
                    }
                    NESTED => Item::Entry,
                    _ => Item::from_code(code)?,
                };
                (item, attribute, file.number::<u64>(PAGE - 8)?, PAGE)
            }
            _ => return Err(Fault::Foreign),
        };
        let attribute = Attribute::from_code(attribute).ok_or(Fault::Foreign)?;

        // Appending leaves the count too low, never too high.
        let room = (file.input.len() - start) / item.width();
        if stated_rows > room as u64 {
            return Err(damaged(format!("it is shorter than its contents say: {room} rows of {stated_rows}")));
        }
        // An index follows the items of `u#`, `p#` and `g#`. Only then is the count needed, and kept current.
        let rows = if matches!(attribute, Attribute::None | Attribute::Sorted) { room } else { stated_rows as usize };
        Ok(Header { item, attribute, rows, start })
    }

    /// The byte after the last item.
    pub fn end(&self) -> usize {
        self.start + self.rows * self.item.width()
    }
}

fn until_nul(text: &[u8]) -> Vec<u8> {
    text.iter().copied().take_while(|&byte| byte != 0).collect()
}

/// The two bytes of `lead` say where the vector lives, and `fifth` is kdb+'s count of references to it.
pub(super) fn vector(lead: [u8; 2], code: u8, attribute: Attribute, fifth: u8, count: usize) -> [u8; 16] {
    bytemuck::cast([[lead[0], lead[1], code, attribute as u8, fifth, 0, 0, 0], (count as u64).to_le_bytes()])
}

pub(super) fn plain(kind: Kind, attribute: Attribute, rows: usize) -> Vec<u8> {
    vector([0xfe, 0x20], kind as u8, attribute, 0, rows).into()
}

pub(super) fn enumerated(attribute: Attribute, rows: usize) -> Vec<u8> {
    page(b"sym", vector([0xfd, 0], ENUMERATED, attribute, 0, rows))
}

pub(super) fn nested(attribute: Attribute, rows: usize) -> Vec<u8> {
    if rows == 0 {
        // kdb+ saves an empty list as a one-file object.
        return vec![0xff, 1, 0, attribute as u8, 0, 0, 0, 0];
    }
    page(b"", vector([0xfd, 1], NESTED, attribute, 0, rows))
}

/// Opens a `#` file. kdb+ leaves its count at zero.
pub(super) fn heap() -> Vec<u8> {
    page(b"", vector([0xfd, 0], Kind::Byte as u8, Attribute::None, 0, 0))
}

fn page(domain: &[u8], vector: [u8; VECTOR_HEADER_BYTES]) -> Vec<u8> {
    let mut page = vec![0xfd, 0x20];
    page.resize(DOMAIN_AT, 0);
    page.extend_from_slice(domain);
    page.resize(PAGE - VECTOR_HEADER_BYTES, 0);
    page.extend_from_slice(&vector);
    page
}
