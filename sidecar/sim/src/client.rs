//! Feeds. One with a producer's name sends again whatever was not acknowledged; one without gives those rows up.

use std::collections::VecDeque;
use std::ops::Range;

use crate::checker::Checker;
use crate::router::{Call, Connection};
use crate::rows::message;

pub struct Client {
    pub producer: Option<&'static str>,
    /// A router, and the connection's number.
    pub connection: Option<(usize, usize)>,
    unacknowledged: VecDeque<Range<i64>>,
    /// For each sync call without a reply, how many batches it adds to those before it.
    syncs: VecDeque<usize>,
}

impl Client {
    pub fn new(producer: Option<&'static str>) -> Client {
        Client { producer, connection: None, unacknowledged: VecDeque::new(), syncs: VecDeque::new() }
    }

    pub fn is_done(&self) -> bool {
        self.unacknowledged.is_empty()
    }

    /// Returns the calls that open the new connection.
    pub fn connect(&mut self, router: usize, number: usize) -> VecDeque<Call> {
        self.connection = Some((router, number));
        self.syncs.clear();
        self.unacknowledged.retain(|_| self.producer.is_some());
        self.unacknowledged.iter().map(|ids| Call::Publish(message(self.producer, ids.clone()), ids.clone())).collect()
    }

    pub fn publish(&mut self, connection: &mut Connection, ids: Range<i64>) {
        connection.calls.push_back(Call::Publish(message(self.producer, ids.clone()), ids.clone()));
        self.unacknowledged.push_back(ids);
    }

    pub fn sync(&mut self, connection: &mut Connection) {
        let uncovered = self.unacknowledged.len() - self.syncs.iter().sum::<usize>();
        if uncovered > 0 {
            connection.calls.push_back(Call::Sync);
            self.syncs.push_back(uncovered);
        }
    }

    /// After an error the client gives the connection up.
    pub fn take_replies(&mut self, connection: &mut Connection, checker: &mut Checker) {
        while let Some(stored) = connection.replies.pop_front() {
            if !stored {
                self.connection = None;
                return;
            }
            let batches = self.syncs.pop_front().expect("a reply answers a call");
            checker.acknowledged.extend(self.unacknowledged.drain(..batches).flatten());
        }
    }
}
