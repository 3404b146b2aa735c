mod backups;
mod by_hand;
mod chaos;
mod closing;
mod common_queries;
mod controls;
mod corrections;
mod crashes;
mod damage;
mod days;
mod diverting;
mod edits;
mod encryption;
mod full_disks;
mod harness;
mod history;
mod importing;
mod kept_data;
mod killed_wdb;
mod limits;
mod live_schema;
#[cfg(target_os = "linux")]
mod memory_cap;
mod mounted;
mod operating;
mod partial;
mod permissions;
#[cfg(target_os = "linux")]
mod port_limits;
mod publishing;
mod reference;
mod rejected;
mod repairs;
mod resharding;
#[cfg(target_os = "linux")]
mod resident;
mod seamless;
mod shard_folder;
#[cfg(target_os = "linux")]
mod slow_subscribers;
mod stored_columns;
mod subscribing;
mod symbol_limits;
mod traffic;
mod watermark;
