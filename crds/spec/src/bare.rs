//! What kubectl makes of a word that has no quotes.
//!
//! It reads YAML 1.1, less that version's dates and its numbers in base 60: `17:00` and `2024-12-25` are text, `ON` is
//! true, and `0700` is 448.

use serde_json::Value as Json;

const TRUE: [&str; 11] = ["y", "Y", "yes", "Yes", "YES", "on", "On", "ON", "true", "True", "TRUE"];
const FALSE: [&str; 11] = ["n", "N", "no", "No", "NO", "off", "Off", "OFF", "false", "False", "FALSE"];

/// The boolean or number, or `None` for text.
pub(crate) fn read(word: &str) -> Option<Json> {
    if TRUE.contains(&word) || FALSE.contains(&word) {
        return Some(TRUE.contains(&word).into());
    }
    if !word.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) || word.starts_with("._") {
        return None;
    }
    let digits = word.replace('_', "").to_ascii_lowercase();
    whole_number(&digits).map(Json::from).or_else(|| {
        let number = digits.parse().ok().filter(|number: &f64| number.is_finite())?;
        // It sends JSON, where it writes 2.0 as 2.
        Some(if number.fract() == 0.0 && number.abs() < i64::MAX as f64 {
            (number as i64).into()
        } else {
            number.into()
        })
    })
}

fn whole_number(word: &str) -> Option<i64> {
    let (sign, unsigned) = word.split_at(word.starts_with(['+', '-']).into());
    let prefixed = |(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix));
    let bases = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8), ("", 10)];
    let (digits, radix) = bases.into_iter().find_map(prefixed).filter(|(digits, _)| !digits.starts_with(['+', '-']))?;
    i64::from_str_radix(&format!("{sign}{digits}"), radix).ok()
}

/// Whether its author may well have meant something else: a symbol such as `ON` or `0700`, or the float `2.0`.
pub(crate) fn is_surprising(value: &Json, word: &str) -> bool {
    let has_leading_zero = matches!(word.trim_start_matches(['+', '-']).as_bytes(), [b'0', b'0'..=b'9', ..]);
    match value {
        Json::Bool(flag) => !word.eq_ignore_ascii_case(&flag.to_string()),
        _ => has_leading_zero || value.is_i64() && word.contains(['.', 'e', 'E']),
    }
}

/// Whether it is other text once it has been a boolean or a number.
pub(crate) fn is_respelled(value: &Json, word: &str) -> bool {
    serde_json::to_string(value).is_ok_and(|text| text != word)
}
