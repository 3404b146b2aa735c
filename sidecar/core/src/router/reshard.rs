//! Changing a router's shards and shard map while feeds go on.

use tickstack_spec::ShardMap;

use super::{Feed, Outbox, Router};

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
        if self.is_switching() {
            self.outboxes.iter_mut().for_each(Outbox::hurry);
            self.switch_if_due();
        }
    }

    pub fn shards(&self) -> usize {
        self.outboxes.len()
    }

    /// That of the map in force.
    pub fn epoch(&self) -> u64 {
        self.map.epoch
    }

    /// Feeds may go on meanwhile, by the old map, but the switch comes only when they pause.
    pub fn is_switching(&self) -> bool {
        self.next_map.is_some()
    }

    /// Each log is told where the others had got to, so that subscribers get a symbol that moves in order.
    pub(super) fn switch_if_due(&mut self) {
        let is_confirmed = |outbox: &Outbox| outbox.unconfirmed_bytes() == 0;
        let Some(map) = self.next_map.take_if(|_| self.outboxes.iter().all(is_confirmed)) else { return };
        let places: Vec<_> = self.outboxes.iter().map(|outbox| outbox.stored).collect();
        self.outboxes[..map.shards as usize].iter_mut().for_each(|outbox| outbox.add_switch(&places));
        (self.placement, self.map) = (map.placement(), map);
        self.renew_claims();
    }

    /// A connection that was fenced before a shard existed must find that out before it sends rows there.
    fn renew_claims(&mut self) {
        for (&token, production) in &mut self.productions {
            production.send_claim(token, &mut self.outboxes);
        }
        self.seal(&mut Feed::default());
    }
}
