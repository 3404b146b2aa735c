//! Results, in the forms that `-o` offers.

/// As in `1 table` or `2 tables`.
pub fn counted(count: impl std::fmt::Display, noun: &str) -> String {
    match count.to_string().as_str() {
        "1" => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}
