//! Numbers as people read them: three digits and a unit.

pub use tracer_model::cpus_in_words as cpus;

use jiff::Timestamp;
use jiff::tz::TimeZone;

fn scaled(value: u64, steps: &[(f64, &str)]) -> String {
    let value = value as f64;
    // A unit takes over where the one before would round up to it.
    let step = steps.iter().rposition(|(size, _)| value >= size * 0.9995);
    let (size, unit) = steps[step.unwrap_or(0)];
    let decimals = match value / size {
        _ if size == 1.0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{:.decimals$}{unit}", value / size)
}

const DURATION_STEPS: [(f64, &str); 6] = [
    (1.0, " ns"),
    (1e3, " µs"),
    (1e6, " ms"),
    (1e9, " s"),
    (3600e9, " h"),
    (86400e9, " d"),
];

pub fn duration(ns: u64) -> String {
    scaled(ns, &DURATION_STEPS)
}

pub fn count(n: u64) -> String {
    if n < 10_000 {
        return n.to_string();
    }
    scaled(n, &[(1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T")])
}

/// So many a second. A small rate keeps two digits, so that it never reads as none.
pub fn rate(per_second: f64) -> String {
    if per_second >= 9.95 || per_second <= 0.0 {
        return count(per_second.round() as u64);
    }
    let decimals = (1.0 - per_second.log10().floor()) as usize;
    format!("{per_second:.decimals$}")
}

pub fn bytes(n: u64) -> String {
    const KIB: f64 = 1024.0;
    const MIB: f64 = KIB * KIB;
    scaled(
        n,
        &[
            (1.0, " B"),
            (KIB, " KiB"),
            (MIB, " MiB"),
            (MIB * KIB, " GiB"),
        ],
    )
}

/// A time in the local zone, in a `strftime` format.
pub fn local(time: Timestamp, format: &str) -> String {
    time.to_zoned_datetime(TimeZone::system())
        .strftime(format)
        .to_string()
}

pub fn between(from: Timestamp, to: Timestamp) -> String {
    let is_one_day = local(from, "%F") == local(to, "%F");
    format!(
        "{} to {}",
        local(from, "%F %T"),
        local(to, if is_one_day { "%T %Z" } else { "%F %T %Z" })
    )
}

/// A share from 0 to 1. Small ones keep their digits.
pub fn percent(share: f64) -> String {
    let decimals = match share {
        ..0.00995 => 2,
        ..0.0995 => 1,
        _ => 0,
    };
    format!("{:.decimals$}%", share * 100.0)
}

/// Whether a word is the unit of the number before it.
pub fn is_unit(word: &str) -> bool {
    let word = word.trim_end_matches([',', '.', ':', ')']);
    DURATION_STEPS
        .iter()
        .any(|step| step.1.trim_start() == word)
        || ["CPU", "CPUs"].contains(&word)
}

/// A count and its noun, such as `1 process` or `2 processes`.
pub fn counted(n: u64, noun: &str) -> String {
    match (n, noun.ends_with('s')) {
        (1, _) => format!("1 {noun}"),
        (_, true) => format!("{n} {noun}es"),
        (_, false) => format!("{n} {noun}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        let shown = [0, 999, 999_499, 999_500, 9_996_000, 7_200_000_000_000].map(duration);
        assert_eq!(
            shown,
            ["0 ns", "999 ns", "999 µs", "1.00 ms", "10.0 ms", "2.00 h"]
        );
        assert_eq!([9_999, 12_345].map(count), ["9999", "12.3k"]);
        let rates = [0.0, 0.000_123, 0.5, 2.0, 9.96, 12_345.6].map(rate);
        assert_eq!(rates, ["0", "0.00012", "0.50", "2.0", "10", "12.3k"]);
    }
}
