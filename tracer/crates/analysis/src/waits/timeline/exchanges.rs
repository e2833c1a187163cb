//! Each connection's exchanges. At the end that was accepted they are *requests*, and at the other *calls*.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use super::activity::ThreadId;
use super::line::Part;
use crate::model::event::{Namer, SocketEvent, SocketStep};
use crate::thresholds::waits::CHORE_NS;

/// Past this many pauses in one request, the last takes in the later ones.
const MAX_PAUSES: usize = 64;

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Endpoint {
    connection: u64,
    pub is_accepted: bool,
}

impl Endpoint {
    fn of(event: &SocketEvent) -> Self {
        Self {
            connection: event.connection,
            is_accepted: event.is_accepted,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExchangeId {
    pub began_ns: u64,
    pub endpoint: Endpoint,
}

impl ExchangeId {
    /// The least of those that began then.
    pub fn first_at(began_ns: u64) -> Self {
        let (connection, is_accepted) = (0, false);
        let endpoint = Endpoint {
            connection,
            is_accepted,
        };
        Self { began_ns, endpoint }
    }
}

/// A thread's read or send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    pub ns: u64,
    pub thread: ThreadId,
}

/// The same, in the thread's own timeline.
#[derive(Clone, Copy, Debug)]
pub struct Io {
    pub exchange: ExchangeId,
    pub is_send: bool,
}

impl Io {
    pub fn is_answer(&self) -> bool {
        self.is_send && self.exchange.endpoint.is_accepted
    }
}

#[derive(Clone, Debug)]
pub struct Exchange {
    pub id: ExchangeId,
    /// The key of the server's address.
    pub address: u64,
    /// The first and the last of each.
    pub reads: Option<[Touch; 2]>,
    pub sends: Option<[Touch; 2]>,
    /// When data last came.
    pub arrived_ns: Option<u64>,
    /// The times in which all that had come was read, and more was to come.
    pub pauses: Vec<Part>,
    pub closed_ns: Option<u64>,
    pub is_in_listen_queue: bool,
    /// Whether it was read before its first event.
    pub was_read_unseen: bool,
    /// Whether its end may be among lost events.
    is_in_doubt: bool,
    /// Whether it has been counted.
    pub is_told: bool,
}

impl Exchange {
    pub fn is_request(&self) -> bool {
        self.id.endpoint.is_accepted
    }

    /// The last send of a request's answer, or the last read of a call's reply.
    pub fn answer(&self) -> Option<Touch> {
        Some(
            if self.is_request() {
                self.sends?
            } else {
                self.reads?
            }[1],
        )
    }

    /// When it was answered or abandoned.
    pub fn ended_ns(&self) -> Option<u64> {
        let ended_ns = self.answer().map(|it| it.ns).or(self.closed_ns)?;
        Some(ended_ns.max(self.id.began_ns))
    }

    pub fn is_read(&self) -> bool {
        self.reads.is_some() || self.was_read_unseen
    }

    pub fn is_open(&self) -> bool {
        self.ended_ns().is_none() && !self.is_in_doubt
    }

    fn add(&mut self, now: u64, event: &SocketEvent, thread: Option<ThreadId>) {
        let touch = |touches: &mut Option<[Touch; 2]>| {
            if let Some(touch) = thread.map(|thread| Touch { ns: now, thread }) {
                touches.get_or_insert([touch; 2])[1] = touch;
            }
        };
        self.is_in_doubt = false;
        self.is_in_listen_queue |= event.is_listen_queue;
        match event.step {
            SocketStep::Arrived => {
                if let Some([_, read]) = self.reads.filter(|_| self.is_request())
                    && self
                        .arrived_ns
                        .is_none_or(|arrived_ns| arrived_ns <= read.ns)
                    && now > read.ns + CHORE_NS
                {
                    let is_full = self.pauses.len() == MAX_PAUSES;
                    let last = self.pauses.pop_if(|_| is_full);
                    self.pauses.push((last.map_or(read.ns, |it| it.0), now));
                }
                self.arrived_ns = Some(now);
            }
            SocketStep::Read => touch(&mut self.reads),
            SocketStep::Sent => touch(&mut self.sends),
            SocketStep::Closed => _ = self.closed_ns.get_or_insert(now),
            SocketStep::Found => self.was_read_unseen = !event.is_unread && self.reads.is_none(),
        }
    }
}

pub struct Connection {
    /// The earliest first.
    exchanges: VecDeque<Exchange>,
    pub takes_turns: bool,
    /// The last thread that used it, or one of a process that holds it.
    pub holder: Option<ThreadId>,
    /// One of a process in whose listen queue it was found.
    pub listener: Option<ThreadId>,
}

/// What is known of one listening address. Several network namespaces may each have it.
#[derive(Default)]
pub struct Service {
    /// A thread of each process that holds the listener.
    pub listeners: Vec<ThreadId>,
    /// The same for `0.0.0.0` and `[::]` with its port.
    pub wildcard_listeners: Vec<ThreadId>,
    /// The threads that have read from it, and the last to do so.
    pub readers: HashSet<ThreadId>,
    pub last_reader: Option<ThreadId>,
    /// How many living readers each family has.
    pub workers: HashMap<u64, usize>,
    /// When it last answered.
    pub answered_ns: Option<u64>,
}

#[derive(Default)]
pub struct Exchanges {
    connections: HashMap<Endpoint, Connection>,
    /// By the key of the address.
    pub services: HashMap<u64, Service>,
    pub count: usize,
}

impl Exchanges {
    /// Returns the exchange that the event is part of, if any.
    pub fn add(
        &mut self,
        now: u64,
        event: &SocketEvent,
        thread: Option<ThreadId>,
    ) -> Option<&Exchange> {
        let endpoint = Endpoint::of(event);
        if event.is_accepted {
            self.note_service(now, event, thread);
        }
        if event.began_ns == 0 {
            let connection = self.connections.get_mut(&endpoint)?;
            connection.takes_turns &= event.takes_turns;
            return None;
        }
        let connection = self.connections.entry(endpoint).or_insert(Connection {
            exchanges: VecDeque::new(),
            takes_turns: true,
            holder: None,
            listener: None,
        });
        connection.takes_turns &= event.takes_turns;
        if event.is_listen_queue {
            connection.listener = thread.or(connection.listener);
        } else if event.step != SocketStep::Closed {
            connection.holder = match event.step {
                SocketStep::Found => connection.holder.or(thread),
                _ => thread.or(connection.holder),
            };
        }
        let began_ns = event.began_ns;
        let at = connection.find(began_ns).unwrap_or_else(|at| {
            self.count += 1;
            let exchange = Exchange {
                id: ExchangeId { began_ns, endpoint },
                address: event.address,
                reads: None,
                sends: None,
                arrived_ns: None,
                pauses: Vec::new(),
                closed_ns: None,
                is_in_listen_queue: false,
                was_read_unseen: false,
                is_in_doubt: false,
                is_told: false,
            };
            connection.exchanges.insert(at, exchange);
            // An exchange begins only once the last is over, so that one's end was missed if it has none.
            if let Some(earlier) = at.checked_sub(1) {
                connection.exchanges[earlier].is_in_doubt = true;
            }
            at
        });
        let exchange = &mut connection.exchanges[at];
        exchange.add(now.max(began_ns), event, thread);
        Some(exchange)
    }

    /// Whether a server sends more after its answer had seemed whole.
    pub fn is_late_send(&self, event: &SocketEvent) -> bool {
        (event.step, event.began_ns) == (SocketStep::Sent, 0)
            && event.is_accepted
            && event.takes_turns
            && self.connections.contains_key(&Endpoint::of(event))
    }

    fn note_service(&mut self, now: u64, event: &SocketEvent, thread: Option<ThreadId>) {
        let service = self.services.entry(event.address).or_default();
        match (event.step, thread) {
            (SocketStep::Read, Some(reader)) if service.last_reader != thread => {
                service.last_reader = thread;
                service.readers.insert(reader);
            }
            (SocketStep::Sent, _) if event.began_ns != 0 => service.answered_ns = Some(now),
            (SocketStep::Found, Some(thread))
                if event.began_ns == 0 && !service.listeners.contains(&thread) =>
            {
                service.listeners.push(thread)
            }
            _ => {}
        }
    }

    pub fn match_wildcards(&mut self, namer: &dyn Namer) {
        let mut wildcards: HashMap<String, Vec<ThreadId>> = HashMap::default();
        let mut others = Vec::new();
        for (&address, service) in &mut self.services {
            let name = namer.object(address);
            match name.as_deref().and_then(|name| name.rsplit_once(':')) {
                Some(("0.0.0.0" | "[::]", port)) => wildcards
                    .entry(port.into())
                    .or_default()
                    .extend(&service.listeners),
                Some((_, port)) => others.push((port.to_owned(), service)),
                None => {}
            }
        }
        for (port, service) in others {
            service.wildcard_listeners = wildcards.get(&port).cloned().unwrap_or_default();
            service.wildcard_listeners.sort_unstable();
        }
    }

    #[inline]
    pub fn get(&self, id: ExchangeId) -> Option<&Exchange> {
        let connection = self.connections.get(&id.endpoint)?;
        connection.exchanges.get(connection.find(id.began_ns).ok()?)
    }

    pub fn get_mut(&mut self, id: ExchangeId) -> Option<&mut Exchange> {
        let connection = self.connections.get_mut(&id.endpoint)?;
        let at = connection.find(id.began_ns).ok()?;
        connection.exchanges.get_mut(at)
    }

    pub fn connection(&self, exchange: &Exchange) -> &Connection {
        &self.connections[&exchange.id.endpoint]
    }

    /// In no fixed order.
    pub fn all(&self) -> impl Iterator<Item = (&Connection, &Exchange)> {
        let connections = self.connections.values();
        connections.flat_map(|it| it.exchanges.iter().map(move |exchange| (it, exchange)))
    }

    /// Whether a later one has begun on its connection.
    pub fn is_followed(&self, exchange: &Exchange) -> bool {
        let last = self.connection(exchange).exchanges.back();
        last.is_some_and(|last| last.id != exchange.id)
    }

    /// The same exchange at its connection's other end, if that is on this host.
    pub fn counterpart(&self, exchange: &Exchange) -> Option<&Exchange> {
        let other = self.connections.get(&Endpoint {
            is_accepted: !exchange.is_request(),
            ..exchange.id.endpoint
        })?;
        let all = &other.exchanges;
        let replied_ns = |call: &Exchange| call.arrived_ns.or(call.ended_ns()).unwrap_or(u64::MAX);
        let found = match exchange.is_request() {
            true => all.get(all.partition_point(|call| replied_ns(call) < exchange.id.began_ns))?,
            false => {
                let later = all.partition_point(|it| it.id.began_ns <= replied_ns(exchange));
                all.get(later.checked_sub(1)?)?
            }
        };
        let overlaps = |a: &Exchange, b: &Exchange| {
            a.ended_ns().is_none_or(|ns| ns + CHORE_NS >= b.id.began_ns)
        };
        (other.takes_turns && overlaps(found, exchange) && overlaps(exchange, found))
            .then_some(found)
    }

    /// Any that is open may have ended unseen.
    pub fn lose(&mut self) {
        let connections = self.connections.values_mut();
        (connections.filter_map(|it| it.exchanges.back_mut())).for_each(|it| it.is_in_doubt = true);
    }

    /// Keeps the `most` that ended last. Those that are open count as the latest.
    pub fn keep(&mut self, most: usize) {
        let order = |it: &Exchange| (it.is_open(), it.ended_ns().unwrap_or(it.id.began_ns));
        let Some(extra @ 1..) = self.count.checked_sub(most) else {
            return;
        };
        let mut orders: Vec<_> = self.all().map(|(_, exchange)| order(exchange)).collect();
        let last_dropped = *orders.select_nth_unstable(extra - 1).1;
        self.connections.retain(|_, connection| {
            connection.exchanges.retain(|it| order(it) > last_dropped);
            !connection.exchanges.is_empty()
        });
        self.count = self.connections.values().map(|it| it.exchanges.len()).sum();
    }
}

impl Connection {
    #[inline]
    fn find(&self, began_ns: u64) -> Result<usize, usize> {
        match self.exchanges.back() {
            Some(last) if last.id.began_ns == began_ns => Ok(self.exchanges.len() - 1),
            _ => (self.exchanges).binary_search_by_key(&began_ns, |it| it.id.began_ns),
        }
    }
}
