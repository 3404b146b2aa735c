//! The claims, which hold the rows.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimSpec};
use serde_json::{Value, json};
use tickstack_spec::{AccessMode, Quantity, Storage};

use super::{Objects, without_blanks};
use crate::{adoption, names::Volume};

impl Objects<'_> {
    pub(super) fn claim(&self, volume: Volume, shard: u32) -> Value {
        let storage = &self.spec.storage;
        // A claim's class cannot change, so the spec's is only for new ones, and those still waiting for any class.
        let class = match self.live_claim(volume, shard) {
            Some(live) if live.storage_class_name.is_some() || live.volume_name.is_some() => &live.storage_class_name,
            _ => &storage.storage_class_name,
        };
        let (name, wanted) = (self.names.claim(volume, shard), wanted_size(storage, volume));
        // A claim cannot shrink, so one that is large enough keeps its request.
        let large = self.claims.get(&name).filter(|live| has_room(live, wanted) == Some(true));
        let kept = large.and_then(|live| live.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage"));
        let size = kept.map_or(&wanted.0, |kept| &kept.0);
        let mut claim = self.object("v1", "PersistentVolumeClaim", name, Some(volume.writer()), Some(shard));
        // With no owner, deleting the stack deletes no rows.
        claim["metadata"]["ownerReferences"] = Value::Null;
        claim["metadata"]["annotations"] = json!({adoption::TABLES_ANNOTATION: self.tables_note});
        claim["spec"] = json!({
            "accessModes": self.access_modes(volume, shard),
            "storageClassName": class,
            "resources": {"requests": {"storage": size}},
        });
        without_blanks(claim)
    }

    fn live_claim(&self, volume: Volume, shard: u32) -> Option<&PersistentVolumeClaimSpec> {
        self.claims.get(&self.names.claim(volume, shard))?.spec.as_ref()
    }

    /// These cannot change either.
    pub(super) fn access_modes(&self, volume: Volume, shard: u32) -> Vec<Value> {
        match (self.live_claim(volume, shard).and_then(|live| live.access_modes.as_ref()), volume) {
            (Some(live), _) => live.iter().map(|mode| json!(mode)).collect(),
            // A tickerplant's lock on its log keeps out other writers only within one node.
            (None, Volume::Log) => vec![json!(AccessMode::ReadWriteOnce)],
            (None, Volume::Data) => vec![json!(self.spec.storage.access_mode)],
        }
    }
}

pub fn wanted_size(storage: &Storage, volume: Volume) -> &Quantity {
    if volume == Volume::Log { storage.log_size() } else { &storage.size }
}

/// Whether its volume has at least this size; `None` while it has no volume.
pub fn has_room(claim: &PersistentVolumeClaim, size: &Quantity) -> Option<bool> {
    let capacity = claim.status.as_ref()?.capacity.as_ref()?.get("storage")?;
    Some(Quantity(capacity.0.clone()).value() >= size.value())
}
