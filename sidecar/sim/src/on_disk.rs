//! Reading every row that an idb or an hdb holds for a request.

use tickstack_core::{Part, Schema};
use tickstack_kdb::Table;
use tickstack_store::archive::Holdings;

use crate::checker::check_sorted;
use crate::rows::longs;
use crate::{Paths, Violation};

pub fn parts(holdings: &Holdings, schema: &Schema, paths: &mut Paths) -> Result<Vec<Part>, Violation> {
    let mut parts = Vec::new();
    for (&date, layout) in holdings.dates().iter().flat_map(|date| schema.layouts().iter().map(move |it| (date, it))) {
        let partition = holdings.open(date, layout)?;
        let view = holdings.whole_view(date, &partition)?;
        if holdings.count(date, layout)? != view.rows() {
            return Err(Violation::Altered);
        } else if view.rows() == 0 {
            continue;
        }
        let is_in_order = partition.summaries().flatten().is_sorted_by(|one, next| one.arrivals.1 < next.arrivals.0);
        paths.note_if(!is_in_order, "segments interleave");
        paths.note_if(view.rows() < partition.rows(), "a query takes part of the segments");
        paths.note_if(partition.is_compressed(), "a compressed partition is read");

        let read = |number| view.read(number, view.runs().iter().map(|(_, rows)| rows.clone()));
        let names = layout.empty.names();
        let columns: Vec<_> = (0..names.len()).map(read).collect::<Result<_, _>>()?;
        let arrivals = longs(&read(names.len())?).ok_or(Violation::Altered)?.to_vec().into();
        let part = Part { table: layout.name.clone(), date, rows: Table::new(names.clone(), columns)?, arrivals };
        check_sorted(&part)?;
        parts.push(part);
    }
    Ok(parts)
}
