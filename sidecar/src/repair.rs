//! `tickstack repair`: mends a tickerplant's logs.

use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tickstack_core::tickerplant::repair::examine;
use tickstack_kdb::{Date, timestamp_to_instant};
use tickstack_store::repair::{self, Finding, Loss};
use tickstack_store::{Directory, Pause, log_name};

use crate::output::counted;

/// A tickerplant finishes checking its log before it lets go.
const PAUSE_PATIENCE: Duration = Duration::from_secs(300);
const SURVIVORS: &str = "Any that are written down, or that a running wdb has read, stay in the history";
const FORGOTTEN: &str =
    "the shard forgets the .ts.upd numbers in those records, so a batch sent again may be stored twice";

#[derive(clap::Args)]
pub struct Args {
    /// A tickerplant's log folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Say what is damaged and what a repair would lose, and change nothing. Fails if anything is damaged
    #[arg(long)]
    dry_run: bool,
    /// If anything is damaged, have a running tickerplant let go of the folder until it is mended
    #[arg(long, conflicts_with = "dry_run")]
    pause: bool,
}

pub fn run(Args { folder, dry_run, pause }: Args) -> Result<()> {
    let shown = folder.display();
    if let Some(meant) = folder_meant_by(&folder) {
        bail!("{shown} is not a tickerplant's log folder; give {}", meant.display());
    }
    ensure!(
        !repair::dates_in(&folder)?.is_empty() || Directory::has_been_used(&folder),
        "{shown} holds no tickerplant's logs"
    );
    let damaged = if dry_run {
        let damaged = go_through(&folder, None, true)?;
        ensure!(damaged == 0, "{} damaged. Nothing has been changed; leave out --dry-run to mend", are(damaged));
        damaged
    } else if pause && go_through(&folder, None, false)? == 0 {
        0
    } else {
        let _pause = pause.then(|| Pause::ask(&folder)).transpose().with_context(|| format!("cannot lock {shown}"))?;
        let directory = lock(&folder, if pause { PAUSE_PATIENCE } else { Duration::ZERO })?;
        repair::finish(&directory)?;
        go_through(&folder, Some(&directory), true)?
    };
    match damaged {
        0 => note!("nothing in {shown} is damaged"),
        _ => note!("{} mended. A tickerplant that was waiting now starts by itself", are(damaged)),
    }
    Ok(())
}

/// For one of a log folder's files, or for the folder of a shard or a stack under `tickstack up`.
fn folder_meant_by(path: &Path) -> Option<PathBuf> {
    let has_logs = |folder: &Path| repair::dates_in(folder).is_ok_and(|dates| !dates.is_empty());
    if has_logs(path) {
        return None;
    }
    let parent = path.parent().map(|parent| if parent.as_os_str().is_empty() { Path::new(".") } else { parent });
    let beside = parent.filter(|_| path.is_file()).map(Path::to_path_buf);
    beside.into_iter().chain([path.join("log"), path.join("shard-0/log")]).find(|folder| has_logs(folder))
}

fn are(dates: usize) -> String {
    format!("{} {}", counted(dates, "date"), if dates == 1 { "is" } else { "are" })
}

