//! Async messages have no reply, so their failures are kept for the connection's next sync call.

use tickstack_server::Client;

use crate::diagnostics::without_passwords;

#[derive(Default)]
pub struct Rejections {
    count: u64,
    first: String,
    last: String,
}

impl Rejections {
    pub fn note(&mut self, client: &Client, reason: String) {
        self.count += 1;
        // A feed that never makes a sync call is heard of only here. A flood of them thins out.
        if self.count.is_power_of_two() {
            let (user, shown) = (client.user.name.escape_ascii(), without_passwords(&reason, &[], &client.password));
            tracing::warn!("rejected async message {} from user {user}: {}", self.count, shown.escape_debug());
        }
        if self.count == 1 {
            self.first.clone_from(&reason);
        }
        self.last = reason;
    }

    /// Fails if there have been any since this was last called.
    pub fn take(&mut self) -> Result<(), String> {
        if self.count == 0 {
            return Ok(());
        }
        let Rejections { count, first, last } = std::mem::take(self);
        let what = if count == 1 { "batch was" } else { "batches were" };
        let causes = if first == last { first } else { format!("First: {first}. Last: {last}") };
        Err(format!(
            "rejected: {count} async {what} refused since the last sync call, so this call was not run. {causes}"
        ))
    }
}
