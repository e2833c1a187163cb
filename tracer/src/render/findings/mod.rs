//! What a report concludes, as sentences. Names in them are not yet escaped.

mod all_clear;
mod caveats;
mod chains;
mod contention;
mod exits;
mod latency;
mod next;
mod sentences;
pub mod slow;
pub mod stalls;
mod wording;

pub use self::caveats::{caveats, idle_parent};
pub use self::next::Invocation;
pub use self::sentences::of as sentences;
use crate::analysis::Report;
use crate::analysis::findings::{Finding, Kind};
use crate::model::{InputStats, Name, ProcessGroup};
use crate::text::escaped;
use crate::text::grid::{Screen, Style};
use crate::text::units::{between, duration, local};

/// A finding in words.
pub struct RenderedFinding {
    pub host: Name,
    pub finding: Finding,
    pub culprits: Vec<(ProcessGroup, u64)>,
    pub is_guess: bool,
    pub summary: String,
    /// The first sentence can stand alone.
    pub evidence: Vec<String>,
    pub when: String,
    /// A command that reads more from the recording.
    pub next: String,
    /// One that looks at the machine, if the trouble had not ended.
    pub next_live: Option<String>,
}

impl RenderedFinding {
    /// Each command, with the words that go before it.
    pub fn commands(&self) -> impl Iterator<Item = (&str, &String)> {
        let live = self
            .next_live
            .iter()
            .map(|command| ("If it is still going on:", command));
        [("Next:", &self.next)].into_iter().chain(live)
    }
}

/// The findings of an incident after its first, in brief. A burst adds nothing to a storm, nor a cause to the summary that ends in it.
pub fn others(incident: &[RenderedFinding]) -> impl Iterator<Item = String> {
    let has_storm = (incident.iter()).any(|one| one.finding.kind == Kind::ProcessStorm);
    let is_news = move |other: &&RenderedFinding| {
        !(has_storm && other.finding.kind == Kind::Burst
            || incident[0].summary.ends_with(&other.summary))
    };
    (incident[1..].iter().filter(is_news)).map(|other| {
        let sentences = [&other.summary].into_iter().chain(other.evidence.first());
        sentences.fold("Also:".into(), |text, it| format!("{text} {it}"))
    })
}

/// All that a report says besides its rows.
pub struct Verdict<'a> {
    /// The findings of each incident. None is empty.
    pub incidents: Vec<Vec<RenderedFinding>>,
    /// What to say if there are none.
    pub all_clear: String,
    pub stats: &'a InputStats,
    /// What the totals leave out or hold twice, and what the findings leave out.
    pub caveats: Vec<String>,
    /// Whether the recording was made with `--slow`.
    has_episodes: bool,
}

impl<'a> Verdict<'a> {
    pub fn new(report: &Report, stats: &'a InputStats, invocation: &Invocation) -> Self {
        let render = |host: &Name, finding: &Finding| {
            let (summary, evidence) = sentences::of(finding);
            let (culprits, is_guess) = finding.culprits();
            RenderedFinding {
                culprits,
                is_guess,
                summary,
                evidence,
                when: when(finding, Some(host).filter(|_| report.host_count > 1)),
                host: host.clone(),
                next: next::on_recording(finding, invocation, &report.selection),
                next_live: next::on_machine(finding),
                finding: finding.clone(),
            }
        };
        let incidents = report.incidents.iter().map(|incident| {
            let render = |finding| render(&incident.host, finding);
            let mut findings: Vec<_> = incident.findings.iter().map(render).collect();
            findings[0].when.extend(whole_time(&incident.findings));
            findings
        });
        let mut caveats = caveats(report, stats);
        caveats.extend(caveats::lesser_findings(report.lesser_findings));
        Self {
            incidents: incidents.collect(),
            all_clear: all_clear::of(report, stats),
            stats,
            caveats,
            has_episodes: report.total.slow.is_some(),
        }
    }

    /// What an all-clear can't rule out, and what can.
    pub fn blind_spot(&self, screen: Screen) -> String {
        const WORDS: &str = "A wait for a lock or a reply looks idle here. If a process is slow all the same: sudo tracer why -p PID";
        match self.incidents.is_empty() && !self.has_episodes {
            true => format!("\n{}", screen.wrap(WORDS, Style::Dim)),
            false => String::new(),
        }
    }

    pub fn render(&self, screen: Screen) -> String {
        let indented = Screen {
            width: screen.width.saturating_sub(3),
            ..screen
        };
        let mut text = String::new();
        for (number, incident) in (1..).zip(&self.incidents) {
            let first = &incident[0];
            let summary = indented.wrap(&first.summary, Style::Warning);
            let paragraphs = [first.when.clone(), first.evidence.join(" ")]
                .into_iter()
                .chain(others(incident));
            let body: String = paragraphs
                .map(|words| indented.wrap(&words, Style::Plain))
                .collect();
            text += &format!(
                "{number}. {}\n",
                (summary + &body).trim_end().replace('\n', "\n   ")
            );
            // A command stays on one line, so that it can be copied.
            text.extend(
                first
                    .commands()
                    .map(|(label, command)| format!("   {label} {}\n", escaped(command))),
            );
            text.push('\n');
        }
        if self.incidents.is_empty() {
            text = screen.wrap(&self.all_clear, Style::Plain) + "\n";
        }
        text.extend(
            self.caveats
                .iter()
                .map(|caveat| screen.wrap(caveat, Style::Warning)),
        );
        text
    }
}

fn when(finding: &Finding, host: Option<&Name>) -> String {
    let time = match finding.span {
        Some((from, to)) if finding.kind == Kind::SlowEpisode => {
            let is_one_day = local(from, "%F") == local(to, "%F");
            let to = local(
                to,
                if is_one_day {
                    "%T%.3f %Z"
                } else {
                    "%F %T%.3f %Z"
                },
            );
            format!("From {} to {to}", local(from, "%F %T%.3f"))
        }
        Some((from, to)) if finding.kind == Kind::Exit => format!("Within {}", between(from, to)),
        Some((from, to)) if finding.is_of_one_stretch() => {
            format!("At some time from {}", between(from, to))
        }
        Some((from, to))
            if to.duration_since(from).as_secs_f64() > finding.length_ns() as f64 * 1.1e-9 =>
        {
            format!(
                "For {} of the time from {}",
                duration(finding.length_ns()),
                between(from, to)
            )
        }
        Some((from, to)) => format!("From {}", between(from, to)),
        None => format!("Within {}", duration(finding.length_ns())),
    };
    let host = host.map_or(String::new(), |host| format!(" on {host}"));
    let end = if finding.is_ongoing && finding.span.is_some() {
        ", where this report ends"
    } else {
        ""
    };
    format!("{time}{host}{end}.")
}

/// The first victim may have been spared for a part of the incident.
fn whole_time(findings: &[Finding]) -> Option<String> {
    let spans = findings.iter().filter_map(|finding| finding.span);
    let whole = spans.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
    (findings[0].span != Some(whole)).then(|| {
        format!(
            " The whole incident lasted from {}.",
            between(whole.0, whole.1)
        )
    })
}
