//! The parts of a manifest that the simulation varies.

use std::time::Duration;

use fastrand::Rng;
use tickstack_kdb::file::Compression;
use tickstack_spec::WritedownLimits;

use crate::Safeguard;

#[derive(Clone)]
pub struct Settings {
    pub writedown: WritedownLimits,
    pub compression: Compression,
    pub history_days: Option<u32>,
    pub log_days: u32,
    /// How long a confirmed date's segments stay.
    pub grace: Duration,
    pub memory_cap: Option<usize>,
    pub divert_after: Option<Duration>,
    pub lacks: Option<Safeguard>,
}

impl Settings {
    /// A step of the world takes about 500 nanoseconds, and a row's time is 1000 times its id.
    pub(crate) fn pick(rng: &mut Rng, lacks: Option<Safeguard>) -> Settings {
        use Compression::{Gzip, Lz4, Snappy};
        let interval = Duration::from_micros([40, 400, 40_000][rng.usize(..3)]);
        Settings {
            writedown: WritedownLimits { interval, max_bytes: [600, 2500][rng.usize(..2)] },
            compression: [Lz4, Lz4, Snappy, Gzip].get(rng.usize(..16)).copied().unwrap_or(Compression::None),
            history_days: (rng.u8(..3) == 0).then(|| rng.u32(1..4)),
            log_days: rng.u32(..3),
            grace: Duration::from_micros([0, 50, 500][rng.usize(..3)]),
            memory_cap: [None, None, Some(200), Some(1500)][rng.usize(..4)],
            divert_after: [None, Some(1), Some(2), Some(5)][rng.usize(..4)].map(Duration::from_secs),
            lacks,
        }
    }
}
