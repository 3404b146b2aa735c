//! Amounts, written as Kubernetes users write them.

use std::{borrow::Cow, fmt, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::Problems;

/// A Kubernetes quantity, such as `10Gi`, `500m` or `2`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quantity(pub String);

impl Quantity {
    /// `None` if the text is not a quantity, or is negative.
    pub fn value(&self) -> Option<f64> {
        let digits = self.0.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(self.0.len());
        let (number, suffix) = self.0.split_at(digits);
        let power_of = |suffixes: [&str; 6]| suffixes.iter().position(|known| *known == suffix).map(|at| at as i32 + 1);
        let scale = if let Some(power) = power_of(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
            1024f64.powi(power)
        } else if let Some(power) = power_of(["k", "M", "G", "T", "P", "E"]) {
            1000f64.powi(power)
        } else {
            match suffix {
                "" => 1.0,
                "m" => 1e-3,
                _ => 10f64.powi(suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into()),
            }
        };
        Some(number.parse::<f64>().ok()? * scale)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": r"^([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$",
        })
    }
}

pub(crate) const INTERVAL_PATTERN: &str = "^([0-9]+h)?([0-9]+m)?([0-9]+s)?([0-9]+ms)?$";

/// Reads a length of time above zero, such as `5m` or `1h30m`.
pub(crate) fn read_interval(text: &str, path: &str, problems: &mut Problems) -> Option<Duration> {
    let interval = parse_interval(text);
    if interval.is_none() {
        problems.add(path, format!("{text:?} is not a length of time above zero, such as 30s, 5m or 1h30m"));
    }
    interval
}

fn parse_interval(text: &str) -> Option<Duration> {
    let plain = text.chars().all(|c| c.is_ascii_digit() || "hms".contains(c));
    let interval: jiff::SignedDuration = text.parse().ok().filter(|_| plain)?;
    interval.is_positive().then(|| interval.unsigned_abs())
}
