//! The idb and hdb roles, which answer from the shard's volume and never write to it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::OptionFuture;
use tickstack_core::wire::{ReferenceFile, Request, answer_frame};
use tickstack_core::{Cut, Hdb, Idb, Offset, Scope, Wait};
use tickstack_kdb::Date;
use tickstack_kdb::ipc::MessageKind;
use tickstack_query::{CHUNK_ROWS, Shard};
use tickstack_server::{Node, Progress};
use tickstack_spec::Role;
use tickstack_store::archive::{Catalogue, Folder, Reader, Room};
use tokio::sync::{Notify, watch};

use crate::evaluate::{Answer, limits, null, whole};
use crate::lock;
use crate::mounted::{MOUNT_SHARD, MountReader};
use crate::servers::{Holder, note_dates};
use crate::shard_calls::BEHIND;
use crate::tier::{self, Tier};
use crate::tier_events::fire_reload_failed;

/// How soon a commit of the wdb is noticed, unless a query is waiting for it.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How often an hdb goes on to check another partition.
const SCRUB_EVERY: Duration = Duration::from_secs(1);

struct OnDisk {
    node: Arc<Node>,
    folder: PathBuf,
    core: Core,
    mounts: Option<Arc<MountReader>>,
    advanced: watch::Sender<()>,
    wanted: Notify,
    /// Replaced as each look begins, and dropped when that ends.
    next_look: Mutex<watch::Sender<()>>,
    scrubbed_at: Mutex<Instant>,
}

enum Core {
    Idb(Idb),
    Hdb(Hdb),
}

pub async fn serve(node: &Arc<Node>, role: Role, folder: &Path) -> Result<()> {
    let volume = Arc::new(Folder(folder.into()));
    let core = if role == Role::Idb {
        Core::Idb(Idb::new(volume, Room::new(limits(node).memory_bytes)))
    } else {
        Core::Hdb(Hdb::new(volume))
    };
    let mounts = (role == Role::Hdb && node.settings().process.shard == Some(MOUNT_SHARD)).then(Arc::default);
    let ((advanced, wanted, next_look), scrubbed_at) = (Default::default(), Mutex::new(Instant::now()));
    let tier = Arc::new(OnDisk {
        node: node.clone(),
        folder: folder.into(),
        core,
        mounts,
        advanced,
        wanted,
        next_look,
        scrubbed_at,
    });
    let listing = OptionFuture::from(tier.mounts.clone().map(|mounts| mounts.keep_listing(node)));
    tokio::select! {
        served = tier::serve(node, tier.clone()) => served,
        looked = keep_looking(tier) => looked,
        Some(listed) = listing => listed,
    }
}

async fn keep_looking(tier: Arc<OnDisk>) -> Result<()> {
    let (mut last_trouble, mut signalled) = (None, (None, 0));
    loop {
        let (shared, this_look) = (tier.clone(), std::mem::take(&mut *lock(&tier.next_look)));
        let (trouble, rows) = tokio::task::spawn_blocking(move || shared.look()).await?;
        drop(this_look);
        let (node, cut) = (&tier.node, tier.cut());
        let position = cut.and_then(|cut| match tier.core {
            Core::Idb(_) => Some((cut.offset.position.date, cut.offset.position.messages)),
            Core::Hdb(_) => Some((cut.history?, 0)),
        });
        if let Core::Hdb(_) = tier.core {
            node.change_standing(|standing| standing.served_through = position.and_then(|(date, _)| date.to_civil()));
        }
        node.set_progress(Progress { position, rows });
        note_dates(Holder::Shard, tier.dates());
        node.set_waiting_for(cut.is_none().then(|| match &trouble {
            Some(trouble) => format!("a volume that it can read: {trouble}"),
            None => "the wdb to begin".into(),
        }));
        if std::mem::replace(&mut last_trouble, trouble.clone()) != trouble {
            trouble.iter().for_each(|trouble| fire_reload_failed(node.settings().process.role, &tier.folder, trouble));
        }
        let troubles = trouble.into_iter().chain(tier.mounts().and_then(MountReader::trouble));
        node.set_trouble(troubles.reduce(|own, mounted| format!("{own}; {mounted}")));
        // Requests read the catalogue too, so an hdb's cut also moves between looks.
        let now = (cut, tier.revision_known());
        if std::mem::replace(&mut signalled, now) != now {
            tier.advanced.send_replace(());
        }
        _ = tokio::time::timeout(LOOK_EVERY, tier.wanted.notified()).await;
    }
}

impl OnDisk {
    fn reader(&self) -> &Reader {
        match &self.core {
            Core::Idb(idb) => idb.reader(),
            Core::Hdb(hdb) => hdb.reader(),
        }
    }

    /// A look that is under way may have read the catalogue before this call, so it waits for the next.
    async fn look_again(&self) {
        let mut next_look = lock(&self.next_look).subscribe();
        self.hurry();
        _ = next_look.changed().await;
    }

