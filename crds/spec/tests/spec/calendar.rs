use jiff::{Timestamp, ToSpan, civil::date};
use tickstack_spec::Calendar;

fn calendar(fields: &str) -> Calendar {
    crate::spec(&format!("endOfDay: {{{fields}}}")).end_of_day.calendar().unwrap()
}

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

#[test]
fn midnight_ends_the_date_before() {
    let calendar = calendar("");
    assert_eq!(calendar.end_of(date(2024, 1, 2)), at("2024-01-03T00:00Z"));
    assert_eq!(calendar.trading_date(at("2024-01-02T23:59:59.999999999Z")), date(2024, 1, 2));
    assert_eq!(calendar.trading_date(at("2024-01-03T00:00Z")), date(2024, 1, 3));
}

#[test]
fn the_end_follows_the_zones_clocks() {
    let calendar = calendar("time: 17:00, timezone: America/New_York");
    assert_eq!(calendar.end_of(date(2024, 3, 9)), at("2024-03-09T22:00Z"));
    assert_eq!(calendar.end_of(date(2024, 3, 10)), at("2024-03-10T21:00Z"));
    assert_eq!(calendar.trading_date(at("2024-03-10T21:00Z")), date(2024, 3, 11));
}

#[test]
fn a_skipped_time_moves_on_and_a_repeated_one_counts_first() {
    assert_eq!(calendar("time: 2:30, timezone: America/New_York").end_of(date(2024, 3, 10)), at("2024-03-10T07:30Z"));
    assert_eq!(
        calendar("time: 01:30:15, timezone: America/New_York").end_of(date(2024, 11, 3)),
        at("2024-11-03T05:30:15Z")
    );
}

#[test]
fn weekends_and_holidays_belong_to_the_next_trading_date() {
    let calendar = calendar("time: 17:00, days: [mon, Tuesday, Wed, thu, FRI], holidays: [2024-01-01, 2024.01.02]");
    assert_eq!(calendar.trading_date(at("2023-12-29T16:59Z")), date(2023, 12, 29));
    assert_eq!(calendar.trading_date(at("2023-12-29T17:00Z")), date(2024, 1, 3));
    assert_eq!(calendar.date_after(date(2023, 12, 29)), date(2024, 1, 3));
}

#[test]
fn every_instant_is_in_the_next_date_to_end() {
    // Samoa skipped 2011-12-30, and Sao Paulo changed its clocks at midnight.
    for zone in ["Pacific/Apia", "America/Sao_Paulo", "Australia/Lord_Howe"] {
        for time in ["00:00", "00:30", "23:30"] {
            let calendar = calendar(&format!("time: {time}, timezone: {zone}"));
            for instant in at("2011-09-01T00:00Z").series(97.minutes()).take(3000) {
                let open = calendar.trading_date(instant);
                let span = calendar.end_of(open.yesterday().unwrap())..calendar.end_of(open);
                assert!(span.contains(&instant), "{instant} in {zone}, ending at {time}");
            }
        }
    }
}

#[test]
fn a_wild_clock_still_has_a_date() {
    assert!(calendar("").trading_date(Timestamp::MIN) < calendar("").trading_date(Timestamp::MAX));
}

#[test]
fn each_day_has_exactly_one_roll_while_the_clocks_change() {
    let changes = [
        ("America/New_York", "2024-03-08T12:00Z"),
        ("America/New_York", "2024-11-01T12:00Z"),
        ("Europe/London", "2024-03-29T12:00Z"),
        ("Europe/London", "2024-10-25T12:00Z"),
        // By half an hour.
        ("Australia/Lord_Howe", "2024-04-05T00:00Z"),
        ("Australia/Lord_Howe", "2024-10-04T00:00Z"),
        // At midnight.
        ("America/Santiago", "2024-04-05T12:00Z"),
        ("America/Santiago", "2024-09-06T12:00Z"),
    ];
    // Each zone skips one of these and repeats one.
    let times = ["17:10:42", "00:00", "00:30", "01:00", "01:45:15", "02:00", "02:15", "03:00", "23:30"];
    for ((zone, start), time) in changes.into_iter().flat_map(|change| times.map(|time| (change, time))) {
        let calendar = calendar(&format!("time: {time}, timezone: {zone}"));
        let instants = at(start).series(5.minutes()).take(4 * 24 * 12 + 1);
        let mut opened: Vec<_> = instants.map(|instant| calendar.trading_date(instant)).collect();
        opened.dedup();
        assert_eq!(opened, opened[0].series(1.day()).take(5).collect::<Vec<_>>(), "{time} in {zone} from {start}");
        for dates in opened.windows(2) {
            let end = calendar.end_of(dates[0]);
            assert_eq!([end - 1.nanosecond(), end].map(|instant| calendar.trading_date(instant)), dates);
        }
    }
}
