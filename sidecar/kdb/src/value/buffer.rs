//! A shared run of plain items, on the heap or in a mapped file.
#![allow(unsafe_code)]

use std::fmt;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::Pod;
use bytes::Bytes;
use memmap2::Mmap;

use super::footprint::Held;

/// Clones and slices share the items. Appending writes past the end of every other buffer on the same memory, so a
/// clone is a snapshot that costs nothing and holds up no writer.
#[derive(Clone)]
pub struct Buffer<T: Pod> {
    memory: Arc<Memory<T>>,
    start: usize,
    len: usize,
}

/// Every buffer on this memory lies below `claimed`, in items that are initialised and never written while shared.
struct Memory<T> {
    items: *mut T,
    capacity: usize,
    claimed: AtomicUsize,
    /// Without a mapping, `items` and `capacity` are those of a `Vec`.
    mapping: Option<Arc<Mmap>>,
    _held: Held,
}

// SAFETY: the items are plain data. Shared items are only read, and a writer first claims its own range atomically.
unsafe impl<T: Pod> Send for Memory<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pod> Sync for Memory<T> {}

impl<T> Drop for Memory<T> {
    fn drop(&mut self) {
        if self.mapping.is_none() {
            // SAFETY: the pointer and capacity came from a `Vec` that nothing else frees.
            drop(unsafe { Vec::from_raw_parts(self.items, 0, self.capacity) });
        }
    }
}

impl<T: Pod> Buffer<T> {
    /// The items in `bytes` of a mapped file; `None` if that range is outside it, misaligned or not whole items.
    pub fn mapped(mapping: Arc<Mmap>, bytes: Range<usize>) -> Option<Self> {
        let items: &[T] = bytemuck::try_cast_slice(mapping.get(bytes)?).ok()?;
        let (items, len) = (items.as_ptr().cast_mut(), items.len());
        // With all of it claimed, no append writes to the mapping.
        let memory = Memory {
            items,
            capacity: len,
            claimed: AtomicUsize::new(len),
            mapping: Some(mapping),
            _held: Held::default(),
        };
        Some(Buffer { memory: Arc::new(memory), start: 0, len })
    }

    pub fn slice(&self, range: Range<usize>) -> Self {
        let len = self[range.clone()].len();
        Buffer { memory: self.memory.clone(), start: self.start + range.start, len }
    }

    /// Copies only if the items are shared, mapped or start part-way through their memory.
    pub fn into_vec(mut self) -> Vec<T> {
        match Arc::get_mut(&mut self.memory) {
            Some(memory) if memory.mapping.is_none() && self.start == 0 => {
                let items = std::mem::replace(&mut memory.items, std::ptr::dangling_mut());
                // SAFETY: these are a `Vec`'s parts, with `len` items initialised. Its sole owner is left holding an
                // empty one.
                unsafe { Vec::from_raw_parts(items, self.len, std::mem::take(&mut memory.capacity)) }
            }
            _ => self.to_vec(),
        }
    }

    /// Copies nothing.
    pub(crate) fn into_bytes(self) -> Bytes {
        struct Items<T: Pod>(Buffer<T>);
        impl<T: Pod> AsRef<[u8]> for Items<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }
        Bytes::from_owner(Items(self))
    }

    /// All that it keeps from being freed, which for a slice is more than its own items.
    pub(crate) fn heap_bytes(&self) -> usize {
        if self.memory.mapping.is_some() { 0 } else { self.memory.capacity * size_of::<T>() }
    }

    pub fn push(&mut self, item: T) {
        self.extend_from_slice(&[item]);
    }

    pub fn extend_from_slice(&mut self, items: &[T]) {
        self.extend_from_bytes(bytemuck::cast_slice(items));
    }

    /// Appends the whole items in `bytes`, which need not be aligned.
    pub fn extend_from_bytes(&mut self, bytes: &[u8]) {
        let count = bytes.len() / size_of::<T>();
        let room = self.claim(count);
        // SAFETY: `room` is exclusively ours and has the size copied, and any bytes are a valid `Pod`.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), room.as_mut_ptr().cast(), size_of_val(room)) };
        self.len += count;
    }

    /// Appends `count` items, asking `next` for each.
    #[inline]
    pub fn extend_with(&mut self, count: usize, mut next: impl FnMut() -> T) {
        for slot in self.claim(count) {
            slot.write(next());
        }
        self.len += count;
    }

    /// The `count` slots after this buffer's last item, moving the buffer first if they are not free.
    fn claim(&mut self, count: usize) -> &mut [MaybeUninit<T>] {
        let end = self.start + self.len;
        // Relaxed is enough: this only settles who owns the slots. Items reach other threads inside a `Buffer`,
        // whose handing over synchronises.
        let claimed = count == 0
            || count <= self.memory.capacity - end
                && self.memory.claimed.compare_exchange(end, end + count, Ordering::Relaxed, Ordering::Relaxed).is_ok();
        if !claimed {
            let mut items = std::mem::take(self).into_vec();
            items.reserve(count);
            #[cfg(target_os = "linux")]
            prefer_huge_pages(&items);
            *self = items.into();
            self.memory.claimed.store(self.len + count, Ordering::Relaxed);
        }
        // SAFETY: the slots lie within the capacity, and no other buffer covers them or can claim them now.
        unsafe { std::slice::from_raw_parts_mut(self.memory.items.add(self.start + self.len).cast(), count) }
    }
}

