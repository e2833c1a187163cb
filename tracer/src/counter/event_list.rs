//! A list of events, some of which count together.

use std::ops::Range;
use std::sync::Arc;

use super::event::Event;
use super::pmu::Pmus;
use super::{Error, names, syntax};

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
