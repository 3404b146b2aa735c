//! The tickerplant's logs, over a Disk trait.
