//! This process's log level, which can change as it runs.

use std::sync::{Mutex, OnceLock};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::ParseError;
use tracing_subscriber::{EnvFilter, Registry, reload};

use super::AUDIT;
use crate::lock;

/// The last stands for the filter that the process started with.
pub const LEVELS: [&str; 6] = ["error", "warn", "info", "debug", "trace", "default"];

struct Filter {
    handle: reload::Handle<EnvFilter, Registry>,
    at_start: String,
    in_force: Mutex<String>,
}

static FILTER: OnceLock<Filter> = OnceLock::new();

/// The first layer of a role's log. `directives` are as in `warn` or `tickstack_roles=debug`, or else empty.
pub fn log_filter(directives: &str) -> Result<reload::Layer<EnvFilter, Registry>, ParseError> {
    let at_start = if directives.is_empty() { "info" } else { directives };
    let (layer, handle) = reload::Layer::new(parse(at_start)?);
    FILTER.get_or_init(|| Filter { handle, at_start: at_start.into(), in_force: Mutex::new(at_start.into()) });
    Ok(layer)
}

fn parse(directives: &str) -> Result<EnvFilter, ParseError> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).parse(directives)?;
    Ok(filter.add_directive(format!("{AUDIT}=info").parse()?))
}

pub fn current() -> String {
    FILTER.get().map(|filter| lock(&filter.in_force).clone()).unwrap_or_default()
}

/// To one of [`LEVELS`].
pub fn set(level: &str) -> Result<(), String> {
    let Filter { handle, at_start, in_force } = FILTER.get().ok_or("this process has no log")?;
    let (shown, directives) = match level {
        "default" => (&**at_start, at_start.clone()),
        // Libraries would bury our own lines under each HTTP/2 frame.
        "debug" | "trace" => (level, format!("info,tickstack={level}")),
        _ => (level, level.into()),
    };
    let mut in_force = lock(in_force);
    handle.reload(parse(&directives).map_err(|error| error.to_string())?).map_err(|error| error.to_string())?;
    *in_force = shown.into();
    Ok(())
}