/// Faulting in a large column a small page at a time takes longer than filling it.
#[cfg(target_os = "linux")]
fn prefer_huge_pages<T>(items: &Vec<T>) {
    /// So that the unused part of the last huge page is little beside it.
    const LARGE_BYTES: usize = 8 << 20;
    const PAGE_BYTES: usize = 4096;
    let (start, bytes) = (items.as_ptr().cast::<u8>(), items.capacity() * size_of::<T>());
    if bytes >= LARGE_BYTES {
        let lead = start.addr() % PAGE_BYTES;
        // SAFETY: this advice changes no contents, and fails harmlessly where it does not apply.
        unsafe { libc::madvise(start.wrapping_sub(lead).cast_mut().cast(), lead + bytes, libc::MADV_HUGEPAGE) };
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: a buffer covers only initialised items, which are not written while it lives.
        unsafe { std::slice::from_raw_parts(self.memory.items.add(self.start), self.len) }
    }
}

impl<T: Pod> From<Vec<T>> for Buffer<T> {
    fn from(items: Vec<T>) -> Self {
        let mut items = ManuallyDrop::new(items);
        let (len, capacity) = (items.len(), items.capacity());
        let memory = Memory {
            items: items.as_mut_ptr(),
            capacity,
            claimed: AtomicUsize::new(len),
            mapping: None,
            _held: Held::new(size_of::<Memory<T>>() + capacity * size_of::<T>()),
        };
        Buffer { memory: Arc::new(memory), start: 0, len }
    }
}

impl<T: Pod> FromIterator<T> for Buffer<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<T: Pod> Default for Buffer<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roomy(items: &[i64]) -> Buffer<i64> {
        let mut vec = Vec::with_capacity(16);
        vec.extend_from_slice(items);
        vec.into()
    }

    #[test]
    fn appending_leaves_a_snapshot_alone_and_copies_nothing() {
        let mut buffer = roomy(&[1, 2]);
        let snapshot = buffer.clone();
        buffer.push(3);
        assert_eq!((&*snapshot, &*buffer), (&[1, 2][..], &[1, 2, 3][..]));
        assert_eq!(snapshot.as_ptr(), buffer.as_ptr());
    }

    #[test]
    fn clones_and_slices_append_independently() {
        let mut first = roomy(&[1, 2]);
        let (mut second, mut head, mut tail) = (first.clone(), first.slice(0..1), first.slice(1..2));
        first.push(3);
        second.push(4);
        head.push(5);
        tail.push(6);
        assert_eq!([first, second, head, tail].map(Buffer::into_vec), [&[1, 2, 3][..], &[1, 2, 4], &[1, 5], &[2, 6]]);
    }

    #[test]
    fn a_mapped_buffer_reads_in_place_and_copies_to_grow() {
        let mut mapping = memmap2::MmapMut::map_anon(24).unwrap();
        mapping.copy_from_slice(bytemuck::cast_slice(&[7i64, 8, 9]));
        let mapping = Arc::new(mapping.make_read_only().unwrap());
        assert!(Buffer::<i64>::mapped(mapping.clone(), 1..9).is_none());
        assert!(Buffer::<i64>::mapped(mapping.clone(), 8..32).is_none());

        let mut buffer = Buffer::<i64>::mapped(mapping.clone(), 8..24).unwrap();
        assert_eq!(buffer.as_ptr().cast(), mapping[8..].as_ptr());
        buffer.push(10);
        assert_eq!(*buffer, [8, 9, 10]);
    }
}
