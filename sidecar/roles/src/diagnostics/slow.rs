//! `.ts.slow`. It is kept apart from `.usage.usage`, which quick requests can fill in a second.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tickstack_kdb::{Atom, Symbol, Value};
use tickstack_q::Result;
use tickstack_server::User;
use tickstack_spec::Permission;

use crate::lock;

pub const THRESHOLD: Duration = Duration::from_millis(500);
const MAX_KEPT: usize = 256;

static KEPT: Mutex<VecDeque<Arc<Slow>>> = Mutex::new(VecDeque::new());

pub struct Slow {
    pub ended: i64,
    pub took: Duration,
    pub user: Symbol,
    pub query: Vec<u8>,
    /// Empty if it succeeded.
    pub error: Vec<u8>,
}

/// `tickstack status --watch` sends it every second, and any frozen process makes it slow.
pub(super) fn is_status_poll(request: &Value) -> bool {
    matches!(request.as_text(), Some(b".ts.processes"))
}

pub(super) fn add(slow: Slow) {
    let mut kept = lock(&KEPT);
    kept.truncate(MAX_KEPT - 1);
    kept.push_front(Arc::new(slow));
}

/// Newest first.
pub fn visible_to(user: &User) -> Vec<Arc<Slow>> {
    lock(&KEPT).iter().filter(|slow| slow.user == user.name || user.may(Permission::Admin)).cloned().collect()
}

pub(super) fn table(user: &User) -> Result<Value> {
    let row = |slow: Arc<Slow>| {
        [
            Atom::Timestamp(slow.ended).into(),
            Atom::Timespan(slow.took.as_nanos() as i64).into(),
            Value::symbol(&slow.user),
            Value::string(&slow.query),
            Value::string(&slow.error),
        ]
    };
    Ok(super::table("time:p took:n user:s query:* error:*", visible_to(user).into_iter().rev().map(row))?.into())
}
