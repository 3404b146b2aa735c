//! Distinct names, each with a number.
//!
//! Most symbols have under eight bytes. Those are hashed, compared and copied as one machine word.

use std::cmp::Ordering;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use foldhash::fast::RandomState;

use super::Buffer;
use super::footprint::Held;

/// A name, with its first eight bytes as a number.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub text: &'a [u8],
    word: u64,
}

impl<'a> Name<'a> {
    /// The name that ends at the first NUL of `bytes`, or with them.
    #[inline]
    pub fn first(bytes: &'a [u8]) -> Name<'a> {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        let word = match bytes.len() {
            8.. => u64::from_le_bytes(*bytes.first_chunk().expect("it is that long")),
            len @ 4.. => {
                let half = |at: usize| u64::from(u32::from_le_bytes(*bytes[at..].first_chunk().expect("it is too")));
                half(0) | half(len - 4) << (8 * (len - 4))
            }
            0 => 0,
            len => [0, len / 2, len - 1].iter().fold(0, |word, &at| word | u64::from(bytes[at]) << (8 * at)),
        };
        // Its lowest set bit lies in the first zero byte.
        let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if zeros == 0 {
            return Name { text: &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())], word };
        }
        let len = zeros.trailing_zeros() / 8;
        Name { text: &bytes[..len as usize], word: word & ((1 << (8 * len)) - 1) }
    }

    /// Each of the names in `bytes`, which end in NULs.
    #[inline]
    pub fn all(bytes: &'a [u8]) -> AllNames<'a> {
        AllNames { bytes, start: 0, ends: 0, searched: 0 }
    }

    /// For a name of under eight bytes, a number that no other name has. Its top byte is zero.
    #[inline]
    pub fn short(self) -> Option<u64> {
        is_short(self.word).then_some(self.word)
    }

    #[inline(always)]
    fn hash(self, hasher: &RandomState) -> u64 {
        self.short().map_or_else(|| hasher.hash_one(self.text), |word| hasher.hash_one(word))
    }
}

/// Finds the NULs of 64 bytes at a time, so that reading one name need not wait for the length of the last.
pub struct AllNames<'a> {
    bytes: &'a [u8],
    start: usize,
    /// A bit for each NUL not yet reached, of the 64 bytes before `searched`.
    ends: u64,
    searched: usize,
}

impl<'a> Iterator for AllNames<'a> {
    type Item = Name<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Name<'a>> {
        while self.ends == 0 {
            // With a word to spare, since one is read from the start of each name.
            let Some(block) = self.bytes[self.searched..].first_chunk::<72>() else {
                let name = Name::first(self.bytes.get(self.start..).filter(|rest| !rest.is_empty())?);
                self.start += name.text.len() + 1;
                return Some(name);
            };
            (self.ends, self.searched) = (nuls(&block.as_chunks().0[..8]), self.searched + 64);
        }
        let end = self.searched - 64 + self.ends.trailing_zeros() as usize;
        let (rest, len) = (&self.bytes[self.start..], end - self.start);
        (self.start, self.ends) = (end + 1, self.ends & (self.ends - 1));
        let word = u64::from_le_bytes(*rest.first_chunk()?);
        Some(Name { text: &rest[..len], word: if len < 8 { word & ((1 << (8 * len)) - 1) } else { word } })
    }
}

/// A bit for each byte that is zero.
#[inline]
fn nuls(words: &[[u8; 8]]) -> u64 {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    words.iter().rev().fold(0, |bits, &bytes| {
        let word = u64::from_le_bytes(bytes);
        let flags = !(((word & LOW_BITS) + LOW_BITS) | word | LOW_BITS) >> 7;
        // The product gathers each byte's flag in the top byte.
        bits << 8 | flags.wrapping_mul(0x0102_0408_1020_4080) >> 56
    })
}

#[inline]
fn is_short(word: u64) -> bool {
    word >> 56 == 0
}

