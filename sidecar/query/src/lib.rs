//! Splits a query over shards and combines the answers.
