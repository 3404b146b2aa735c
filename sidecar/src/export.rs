//! `tickstack export`.

use std::path::PathBuf;

use anyhow::Result;
use tickstack_kdb::file::Compression;
use tickstack_transfer::export::{Exported, export};

use crate::output::counted;
use crate::progress::Transfer;
use crate::target::{GATEWAY_PORT, Link, Target};

#[derive(clap::Args)]
pub struct Args {
    /// The gateway, as host:port[:user:password] [default: 127.0.0.1:5011]
    #[arg(long, value_name = "GATEWAY")]
    to: Option<String>,
    /// How to compress the columns
    #[arg(long, value_enum)]
    compression: Option<Algorithm>,
    /// A new or empty folder
    dir: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Algorithm {
    Gzip,
    Lz4,
    Snappy,
    Zstd,
}

pub fn run(Args { to, compression, dir }: Args) -> Result<()> {
    let mut gateway = Link::open(Target::new(to.as_deref(), GATEWAY_PORT)?)?;
    let compression = compression.map_or(Compression::None, |algorithm| match algorithm {
        Algorithm::Gzip => Compression::Gzip,
        Algorithm::Lz4 => Compression::Lz4,
        Algorithm::Snappy => Compression::Snappy,
        Algorithm::Zstd => Compression::Zstd,
    });
    let Exported { dates, tables, rows } = export(&mut gateway, &dir, compression, &mut Transfer::new("exporting"))?;
    let (dates, tables, rows) = (counted(dates, "date"), counted(tables, "table"), counted(rows, "row"));
    note!("exported {rows} of {tables} and {dates} to {}", dir.display());
    Ok(())
}
