//! Reads the `#` file of a nested column in the current layout: a heap of values, to which each row has an entry.

use std::io;
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::OnceLock;

use bytemuck::Pod;

use super::enumeration::Enumeration;
use super::header::{ENUMERATED, NESTED, PAGE, VECTOR_HEADER_BYTES};
use super::input::{Cursor, Input, stored_vector};
use super::{Contents, Fault, FileError, beside, damaged, within};
use crate::ipc::MAX_DEPTH;
use crate::{Buffer, Kind, List, Symbol, Table, Value, Vector, match_data};

/// Opens a value with a whole header. Any other first byte is a type, plus `SHORT_BIAS`.
pub(super) const LONG_FORM: u8 = 0xfb;
pub(super) const SHORT_BIAS: u8 = 127;
/// How many of an entry's low bits are an offset. The rest are flags that reading does not need.
pub(super) const OFFSET_BITS: u32 = 56;

/// kdb+ stores a value once for neighbouring rows that share it. So a read may give more than the heap holds, but only
/// by this much, and by this much more for each row.
const MAX_REPEATED_BYTES: usize = 16 << 20;
const MAX_REPEATED_BYTES_PER_ROW: usize = 1024;

pub(super) struct Heap {
    path: PathBuf,
    file: Input,
    kind: Kind,
    /// The column's own sym file, which exists only if it holds symbols.
    sym_file: io::Result<Contents>,
    symbols: OnceLock<Enumeration>,
}

impl Heap {
    pub fn open(
        column: &Path,
        read: impl Fn(&str) -> io::Result<Contents>,
        first_entry: u64,
    ) -> Result<Heap, FileError> {
        let path = beside(column, "#");
        within(&path, || {
            let file = Input::new(read("#")?)?;
            let kind = Head::read(&mut file.cursor(), first_entry)?.kind().unwrap_or(Kind::Char);
            Ok(Heap { path: path.clone(), file, kind, sym_file: read("##"), symbols: OnceLock::new() })
        })
    }

    /// That of the first row.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn rows(&self, entries: &[u64]) -> Result<List, FileError> {
        within(&self.path, || {
            let bytes_left = self.file.len() + MAX_REPEATED_BYTES + MAX_REPEATED_BYTES_PER_ROW * entries.len();
            let mut walk =
                Walk { heap: self, file: self.file.cursor(), fuel: entries.len() + self.file.len(), bytes_left };
            // Rows are nearly always vectors of one fixed-width kind, which need no value built for each.
            let (mut items, mut bounds) = (Vector::empty(self.kind).into_data(), Vec::with_capacity(entries.len() + 1));
            bounds.push(0);
            match_data!(&mut items, items => *items = walk.leading_vectors(entries, &mut bounds)?, _ => ());
            let others = &entries[bounds.len() - 1..];
            let mut list = List::from_flat(stored_vector(self.kind, items), bounds.into());
            others.iter().try_for_each(|&entry| walk.value(entry, 0).map(|row| list.push(row)))?;
            Ok(list)
        })
    }

    fn symbols(&self) -> Result<&Enumeration, FileError> {
        if let Some(symbols) = self.symbols.get() {
            return Ok(symbols);
        }
        let read = within(&beside(&self.path, "#"), || {
            let stored = self.sym_file.as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))?;
            Enumeration::new(&Input::new(stored.clone())?)
        })?;
        Ok(self.symbols.get_or_init(|| read))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Atom,
    Short,
    Long,
}

/// What stands before a value's items.
struct Head {
    form: Form,
    code: u8,
    count: usize,
    start: usize,
}

