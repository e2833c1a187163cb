//! Lengths of time, as people type them.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const LONGEST: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A bare number is seconds. Otherwise it has units, such as `500ms`, `1.5s` or `1h30m`.
pub fn parse(text: &str) -> Result<Duration, String> {
    let mut text = text.trim().to_lowercase();
    if text.starts_with('.') {
        text.insert(0, '0');
    }
    if text.parse::<f64>().is_ok() {
        text.push('s');
    }
    // To jiff a comma is a decimal point, but `1,000ms` may mean a thousand.
    let span = text.parse::<Span>().ok().filter(|_| !text.contains(','));
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    let length = length.ok_or("give seconds, or a time such as 500ms, 1.5s or 2m")?;
    let length = Duration::try_from(length)
        .ok()
        .filter(|length| !length.is_zero());
    (length.filter(|&length| length <= LONGEST))
        .ok_or("it must be above 0, and under 10 years".into())
}

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    match parse(text)? {
        interval if interval < SHORTEST_INTERVAL => Err("the shortest interval is 10ms".into()),
        interval => Ok(interval),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_usual_spellings_agree() {
        for text in [
            "90",
            "90.0",
            "90s",
            " 90 S ",
            "1.5m",
            "1m30s",
            "90000ms",
            "1.5 minutes",
            ".025h",
        ] {
            assert_eq!(parse(text), Ok(Duration::from_secs(90)), "{text}");
        }
    }

    #[test]
    fn what_is_no_length_or_is_ambiguous_is_refused() {
        for text in [
            "", "0", "-1", "nan", "inf", "1e99", "1,000ms", "1 month", "soon", "99999d",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn decimal_seconds_are_exact(ms in 1..100_000_000_u64) {
            let text = format!("{}.{:03}", ms / 1000, ms % 1000);
            prop_assert_eq!(parse(&text), Ok(Duration::from_millis(ms)));
        }

        #[test]
        fn any_text_is_refused_or_in_range(text in "[0-9a-zµ.:, +-]{0,12}") {
            prop_assert!(parse(&text).map_or(true, |length| !length.is_zero() && length <= LONGEST));
        }
    }
}
