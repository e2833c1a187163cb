//! Sentences under a table, that say who took the time of the rows in it. Each adds up.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::lines::Line;
use crate::analysis::{Part, Role, Summary, gather, is_batch};
use crate::model::{
    By, Cause, Field, Figures, Interval, Pid, ProcessGroup, Quota, Reason, Relation, Selection,
    Shares,
};
use crate::render::process_group::named;
use crate::text::grid::{Screen, Style};
use crate::text::units::{cpus, duration};

const SENTENCES: usize = 6;
const CAUSES: usize = 4;

/// A row, or the sum of those that belong together.
pub struct Subject {
    pub name: String,
    group: ProcessGroup,
    pub figures: Figures,
    quota: Option<Quota>,
}

impl Part for Subject {
    fn group(&mut self) -> &mut ProcessGroup {
        &mut self.group
    }

    fn size(&self) -> u64 {
        self.figures.or_zero(Field::Runqueue)
    }

    fn add(&mut self, other: Self) {
        self.figures.add(&other.figures);
    }

    fn role(&self) -> Role {
        Role {
            is_batch: is_batch_row(&self.figures),
            is_own: false,
        }
    }
}

fn is_batch_row(figures: &Figures) -> bool {
    is_batch(
        figures.active_ns(),
        figures.or_zero(Field::VoluntarySwitches),
    )
}

/// Whether each process that has a row is a batch job. It keeps hogs apart from their namesakes.
#[derive(Default)]
pub struct Habits(HashMap<Pid, bool>);

impl Habits {
    pub fn of(interval: &Interval) -> Self {
        Self(
            interval
                .processes
                .iter()
                .map(|row| (row.key.pid, is_batch_row(&row.figures)))
                .collect(),
        )
    }
}

struct Share {
    group: ProcessGroup,
    role: Role,
    ns: u64,
}

impl Part for Share {
    fn group(&mut self) -> &mut ProcessGroup {
        &mut self.group
    }

    fn size(&self) -> u64 {
        self.ns
    }

    fn add(&mut self, other: Self) {
        self.ns = self.ns.saturating_add(other.ns);
    }

    fn role(&self) -> Role {
        self.role
    }
}

impl Share {
    fn new(mut group: ProcessGroup, ns: u64, own: &ProcessGroup, habits: &Habits) -> Self {
        let habit = group.pid().and_then(|pid| habits.0.get(&pid).copied());
        let has_every_pid = own.count == Some(own.pids.len() as u64);
        let is_own = match group.pid() {
            Some(pid) if has_every_pid && own.relation() != Some(Relation::ShortLived) => {
                own.pids.contains(&pid)
            }
            _ if own.pid().is_some() => group.pid() == own.pid(),
            _ => {
                group.family_key() == own.family_key()
                    || (own.is_mixed && group.family == own.family)
            }
        };
        // Of the subject's own siblings, one that has no row may be a hog or a fellow victim.
        group.family.take_if(|family| {
            family.relation != Relation::ShortLived
                && habit.is_none()
                && !is_own
                && own.family.as_ref() == Some(family)
        });
        let is_batch = habit.unwrap_or(false) && !is_own;
        Self {
            group,
            role: Role { is_batch, is_own },
            ns,
        }
    }
}

impl Subject {
    /// Such as `2.60 s for ffmpeg (812), 400 ms throttled, 12 ms for others`.
    pub fn waits(&self, habits: &Habits) -> String {
        let shares = self.figures.blame.as_ref().map(|blame| &blame.waited_for);
        shares.map_or(String::new(), |shares| {
            waits(shares, &self.group, habits, self.quota.as_ref())
        })
    }
}

/// Those that waited for a CPU for a hundredth of the time or more, the longest first.
pub fn subjects(summary: &Summary, lines: &[Line], selection: &Selection) -> Vec<Subject> {
    let mut subjects = match selection.by.unwrap_or_default() {
        By::Process => families(summary),
        _ => lines
            .iter()
            .filter(|line| !line.is_rest)
            .map(|line| of_line(line, selection))
            .collect(),
    };
    subjects.retain(|subject| {
        subject.figures.blame.is_some() && subject.size() > summary.total.length_ns / 100
    });
    subjects.sort_by_key(|subject| Reverse(subject.size()));
    subjects
}

fn of_line(line: &Line, selection: &Selection) -> Subject {
    let name = match (selection.by, line.id) {
        (Some(By::Cgroup), _) => {
            (line.pod.as_ref()).map_or(format!("cgroup {}", line.name), |pod| pod.title())
        }
        (_, Some(tid)) => format!("thread {} ({tid})", line.name),
        _ => line.name.to_string(),
    };
    Subject {
        name: on_host(name, line.host.as_deref()),
        group: ProcessGroup::default(),
        figures: line.figures.clone(),
        quota: line.quota.as_deref().cloned(),
    }
}

