//! The way from a gateway to the processes that hold rows.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use tickstack_kdb::{Date, Value};
use tickstack_q::Result;

use crate::piece::dates_in;
use crate::plan::dates_meeting;
use crate::request::Request;

/// Something to ask of every shard.
#[derive(Clone)]
pub struct Question {
    pub request: Value,
    /// No row of any other date can matter.
    pub dates: RangeInclusive<Date>,
    /// Set for work that must see all of a shard's rows at once. Only the process with its oldest rows gets `request`,
    /// together with what the others answered to this.
    pub relay: Option<Value>,
}

impl Question {
    pub(crate) fn plain(request: &Request) -> Question {
        Question { request: request.to_value(), dates: dates_meeting(&[]), relay: None }
    }
}

/// Every answer during one query must come from the same rows.
pub trait Shards {
    /// Each process's result of [`crate::Shard::answer`], given [`Shards::open_date`].
    fn ask(&self, question: Question) -> Result<Vec<Value>>;
    /// Does not change once [`Shards::ask`] has succeeded.
    fn open_date(&self) -> Result<Date>;
    /// Those of `dates` for which [`Shards::ask`] has shown all that the shards hold, so that a mount may give the rest.
    fn mountable(&self, dates: RangeInclusive<Date>) -> Result<RangeInclusive<Date>> {
        Ok(dates)
    }
    /// The result of [`crate::mounted::answer`]; `None` if no history is mounted.
    fn ask_mounts(&self, _request: &Value) -> Result<Option<Value>> {
        Ok(None)
    }
}

/// The dates that any shard holds.
pub(crate) fn own_dates(shards: &dyn Shards) -> Result<BTreeSet<Date>> {
    dates_answering(shards, Question::plain(&Request::Dates))
}

pub(crate) fn dates_answering(shards: &dyn Shards, question: Question) -> Result<BTreeSet<Date>> {
    let mut dates = BTreeSet::new();
    for answer in shards.ask(question)? {
        dates.append(&mut dates_in(&answer)?);
    }
    Ok(dates)
}
