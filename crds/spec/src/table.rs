//! Table schemas, and how they may change once rows are stored.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{MAX_NAME_LENGTH, Problems, Q_NAME_PATTERN};

pub const MAX_TABLES: usize = 256;
pub const MAX_COLUMNS: usize = 512;
pub const MAX_KEYS: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Table {
    /// A letter, then letters, digits and underscores.
    #[schemars(length(max = MAX_NAME_LENGTH), pattern(Q_NAME_PATTERN))]
    pub name: String,
    /// Unless the table has `keys`, the first is `time`, a timestamp or timespan, and the second is `sym`, a symbol.
    #[schemars(length(min = 2, max = MAX_COLUMNS))]
    pub columns: Vec<Column>,
    /// Makes it a reference table: not sharded or dated, upserted by these columns, and kept across end of day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_KEYS), inner(length(max = MAX_NAME_LENGTH)))]
    pub keys: Vec<String>,
    /// If false, rows can be queried on the open date only, and go at end of day. Cannot be changed to false later.
    #[serde(default = "yes")]
    pub persist: bool,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Column {
    /// A letter, then letters, digits and underscores.
    #[schemars(length(max = MAX_NAME_LENGTH), pattern(Q_NAME_PATTERN))]
    pub name: String,
    /// A q type name, `string`, or a list type such as `floats`.
    pub r#type: ColumnType,
    /// Feeds may leave it out. Only the last columns can be optional, and a column added later must be.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
}

macro_rules! column_types {
    ($($code:literal $atom:ident $atom_name:literal $list:ident $list_name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum ColumnType {
            $(#[serde(rename = $atom_name)] $atom,)*
            $(#[serde(rename = $list_name)] $list,)*
        }

        impl ColumnType {
            pub const ALL: &[Self] = &[$(Self::$atom,)* $(Self::$list,)*];

            /// The kdb+ type number of an item: 9 for both `float` and `floats`.
            pub fn code(self) -> u8 {
                match self {
                    $(Self::$atom | Self::$list => $code,)*
                }
            }

            /// Whether each row holds a list, as in a `string` column.
            pub fn is_list(self) -> bool {
                matches!(self, $(Self::$list)|*)
            }

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$atom => $atom_name, Self::$list => $list_name,)*
                }
            }
        }
    };
}

column_types! {
    1 Boolean "boolean" Booleans "booleans",
    2 Guid "guid" Guids "guids",
    4 Byte "byte" Bytes "bytes",
    5 Short "short" Shorts "shorts",
    6 Int "int" Ints "ints",
    7 Long "long" Longs "longs",
    8 Real "real" Reals "reals",
    9 Float "float" Floats "floats",
    10 Char "char" String "string",
    11 Symbol "symbol" Symbols "symbols",
    12 Timestamp "timestamp" Timestamps "timestamps",
    13 Month "month" Months "months",
    14 Date "date" Dates "dates",
    15 Datetime "datetime" Datetimes "datetimes",
    16 Timespan "timespan" Timespans "timespans",
    17 Minute "minute" Minutes "minutes",
    18 Second "second" Seconds "seconds",
    19 Time "time" Times "times",
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Checks that rows stored under `old` can all be read under `new`: tables may be added and optional columns appended.
pub fn check_tables_extend(old: &[Table], new: &[Table]) -> Result<(), Problems> {
    let mut problems = Problems::default();
    for before in old {
        match new.iter().position(|table| table.name == before.name) {
            Some(index) => {
                check_columns_extend(before, &new[index], index, &mut problems);
                if before.keys != new[index].keys {
                    problems.add(
                        format!("spec.tables[{index}].keys"),
                        format!("the keys of {} cannot change: its stored rows were kept by them", before.name),
                    );
                }
                if before.persist && !new[index].persist {
                    problems.add(
                        format!("spec.tables[{index}].persist"),
                        format!("table {} cannot stop persisting: that would strand its stored rows", before.name),
                    );
                }
            }
            None => problems.add(
                "spec.tables",
                format!("table {} cannot be removed or renamed: that would strand its stored rows", before.name),
            ),
        }
    }
    problems.into_result()
}

fn check_columns_extend(old: &Table, new: &Table, table_index: usize, problems: &mut Problems) {
    let table = &old.name;
    let path = format!("spec.tables[{table_index}].columns");
    for (index, Column { name, r#type, optional }) in old.columns.iter().enumerate() {
        let Some(after) = new.columns.get(index).filter(|after| after.name == *name) else {
            // Every later column would be reported too, for the same edit.
            return problems.add(
                format!("{path}[{index}]"),
                format!("{table}.{name} cannot be removed, renamed or moved: stored rows have it in this place"),
            );
        };
        if after.r#type != *r#type {
            problems.add(
                format!("{path}[{index}].type"),
                format!("{table}.{name} cannot become {}: stored rows hold it as {type}", after.r#type),
            );
        } else if *optional && !after.optional {
            problems.add(
                format!("{path}[{index}].optional"),
                format!("{table}.{name} must stay optional: stored rows may lack it"),
            );
        }
    }
    for (index, added) in new.columns.iter().enumerate().skip(old.columns.len()).filter(|(_, added)| !added.optional) {
        problems.add(
            format!("{path}[{index}].optional"),
            format!("{table}.{} is new, so it needs `optional: true`: stored rows lack it", added.name),
        );
    }
}