fn families(summary: &Summary) -> Vec<Subject> {
    let rows = summary
        .total
        .processes
        .iter()
        .map(|process| (process, process.others + 1));
    let mut hosts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (process, count) in rows.chain(summary.folds.iter().map(|fold| (&fold.sum, fold.count))) {
        if process.figures.blame.is_some() && process.figures.or_zero(Field::Runqueue) > 0 {
            hosts
                .entry(process.host.as_deref())
                .or_default()
                .push(Subject {
                    name: String::new(),
                    group: ProcessGroup {
                        count: Some(count),
                        ..ProcessGroup::of(process)
                    },
                    figures: process.figures.clone(),
                    quota: process.quota.as_deref().cloned(),
                });
        }
    }
    let named = hosts.into_iter().flat_map(|(host, rows)| {
        gather(rows).into_iter().map(move |subject| Subject {
            name: on_host(named(&subject.group), host),
            ..subject
        })
    });
    named.collect()
}

fn on_host(name: String, host: Option<&str>) -> String {
    host.map_or(name.clone(), |host| format!("{name} on {host}"))
}

pub fn render(mut subjects: Vec<Subject>, habits: &Habits, screen: Screen) -> String {
    // Batch jobs wait longest, mostly for one another. They must not crowd out those that they hold up.
    subjects.sort_by_key(|subject| {
        subject.role().is_batch || subject.group.relation() == Some(Relation::ShortLived)
    });
    let sentences = subjects.iter().take(SENTENCES).map(|subject| {
        let sentence = format!(
            "{} waited {} for a CPU: {}.",
            subject.name,
            duration(subject.size()),
            subject.waits(habits)
        );
        screen.wrap(&sentence, Style::Plain)
    });
    let text: String = sentences.collect();
    if text.is_empty() {
        text
    } else {
        format!("\n{text}")
    }
}

pub fn waits(
    shares: &Shares,
    own: &ProcessGroup,
    habits: &Habits,
    quota: Option<&Quota>,
) -> String {
    let throttled = quota.map_or("throttled by a quota".into(), |quota| {
        format!("throttled by a quota of {}", cpus(quota.cpus()))
    });
    let reason = |reason| match reason {
        Reason::Throttled => Some(throttled.clone()),
        Reason::Idle => Some("for an idle CPU to wake".into()),
        _ => None,
    };
    parts(shares.ranked(), "for", own, habits, reason)
}

/// Who ended the sleeps that ended. One that goes on is idle, as far as blame can tell.
pub fn wakers(shares: &Shares, own: &ProcessGroup, habits: &Habits) -> String {
    let mut ended = shares.ranked();
    ended.retain(|share| *share.0 != Cause::Reason(Reason::StillAsleep));
    let reason = |reason| match reason {
        Reason::Timer => Some("woken by timers".into()),
        Reason::Interrupt => Some("woken by interrupts".into()),
        _ => None,
    };
    parts(ended, "woken by", own, habits, reason)
}

/// The main shares, and then all the rest as one.
fn parts(
    shares: Vec<(&Cause, u64)>,
    preposition: &str,
    own: &ProcessGroup,
    habits: &Habits,
    reason: impl Fn(Reason) -> Option<String>,
) -> String {
    let mut rest_ns = shares
        .iter()
        .map(|share| share.1)
        .fold(0, u64::saturating_add);
    let culprits = shares.iter().filter_map(|&(cause, ns)| {
        Some(Share::new(ProcessGroup::of_cause(cause)?, ns, own, habits))
    });
    let (its_own, others): (Vec<_>, _) = culprits.partition(|share| share.role.is_own);
    let own_ns = (its_own.iter().map(|share| share.ns)).fold(0, u64::saturating_add);
    let own_name = match own.pid() {
        Some(_) => "its own threads",
        None => "its own processes",
    };
    let others = gather(others).into_iter().map(|mut share| {
        // Blame keeps only the largest of very many, so counting them would mislead.
        if share.group.relation() == Some(Relation::ShortLived) && share.group.pid().is_none() {
            share.group.count = None;
        }
        (named(&share.group), share.ns)
    });
    let culprits = ([(own_name.into(), own_ns)].into_iter().chain(others))
        .map(|(name, ns)| (format!("{preposition} {name}"), ns));
    let reasons = shares.iter().filter_map(|&(cause, ns)| match cause {
        Cause::Reason(cause) => Some((reason(*cause)?, ns)),
        Cause::Culprit { .. } => None,
    });
    let mut main: Vec<_> = culprits
        .chain(reasons)
        .filter(|part| part.1 > rest_ns / 50)
        .collect();
    main.sort_by_key(|part| Reverse(part.1));
    main.truncate(CAUSES);
    rest_ns = main
        .iter()
        .map(|part| part.1)
        .fold(rest_ns, u64::saturating_sub);
    main.extend((rest_ns > 0).then(|| (format!("{preposition} others"), rest_ns)));
    let phrases: Vec<_> = main
        .iter()
        .map(|(words, ns)| format!("{} {words}", duration(*ns)))
        .collect();
    phrases.join(", ")
}
