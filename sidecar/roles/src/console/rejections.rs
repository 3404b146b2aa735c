//! The batches that routers have refused most lately, by reason.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tickstack_core::rejected::{Batch, Order};
use tickstack_q::display::plain::text;
use tickstack_server::{Clock, User};
use tokio::time::timeout;

use super::state::millis;
use crate::rejected::{Routers, may_see};

const BATCHES_OF_ROUTER: usize = 100;
const MAX_REASONS: usize = 5;
/// No longer than discovery waits for a frozen process.
const ANSWER_TIME: Duration = Duration::from_secs(1);

pub struct Rejections {
    /// Newest first.
    batches: Arc<[Batch]>,
    /// Why they are those of an earlier time.
    error: Option<String>,
}

impl Rejections {
    pub async fn gather(routers: &Routers, before: Option<&Rejections>) -> Rejections {
        let reports = timeout(ANSWER_TIME, routers(Order::Latest { most: BATCHES_OF_ROUTER })).await;
        match reports.unwrap_or_else(|_| Err("a router does not answer".into())) {
            Ok(reports) => {
                let mut batches = Vec::from_iter(reports.into_iter().flat_map(|(_, report)| report.batches));
                batches.sort_by_key(|batch| Reverse(batch.id));
                Rejections { batches: batches.into(), error: None }
            }
            Err(error) => {
                Rejections { batches: before.map(|it| it.batches.clone()).unwrap_or_default(), error: Some(error) }
            }
        }
    }

    pub fn seen_by(&self, user: &User, clock: &Clock) -> Value {
        let mut kinds: Vec<(&Batch, usize)> = Vec::new();
        for batch in self.batches.iter().filter(|batch| may_see(user, batch)) {
            let is_alike = |it: &Batch| it.reason == batch.reason && it.user == batch.user && it.tables == batch.tables;
            match kinds.iter().position(|(newest, _)| is_alike(newest)) {
                Some(kind) => kinds[kind].1 += 1,
                None if kinds.len() < MAX_REASONS => kinds.push((batch, 1)),
                None => {}
            }
        }
        // A batch's time is as rows are stamped, which may be local.
        let now = clock.now();
        let ahead = clock.stamp(now) - now;
        let describe = |(batch, count): (&Batch, usize)| {
            let (time, user, table) = (millis(batch.time - ahead), text(&batch.user), text(&batch.tables.join(&b',')));
            json!({"time": time, "user": user, "table": table, "reason": batch.reason, "count": count})
        };
        json!({"latest": Vec::from_iter(kinds.into_iter().map(describe)), "error": self.error})
    }
}
