//! General lists.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::footprint::{Held, loose_bytes};
use super::{Attribute, Buffer, Extent, Kind, Value, Vector};

/// A list of any values. One that holds only vectors of one kind, such as a column of strings, can be kept flat, with
/// nothing allocated per item; the two forms behave alike.
#[derive(Clone)]
pub struct List {
    attribute: Attribute,
    items: Items,
}

#[derive(Clone)]
enum Items {
    Boxed(Arc<Boxed>),
    Flat(Arc<Flat>),
}

#[derive(Clone)]
struct Boxed {
    items: Vec<Value>,
    extent: Extent,
    loose_bytes: usize,
    held: Held,
}

impl Boxed {
    fn recount(&mut self) {
        self.held.set(size_of::<Boxed>() + self.items.capacity() * size_of::<Value>() + self.loose_bytes);
    }
}

/// Item `i` is `items[bounds[i]..bounds[i + 1]]`.
#[derive(Clone)]
struct Flat {
    items: Vector,
    bounds: Buffer<usize>,
}

impl List {
    /// An empty list that stays flat while vectors of `kind` are added.
    pub fn flat(kind: Kind) -> List {
        List::from_flat(Vector::empty(kind), vec![0].into())
    }

    /// The list whose item `i` is `items[bounds[i]..bounds[i + 1]]`. `bounds` must not be empty, and must not fall.
    pub fn from_flat(items: Vector, bounds: Buffer<usize>) -> List {
        List { attribute: Attribute::None, items: Items::Flat(Arc::new(Flat { items, bounds })) }
    }

    /// The arguments of [`List::from_flat`], if the list is kept flat.
    pub fn as_flat(&self) -> Option<(&Vector, &Buffer<usize>)> {
        match &self.items {
            Items::Flat(flat) => Some((&flat.items, &flat.bounds)),
            Items::Boxed(_) => None,
        }
    }

    pub(crate) fn as_flat_mut(&mut self) -> Option<(&mut Vector, &mut Buffer<usize>)> {
        let Items::Flat(flat) = &mut self.items else { return None };
        let Flat { items, bounds } = Arc::make_mut(flat);
        let used = bounds[bounds.len() - 1];
        if used < items.len() {
            *items = items.slice(0..used);
        }
        self.attribute = Attribute::None;
        Some((items, bounds))
    }

    /// Sets the attribute without checking that it holds.
    pub fn with_attribute(self, attribute: Attribute) -> List {
        List { attribute, ..self }
    }

    pub fn attribute(&self) -> Attribute {
        self.attribute
    }

