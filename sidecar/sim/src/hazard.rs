//! What can befall a stack between two steps.

macro_rules! hazards {
    ($($(#[$doc:meta])* $name:ident $weight:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Hazard {
            $($(#[$doc])* $name,)*
        }

        impl Hazard {
            /// Each with its weight.
            pub const ALL: &[(Hazard, usize)] = &[$((Hazard::$name, $weight),)*];
        }
    };
}

hazards! {
    KillRouter 1,
    KillTickerplant 2,
    /// It stays down for a while.
    StopTickerplant 1,
    KillRdb 1,
    KillWdb 1,
    KillIdb 1,
    KillHdb 1,
    KillGateway 1,
    /// An error, a kill or a power loss at one of its next operations on the disk.
    TripTickerplant 4,
    /// The same, and the date ends.
    TripRoll 1,
    TripWdb 15,
    CutLogsPower 3,
    CutVolumePower 2,
    FailLogSync 2,
    FailVolumeSync 1,
    FillLogs 2,
    FillVolume 2,
    BlindIdb 1,
    /// Calls go to the other replica, which has taken in nothing meanwhile.
    SwitchIdb 2,
    DropRouterLink 3,
    DropRdbStream 1,
    DropWdbStream 1,
    /// A feed times out and leaves, while the router goes on serving what it had sent.
    AbandonFeed 3,
    DropFeed 1,
    DelayWrites 1,
    DelayReceipts 1,
    DelayStream 1,
    DelaySync 1,
    FreezeRouter 1,
    FreezeTickerplant 1,
    FreezeRdb 1,
    FreezeWdb 1,
    FreezeIdb 1,
    FreezeHdb 1,
    FreezeGateway 1,
    FreezePlanner 1,
    ClockForward 2,
    ClockBack 2,
    EndDay 1,
    /// A client asks a router to.
    CloseDate 1,
    EditShards 2,
}

/// What a shard may be in the middle of when a hazard strikes. A flush lasts until the rdb has shed its rows, and a
/// roll until the hdb has confirmed its date.
pub const HOUSEKEEPING: [&str; 3] = ["a flush", "a roll", "re-sharding"];

impl Hazard {
    pub(crate) fn may_lose_unsynced(self) -> bool {
        use Hazard::{CutLogsPower, CutVolumePower, FailLogSync, FailVolumeSync};
        matches!(self, CutLogsPower | CutVolumePower | FailLogSync | FailVolumeSync)
    }
}
