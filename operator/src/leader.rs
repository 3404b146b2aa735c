//! Leader election by a Lease, as client-go does it.
//!
//! Expiry is timed on each candidate's own clock, from when it last saw the Lease change, so clocks need not agree.
//! The leader gives up well before anyone else may take over.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};

const LEASE_SECONDS: i32 = 15;
const RENEW_WITHIN: Duration = Duration::from_secs(10);
const TRY_EVERY: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// The Lease as it last was, and since when.
    seen: (LeaseSpec, Instant),
}

/// What to write in order to hold a Lease that has been as it is for so long; `None` if it is somebody else's.
fn claim(lease: &LeaseSpec, unchanged_for: Duration, identity: &str, now: jiff::Timestamp) -> Option<LeaseSpec> {
    let holder = lease.holder_identity.as_deref().unwrap_or_default();
    let has_expired = unchanged_for.as_secs() >= lease.lease_duration_seconds.unwrap_or(LEASE_SECONDS).max(0) as u64;
    let is_new = holder != identity;
    (!is_new || holder.is_empty() || has_expired).then(|| LeaseSpec {
        holder_identity: Some(identity.into()),
        lease_duration_seconds: Some(LEASE_SECONDS),
        renew_time: Some(MicroTime(now)),
        acquire_time: if is_new { Some(MicroTime(now)) } else { lease.acquire_time.clone() },
        lease_transitions: Some(lease.lease_transitions.map_or(0, |count| count + i32::from(is_new))),
        ..LeaseSpec::default()
    })
}

impl Election {
    pub fn new(leases: Api<Lease>, name: String, identity: String) -> Self {
        Self { leases, name, identity, seen: (LeaseSpec::default(), Instant::now()) }
    }

    /// Returns the start of the attempt that won.
    pub async fn win(&mut self) -> Instant {
        loop {
            let start = Instant::now();
            if timeout(RENEW_WITHIN / 2, self.try_to_hold()).await == Ok(Some(true)) {
                return start;
            }
            sleep(TRY_EVERY).await;
        }
    }

    /// Renews the Lease, and returns once it may no longer be ours.
    pub async fn hold(&mut self, mut renewed: Instant) {
        loop {
            let start = Instant::now() + TRY_EVERY;
            let attempt = async {
                sleep(TRY_EVERY).await;
                self.try_to_hold().await
            };
            match timeout_at(renewed + RENEW_WITHIN, attempt).await {
                Ok(Some(true)) => renewed = start,
                Ok(None) => {}
                Ok(Some(false)) | Err(_) => return,
            }
        }
    }

    /// Lets a successor start at once.
    pub async fn resign(&self) {
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            let holder = &mut lease.spec.get_or_insert_default().holder_identity;
            if holder.take_if(|holder| *holder == self.identity).is_some() {
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        if !matches!(timeout(TRY_EVERY, release).await, Ok(Ok(()))) {
            tracing::warn!("could not give up the Lease, so it will have to expire");
        }
    }

    /// `None` if the API server did not say. Of two candidates that write at once, it refuses the second.
    async fn try_to_hold(&mut self) -> Option<bool> {
        let attempt = async {
            let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
            let spec = lease.spec.take().unwrap_or_default();
            if spec != self.seen.0 {
                self.seen = (spec, Instant::now());
            }
            lease.spec = claim(&self.seen.0, self.seen.1.elapsed(), &self.identity, jiff::Timestamp::now());
            match (&lease.spec, lease.metadata.name.replace(self.name.clone())) {
                (None, _) => Ok(false),
                (_, None) => self.leases.create(&PostParams::default(), &lease).await.map(|_| true),
                _ => self.leases.replace(&self.name, &PostParams::default(), &lease).await.map(|_| true),
            }
        };
        attempt.await.inspect_err(|error| tracing::warn!(%error, "cannot take or renew the Lease")).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_changes_hands_only_when_free_or_expired() {
        let take =
            |lease: &LeaseSpec, seconds, who| claim(lease, Duration::from_secs(seconds), who, jiff::Timestamp::MAX);
        let first = take(&LeaseSpec::default(), 0, "a").unwrap();
        assert_eq!(take(&first, 14, "b"), None);
        assert_eq!(take(&first, 1, "a").unwrap().lease_transitions, Some(0));
        let second = take(&first, 15, "b").unwrap();
        assert_eq!((second.holder_identity.as_deref(), second.lease_transitions), (Some("b"), Some(1)));
        assert!(take(&LeaseSpec { holder_identity: None, ..second }, 0, "a").is_some());
    }
}