/// Distinct names, numbered in order of first appearance. Equal numbers in one domain mean equal symbols.
#[derive(Clone, Default)]
pub struct Domain {
    names: Names,
    /// A hash table of codes, at most a quarter full. It is our own because every symbol of every row is looked up, and
    /// the library's search is not inlined.
    slots: Vec<u32>,
    hasher: RandomState,
    held: Held,
}

const FREE: u32 = u32::MAX;
const SLOTS_PER_NAME: usize = 4;
/// A word and a span.
const BYTES_PER_NAME: usize = 24;

#[derive(Clone, Default)]
struct Names {
    text: Vec<u8>,
    spans: Vec<Range<usize>>,
    words: Vec<u64>,
}

impl Names {
    #[inline]
    fn text(&self, code: u32) -> &[u8] {
        &self.text[self.spans[code as usize].clone()]
    }

    #[inline]
    fn get(&self, code: u32) -> Name<'_> {
        Name { text: self.text(code), word: self.words[code as usize] }
    }
}

/// A copy of a fixed size, cut back, is much quicker than one of a few bytes.
#[inline]
fn put_word(out: &mut Vec<u8>, word: u64, len: usize) {
    let end = out.len() + len;
    out.extend_from_slice(&word.to_le_bytes());
    out.truncate(end);
}

impl Domain {
    pub fn with_capacity(count: usize) -> Domain {
        let (text, spans, words) =
            (Vec::with_capacity(8 * count), Vec::with_capacity(count), Vec::with_capacity(count));
        let slots = vec![FREE; (SLOTS_PER_NAME * count).next_power_of_two()];
        Domain { names: Names { text, spans, words }, slots, ..Domain::default() }
    }

    pub fn len(&self) -> usize {
        self.names.spans.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn name(&self, code: u32) -> &[u8] {
        self.names.text(code)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len() as u32).map(|code| self.name(code))
    }

    /// As in kdb+, `name` ends at a NUL.
    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<u32> {
        self.code_of(Name::first(name))
    }

    #[inline(always)]
    fn code_of(&self, name: Name) -> Option<u32> {
        let mut at = name.hash(&self.hasher) as usize;
        loop {
            let code = *self.slots.get(at & self.slots.len().wrapping_sub(1)).filter(|&&code| code != FREE)?;
            if self.names.words[code as usize] == name.word && (is_short(name.word) || self.name(code) == name.text) {
                return Some(code);
            }
            at = at.wrapping_add(1);
        }
    }

    /// The number of `name`, adding it if need be. A shared domain is copied only to add to it.
    #[inline]
    pub fn intern(self: &mut Arc<Self>, name: &[u8]) -> u32 {
        let name = Name::first(name);
        self.code_of(name).unwrap_or_else(|| Arc::make_mut(self).add(name))
    }