    pub fn len(&self) -> usize {
        match &self.items {
            Items::Boxed(boxed) => boxed.items.len(),
            Items::Flat(flat) => flat.bounds.len() - 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, index: usize) -> Value {
        match &self.items {
            Items::Boxed(boxed) => boxed.items[index].clone(),
            Items::Flat(flat) => flat.items.slice(flat.bounds[index]..flat.bounds[index + 1]).into(),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Value> + DoubleEndedIterator + '_ {
        (0..self.len()).map(|index| self.get(index))
    }

    pub fn into_vec(self) -> Vec<Value> {
        match self.items {
            Items::Boxed(boxed) => Arc::unwrap_or_clone(boxed).items,
            Items::Flat(_) => self.iter().collect(),
        }
    }

    pub fn slice(&self, range: Range<usize>) -> List {
        match &self.items {
            Items::Boxed(boxed) => boxed.items[range].to_vec().into(),
            Items::Flat(flat) => List::from_flat(flat.items.clone(), flat.bounds.slice(range.start..range.end + 1)),
        }
    }

    /// The items at `indices`, which must all be in range.
    pub fn take(&self, indices: impl Iterator<Item = usize>) -> List {
        let Some((items, bounds)) = self.as_flat() else { return indices.map(|index| self.get(index)).collect() };
        let mut taken = vec![0];
        let mut end = 0;
        let items = items.take(indices.flat_map(|index| {
            end += bounds[index + 1] - bounds[index];
            taken.push(end);
            bounds[index]..bounds[index + 1]
        }));
        List::from_flat(items, taken.into())
    }

    pub fn push(&mut self, item: Value) {
        if let (Some((items, bounds)), Value::Vector(vector)) = (self.as_flat_mut(), &item)
            && (vector.kind(), vector.attribute()) == (items.kind(), Attribute::None)
        {
            items.append(vector);
            bounds.push(items.len());
        } else {
            let boxed = self.boxed_mut();
            boxed.extent = boxed.extent.including(&item);
            boxed.loose_bytes += loose_bytes(&item);
            boxed.items.push(item);
            boxed.recount();
        }
    }

    /// Puts `item` at `index`, which must be in range, and returns what was there.
    pub fn replace(&mut self, index: usize, item: Value) -> Value {
        let boxed = self.boxed_mut();
        let (gone, come) = (boxed.items[index].extent(), item.extent());
        boxed.loose_bytes = boxed.loose_bytes + loose_bytes(&item) - loose_bytes(&boxed.items[index]);
        boxed.recount();
        let old = std::mem::replace(&mut boxed.items[index], item);
        boxed.extent = if come.depth < gone.depth {
            Extent::of(&boxed.items)
        } else {
            let parts = boxed.extent.parts.saturating_sub(gone.parts).saturating_add(come.parts);
            let bytes = boxed.extent.bytes.saturating_sub(gone.bytes).saturating_add(come.bytes);
            Extent { depth: boxed.extent.depth.max(come.depth + 1), parts, bytes }
        };
        old
    }

    fn boxed_mut(&mut self) -> &mut Boxed {
        if self.as_flat().is_some() {
            *self = self.iter().collect();
        }
        self.attribute = Attribute::None;
        let Items::Boxed(boxed) = &mut self.items else { unreachable!("a flat list was just boxed") };
        Arc::make_mut(boxed)
    }

    pub(super) fn extent(&self) -> Extent {
        match &self.items {
            Items::Boxed(boxed) => boxed.extent,
            // Its items lie side by side, so walking them is like walking a vector.
            Items::Flat(flat) => {
                let items = flat.bounds[self.len()] - flat.bounds[0];
                let bytes = size_of_val(&*flat.bounds) + items * flat.items.kind().width().unwrap_or(size_of::<u32>());
                Extent { depth: 1, parts: 1, bytes }
            }
        }
    }

    pub fn append(&mut self, other: &List) {
        if self.is_empty() && !other.is_empty() {
            *self = other.clone();
        } else if let (Some((items, bounds)), Some((more, more_bounds))) = (self.as_flat_mut(), other.as_flat())
            && items.kind() == more.kind()
        {
            let (base, first) = (items.len(), more_bounds[0]);
            items.append(&more.slice(first..more_bounds[other.len()]));
            let mut ends = more_bounds[1..].iter();
            bounds.extend_with(other.len(), || ends.next().map_or(0, |end| base + end - first));
        } else {
            other.iter().for_each(|item| self.push(item));
        }
    }
}

impl Default for List {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<Value>> for List {
    fn from(items: Vec<Value>) -> Self {
        let loose_bytes = items.iter().map(loose_bytes).sum();
        let mut boxed = Boxed { extent: Extent::of(&items), items, loose_bytes, held: Held::default() };
        boxed.recount();
        List { attribute: Attribute::None, items: Items::Boxed(Arc::new(boxed)) }
    }
}

impl FromIterator<Value> for List {
    fn from_iter<I: IntoIterator<Item = Value>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.iter().eq(other.iter())
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn strings(texts: &[&str]) -> List {
        let mut list = List::flat(Kind::Char);
        texts.iter().for_each(|text| list.push(Value::string(text)));
        list
    }

    #[test]
    fn strings_stay_flat_through_slicing_taking_and_appending() {
        let source = strings(&["a", "", "bcd", "ef"]);
        let mut list = source.slice(1..3);
        list.append(&source.slice(2..4));
        list.append(&source.take([3, 1, 0].into_iter()));
        assert!(list.as_flat().is_some());
        assert_eq!(list, ["", "bcd", "bcd", "ef", "ef", "", "a"].into_iter().map(Value::string).collect());
        assert_eq!(source, strings(&["a", "", "bcd", "ef"]));
    }

    #[test]
    fn a_flat_list_takes_any_value() {
        let mut list = strings(&["a"]);
        list.push(Value::long(1));
        assert_eq!(list.into_vec(), [Value::string("a"), Value::long(1)]);
    }
}
