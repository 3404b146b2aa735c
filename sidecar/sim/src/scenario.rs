//! The kind of run that a seed stands for.

use fastrand::Rng;
use tickstack_spec::Durability;

use crate::hazard::Hazard;

pub struct Scenario {
    /// With [`Durability::Process`] only processes die.
    pub durability: Durability,
    /// A longer and calmer run, in which the shards keep changing and the changes have time to finish.
    pub reshards: bool,
    pub max_shards: usize,
    pub faulty_steps: u64,
    /// The chance that a step is a hazard.
    pub hazard_rate: f64,
    /// Each as often as its weight.
    pub hazards: Vec<Hazard>,
}

impl Scenario {
    /// Any eight seeds in a row have every kind.
    pub fn pick(seed: u64, rng: &mut Rng) -> Scenario {
        let (reshards, has_power_losses) = (seed % 4 == 3, seed % 8 != 6);
        // Some faults hide others, as restarts hide a stall. So half of the runs do without a third of them.
        let is_partial = rng.bool();
        let hazards = Hazard::ALL.iter().filter(|(hazard, _)| has_power_losses || !hazard.may_lose_unsynced());
        let hazards = hazards.filter(|_| !is_partial || rng.u8(..3) > 0);
        let hazards = hazards.flat_map(|&(hazard, weight)| std::iter::repeat_n(hazard, weight)).collect();
        Scenario {
            durability: if has_power_losses { Durability::Disk } else { Durability::Process },
            reshards,
            max_shards: if reshards { 3 } else { [1, 2, 2, 4][rng.usize(..4)] },
            faulty_steps: if reshards { 20_000 } else { 5000 },
            // Some runs are mostly calm and some are storms.
            hazard_rate: if reshards { [0.003, 0.007, 0.02] } else { [0.015, 0.05, 0.15] }[rng.usize(..3)],
            hazards,
        }
    }
}
