//! One column of a splayed table, in each layout that kdb+ has written.

use std::path::{Path, PathBuf};

use super::{Contents, Enumerations, Fault, FileError, damaged, nested, object, within};
use crate::{Attribute, Kind, List, Value, Vector};

/// In the current layout, enumerated and nested columns have a page of header.
pub(super) const PAGE: usize = 4096;
const ENUMERATED: u8 = 20;
/// A list of anything. Added to a type, a list of vectors of that type.
pub(super) const NESTED: u8 = 77;

/// What every layout's header comes to.
struct Layout {
    code: u8,
    attribute: Attribute,
    stated_count: usize,
    start: usize,
}

impl Layout {
    fn new(code: u8, attribute: u8, stated_count: u64, start: usize) -> Result<Layout, Fault> {
        let attribute = Attribute::from_code(attribute).ok_or(Fault::Foreign)?;
        Ok(Layout { code, attribute, stated_count: stated_count as usize, start })
    }

    /// An index follows the items of `u#`, `p#` and `g#`. Only then is the header's count needed, and kept current.
    fn count(&self, file: &Contents, width: usize) -> usize {
        match self.attribute {
            Attribute::None | Attribute::Sorted => (file.len() - self.start) / width,
            _ => self.stated_count,
        }
    }
}

pub(super) fn read(path: &Path, enumerations: &Enumerations) -> Result<Value, FileError> {
    within(path, || {
        let file = Contents::read(path)?;
        let name_at = |start: usize| file[start..].split(|&byte| byte == 0).next().unwrap_or_default();
        let enumerated = |layout: &Layout, name, positions: &mut dyn Iterator<Item = i64>| -> Result<Value, Fault> {
            Ok(Vector::from(enumerations.get(name)?.resolve(positions)?).with_attribute(layout.attribute).into())
        };
        match *file {
            [0xff, 1, ..] => Some(object(&file)?).filter(Value::is_list).ok_or(Fault::Foreign),
            [0xff, 0x20, ..] => {
                let [code, attribute] = file.number(8)?;
                plain(path, &file, Layout::new(code, attribute, file.number::<u32>(12)?.into(), 16)?)
            }
            [0xfe, 0x20, code, attribute, ..] => plain(path, &file, Layout::new(code, attribute, file.number(8)?, 16)?),
            [0xfe, ..] => {
                let layout = Layout::new(ENUMERATED, file.number(11)?, file.number(16)?, 24)?;
                let positions = file.items::<i32>(layout.start, layout.count(&file, 4))?;
                enumerated(&layout, name_at(1), &mut positions.iter().map(|&position| position.into()))
            }
            [0xfd, 0x20, ..] => {
                let [_, _, code, attribute] = file.number(PAGE - 16)?;
                let layout = Layout::new(code, attribute, file.number(PAGE - 8)?, PAGE)?;
                let entries = || file.items::<i64>(PAGE, layout.count(&file, 8));
                match code {
                    ENUMERATED..NESTED => enumerated(&layout, name_at(16), &mut entries()?.iter().copied()),
                    NESTED => Ok(nested::read(&entries()?, &beside(path, "#"), &beside(path, "##"))?.into()),
                    _ => plain(path, &file, layout),
                }
            }
            _ => Err(Fault::Foreign),
        }
    })
}

fn plain(path: &Path, file: &Contents, layout: Layout) -> Result<Value, Fault> {
    let kind = Kind::from_code(layout.code.checked_sub(NESTED).unwrap_or(layout.code)).ok_or(Fault::Foreign)?;
    let width = kind.width().ok_or(Fault::Foreign)?;
    if layout.code < NESTED {
        let vector = file.vector(kind, layout.start, layout.count(file, width))?;
        return Ok(vector.with_attribute(layout.attribute).into());
    }

    // The column holds where each row ends among the bare items of its `#` file.
    let ends = file.items::<u64>(layout.start, layout.count(file, 8))?;
    if !ends.is_sorted() {
        return Err(damaged("its rows overlap"));
    }
    let (items, count) = (beside(path, "#"), ends.last().map_or(0, |&end| end as usize));
    let items = within(&items, || Contents::read(&items)?.vector(kind, 0, count))?;
    Ok(List::from_flat(items, [0].into_iter().chain(ends.iter().map(|&end| end as usize)).collect()).into())
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
