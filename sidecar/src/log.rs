//! The log of a role or a companion, on standard error.

use std::fmt::Debug;
use std::io::{self, IsTerminal, Stderr};

use tracing::field::Field;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::{self, Format, Writer};
use tracing_subscriber::fmt::{FormatFields, Layer};

use crate::output::visible;

/// The variable that filters it, as in `warn` or `tickstack_roles=debug`.
pub const LOG_FILTER: &str = "TICKSTACK_LOG";

const MAX_FIELD_BYTES: usize = 8192;

pub fn lines<S>() -> Layer<S, impl for<'a> FormatFields<'a> + Send + Sync + 'static, Format, fn() -> Stderr> {
    tracing_subscriber::fmt::layer()
        .with_writer(io::stderr as fn() -> Stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .fmt_fields(format::debug_fn(write_field).delimited(" "))
}

/// Messages quote clients, files and users' code. Whichever does, an event is one line of bounded length.
fn write_field(line: &mut Writer, field: &Field, value: &dyn Debug) -> std::fmt::Result {
    let text = if field.name() == "message" { format!("{value:?}") } else { format!("{field}={value:?}") };
    let (shown, rest) = text.split_at(text.floor_char_boundary(MAX_FIELD_BYTES));
    line.write_str(&visible::printable(shown))?;
    if rest.is_empty() { Ok(()) } else { write!(line, "... and {} more bytes", rest.len()) }
}
