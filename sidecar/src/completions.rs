//! `tickstack completions`.

use std::io::{self, Write};

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

#[derive(clap::Args)]
#[command(after_help = "For bash, add this to ~/.bashrc:\n\n  source <(tickstack completions bash)")]
pub struct Args {
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> Result<()> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Command::command(), "tickstack", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
