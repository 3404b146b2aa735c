//! An rdb's process, driven as the real role drives it.

use std::sync::Arc;

use tickstack_core::wire::Event;
use tickstack_core::{Cut, Part, Rdb, RdbError, Schema, Scope, Wait};

use crate::stream::Stream;
use crate::tickerplant::TickerplantProcess;
use crate::{Paths, Violation};

pub struct RdbProcess {
    pub core: Rdb,
    pub stream: Stream,
}

impl RdbProcess {
    pub fn new(schema: &Arc<Schema>, cut: Cut) -> RdbProcess {
        RdbProcess { core: Rdb::new(schema.clone(), cut), stream: Stream::new(Some(cut.offset)) }
    }

    /// Takes the event that is on its way.
    pub fn load(&mut self, paths: &mut Paths) -> Result<(), Violation> {
        if self.core.is_full() {
            paths.note("an rdb stops at its cap");
        } else if let Some(body) = self.stream.in_flight.pop_front() {
            match self.core.apply(&Event::read(&body)?) {
                Err(RdbError::Astray) => {
                    paths.note("an rdb goes back to its cut");
                    self.stream = Stream::new(Some(self.core.cut().offset));
                }
                applied => applied?,
            }
        }
        Ok(())
    }

    /// Has the tickerplant send an event.
    pub fn fetch(&mut self, tickerplant: &mut TickerplantProcess) -> Result<(), Violation> {
        self.stream.send(tickerplant, |tickerplant, at| tickerplant.end().map_or(at, |end| end.offset.position))
    }

    pub fn adopt(&mut self, cut: Cut, paths: &mut Paths) {
        self.change(paths, |core| core.adopt(cut));
    }

    pub fn parts(&mut self, scope: &Scope, paths: &mut Paths) -> Result<Vec<Part>, Wait> {
        self.change(paths, |core| core.snapshot(scope)).map(|snapshot| snapshot.parts)
    }

    fn change<T>(&mut self, paths: &mut Paths, work: impl FnOnce(&mut Rdb) -> T) -> T {
        let (had_stream, rows, cut) = (self.core.offset().is_some(), self.core.rows(), self.core.cut());
        let done = work(&mut self.core);
        paths.note_if((1..rows).contains(&self.core.rows()), "an rdb sheds some of its rows");
        paths.note_if(self.core.cut().offset.position < cut.offset.position, "a cut goes back");
        if had_stream && self.core.offset().is_none() {
            paths.note("a cut overtakes an rdb");
            self.stream = Stream::new(Some(self.core.cut().offset));
        }
        done
    }
}
