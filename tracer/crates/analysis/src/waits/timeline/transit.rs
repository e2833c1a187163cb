//! Divides an exchange's time on the way, from what TCP tells at its sends and arrivals.

use tracer_common::requests::LEAST_TIMEOUT_NS;

use super::line::Part;
use crate::model::Delay;
use crate::model::event::Transit;
use crate::thresholds::waits::{CHORE_NS, DELAYED_ACK_NS};

/// Past this many spans in one exchange, the rest of its time is not divided.
const MAX_SPANS: usize = 4096;

/// Where an exchange's data was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Whereabouts {
    /// Missing if it was with the peer.
    pub delay: Option<Delay>,
    pub is_estimated: bool,
}

impl Whereabouts {
    pub const PEER: Self = Self {
        delay: None,
        is_estimated: true,
    };
    /// The same, where the server's own socket was seen.
    pub const AT_SERVER: Self = Self {
        delay: None,
        is_estimated: false,
    };

    pub fn measured(delay: Delay) -> Self {
        Self {
            delay: Some(delay),
            is_estimated: false,
        }
    }

    pub fn estimated(delay: Delay) -> Self {
        Self {
            delay: Some(delay),
            is_estimated: true,
        }
    }
}

/// The spans of one exchange's time that TCP has explained. They come in order, and don't overlap.
#[derive(Clone, Debug, Default)]
pub struct Division {
    spans: Vec<(Part, Whereabouts)>,
    /// The time of the last send of which TCP kept a part back.
    held_back_ns: Option<u64>,
    /// The same for one that left much unsent.
    pub backed_up_ns: Option<u64>,
    /// When the last of a request's answer left this host, if that was long after its send.
    pub left_ns: u64,
}

fn ns(us: u32) -> u64 {
    u64::from(us) * 1000
}

impl Division {
    fn push(&mut self, (from_ns, to_ns): Part, place: Whereabouts) {
        let from_ns = from_ns.max(self.spans.last().map_or(0, |(last, _)| last.1));
        let has_room = self.spans.len() < MAX_SPANS;
        match self.spans.last_mut() {
            _ if from_ns >= to_ns => {}
            Some((last, known)) if last.1 == from_ns && *known == place => last.1 = to_ns,
            _ if has_room => self.spans.push(((from_ns, to_ns), place)),
            _ => {}
        }
    }

    /// The spans that overlap a time, cut to it.
    pub fn within(&self, (from_ns, to_ns): Part) -> impl Iterator<Item = (Part, Whereabouts)> {
        let first = self.spans.partition_point(|(part, _)| part.1 <= from_ns);
        let spans =
            (self.spans[first..].iter()).take_while(move |(part, _)| part.0.max(from_ns) < to_ns);
        spans.map(move |&(part, place)| ((part.0.max(from_ns), part.1.min(to_ns)), place))
    }

    /// A send has returned. TCP tells for how long it was held up, and not just when, so that is put at the end.
    pub fn add_send(&mut self, now: u64, transit: &Transit) {
        self.held_back_ns = transit.is_holding_back.then_some(now);
        self.backed_up_ns = transit.has_backlog.then_some(now);
        let window_from_ns = now.saturating_sub(ns(transit.window_us));
        // With no backlog, the program was not waiting for the data that was on its way.
        if transit.has_backlog {
            let delay = match transit.has_retransmitted {
                true => Delay::Retransmission,
                false => Delay::RoundTrip,
            };
            let from_ns = window_from_ns.saturating_sub(ns(transit.busy_us));
            self.push((from_ns, window_from_ns), Whereabouts::estimated(delay));
        }
        self.push((window_from_ns, now), Whereabouts::measured(Delay::Window));
    }

    /// All that was sent has been acknowledged. Explains the time from the last send until its last byte left, and returns when that was.
    pub fn add_departure(&mut self, (sent_ns, now): Part, transit: &Transit) -> Option<u64> {
        let left_ns = now.saturating_sub(ns(transit.left_ago_us?)).max(sent_ns);
        let window_from_ns = left_ns.saturating_sub(ns(transit.window_us)).max(sent_ns);
        let place = if transit.has_retransmitted {
            Whereabouts::measured(Delay::Retransmission)
        } else if self.held_back_ns >= Some(sent_ns) {
            Whereabouts::measured(Delay::Nagle)
        } else {
            // Congestion control lets only so much out for each round trip.
            Whereabouts::estimated(Delay::RoundTrip)
        };
        self.push((sent_ns, window_from_ns), place);
        let window = Whereabouts::measured(Delay::Window);
        self.push((window_from_ns, left_ns), window);
        Some(left_ns)
    }

    /// Explains the time from a call's leaving to the start of its reply.
    pub fn add_reply(&mut self, (left_ns, now): Part, transit: &Transit) {
        let wait_ns = now.saturating_sub(left_ns);
        let least_ns = ns(transit.least_rtt_us).min(wait_ns);
        let ack_ns = transit.ack_us.map_or(0, ns).min(wait_ns);
        // A slow peer acknowledges a call before it answers. If both came late together, the reply that carried it was lost.
        let was_ack_lost = transit.is_ack_late
            && ack_ns + CHORE_NS >= wait_ns
            && ack_ns >= least_ns + LEAST_TIMEOUT_NS;
        let round_trip = Whereabouts::estimated(Delay::RoundTrip);
        if transit.has_gap || was_ack_lost {
            self.push((left_ns, left_ns + least_ns), round_trip);
            return self.add_gap((left_ns, now));
        }
        let half_ns = least_ns.max(ack_ns.saturating_sub(DELAYED_ACK_NS)) / 2;
        self.push((left_ns, left_ns + half_ns), round_trip);
        // A call is also sent again when its reply is lost. What follows may then be the peer's own timeout.
        if !transit.has_retransmitted {
            self.push((left_ns + half_ns, now - half_ns), Whereabouts::PEER);
        }
        self.push((now - half_ns, now), round_trip);
    }

    /// The peer had to send some of what came in this time again.
    pub fn add_gap(&mut self, part: Part) {
        // The same arrival may just have been taken for the end of a pause.
        self.spans
            .pop_if(|(last, _)| last.1 == part.1 && last.0 > part.0);
        self.push(part, Whereabouts::estimated(Delay::Retransmission));
    }

    /// A reply has stopped for so long that no acknowledgement can have been the reason.
    pub fn add_pause(&mut self, part: Part) {
        self.push(part, Whereabouts::PEER);
    }

    pub fn add_connect(&mut self, part: Part, transit: &Transit) {
        let delay = match transit.has_retransmitted {
            true => Delay::Retransmission,
            false => Delay::RoundTrip,
        };
        self.push(part, Whereabouts::measured(delay));
    }
}
