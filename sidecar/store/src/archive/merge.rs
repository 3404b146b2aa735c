//! Merging a date's segments into one table of a partition, a column at a time and in bounded memory.

use tickstack_kdb::file::Shape;
use tickstack_kdb::{Attribute, Kind};

use super::columns::{BATCH_ROWS, Draft};
use super::partition::Partition;
use super::paths::ARRIVAL;
use super::segment::stored_as;
use super::stretch::Stretch;
use crate::StoreError;

pub(super) fn write(draft: &mut Draft, folder: &str, partition: &Partition) -> Result<(), StoreError> {
    let empty = partition.empty();
    draft.folder(folder)?;
    draft.column_list(folder, empty.names())?;
    for number in 0..=empty.names().len() {
        let (name, stored) = match empty.names().get(number) {
            Some(name) => (name.to_string(), stored_as(number, &empty.columns()[number])),
            None => (ARRIVAL.into(), (Shape::Plain(Kind::Long), Attribute::None)),
        };
        let column = partition.column(number, 0, false)?;
        draft.column(&format!("{folder}/{name}"), stored, partition.rows(), |append| {
            in_batches(partition, |stretches| append(&column.read(stretches)?))
        })?;
    }
    Ok(())
}

/// Walks again for each column: keeping the stretches would take memory for every symbol of every segment.
fn in_batches(
    partition: &Partition,
    mut take: impl FnMut(&[Stretch]) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let (mut walk, mut batch, mut room) = (partition.walk()?, Vec::new(), BATCH_ROWS as u32);
    while let Some(stretches) = walk.next_symbol() {
        for mut rest in stretches.iter().copied() {
            while rest.len >= room {
                batch.push(rest.part(0..room));
                take(&batch)?;
                batch.clear();
                (rest, room) = (rest.part(room..rest.len), BATCH_ROWS as u32);
            }
            batch.extend((rest.len > 0).then_some(rest));
            room -= rest.len;
        }
    }
    if batch.is_empty() { Ok(()) } else { take(&batch) }
}
