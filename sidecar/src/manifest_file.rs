//! A manifest on disk, and `tickstack check`.

mod scripts;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use tickstack_spec::{MAX_MANIFEST_BYTES, Manifest, Problems, slots};

use crate::output::counted;

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The manifest, or - for standard input
    #[arg(short, long)]
    file: PathBuf,
}

pub fn check(CheckArgs { file }: CheckArgs) -> Result<()> {
    let file = ManifestFile::open(file)?;
    let manifest = file.parse()?;
    ensure!(scripts::check(&manifest), "the scripts of {} will not run", file.path.display());
    let Manifest { name, spec, .. } = manifest;
    let (tables, shards) = (counted(spec.tables.len(), "table"), counted(spec.shards, "shard"));
    Ok(writeln!(
        io::stdout(),
        "{name} is valid: {tables}, {shards}, {} processes",
        slots(&spec, spec.shards, spec.shards).len()
    )?)
}

pub struct ManifestFile {
    path: PathBuf,
    /// Standard input and pipes can be read only once.
    editable: bool,
    taken: Vec<u8>,
    last_seen: Option<Vec<u8>>,
}

impl ManifestFile {
    pub fn open(path: PathBuf) -> Result<Self> {
        let piped = path == Path::new("-");
        let bytes = if piped { read(io::stdin()) } else { File::open(&path).and_then(read) };
        let taken = bytes.map_err(|error| {
            let hint = "check the path. `tickstack init` prints a manifest for your own kdb+ data, and `tickstack demo` needs none";
            anyhow!("cannot read {}: {error}\nhint: {hint}", path.display())
        })?;
        Ok(Self { editable: !piped && path.is_file(), path, taken, last_seen: None })
    }

    /// Where its relative paths start: the working folder, if it came through a pipe.
    pub fn folder(&self) -> io::Result<PathBuf> {
        let file = if self.editable { &self.path } else { Path::new("-") };
        Ok(std::path::absolute(file)?.parent().unwrap_or(Path::new("/")).into())
    }

    /// Checks the manifest, and prints its warnings.
    pub fn parse(&self) -> Result<Manifest> {
        let manifest = Manifest::read(&self.taken)
            .map_err(|problems| listed(format!("{} is not valid", self.path.display()), problems))?;
        manifest.warnings.iter().for_each(|warning| note!("warning: {warning}"));
        Ok(manifest)
    }

    /// Takes in new contents, once two calls in a row have seen the same: a file caught half saved may still be valid.
    /// Editors also remove the file for a moment, so a missing one is no edit.
    pub fn take_edit(&mut self) -> bool {
        let seen = self.editable.then(|| File::open(&self.path).and_then(read).ok()).flatten();
        let steady = seen == self.last_seen;
        self.last_seen = seen;
        let edit = self.last_seen.as_ref().filter(|&seen| steady && *seen != self.taken);
        edit.map(|edit| self.taken.clone_from(edit)).is_some()
    }
}

/// One byte over the limit is enough for the parser to refuse it.
fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// An error with each problem on a line of its own.
pub fn listed(heading: impl std::fmt::Display, problems: Problems) -> anyhow::Error {
    anyhow!("{heading}:\n  {}", problems.to_string().replace('\n', "\n  "))
}
