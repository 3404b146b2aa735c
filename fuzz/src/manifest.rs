//! A manifest's file.

use fastrand::Rng;
use tickstack_spec::Manifest;

use crate::{Target, pick, within_memory};

pub const MANIFEST: Target = Target { name: "manifest", sample, check };

const EXAMPLES: [&str; 6] = [
    include_str!("../../examples/bars.yaml"),
    include_str!("../../examples/companion.yaml"),
    include_str!("../../examples/daily-bars.yaml"),
    include_str!("../../examples/equities.yaml"),
    include_str!("../../examples/gateway-function.yaml"),
    include_str!("../../examples/last-value.yaml"),
];

fn sample(random: &mut Rng) -> Vec<u8> {
    let text = pick(random, &EXAMPLES).replace('\n', pick(random, &["\n", "\r\n"]));
    match random.u8(..8) {
        0 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        1 => format!("\u{feff}{text}").into(),
        _ => text.into(),
    }
}

fn check(file: &[u8]) -> bool {
    let read = within_memory((16 << 20) + 4096 * file.len(), || Manifest::read(file));
    read.inspect_err(|problems| assert!(!problems.0.is_empty(), "it was refused with no reason")).is_ok()
}
