//! Symbols. In a vector each is a number in a domain of distinct names.

use std::fmt;

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::{Buffer, Domain, Name};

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

    /// Appends the `count` names in `bytes`, which end in NULs.
    pub(crate) fn extend_from_names(&mut self, count: usize, bytes: &[u8]) {
        /// Growing a table costs more than filling it, but a long vector may have few distinct names.
        const LIKELY_DISTINCT: usize = 4096;
        if self.domain.is_empty() && count > 4 {
            self.domain = Arc::new(Domain::with_capacity(count.min(LIKELY_DISTINCT)));
        }
        self.domain.number_all(count, Name::all(bytes), &mut self.codes);
    }

    pub fn append(&mut self, other: &Symbols) {
        if self.is_empty() {
            *self = other.clone();
        } else if Arc::ptr_eq(&self.domain, &other.domain) {
            self.codes.extend_from_slice(&other.codes);
        } else if other.len() <= other.domain.len() {
            let mut names = other.iter();
            self.codes.extend_with(other.len(), || self.domain.intern(names.next().unwrap_or_default()));
        } else {
            let translated = self.domain.take_in(&other.domain);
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
