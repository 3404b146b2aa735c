//! Which logs a tickerplant may delete.

use std::iter::successors;

use tickstack_kdb::Date;

use crate::wire::History;

/// The newest log that may go, along with all before it. `logs` are in order, and end with the open date's.
///
/// A log goes once its rows are readable in the history, and the hdb serves a date `days` later. Trading dates that
/// have no log add nothing to its age. So a jump of the clock ages the logs by one roll, yet a backlog goes at once.
pub fn last_expired(logs: &[Date], history: History, days: u32, date_after: impl Fn(Date) -> Date) -> Option<Date> {
    let (served, readable) = history.served_through.zip(history.readable_through)?;
    let (_open, closed) = logs.split_last()?;
    let stored = &closed[..closed.partition_point(|&date| date <= served)];
    let has_expired = |&(index, &date): &(usize, &Date)| {
        let is_late_enough = |later: Date| i64::from(later.0) - i64::from(date.0) >= i64::from(days);
        let mut without_gaps = successors(Some(date), |&date| Some(date_after(date))).take(stored.len() - index);
        date <= readable && is_late_enough(served) && without_gaps.any(is_late_enough)
    };
    stored.iter().enumerate().take_while(has_expired).last().map(|(_, &date)| date)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Days 0 and 1, like 2000.01.01 and the day after, are a weekend.
    fn expired(logs: &[i32], served: i32, readable: i32, days: u32) -> Option<i32> {
        let logs: Vec<Date> = logs.iter().copied().map(Date).collect();
        let history =
            History { served_through: Some(Date(served)), readable_through: Some(Date(readable)), first: None };
        last_expired(&logs, history, days, |date| Date(date.0 + if date.0 % 7 == 6 { 3 } else { 1 })).map(|date| date.0)
    }

    #[test]
    fn a_log_goes_once_the_hdb_serves_a_date_enough_days_later() {
        let logs = [2, 3, 4, 5, 6, 9, 10];
        assert_eq!(
            [3, 4, 5, 6, 9].map(|served| expired(&logs, served, served, 2)),
            [None, Some(2), Some(3), Some(4), Some(6)]
        );
        assert_eq!(expired(&logs, 9, 9, 0), Some(9));
        assert_eq!(expired(&logs, 9, 9, u32::MAX), None);
    }

    #[test]
    fn a_log_stays_while_its_rows_may_be_nowhere_else() {
        assert_eq!(expired(&[2, 3, 4, 5], 4, 2, 0), Some(2));
        assert_eq!(expired(&[2, 3], 9, 9, 0), Some(2));
        let unreadable = History { served_through: Some(Date(3)), ..History::default() };
        for history in [History::default(), unreadable] {
            assert_eq!(last_expired(&[Date(2), Date(3), Date(4)], history, 0, |date| Date(date.0 + 1)), None);
        }
    }

    #[test]
    fn a_jump_of_the_clock_costs_one_log_for_each_roll() {
        assert_eq!(expired(&[2, 3, 4, 7002, 7003], 7002, 7002, 3), Some(2));
        assert_eq!(expired(&[3, 4, 7002, 7003, 7004], 7003, 7003, 3), Some(3));
    }
}
