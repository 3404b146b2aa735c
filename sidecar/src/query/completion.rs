//! What Tab offers at the prompt.

use std::collections::{BTreeMap, BTreeSet};

use tickstack_kdb::Value;

/// A table that cannot be read is still named.
pub const LIST_TABLES: &str = "{(x;@[cols;x;`$()])}each tables[]";

pub const LIST_STACK_NAMES: &str = r#"exec name from .api.f".ts.*""#;
/// A gateway has these too, though `.api` does not list them.
const GATEWAY_NAMES: [&str; 7] =
    [".ts.busiest", ".ts.changes", ".ts.explain", ".ts.history", ".ts.lag", ".ts.processes", ".ts.rates"];

const QUERY_WORDS: [&str; 7] = ["select", "exec", "update", "delete", "from", "where", "by"];

#[derive(Default)]
pub struct Names {
    /// Each with its columns.
    tables: BTreeMap<String, Vec<String>>,
    /// Those that start with `.ts.`.
    of_stack: Vec<String>,
}

impl Names {
    /// From the answer to [`LIST_TABLES`].
    pub fn read(listed: &Value) -> Names {
        let table = |it: Value| Some((name(it.item(0)?)?, it.item(1)?.items().filter_map(name).collect()));
        Names { tables: listed.items().filter_map(table).collect(), of_stack: Vec::new() }
    }

    /// With the answer to [`LIST_STACK_NAMES`].
    pub fn with_stack_names(mut self, listed: &Value, is_gateway: bool) -> Names {
        self.of_stack.extend(listed.items().filter_map(name));
        self.of_stack.extend(GATEWAY_NAMES.into_iter().filter(|_| is_gateway).map(String::from));
        self
    }

    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str)
    }

    /// Where the word before `cursor` starts, and what it may be. After `from` that is a table. Elsewhere it may also be
    /// a column, of the tables that the line names if it names any; or failing those, one of q's words.
    pub fn complete(&self, line: &str, cursor: usize) -> (usize, Vec<String>) {
        let start = line[..cursor].trim_end_matches(is_in_name).len();
        let (before, typed) = (&line[..start], &line[start..cursor]);
        let starting = |names: Vec<&str>| {
            let found = BTreeSet::from_iter(names.into_iter().filter(|name| name.starts_with(typed)));
            Vec::from_iter(found.into_iter().map(String::from))
        };
        if typed.starts_with(".t") {
            return (start, starting(self.of_stack.iter().map(String::as_str).collect()));
        }
        if words(before).last() == Some("from") {
            return (start, starting(self.tables().collect()));
        }
        let is_named = |table: &str| words(line).any(|word| word == table);
        let names_any = self.tables().any(is_named);
        let columns = self.tables.iter().filter(|(table, _)| !names_any || is_named(table)).flat_map(|(_, it)| it);
        let found = starting(self.tables().chain(columns.map(String::as_str)).collect());
        if !found.is_empty() || typed.is_empty() {
            return (start, found);
        }
        (start, starting(tickstack_q::builtin::names().into_iter().chain(QUERY_WORDS).collect()))
    }
}

/// Any other could not be typed as it is, and might drive the terminal.
fn name(symbol: Value) -> Option<String> {
    Some(symbol.as_symbol()?.to_string()).filter(|name| name.chars().all(is_in_name))
}

fn is_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.')
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_in_name(character)).filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_what_fits_the_place() {
        let table = |name, columns: &[&str]| Value::list([Value::symbol(name), Value::symbols(columns)]);
        let tables = [table("trade", &["time", "size"]), table("quote", &["time", "side", "s\x1b"])];
        let names = Names::read(&Value::list(tables)).with_stack_names(&Value::symbols([".ts.logLevels"]), true);
        for (line, expected) in [
            ("select from t|", "trade"),
            ("select from |", "quote trade"),
            ("select s|", "side size"),
            ("select s| from trade", "size"),
            ("\"é\";select from quote where t|", "time trade"),
            ("meta `q|", "quote"),
            ("sele|", "select"),
            ("xba|", "xbar"),
            ("select from .ts.l|", ".ts.lag .ts.logLevels"),
            ("zzz|", ""),
        ] {
            let (_, found) = names.complete(&line.replace('|', ""), line.find('|').unwrap());
            assert_eq!(found.join(" "), expected, "{line}");
        }
    }
}
