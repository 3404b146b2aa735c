//! The thread in shard 0's wdb that takes the backups of `spec.backup`. It is only a client of the gateway, so nothing
//! else in the wdb waits for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tickstack_server::Settings;
use tickstack_spec::Backup;
use tickstack_transfer::backup::{History, Options, Place, S3Access, Schedule, Taken, back_up};
use tokio::runtime::Handle;
use tracing::{debug, info};

use super::gateway::Gateway;
use super::{Shared, start_background};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A stack that starts or restarts is out of reach for a while, and that is no fault of its backups.
const QUIET_OUTAGE: Duration = Duration::from_secs(5 * 60);

pub fn start(shared: Arc<Shared>) -> Result<()> {
    let mut gateway = Gateway::new(&shared.node, Handle::current());
    let work = move || {
        loop {
            let settings = shared.node.settings();
            match &settings.config.backup {
                Some(backup) => keep_backing_up(&shared, &mut gateway, &settings, backup),
                None => std::thread::sleep(LOOK_EVERY),
            }
            shared.report(|troubles| troubles.backup = None);
        }
    };
    start_background("backup", work).map(drop)
}

/// Returns when the place or its keys change.
fn keep_backing_up(shared: &Shared, gateway: &mut Gateway, first: &Settings, backup: &Backup) {
    let is_same =
        |now: &Arc<Settings>| now.config.backup == first.config.backup && now.secrets.backup == first.secrets.backup;
    let (mut schedule, mut reached, mut trouble) = (Schedule::default(), Instant::now(), None);
    let failure = |error| format!("cannot back up to {}, and will try again: {error:#}", backup.to);
    while let Some(settings) = Some(shared.node.settings()).filter(is_same) {
        let mut outage = None;
        match History::of(gateway) {
            Ok(history) => {
                if schedule.is_due(history, Instant::now()) {
                    trouble = match take(gateway, &settings, backup) {
                        Ok(Taken { warnings, .. }) => {
                            schedule.succeeded(history, Instant::now());
                            (!warnings.is_empty()).then(|| warnings.join("; "))
                        }
                        Err(error) => {
                            schedule.failed(Instant::now());
                            Some(failure(error))
                        }
                    };
                }
                reached = Instant::now();
            }
            Err(error) => outage = (reached.elapsed() > QUIET_OUTAGE).then(|| failure(error)),
        }
        shared.report(|troubles| troubles.backup = outage.or_else(|| trouble.clone()));
        std::thread::sleep(LOOK_EVERY);
    }
}

fn take(gateway: &mut Gateway, settings: &Settings, backup: &Backup) -> Result<Taken> {
    let Backup { to, endpoint, region, keep, .. } = backup.clone();
    let place = Place::create(&to, &S3Access { endpoint, region, keys: settings.secrets.backup.clone() })?;
    let options = Options { keep, ..Options::default() };
    let taken = back_up(gateway, &place, &options, &mut |line: String| debug!("backup: {line}"))?;
    if taken.is_new {
        info!("backup {} in {place}: wrote {} bytes", taken.number, taken.bytes_written);
    }
    Ok(taken)
}
