//! Events whose names have been looked up.

use std::ops::Range;
use std::sync::Arc;

use perf_event_open_sys::bindings::{PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT};

use super::modifiers::Modifiers;
use super::pmu::{Pmus, Reach};
use super::{Error, Unavailable, names, syntax};
use crate::perf::generic::Generic;

/// How to ask one PMU for an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Encoding {
    pub kind: u32,
    pub config: [u64; 4],
    pub reach: Reach,
}

impl Encoding {
    pub(super) fn new(kind: u32, config: u64) -> Encoding {
        Encoding {
            kind,
            config: [config, 0, 0, 0],
            reach: Reach::Anywhere,
        }
    }
}

/// What one count is worth, for events such as `power/energy-pkg/`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unit {
    pub scale: f64,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Event {
    /// As it was given, and unique in its list.
    pub name: String,
    pub generic: Option<Generic>,
    pub modifiers: Modifiers,
    pub unit: Option<Unit>,
    /// One for each PMU that counts it. Their counts add up.
    pub(super) encodings: Vec<Encoding>,
    /// Why there are no encodings, or why the kernel is expected to refuse them.
    pub(super) missing: Option<Unavailable>,
}

impl Event {
    /// Whether a count that stays at 0 may mean that the event isn't implemented.
    pub(crate) fn is_hardware(&self) -> bool {
        let is_software = |encoding: &Encoding| {
            matches!(encoding.kind, PERF_TYPE_SOFTWARE | PERF_TYPE_TRACEPOINT)
        };
        !self.encodings.iter().any(is_software)
    }

    pub(crate) fn is_clock(&self) -> bool {
        self.generic.is_some_and(Generic::is_clock)
    }

    /// A CPU on which it opens, if it opens on no thread.
    pub(super) fn package_cpu(&self) -> Option<u32> {
        self.encodings
            .iter()
            .find_map(|encoding| match &encoding.reach {
                Reach::Package(cpus) => cpus.0.first().copied(),
                _ => None,
            })
    }

    /// Whether it is still worth counting when the kernel's part is forbidden.
    pub(super) fn may_leave_out_kernel(&self) -> bool {
        !self.modifiers.names_a_privilege()
            && !self.generic.is_some_and(Generic::occurs_only_in_kernel)
            && !self
                .encodings
                .iter()
                .any(|encoding| encoding.kind == PERF_TYPE_TRACEPOINT)
    }
}

/// What `-e` names.
#[derive(Clone, Debug)]
pub(crate) struct EventList {
    pub events: Vec<Arc<Event>>,
    /// Divides `events` into those that count together. A lone event is a group of one.
    pub(super) groups: Vec<Range<usize>>,
}

impl EventList {
    pub(crate) fn parse(list: &str) -> Result<EventList, Error> {
        EventList::parse_for(list, &Pmus::of_this_machine())
    }

    pub(super) fn parse_for(list: &str, pmus: &Pmus) -> Result<EventList, Error> {
        let mut parsed = EventList {
            events: Vec::new(),
            groups: Vec::new(),
        };
        for group in syntax::split(list)? {
            let first = parsed.events.len();
            for name in group.names {
                let mut event = names::resolve(name, pmus)?;
                if !group.modifiers.is_empty() {
                    event.name = format!("{}:{}", event.name, group.modifiers);
                    event.modifiers = (event.modifiers.with(group.modifiers))
                        .map_err(|problem| Error::invalid(&event.name, problem))?;
                }
                parsed.push(event);
            }
            parsed.groups.push(first..parsed.events.len());
        }
        Ok(parsed)
    }

    fn push(&mut self, mut event: Event) {
        let is_namesake = |other: &&Arc<Event>| {
            other
                .name
                .split('#')
                .next()
                .is_some_and(|name| name.eq_ignore_ascii_case(&event.name))
        };
        let namesakes = self.events.iter().filter(is_namesake).count();
        if namesakes > 0 {
            event.name = format!("{}#{}", event.name, namesakes + 1);
        }
        self.events.push(Arc::new(event));
    }
}