    /// Appends the numbers of the first `count` of `names`, adding those that it lacks.
    #[inline(always)]
    pub(super) fn number_all<'a>(
        self: &mut Arc<Self>,
        count: usize,
        mut names: impl Iterator<Item = Name<'a>>,
        codes: &mut Buffer<u32>,
    ) {
        const NULL: Name = Name { text: &[], word: 0 };
        // Asking whether it is shared takes longer than adding a name does.
        match Arc::get_mut(self) {
            Some(own) => codes.extend_with(count, || {
                let name = names.next().unwrap_or(NULL);
                own.code_of(name).unwrap_or_else(|| own.add(name))
            }),
            None => codes.extend_with(count, || {
                let name = names.next().unwrap_or(NULL);
                self.code_of(name).unwrap_or_else(|| Arc::make_mut(self).add(name))
            }),
        }
    }

    /// The number of each of `other`'s names, adding those that it lacks.
    pub fn take_in(self: &mut Arc<Self>, other: &Domain) -> Vec<u32> {
        let (mut names, mut codes) = ((0..other.len() as u32).map(|code| other.names.get(code)), Buffer::default());
        // The first few show whether it must be copied.
        for count in [other.len().min(16), other.len().saturating_sub(16)] {
            self.number_all(count, &mut names, &mut codes);
        }
        codes.into_vec()
    }

    #[inline(never)]
    fn add(&mut self, name: Name) -> u32 {
        let names = &mut self.names;
        let code = u32::try_from(names.spans.len()).expect("memory runs out before 2^32 distinct symbols");
        names.spans.push(names.text.len()..names.text.len() + name.text.len());
        names.words.push(name.word);
        match name.short() {
            Some(word) => put_word(&mut names.text, word, name.text.len()),
            None => names.text.extend_from_slice(name.text),
        }
        if SLOTS_PER_NAME * self.len() > self.slots.len() {
            self.slots = vec![FREE; (2 * self.slots.len()).max(4 * SLOTS_PER_NAME)];
            (0..code).for_each(|code| self.give_slot(code));
        }
        self.give_slot(code);
        let Domain { names, slots, held, .. } = self;
        let of_names = names.text.capacity() + names.spans.capacity() * BYTES_PER_NAME;
        held.set(size_of::<Domain>() + of_names + size_of_val(&slots[..]));
        code
    }

    #[inline]
    fn give_slot(&mut self, code: u32) {
        let mask = self.slots.len() - 1;
        let mut at = self.names.get(code).hash(&self.hasher) as usize & mask;
        while self.slots[at] != FREE {
            at = (at + 1) & mask;
        }
        self.slots[at] = code;
    }

    /// By the bytes of their names.
    #[inline]
    pub fn compare(&self, one: u32, other: u32) -> Ordering {
        let start = |code: u32| self.names.words[code as usize].swap_bytes();
        start(one).cmp(&start(other)).then_with(|| self.name(one).cmp(self.name(other)))
    }

    /// The length of the name of each code, and a NUL, in all.
    pub fn bytes_of(&self, codes: &[u32]) -> usize {
        match &self.names.spans[..] {
            [only] => codes.len() * (only.len() + 1),
            spans => codes.iter().map(|&code| spans[code as usize].len() + 1).sum(),
        }
    }

    /// Appends the name of each code, and a NUL.
    pub(crate) fn put_names(&self, out: &mut Vec<u8>, codes: &[u32]) {
        if self.len() == 1 && codes.len() > 1 {
            let (start, end) = (out.len(), out.len() + self.bytes_of(codes));
            self.put_names(out, &codes[..1]);
            while out.len() < end {
                out.extend_from_within(start..out.len().min(start + end - out.len()));
            }
            return;
        }
        for &code in codes {
            match self.names.words[code as usize] {
                word if is_short(word) => put_word(out, word, 9 - word.leading_zeros() as usize / 8),
                _ => out.extend(self.name(code).iter().chain(&[0])),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_every_length_are_told_apart_sorted_and_written_back() {
        let mut names = vec![Vec::new(), vec![b'n'; 200]];
        for len in 1..20 {
            let plain = vec![b'm'; len];
            let changed = |at: usize, byte: u8| [&plain[..at], &[byte], &plain[at + 1..]].concat();
            names.extend((0..len).flat_map(|at| [changed(at, 1), changed(at, 0x80)]));
            names.push(plain);
        }
        let mut domain = Arc::<Domain>::default();
        let mut codes = Vec::from_iter(names.iter().map(|name| domain.intern(name)));
        assert_eq!(codes, Vec::from_iter(0..names.len() as u32));

        let mut written = Vec::new();
        domain.put_names(&mut written, &codes);
        assert_eq!(written, [names.join(&0), vec![0]].concat());
        assert_eq!(domain.bytes_of(&codes), written.len());
        assert_eq!(Vec::from_iter(Name::all(&written).map(|name| domain.code_of(name).unwrap())), codes);

        codes.sort_by(|&one, &other| domain.compare(one, other));
        names.sort();
        assert_eq!(Vec::from_iter(codes.iter().map(|&code| domain.name(code))), names);
    }

    #[test]
    fn a_lone_name_is_written_for_each_row() {
        let (mut domain, mut written) = (Arc::<Domain>::default(), vec![b'>']);
        let codes = [domain.intern(b"IBM"); 3];
        domain.put_names(&mut written, &codes);
        assert_eq!((&written[..], domain.bytes_of(&codes)), (&b">IBM\0IBM\0IBM\0"[..], 12));
    }
}
