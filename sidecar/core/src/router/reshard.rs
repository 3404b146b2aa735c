//! Changing a router's shards and shard map while feeds go on.

use tickstack_spec::ShardMap;

use super::{Feed, Outbox, Router};

#[derive(PartialEq, Eq)]
enum Due {
    Nothing,
    Map,
    /// To a shard that was down.
    Return,
}

impl Router {
    /// Talks to so many shards from now on, and goes over to `map` once all that it has sent is confirmed.
    pub fn reshard(&mut self, shards: usize, map: &ShardMap) {
        let shards = shards.max(self.map.shards as usize);
        if shards != self.outboxes.len() {
            while self.outboxes.len() > shards {
                self.dormant.extend(self.outboxes.pop());
            }
            self.dormant.iter_mut().for_each(Outbox::abandon);
            self.outboxes.resize_with(shards, || self.dormant.pop().unwrap_or_else(|| Outbox::new(self.sender)));
            self.renew_claims();
        }
        self.next_map = (*map != self.map).then(|| map.clone());
        self.switch_if_due();
    }

    pub fn shards(&self) -> usize {
        self.outboxes.len()
    }

    /// That of the map in force.
    pub fn epoch(&self) -> u64 {
        self.map.epoch
    }

    /// To a new map, or back from a diversion. Feeds may go on meanwhile, but the switch comes only when they pause.
    pub fn is_switching(&self) -> bool {
        self.next_map.is_some() || self.diversion != self.wanted_diversion()
    }

    /// Whether a pause of one sync would bring a switch.
    pub(super) fn is_about_to_switch(&self) -> bool {
        self.due(|outbox| outbox.health.is_prompt()) != Due::Nothing
    }

    /// What can be done once the shards that it waits for are `settled`. A shard that is down holds up only a new map.
    fn due(&self, settled: impl Fn(&Outbox) -> bool) -> Due {
        if self.next_map.is_some() && self.outboxes.iter().all(&settled) {
            Due::Map
        } else if self.diversion != self.wanted_diversion()
            && self.outboxes.iter().all(|outbox| outbox.health.is_down() || settled(outbox))
        {
            Due::Return
        } else {
            Due::Nothing
        }
    }

    pub(super) fn switch_if_due(&mut self) {
        match self.due(|outbox| outbox.unconfirmed_bytes() == 0) {
            Due::Map => {
                self.map = self.next_map.take().expect("it is due");
                self.placer = super::placer::Placer::new(self.map.placement());
                self.switch();
                self.renew_claims();
            }
            Due::Return => self.switch(),
            Due::Nothing if self.is_about_to_switch() => self.outboxes.iter_mut().for_each(Outbox::hurry),
            Due::Nothing => {}
        }
    }

    fn switch(&mut self) {
        self.diversion = self.wanted_diversion();
        self.log_places();
    }

    /// Each log is told where the others had got to, so that subscribers get a symbol that moves in order.
    pub(super) fn log_places(&mut self) {
        let places: Vec<_> = self.outboxes.iter().map(|outbox| outbox.stored).collect();
        self.outboxes[..self.map.shards as usize].iter_mut().for_each(|outbox| outbox.add_switch(&places));
        self.seal(&mut Feed::default());
    }

    /// A connection that was fenced before a shard existed must find that out before it sends rows there.
    fn renew_claims(&mut self) {
        for (&token, production) in &mut self.productions {
            production.send_claim(token, &mut self.outboxes);
        }
        self.seal(&mut Feed::default());
    }
}