impl Head {
    #[inline]
    fn read(file: &mut Cursor, entry: u64) -> Result<Head, Fault> {
        let at = PAGE + (entry & ((1 << OFFSET_BITS) - 1)) as usize;
        Ok(match file.number::<[u8; 2]>(at)? {
            [LONG_FORM, _] => {
                let (code, count) = (file.number(at + 2)?, file.number::<u64>(at + 8)? as usize);
                Head { form: Form::Long, code, count, start: at + VECTOR_HEADER_BYTES }
            }
            [atom @ ..SHORT_BIAS, _] => Head { form: Form::Atom, code: SHORT_BIAS - atom, count: 1, start: at + 1 },
            [biased, count] => {
                Head { form: Form::Short, code: biased - SHORT_BIAS, count: count.into(), start: at + 2 }
            }
        })
    }

    fn kind(&self) -> Option<Kind> {
        if self.code == ENUMERATED { Some(Kind::Symbol) } else { Kind::from_code(self.code) }
    }
}

/// One read of the heap.
struct Walk<'a> {
    heap: &'a Heap,
    file: Cursor<'a>,
    /// How many more values may be read. Damaged offsets could otherwise multiply a small file without end.
    fuel: usize,
    /// The same for the items of vectors.
    bytes_left: usize,
}

impl Walk<'_> {
    /// Counts items that are about to be copied, once they are known to be in the file.
    #[inline]
    fn spend(&mut self, head: &Head, width: usize) -> Result<(), Fault> {
        let bytes = self.file.input.span(head.start, 0..head.count, width)?.len();
        let too_many = || Fault::Unfit("its rows repeat long values too often to be read at once".into());
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or_else(too_many)?;
        Ok(())
    }

    /// The items of the rows before the first that is not a vector of the heap's kind. Adds each row's end to `bounds`.
    fn leading_vectors<T: Pod>(&mut self, entries: &[u64], bounds: &mut Vec<usize>) -> Result<Buffer<T>, Fault> {
        let mut items = Vec::new();
        for &entry in entries {
            let head = Head::read(&mut self.file, entry)?;
            if head.form == Form::Atom || head.code != self.heap.kind as u8 {
                break;
            }
            self.spend(&head, size_of::<T>())?;
            self.file.append(head.start, 0..head.count, &mut items)?;
            bounds.push(items.len());
        }
        Ok(items.into())
    }

    fn value(&mut self, entry: u64, depth: usize) -> Result<Value, Fault> {
        let fuel = self.fuel.checked_sub(1).filter(|_| depth < MAX_DEPTH);
        self.fuel = fuel.ok_or_else(|| damaged("its values refer to each other in a loop"))?;
        let head = Head::read(&mut self.file, entry)?;
        let mut parts = |count| -> Result<Vec<Value>, Fault> {
            self.file.items(head.start, count)?.iter().map(|&entry| self.value(entry, depth + 1)).collect()
        };
        match head.code {
            _ if head.form == Form::Atom => Ok(self.vector(&head)?.get(0).into()),
            0 | NESTED => Ok(Value::list(parts(head.count)?)),
            98 => {
                let [names, columns] = &parts(2)?[..] else { unreachable!("two were read") };
                let names: Vec<Symbol> = names.items().filter_map(|name| name.as_symbol().cloned()).collect();
                Ok(Table::new(names, Vec::from_iter(columns.items())).map_err(|_| damaged("a malformed table"))?.into())
            }
            99 => {
                let [keys, values] = &parts(2)?[..] else { unreachable!("two were read") };
                Value::dict(keys.clone(), values.clone()).map_err(|_| damaged("a malformed dictionary"))
            }
            _ => Ok(self.vector(&head)?.into()),
        }
    }

    fn vector(&mut self, head: &Head) -> Result<Vector, Fault> {
        let (kind, all) = (head.kind().ok_or(Fault::Foreign)?, 0..head.count);
        self.spend(head, kind.width().unwrap_or(size_of::<u32>()))?;
        if kind != Kind::Symbol {
            return self.file.vector(kind, head.start, slice::from_ref(&all));
        } else if head.count == 0 {
            return Ok(Vector::empty(kind));
        }
        let positions = self.file.positions(head.start, slice::from_ref(&all), head.form != Form::Long)?;
        Ok(self.heap.symbols()?.resolve(positions.iter().copied())?.into())
    }
}
