//! The limit on connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Error, Result};
use prometheus::{IntGauge, Registry};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Lines;
use crate::Limit;
use crate::limits::{LOGIN_TIME, MAX_CONNECTIONS, SPARE_CONNECTIONS, SPARE_LOGIN_TIME};

/// kdb+ keeps the handles below this for the console and itself.
const FIRST_HANDLE: i32 = 4;

/// One count and one series of handles for all of a process's ports.
pub(crate) struct Connections {
    open: IntGauge,
    admitted: AtomicU32,
    places: Arc<Semaphore>,
    spare: Arc<Semaphore>,
    pub lines: Lines,
}

/// Counts as an open connection until it is dropped.
pub(crate) struct Place {
    open: IntGauge,
    pub handle: i32,
    permit: Option<OwnedSemaphorePermit>,
    is_spare: bool,
}

fn no_room() -> Error {
    Limit::Connections.passed(format!("{MAX_CONNECTIONS} connections are open"))
}

impl Connections {
    pub fn new(metrics: &Registry) -> Result<Self> {
        let open = IntGauge::new("connections", "Open kdb+ IPC connections")?;
        metrics.register(Box::new(open.clone()))?;
        let [places, spare] = [MAX_CONNECTIONS, SPARE_CONNECTIONS].map(|count| Arc::new(Semaphore::new(count)));
        Ok(Self { open, admitted: AtomicU32::new(0), places, spare, lines: Lines::default() })
    }

    pub fn admit(&self) -> Result<Place> {
        let own = self.places.clone().try_acquire_owned();
        let is_spare = own.is_err();
        let permit = own.or_else(|_| self.spare.clone().try_acquire_owned()).map_err(|_| no_room())?;
        let number = self.admitted.fetch_add(1, Ordering::Relaxed) % (i32::MAX - FIRST_HANDLE) as u32;
        self.open.inc();
        Ok(Place { open: self.open.clone(), handle: FIRST_HANDLE + number as i32, permit: Some(permit), is_spare })
    }
}

impl Place {
    /// Runs a login within the time that this place allows.
    pub async fn log_in<T>(&self, login: impl Future<Output = Result<T>>) -> Result<T> {
        let time = if self.is_spare { SPARE_LOGIN_TIME } else { LOGIN_TIME };
        tokio::time::timeout(time, login).await.unwrap_or_else(|_| {
            self.keep_for_client()?;
            Err(Limit::LoginTime.passed(format!("no login came in {LOGIN_TIME:?}")))
        })
    }

    pub fn keep_for_client(&self) -> Result<()> {
        if self.is_spare { Err(no_room()) } else { Ok(()) }
    }

    /// It has proved to be another role's.
    pub fn stop_counting(&mut self) {
        self.permit = None;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.open.dec();
    }
}