fn lock(folder: &Path, patience: Duration) -> Result<Directory> {
    let (start, shown) = (Instant::now(), folder.display());
    loop {
        if let Some(directory) = Directory::lock(folder).with_context(|| format!("cannot lock {shown}"))? {
            return Ok(directory);
        }
        ensure!(
            start.elapsed() < patience,
            "a tickerplant or another repair is using {shown}: stop it, or add --pause"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Returns how many dates were damaged. They are mended if the folder is `locked`.
fn go_through(folder: &Path, locked: Option<&Directory>, prints: bool) -> Result<usize> {
    let (dates, mut damaged) = (repair::dates_in(folder)?, 0);
    for index in 0..dates.len() {
        let (files, findings) = examine(folder, &dates, index)?;
        if findings.is_empty() {
            continue;
        }
        damaged += 1;
        let report = if files.are_gone() { describe_gone(files.date) } else { describe(files.date, &findings) };
        if prints {
            // A reader that has gone must not pass an unfinished repair off as a success.
            _ = io::stdout().write_all(report.as_bytes());
        }
        if let Some(directory) = locked {
            let kept = files.mend(directory, &findings, &report)?;
            note!("mended {}, and kept {}", log_name(files.date), kept.join(", "));
        }
    }
    Ok(damaged)
}

fn describe_gone(date: Date) -> String {
    format!(
        "{}:\n  LOST: the log and its side file are both missing or empty\n  the log loses every row of that date. \
         {SURVIVORS}\n  {FORGOTTEN}\n",
        log_name(date)
    )
}

fn describe(date: Date, findings: &[Finding]) -> String {
    let mut lines = Vec::from_iter(findings.iter().map(|finding| match finding {
        Finding::LogHeader => "the log's header is damaged or missing".into(),
        Finding::SideHeader => "the side file's header is damaged".into(),
        Finding::Records(Range { start, end: u64::MAX }) => {
            format!("the side file is damaged or missing from byte {start} on")
        }
        Finding::Records(bytes) => format!("the side file is damaged in bytes {} to {}", bytes.start, bytes.end - 1),
        Finding::Rebuilt { messages, rows } => {
            format!("kept with no checksum to test: {}, {}", numbered(messages), counted(rows, "row"))
        }
        Finding::Lost(loss) => describe_loss(loss),
    }));
    let losses = || findings.iter().filter_map(|it| if let Finding::Lost(loss) = it { Some(loss) } else { None });
    let (rows, is_exact) = (losses().filter_map(|it| it.rows).sum::<u64>(), losses().all(|it| it.rows.is_some()));
    let is_open_ended = findings.iter().any(|it| matches!(it, Finding::Records(Range { end: u64::MAX, .. })));
    lines.push(match losses().count() {
        0 if is_open_ended => "no rows are lost, unless the log is short too".into(),
        0 => "no rows are lost".into(),
        _ => format!(
            "the log loses {}{}. {SURVIVORS}",
            counted(rows, "row"),
            if is_exact { "" } else { ", and more that cannot be counted" }
        ),
    });
    if findings.iter().any(|it| matches!(it, Finding::Records(_))) {
        lines.push(FORGOTTEN.into());
    }
    format!("{}:\n  {}\n", log_name(date), lines.join("\n  "))
}

fn describe_loss(Loss { messages, bytes, rows, tables, arrivals, produced }: &Loss) -> String {
    let place = format!("bytes {} to {}", bytes.start, bytes.end.saturating_sub(1));
    let mut parts = vec![match rows {
        Some(rows) => format!("LOST: {}, {place}, {}", numbered(messages), counted(rows, "row")),
        None => format!("LOST: one or more messages from number {}, {place}", messages.start + 1),
    }];
    let names = Vec::from_iter(tables.iter().map(ToString::to_string));
    parts.extend((!names.is_empty()).then(|| format!("of {} as far as can be read", names.join(" and "))));
    parts.extend(match (arrivals.0.map(timestamp_to_instant), arrivals.1.map(timestamp_to_instant)) {
        (Some(first), Some(last)) => Some(format!("arrived from {first:.6} to {last:.6}")),
        (Some(first), None) => Some(format!("arrived after {first:.6}")),
        (None, Some(last)) => Some(format!("arrived before {last:.6}")),
        (None, None) => None,
    });
    for (producer, (least, most)) in produced {
        parts.push(format!("sequences {least} to {most} of the producer {:?}", producer.to_string()));
    }
    parts.join(", ")
}

/// From 1, as `.u.i` counts.
fn numbered(messages: &Range<u64>) -> String {
    match messages.end - messages.start {
        1 => format!("message {}", messages.end),
        _ => format!("messages {} to {}", messages.start + 1, messages.end),
    }
}
