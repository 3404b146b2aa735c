//! Joins tables end to end, by column name.

use tickstack_kdb::{Symbol, Table, Value};
use tickstack_q::Result;
use tickstack_q::kernel::{join, list, table};

/// A column that some of the tables lack is null in their rows.
#[derive(Default)]
pub struct Union {
    names: Vec<Symbol>,
    columns: Vec<Value>,
}

impl Union {
    pub fn add(&mut self, more: &Table) -> Result<()> {
        let rows = self.columns.first().map_or(0, Value::count);
        for (name, column) in more.names().iter().zip(more.columns()) {
            match self.names.iter().position(|known| known == name) {
                // Keeps the column mapped, and its attribute, when there is only one part.
                Some(index) if rows == 0 && column.count() > 0 => self.columns[index] = column.clone(),
                Some(index) => join::join_onto(&mut self.columns[index], column)?,
                None => {
                    let earlier = list::repeat(&list::null_item(column), rows)?;
                    self.columns.push(if rows == 0 { column.clone() } else { join::join(&earlier, column)? });
                    self.names.push(name.clone());
                }
            }
        }
        for column in self.columns.iter_mut().filter(|column| column.count() < rows + more.rows()) {
            join::join_onto(column, &list::repeat(&list::null_item(column), more.rows())?)?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Table> {
        table::new(self.names, self.columns)
    }
}
