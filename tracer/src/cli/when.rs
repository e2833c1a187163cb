//! Points in time, as people type them.

use std::str::FromStr;

use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};

const HINT: &str =
    "give a time such as 14:30, 2026-12-25 14:30, 25 Dec 2026 2pm, yesterday 23:00 or 10m ago";
const DATES: [&str; 8] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y",
];
const CLOCKS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%I%p"];

#[derive(Clone, Debug, PartialEq)]
pub enum When {
    Exact(Timestamp),
    /// A time of day. The recording decides which day.
    Clock(Time, TimeZone),
}

impl FromStr for When {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, &ZonedDateTime::now())
    }
}

impl When {
    fn parse(text: &str, now: &ZonedDateTime) -> Result<Self, String> {
        let text = text
            .trim()
            .to_lowercase()
            .replace(" am", "am")
            .replace(" pm", "pm");
        if let Ok(exact) = text.parse() {
            return Ok(Self::Exact(exact));
        }
        if let Some(length) = text.strip_suffix("ago").or(text.strip_prefix('-')) {
            let then = now.timestamp().checked_sub(super::duration::parse(length)?);
            return then.map(Self::Exact).map_err(|_| HINT.into());
        }
        if let Ok(seconds @ 100_000_000..) = text.trim_start_matches('@').parse() {
            return Timestamp::from_second(seconds)
                .map(Self::Exact)
                .map_err(|_| HINT.into());
        }
        let (text, zone) = match ["utc", "gmt", "z"]
            .iter()
            .find_map(|zone| text.strip_suffix(zone))
        {
            Some(text) => (text.trim(), TimeZone::UTC),
            None => (text.as_str(), now.time_zone().clone()),
        };
        let mut words: Vec<_> = text
            .split([' ', ','])
            .filter(|word| !matches!(*word, "" | "at"))
            .collect();
        let clock = |word: &str| {
            CLOCKS
                .iter()
                .find_map(|format| Time::strptime(format, word).ok())
        };
        let place = words.iter().position(|word| clock(word).is_some());
        let time = place.and_then(|at| clock(words.remove(at)));
        let civil = match (words.join(" ").as_str(), time) {
            ("now", None) => return Ok(Self::Exact(now.timestamp())),
            ("", Some(time)) => return Ok(Self::Clock(time, zone)),
            (day, None) if day.contains(':') => day.parse::<DateTime>().map_err(|_| HINT)?,
            (day, time) => date(day, now.with_time_zone(zone.clone()).date())?
                .to_datetime(time.unwrap_or_default()),
        };
        let exact = zone.to_ambiguous_timestamp(civil).unambiguous();
        exact.map(Self::Exact).map_err(|_| {
            "the clocks changed at that time: add an offset, as in 2026-10-25T02:30+02:00".into()
        })
    }

    /// A time of day is taken on the last day on which the recording has it, or else on the nearest.
    pub fn within(&self, (first, last): (Timestamp, Timestamp)) -> Timestamp {
        let (time, zone) = match self {
            Self::Exact(exact) => return *exact,
            Self::Clock(time, zone) => (*time, zone),
        };
        let day = zone.to_datetime(last).date();
        let days = [1, 0, -1]
            .into_iter()
            .filter_map(|days| day.checked_add(Span::new().days(days)).ok());
        let times = days.filter_map(|day| zone.to_timestamp(day.to_datetime(time)).ok());
        times
            .min_by_key(|&time| time.duration_since(time.clamp(first, last)).abs())
            .unwrap_or(last)
    }
}

fn date(text: &str, today: Date) -> Result<Date, String> {
    let read = |format: &str, text: &str| {
        Date::strptime(format, text)
            .ok()
            .filter(|date| date.year() >= 1970)
    };
    let spelled = |text: &str| DATES.iter().find_map(|format| read(format, text));
    // With no year, it is the last such day.
    let in_year = |year| spelled(&format!("{text} {year}")).filter(|&date| date <= today);
    match (text, read("%m/%d/%Y", text), read("%d/%m/%Y", text)) {
        ("today", ..) => Ok(today),
        ("yesterday", ..) => today.yesterday().map_err(|_| HINT.into()),
        (_, Some(one), Some(other)) if one != other => Err(format!(
            "that could be {one} or {other}: write one of those"
        )),
        (_, one, other) => (one.or(other).or_else(|| spelled(text)))
            .or_else(|| in_year(today.year()).or(in_year(today.year() - 1)))
            .ok_or(HINT.into()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn at(text: &str) -> Result<Timestamp, String> {
        let zone = TimeZone::fixed(jiff::tz::offset(1));
        let [first, last, now] = [
            "2026-12-24T12:00Z",
            "2026-12-25T06:00Z",
            "2026-12-25T13:30Z",
        ]
        .map(|text| text.parse::<Timestamp>().unwrap());
        Ok(When::parse(text, &now.to_zoned_datetime(zone))?.within((first, last)))
    }

    #[test]
    fn the_usual_spellings_agree() {
        let spellings = "14:30|2:30 PM|13:30 UTC|14:30:00.0|2026-12-24 14:30|2026-12-24T14:30|2026-12-24T13:30:00.000Z|2026/12/24 14:30|\
            24.12.2026 14:30|12/24/2026 2:30pm|24/12/2026 14:30|Dec 24, 2026 14:30|24 December 14:30|yesterday at 14:30|1d ago|24 hours ago|-24h|@1798119000";
        for text in spellings.split('|') {
            assert_eq!(at(text), Ok("2026-12-24T13:30Z".parse().unwrap()), "{text}");
        }
        assert_eq!(at("2am"), Ok("2026-12-25T01:00Z".parse().unwrap()));
    }

    #[test]
    fn what_is_ambiguous_or_no_time_is_refused() {
        assert!(
            at("01/02/2026")
                .unwrap_err()
                .contains("2026-01-02 or 2026-02-01")
        );
        for text in ["", "soon", "25:00", "14", "2026-13-01", "1/2/26"] {
            assert!(at(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_text_is_refused_or_reads_back(text in "[0-9:/. @apmzt-]{0,16}") {
            if let Ok(time) = at(&text) {
                prop_assert_eq!(at(&time.to_string()), Ok(time));
            }
        }
    }
}
