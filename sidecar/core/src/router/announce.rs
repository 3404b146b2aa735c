//! A feed's `batch_sent` row, which travels with the batch after it.

use tickstack_kdb::ipc::Reader;
use tickstack_kdb::log::side::Announcement;
use tickstack_kdb::{Atom, Value};

use super::Refusal;

/// Unless the manifest has a table of this name.
pub(super) const BATCH_SENT: &[u8] = b"batch_sent";

/// Takes one row in any of a feed's forms. The types tell the two cells apart, so neither order nor names matter.
pub(super) fn read_announcement(data: &mut Reader) -> Result<Announcement, Refusal> {
    let row = data.value()?;
    let cells: Vec<Value> = match (row.as_table(), &row) {
        (Some(table), _) => table.columns().to_vec(),
        (_, Value::Dict(dict)) => dict.values().items().take(3).collect(),
        _ => row.items().take(3).collect(),
    };
    let atom = |cell: &Value| if cell.is_list() && cell.count() == 1 { cell.item(0) } else { Some(cell.clone()) };
    match cells.iter().map(atom).collect::<Option<Vec<_>>>().as_deref() {
        Some([Value::Atom(Atom::Timestamp(sent)), id] | [id, Value::Atom(Atom::Timestamp(sent))]) => id
            .as_atom()
            .filter(|id| matches!(id, Atom::Short(_) | Atom::Int(_) | Atom::Long(_)))
            .and_then(Atom::as_integer)
            .map(|id| Announcement { id, sent: *sent }),
        _ => None,
    }
    .ok_or(Refusal::Argument("batch_sent takes one row: a timestamp, and an id that is a long"))
}