    fn revision_known(&self) -> u64 {
        match &self.core {
            Core::Idb(idb) => idb.revision_known(),
            Core::Hdb(hdb) => hdb.revision_known(),
        }
    }

    fn dates(&self) -> Vec<Date> {
        match &self.core {
            Core::Idb(idb) => Vec::from_iter(idb.cut().map(|cut| cut.offset.position.date)),
            Core::Hdb(hdb) => hdb.reader().latest().iter().flat_map(|it| &it.catalogue.partitions).copied().collect(),
        }
    }

    /// Returns what is wrong, and for an idb how many rows it serves.
    fn look(&self) -> (Option<String>, Option<u64>) {
        let schema = &self.node.settings().schema;
        match &self.core {
            Core::Idb(idb) => {
                let looked = idb.refresh(schema).and_then(|()| idb.scrub(schema));
                (looked.err().map(|error| error.to_string()), Some(idb.rows() as u64))
            }
            Core::Hdb(hdb) => {
                let failure = hdb.refresh().err().map(|error| error.to_string());
                let mut scrubbed_at = lock(&self.scrubbed_at);
                let is_time = scrubbed_at.elapsed() >= SCRUB_EVERY;
                if is_time {
                    *scrubbed_at = Instant::now();
                }
                hdb.scrub(schema, is_time);
                (failure.or_else(|| hdb.trouble()), None)
            }
        }
    }
}

impl Tier for OnDisk {
    fn cut(&self) -> Option<Cut> {
        match &self.core {
            Core::Idb(idb) => idb.cut(),
            Core::Hdb(hdb) => hdb.cut(),
        }
    }

    fn end(&self) -> Option<Offset> {
        self.cut().map(|cut| cut.offset)
    }

    async fn refresh_for(&self, scope: &Scope) {
        if matches!(&self.core, Core::Idb(idb) if idb.may_be_superseded(scope)) {
            self.look_again().await;
        }
    }

    async fn refresh(self: Arc<Self>) {
        let shared = self.clone();
        // An idb serves a catalogue only once a look has opened its segments.
        if let Ok(Ok(Some(latest))) = crate::crew::run(move || shared.reader().refresh()).await
            && self.cut().is_none_or(|cut| cut.serial < latest.catalogue.serial)
        {
            self.look_again().await;
        }
    }

    fn shard(&self, scope: &Scope) -> Result<Shard, Wait> {
        let holdings = match &self.core {
            Core::Idb(idb) => idb.holdings(scope)?,
            Core::Hdb(hdb) => hdb.holdings(scope)?,
        };
        Ok(Shard::Disk { holdings, layouts: self.node.settings().schema.layouts().clone(), chunk_rows: CHUNK_ROWS })
    }

    fn mounts(&self) -> Option<&MountReader> {
        self.mounts.as_deref()
    }

    fn volume(&self) -> Option<(&Path, Arc<Catalogue>)> {
        Some((&self.folder, self.reader().latest()?.catalogue))
    }

    fn advanced(&self) -> &watch::Sender<()> {
        &self.advanced
    }

    fn hurry(&self) {
        self.wanted.notify_one();
    }

    fn answer(&self, request: Request) -> Answer {
        match (&self.core, request) {
            (Core::Hdb(hdb), Request::Check(date)) => {
                hdb.check(date, &self.node.settings().schema)?;
                null(MessageKind::Sync)
            }
            (_, Request::Revision) => revision(self.reader()),
            (Core::Idb(idb), Request::Reference { table, known }) => reference(idb, table, known),
            (Core::Hdb(hdb), _) => {
                let mut frame = Vec::new();
                hdb.history().put_frame(&mut frame);
                Ok(whole(frame))
            }
            (Core::Idb(_), _) => Err("that request is for an hdb".into()),
        }
    }
}

/// With a catalogue that cannot be read no change can be made, so the last one seen still holds.
fn revision(reader: &Reader) -> Answer {
    let snapshot = reader.refresh().ok().flatten().or_else(|| reader.latest()).ok_or(BEHIND)?;
    Ok(whole(answer_frame(&snapshot.catalogue.revision)))
}

fn reference(idb: &Idb, table: &[u8], known: u64) -> Answer {
    let read = idb.reference(&String::from_utf8_lossy(table)).ok_or(BEHIND)?;
    let (cut, file) = read.map_err(|error| format!("os: {error}"))?;
    let stamp = BuildHasherDefault::<DefaultHasher>::default().hash_one(file.as_ref().map(|(stamp, _)| stamp));
    let contents = file.as_ref().filter(|_| stamp != known).map_or(&[][..], |(_, contents)| contents);
    Ok(whole(ReferenceFile { from: cut.offset, stamp, contents }.frame()))
}
