//! Symbols. In a vector each is a number in a domain of distinct names.

use std::fmt;
use std::hash::BuildHasher;
use std::ops::{Deref, Range};
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::Buffer;
use super::footprint::Held;

/// One name: any bytes but NUL, not always UTF-8. The empty name is the null.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Symbol(Arc<[u8]>);

impl Symbol {
    /// As in kdb+, the name ends at a NUL.
    pub fn new(name: impl AsRef<[u8]>) -> Symbol {
        Symbol(until_nul(name.as_ref()).into())
    }
}

fn until_nul(name: &[u8]) -> &[u8] {
    &name[..memchr::memchr(0, name).unwrap_or(name.len())]
}

impl Deref for Symbol {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Symbol {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl std::borrow::Borrow<[u8]> for Symbol {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

impl fmt::Debug for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}", self.0.escape_ascii())
    }
}

/// Distinct names, numbered in order of first appearance. Equal numbers in one domain mean equal symbols.
#[derive(Clone, Default)]
pub struct Domain {
    names: Names,
    codes: HashTable<u32>,
    hasher: RandomState,
    held: Held,
}

/// A span, and a slot in the hash table.
const BYTES_PER_NAME: usize = 24;

#[derive(Clone, Default)]
struct Names {
    text: Vec<u8>,
    spans: Vec<Range<usize>>,
}

impl Names {
    #[inline]
    fn get(&self, code: u32) -> &[u8] {
        &self.text[self.spans[code as usize].clone()]
    }
}

impl Domain {
    pub fn len(&self) -> usize {
        self.names.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn name(&self, code: u32) -> &[u8] {
        self.names.get(code)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len() as u32).map(|code| self.name(code))
    }

    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<u32> {
        self.codes.find(self.hasher.hash_one(name), |&code| self.name(code) == name).copied()
    }

    /// The number of `name`, adding it if need be. A shared domain is copied only to add to it.
    #[inline]
    pub fn intern(self: &mut Arc<Self>, name: &[u8]) -> u32 {
        self.find(name).unwrap_or_else(|| self.intern_slowly(until_nul(name)))
    }

    #[cold]
    fn intern_slowly(self: &mut Arc<Self>, name: &[u8]) -> u32 {
        self.find(name).unwrap_or_else(|| {
            let Domain { names, codes, hasher, held } = Arc::make_mut(self);
            let code = u32::try_from(names.spans.len()).expect("memory runs out before 2^32 distinct symbols");
            names.spans.push(names.text.len()..names.text.len() + name.len());
            names.text.extend_from_slice(name);
            codes.insert_unique(hasher.hash_one(name), code, |&code| hasher.hash_one(names.get(code)));
            held.set(size_of::<Domain>() + names.text.capacity() + names.spans.capacity() * BYTES_PER_NAME);
            code
        })
    }
}

/// A vector of symbols. The domain may hold names that the vector does not use.
#[derive(Clone, Default)]
pub struct Symbols {
    codes: Buffer<u32>,
    domain: Arc<Domain>,
}

impl Symbols {
    /// Every code must be in `domain`.
    pub fn new(codes: impl Into<Buffer<u32>>, domain: Arc<Domain>) -> Symbols {
        Symbols { codes: codes.into(), domain }
    }

    pub fn codes(&self) -> &Buffer<u32> {
        &self.codes
    }

    pub fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    pub fn len(&self) -> usize {
        self.codes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.codes.is_empty()
    }

    pub fn get(&self, index: usize) -> &[u8] {
        self.domain.name(self.codes[index])
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.codes.iter().map(|&code| self.domain.name(code))
    }

    pub fn slice(&self, range: Range<usize>) -> Symbols {
        Symbols::new(self.codes.slice(range), self.domain.clone())
    }

    pub fn push(&mut self, name: &[u8]) {
        self.codes.push(self.domain.intern(name));
    }

    /// Appends `count` names, asking `next` for each.
    pub fn extend_with<'a>(&mut self, count: usize, mut next: impl FnMut() -> &'a [u8]) {
        self.codes.extend_with(count, || self.domain.intern(next()));
    }

    pub fn append(&mut self, other: &Symbols) {
        if self.is_empty() {
            *self = other.clone();
        } else if Arc::ptr_eq(&self.domain, &other.domain) {
            self.codes.extend_from_slice(&other.codes);
        } else if other.len() <= other.domain.len() {
            let mut names = other.iter();
            self.extend_with(other.len(), || names.next().unwrap_or_default());
        } else {
            let translated: Vec<u32> = other.domain.names().map(|name| self.domain.intern(name)).collect();
            let mut codes = other.codes.iter();
            self.codes.extend_with(other.len(), || codes.next().map_or(0, |&code| translated[code as usize]));
        }
    }
}

impl<Name: AsRef<[u8]>> FromIterator<Name> for Symbols {
    fn from_iter<I: IntoIterator<Item = Name>>(names: I) -> Self {
        let mut domain = Arc::<Domain>::default();
        let codes: Vec<u32> = names.into_iter().map(|name| domain.intern(name.as_ref())).collect();
        Symbols::new(codes, domain)
    }
}

impl PartialEq for Symbols {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Symbols {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|name| write!(f, "`{}", name.escape_ascii()))
    }
}
