//! Taking a safeguard away, to show that the checks notice. The product has no switch for any of these: each is undone
//! from outside, by the code that drives it.

use bytes::Bytes;
use tickstack_core::wire::{Item, Write};
use tickstack_kdb::ipc::HEADER_BYTES;
use tickstack_kdb::log::side::Label;

use crate::Hazard;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Safeguard {
    /// The tickerplant is told that its sync is done, and none is run.
    SyncBeforeAcknowledging,
    /// The disk reports each sync of a file as done, and does nothing.
    HonestDisk,
    /// A router has another id on each connection, so the tickerplant recognises nothing that it sends again.
    CheckForResends,
    /// The router is not told what a `.ts.upd` producer has had logged.
    CheckForRetries,
    /// The rdb sheds its rows as soon as the wdb has committed them.
    WaitForTheIdb,
    /// The idb confirms segments without opening them.
    IdbOpensSegments,
    /// An idb answers for a cut that only its fellow replica has confirmed.
    IdbWaitsForTheCut,
}

impl Safeguard {
    /// The hazard that it guards against. A run without it meets more of that, so that few seeds are needed.
    pub(crate) fn hazard(self) -> Hazard {
        match self {
            Safeguard::SyncBeforeAcknowledging | Safeguard::HonestDisk => Hazard::CutLogsPower,
            Safeguard::CheckForResends => Hazard::DropRouterLink,
            Safeguard::CheckForRetries => Hazard::AbandonFeed,
            Safeguard::WaitForTheIdb | Safeguard::IdbOpensSegments => Hazard::BlindIdb,
            Safeguard::IdbWaitsForTheCut => Hazard::SwitchIdb,
        }
    }
}

/// A router's frame, with `mask` mixed into its id.
pub fn from_another_sender(frame: Bytes, mask: u64) -> Bytes {
    let first = Write::read(&frame[HEADER_BYTES..]).and_then(|mut write| write.next_item());
    let Some(Item::Rows(Label { origin, .. }, _) | Item::Claim(origin, _) | Item::Switch(origin, _)) =
        first.expect("routers write sound frames")
    else {
        return frame;
    };
    let mut changed = frame.to_vec();
    for (at, _) in frame.windows(8).enumerate().filter(|(_, bytes)| *bytes == origin.sender.to_le_bytes()) {
        changed[at..at + 8].copy_from_slice(&(origin.sender ^ mask).to_le_bytes());
    }
    changed.into()
}
