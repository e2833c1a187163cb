//! Compares an answer with a scene's truth, and with its clients' own clock.

use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{MS, Row};

/// Neither load generator is ever the cause.
const LOAD: &str = r#""comm":"load"|load\.py"#;

/// A scene's `truth.toml`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Truth {
    pub cause: String,
    /// Patterns that the JSON of the first finding must all match. With none, the scene is healthy and must have no finding.
    names: Vec<String>,
    /// One that the finding's last step must not match.
    innocent: Option<String>,
    /// Whether the episodes must agree with the clients' figures.
    pub timed: bool,
    /// If not, the largest path may stand in for a finding.
    alarm: bool,
    /// Whether `run --slow 100ms` can be judged on it.
    pub slow: bool,
}

impl Default for Truth {
    fn default() -> Self {
        Self {
            cause: String::new(),
            names: Vec::new(),
            innocent: None,
            timed: false,
            alarm: true,
            slow: true,
        }
    }
}

/// Of the requests that began and ended within the watch.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Clients {
    count: u64,
    p50_ns: u64,
    max_ns: u64,
}

impl Clients {
    /// `log` has a start in Unix time and a latency on each line. The answer must have an episode, which dates it.
    pub fn of(log: &str, answer: &Value) -> Option<Self> {
        let episode = answer.rows("slowest").first()?;
        let time: jiff::Timestamp = episode["time"].as_str()?.parse().ok()?;
        let from_ns = time.as_nanosecond() as u64 - episode.n("offset_ns");
        let within = |line: &str| {
            let (start_ns, ns) = line.split_once(' ')?;
            let (start_ns, ns): (u64, u64) = (start_ns.parse().ok()?, ns.parse().ok()?);
            (from_ns <= start_ns && start_ns + ns <= from_ns + answer.n("interval_ns"))
                .then_some(ns)
        };
        let mut all: Vec<_> = log.lines().filter_map(within).collect();
        all.sort_unstable();
        Some(Self {
            count: all.len() as u64,
            p50_ns: *all.get(all.len() / 2)?,
            max_ns: *all.last()?,
        })
    }
}

impl Truth {
    pub fn is_healthy(&self) -> bool {
        self.names.is_empty()
    }

    pub fn faults(&self, answer: &Value, clients: Option<&Clients>) -> Vec<String> {
        let times = clients.map(|clients| self.timing_faults(&answer["episodes"], clients));
        (self.cause_fault(answer).into_iter())
            .chain(times.into_iter().flatten())
            .collect()
    }

    fn cause_fault(&self, answer: &Value) -> Option<String> {
        let finding = answer.rows("findings").first();
        let summary = finding.map_or("no finding", |it| it["summary"].as_str().unwrap());
        if self.is_healthy() {
            return finding.map(|_| format!("false alarm: {summary}"));
        }
        let Some(first) = finding.or(answer["paths"].get(0).filter(|_| !self.alarm)) else {
            return Some(summary.into());
        };
        let has =
            |it: &Value, pattern: &str| Regex::new(pattern).unwrap().is_match(&it.to_string());
        let cause = first["steps"].as_array().and_then(|steps| steps.last());
        let mut innocents = [LOAD].into_iter().chain(self.innocent.as_deref());
        if cause.is_some_and(|cause| innocents.any(|innocent| has(cause, innocent))) {
            return Some(format!("blames an innocent: {summary}"));
        }
        let names = self.names.iter().map(String::as_str);
        let missing: Vec<_> = names.filter(|name| !has(first, name)).collect();
        (!missing.is_empty()).then(|| format!("lacks {}: {summary}", missing.join(" and ")))
    }

    /// Each figure may be off by a tenth, and by a little more for the watch's edges and the client's own work.
    fn timing_faults(&self, episodes: &Value, clients: &Clients) -> Vec<String> {
        let ms = |ns: u64| ns as f64 / MS as f64;
        let figures = [
            (
                "count",
                episodes.n("count") as f64,
                clients.count as f64,
                4.0,
            ),
            ("p50 ms", ms(episodes.n("p50_ns")), ms(clients.p50_ns), 1.5),
            ("max ms", ms(episodes.n("max_ns")), ms(clients.max_ns), 10.0),
        ];
        // A healthy scene's maximum is the machine's noise.
        let judged = figures
            .into_iter()
            .take(if self.is_healthy() { 2 } else { 3 });
        judged
            .filter(|(_, said, truth, slack)| (said - truth).abs() > 0.1 * truth + slack)
            .map(|(name, said, truth, _)| format!("{name} {said:.1} for {truth:.1}"))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faults(truth: &str, answer: Value) -> Vec<String> {
        toml::from_str::<Truth>(truth)
            .unwrap()
            .faults(&answer, None)
    }

    #[test]
    fn only_the_first_finding_counts_and_it_must_name_the_cause_and_no_innocent() {
        let finding =
            |comm: &&str| json!({"summary": "s", "steps": [{"comm": "shop"}, {"comm": comm}]});
        let answer = |comms: &[&str]| json!({"findings": Value::from_iter(comms.iter().map(finding)), "paths": [finding(&"db")]});
        assert!(faults("names = ['db']", answer(&["db"])).is_empty());
        assert_eq!(
            faults("names = ['db']", answer(&["cache", "db"])),
            ["lacks db: s"]
        );
        assert_eq!(faults("names = ['db']", answer(&[])), ["no finding"]);
        assert!(faults("names = ['db']\nalarm = false", answer(&[])).is_empty());
        assert_eq!(
            faults("names = ['shop']", answer(&["load"])),
            ["blames an innocent: s"]
        );
        assert_eq!(
            faults("names = ['shop']\ninnocent = 'db'", answer(&["db"])),
            ["blames an innocent: s"]
        );
        assert_eq!(faults("", answer(&["db"])), ["false alarm: s"]);
        assert!(faults("", answer(&[])).is_empty());
    }

    #[test]
    fn episodes_are_compared_with_the_requests_that_lie_within_the_watch() {
        let answer = json!({
            "interval_ns": 1000 * MS, "slowest": [{"time": "1970-01-01T00:00:01.5Z", "offset_ns": 500 * MS}],
            "findings": [], "episodes": {"count": 3, "p50_ns": 24 * MS, "max_ns": 0},
        });
        let requests = [(990, 50), (1100, 10), (1200, 300), (1600, 20), (1990, 50)];
        let log = requests.map(|(start, ms)| format!("{} {}\n", start * MS, ms * MS));
        let clients = Clients::of(&log.concat(), &answer).unwrap();
        assert_eq!(
            [clients.count, clients.p50_ns, clients.max_ns],
            [3, 20 * MS, 300 * MS]
        );
        assert_eq!(
            Truth::default().faults(&answer, Some(&clients)),
            ["p50 ms 24.0 for 20.0"]
        );
    }
}
