mod market;
mod pruning;
mod queries;
mod same_answers;
mod stack;
mod tiers;
