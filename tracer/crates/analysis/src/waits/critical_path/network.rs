//! Explains the time in which an exchange was on its way, or with a peer.

use super::jobs::Target;
use super::key::Key;
use super::walk::Walk;
use crate::model::explanation::{End, OnKind};
use crate::model::{CallKind, Delay, Passage};
use crate::waits::timeline::{Exchange, Part, ThreadId, Timelines, Whereabouts};

/// A thread's wait for one exchange. Of `key`, its steps keep the stack and the verdict.
#[derive(Clone, Copy)]
pub struct Wait<'a> {
    pub key: Key,
    pub exchange: &'a Exchange,
}

/// Cuts a time into some spans within it, and the gaps between them.
fn cut(
    (mut at_ns, to_ns): Part,
    spans: impl Iterator<Item = (Part, Whereabouts)>,
) -> Vec<(Part, Option<Whereabouts>)> {
    let mut parts = Vec::new();
    for (part, place) in spans {
        parts.extend([((at_ns, part.0), None), (part, Some(place))]);
        at_ns = part.1;
    }
    parts.push(((at_ns, to_ns), None));
    parts.retain(|(part, _)| part.0 < part.1);
    parts
}

impl Wait<'_> {
    fn key(&self, on: OnKind) -> Key {
        Key {
            stack: self.key.stack,
            verdict: self.key.verdict,
            ..Key::on_address(self.key.family, on, self.exchange.address)
        }
    }

    fn key_at(&self, place: Whereabouts) -> Key {
        let passage = Passage {
            delay: place.delay,
            call: (!self.exchange.is_request()).then_some(self.exchange.kind),
            is_estimated: place.is_estimated,
        };
        Key {
            passage: Some(passage),
            ..self.key(place.delay.map_or(OnKind::Peer, |_| OnKind::Network))
        }
    }

    pub fn end_at(&self, walk: &mut Walk, place: Whereabouts, part: Part) {
        let outside = (self.key.end).filter(|&end| end == End::Outside && place.delay.is_none());
        let key = Key {
            end: self.end().or(outside),
            ..self.key_at(place)
        };
        let (id, ns) = (walk.end_on(key, self.exchange.address, part), walk.ns(part));
        if place.delay.is_none() && self.exchange.tag != 0 {
            walk.tree.node(id).calls.add(self.exchange.tag, ns, || ());
        }
    }

    /// Why a call has no reply.
    fn end(&self) -> Option<End> {
        let call = self.exchange;
        if call.is_request() || call.answer().is_some() || call.arrived_ns.is_some() {
            return None;
        }
        Some(call.closed_ns.map_or(End::StillWaiting, |_| End::NoReply))
    }

    /// Takes the spans that were on the network, and returns the rest. A closed window goes on to its `reader`, if that is known.
    pub fn take_delays(&self, walk: &mut Walk, part: Part, reader: Option<ThreadId>) -> Vec<Part> {
        let delays = (self.exchange.whereabouts(part)).filter(|(_, place)| place.delay.is_some());
        let stall = self
            .exchange
            .stall
            .filter(|_| self.exchange.sends.is_none());
        let mut rest = Vec::new();
        for (part, place) in cut(part, delays) {
            match (place.or(stall.map(Whereabouts::measured)), reader) {
                (None, _) => rest.push(part),
                (Some(place), Some(reader)) if place.delay == Some(Delay::Window) => {
                    let (key, address) = (self.key_at(place), self.exchange.address);
                    walk.follow(key, address, Target::Thread(reader), part)
                }
                (Some(place), _) => self.end_at(walk, place, part),
            }
        }
        rest
    }

    /// Explains a call whose other end can't be seen.
    pub fn call_elsewhere(&self, walk: &mut Walk, part: Part) {
        let call = self.exchange;
        let usual = match (call.stall, call.kind) {
            (Some(delay), _) if self.end().is_some() => Some(Whereabouts::measured(delay)),
            (_, CallKind::Connect) => Some(Whereabouts::measured(Delay::RoundTrip)),
            (_, CallKind::Lookup) => Some(Whereabouts::PEER),
            // TCP has no trouble, so the peer has the call.
            _ => self.end().map(|_| Whereabouts::PEER),
        };
        for (part, place) in cut(part, call.whereabouts(part)) {
            match place.or(usual) {
                Some(place) => self.end_at(walk, place, part),
                None => self.end_undivided(walk, part),
            }
        }
    }

    pub fn end_undivided(&self, walk: &mut Walk, part: Part) {
        let key = Key {
            end: Some(End::Network),
            ..self.key(OnKind::Socket)
        };
        walk.end_on(key, self.exchange.address, part);
    }

    /// Follows a call into the request that it is at its server, on this host.
    pub fn call_here(
        &self,
        walk: &mut Walk,
        timelines: &Timelines,
        request: &Exchange,
        part: Part,
    ) {
        let (call, (from_ns, to_ns)) = (self.exchange, part);
        // The server is not at fault while the rest of a request has been sent and has not come.
        let sent_ns = call.sends.map_or(u64::MAX, |[_, last]| last.ns);
        let pauses = request.pauses.iter().filter(|pause| pause.0 >= sent_ns);
        let (before, after) = ((0, request.id.began_ns), (served_until(request), u64::MAX));
        let mut at_ns = from_ns;
        for transit in [&before].into_iter().chain(pauses).chain([&after]) {
            let served = (at_ns, transit.0.clamp(at_ns, to_ns));
            self.at_server(walk, timelines, request, served);
            at_ns = transit.1.clamp(served.1, to_ns);
            if served.1 < at_ns {
                self.between_ends(walk, request, (served.1, at_ns));
            }
        }
    }

    /// A server that has only a part of a call is not at fault while the caller's TCP keeps the rest.
    fn at_server(&self, walk: &mut Walk, timelines: &Timelines, request: &Exchange, part: Part) {
        let whole_ns = request.arrived_ns.unwrap_or(0);
        let is_kept = |(_, place): &(Part, Whereabouts)| {
            matches!(place.delay, Some(Delay::Nagle | Delay::Retransmission))
        };
        let spans = self
            .exchange
            .whereabouts((part.0, whole_ns.clamp(part.0, part.1)));
        for (part, place) in cut(part, spans.filter(is_kept)) {
            match (place, timelines.server_of(request)) {
                (Some(place), _) => self.end_at(walk, place, part),
                (None, Some(_)) => {
                    let (key, target) = (self.key(OnKind::Socket), Target::Request(request.id));
                    walk.follow(key, self.exchange.address, target, part);
                }
                (None, None) => self.end_at(walk, Whereabouts::AT_SERVER, part),
            }
        }
    }

    /// With both ends in sight, what neither's TCP held up is the round trip.
    fn between_ends(&self, walk: &mut Walk, request: &Exchange, part: Part) {
        let is_held =
            |(_, place): &(Part, Whereabouts)| place.delay.is_some_and(|it| it != Delay::RoundTrip);
        for (part, place) in cut(part, request.whereabouts(part).filter(is_held)) {
            let at_caller = cut(part, self.exchange.whereabouts(part).filter(is_held));
            for (part, seen_here) in at_caller {
                let place = place.or(seen_here);
                let stall = self.end().and(self.exchange.stall);
                let place =
                    place.unwrap_or(Whereabouts::measured(stall.unwrap_or(Delay::RoundTrip)));
                self.end_at(walk, place, part);
            }
        }
    }
}

/// A server answers for the time in which its own Nagle's algorithm keeps its answer, and not for the network's.
fn served_until(request: &Exchange) -> u64 {
    let Some(answer) = request.answer() else {
        return request.ended_ns().unwrap_or(u64::MAX);
    };
    let mut later = request.whereabouts((answer.ns, u64::MAX));
    let held = later.find(|(_, place)| place.delay == Some(Delay::Nagle));
    held.map_or(answer.ns, |(part, _)| part.1)
}
