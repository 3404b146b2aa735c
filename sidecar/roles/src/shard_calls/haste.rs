//! Calls for a partial answer, which give up on a process quickly and remember that they have.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use tickstack_server::{Peer, PeerError};
use tickstack_spec::{Process, Role};
use tokio::time::{sleep, timeout};

use super::{Failure, ShardCalls};
use crate::lock;

const PROBE_EVERY: Duration = Duration::from_millis(200);
/// A process that takes longer over a login is taken for frozen.
const LOGIN_TIME: Duration = Duration::from_secs(1);

/// The error of a call whose process is now among the [`Outages`].
pub const DOWN: &str = "down: a process that it needs cannot be reached";

/// By shard and role, why no replica answered.
pub type Outages = Arc<Mutex<BTreeMap<(u32, Role), String>>>;

impl ShardCalls {
    /// The same, but each replica is tried once, and a role that has failed is not tried again.
    pub fn in_haste(&self, outages: &Outages) -> ShardCalls {
        ShardCalls { outages: Some(outages.clone()), ..self.clone() }
    }

    pub(super) async fn call_in_haste(
        &self,
        outages: &Outages,
        (role, shard): (Role, u32),
        frame: &[u8],
    ) -> Result<Bytes, Failure> {
        if !lock(outages).contains_key(&(shard, role)) {
            match self.try_each(role, shard, frame).await {
                Ok(answered) => return answered,
                Err(reason) => lock(outages).insert((shard, role), reason),
            };
        }
        Err(Failure { by: None, text: DOWN.into() })
    }

    pub(super) async fn until_silent(&self, process: &Process) -> PeerError {
        loop {
            sleep(PROBE_EVERY).await;
            if let Err(error) =
                timeout(LOGIN_TIME, Peer::dial(&self.node, process)).await.unwrap_or(Err(PeerError::Silent))
            {
                return error;
            }
        }
    }
}
