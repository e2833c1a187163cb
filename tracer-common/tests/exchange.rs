//! Drives both ends of a connection as the hooks do, against a plain list of what was asked and answered.

use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::exchange::{Answered, PAUSE_NS, Part, Sent, Turns};

const MS: u64 = 1_000_000;
const CLIENT: usize = 0;
const SERVER: usize = 1;

/// One end: its state machine, and what the kernel knows of its socket.
struct End {
    turns: Turns,
    written: Sent,
    consumed: u32,
    /// A send whose hook has not run yet.
    late: Option<Part>,
    /// The `began_ns` of each of its events, by step.
    arrivals: Vec<u64>,
    sends: Vec<u64>,
}

struct Wire {
    ends: [End; 2],
    now: u64,
    counted: Vec<Answered>,
    calls: Vec<Answered>,
}

impl Wire {
    /// Both counts start at `first`.
    fn new(first: u32) -> Self {
        let end = |is_accepted| {
            let mut turns = Turns::zeroed();
            turns.reset(is_accepted, true, first, first);
            End {
                turns,
                written: Sent {
                    count: first,
                    ..Sent::default()
                },
                consumed: first,
                late: None,
                arrivals: Vec::new(),
                sends: Vec::new(),
            }
        };
        Self {
            ends: [end(false), end(true)],
            now: 1000 * MS,
            counted: Vec::new(),
            calls: Vec::new(),
        }
    }

    fn wait(&mut self, ns: u64) {
        self.now += ns;
    }

    /// The data arrives at once, and the sender's hook is left to run later.
    fn transmit(&mut self, from: usize, bytes: u32, is_crossing: bool) {
        self.finish_send(from);
        self.wait(1);
        let part = Part {
            time_ns: self.now,
            bytes,
            queued_bytes: bytes,
        };
        let count = self.ends[from].written.count.wrapping_add(bytes);
        self.ends[from].written = Sent {
            count,
            time_ns: self.now,
            left_ns: self.now,
        };
        self.ends[from].late = Some(part);
        if from == CLIENT {
            self.count();
        } else {
            self.count_call_if_turned();
        }
        let to = &mut self.ends[1 - from];
        let began_ns = to.turns.arrive(part, count, to.written, is_crossing);
        to.arrivals.push(began_ns);
    }

    fn finish_send(&mut self, at: usize) {
        if at == CLIENT && self.ends[at].late.is_some() {
            self.count_call_if_turned();
        }
        let end = &mut self.ends[at];
        if let Some(part) = end.late.take() {
            let has_unread = end.turns.received() != end.consumed;
            end.sends
                .push(end.turns.send(part, end.written.count, has_unread));
        }
    }

    fn send(&mut self, from: usize, bytes: u32) {
        self.transmit(from, bytes, false);
        self.finish_send(from);
    }

    fn read(&mut self, at: usize) {
        self.finish_send(at);
        let end = &mut self.ends[at];
        end.consumed = end.turns.received();
        end.turns.read(self.now, false);
    }

    /// Sends, and has the other end read it.
    fn say(&mut self, from: usize, bytes: u32) {
        self.send(from, bytes);
        self.read(1 - from);
    }

    fn quick_exchanges(&mut self, count: usize) {
        for _ in 0..count {
            self.say(CLIENT, 100);
            self.say(SERVER, 100);
            self.wait(2 * MS);
        }
    }

    fn count(&mut self) {
        let server = &self.ends[SERVER];
        let answered = server.turns.answered(server.written);
        if answered.began_ns != 0 {
            self.counted.push(answered);
        }
    }

    fn count_call_if_turned(&mut self) {
        let client = &self.ends[CLIENT];
        if client.turns.has_turned(client.written.count) {
            self.count_call();
        }
    }

    fn count_call(&mut self) {
        let client = &self.ends[CLIENT];
        let call = client.turns.answered(client.written);
        self.calls.extend(Some(call).filter(|it| it.began_ns != 0));
    }

    fn takes_turns(&self) -> [bool; 2] {
        [CLIENT, SERVER].map(|at| self.ends[at].turns.takes_turns())
    }

    fn are_open(&self) -> [bool; 2] {
        [CLIENT, SERVER].map(|at| self.ends[at].turns.is_open())
    }
}

#[derive(Clone, Debug)]
struct Exchange {
    think_ns: u64,
    queue_ns: u64,
    work_ns: u64,
    gap_ns: u64,
    bytes: u32,
    /// Whether the hook of each side's last send runs only after the other has spoken.
    are_late: [bool; 2],
}

fn exchange() -> impl Strategy<Value = Exchange> {
    let time = || prop_oneof![0..MS, 0..100 * PAUSE_NS];
    let gap = prop_oneof![0..MS, 0..PAUSE_NS - 2];
    (
        time(),
        time(),
        time(),
        gap,
        1..20_000_u32,
        any::<[bool; 2]>(),
    )
        .prop_map(
            |(think_ns, queue_ns, work_ns, gap_ns, bytes, are_late)| Exchange {
                think_ns,
                queue_ns,
                work_ns,
                gap_ns,
                bytes,
                are_late,
            },
        )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_connection_that_takes_turns_has_each_request_and_call_once_with_its_true_times(
        first in prop_oneof![any::<u32>(), u32::MAX - 50_000..],
        has_greeting: bool,
        parts in [1..5_usize, 1..5],
        exchanges in prop::collection::vec(exchange(), 1..30),
    ) {
        let mut wire = Wire::new(first);
        let (mut truth, mut asks, mut answers) = (Vec::new(), Vec::new(), Vec::new());
        if has_greeting {
            wire.say(SERVER, 80);
            answers.push(0);
        }
        for exchange in &exchanges {
            wire.wait(exchange.think_ns);
            let began_ns = wire.now + 1;
            for part in 0..parts[CLIENT] {
                wire.wait(if part == 0 { 0 } else { exchange.gap_ns });
                wire.transmit(CLIENT, exchange.bytes, false);
                asks.push(began_ns);
            }
            if !exchange.are_late[CLIENT] {
                wire.finish_send(CLIENT);
                prop_assert_eq!(wire.are_open(), [true; 2]);
            }
            wire.wait(exchange.queue_ns);
            wire.read(SERVER);
            let queued_ns = wire.now - began_ns;
            wire.wait(exchange.work_ns);
            for part in 0..parts[SERVER] {
                wire.wait(if part == 0 { 0 } else { exchange.gap_ns });
                wire.transmit(SERVER, exchange.bytes, false);
                answers.push(began_ns);
            }
            truth.push(Answered { began_ns, queued_ns, ns: wire.now - began_ns });
            wire.read(CLIENT);
            if !exchange.are_late[SERVER] {
                wire.finish_send(SERVER);
                prop_assert_eq!(wire.are_open(), [false; 2]);
            }
        }
        wire.count();
        wire.finish_send(SERVER);
        prop_assert_eq!(wire.takes_turns(), [true; 2]);
        prop_assert_eq!(&wire.counted, &truth);
        wire.count_call();
        // Nothing is on the way for any time here, so a call is as long as its request.
        let spans = |all: &[Answered]| Vec::from_iter(all.iter().map(|it| (it.began_ns, it.ns)));
        prop_assert_eq!(spans(&wire.calls), spans(&truth));
        let [client, server] = &wire.ends;
        prop_assert_eq!([&client.sends, &server.arrivals], [&asks; 2]);
        prop_assert_eq!([&server.sends, &client.arrivals], [&answers; 2]);
    }

    #[test]
    fn in_any_order_of_events_no_time_is_counted_twice(
        steps in prop::collection::vec((0..4_u8, 0..2_usize, 0..2 * PAUSE_NS, 1..100_000_u32), 0..200),
    ) {
        let mut wire = Wire::new(0);
        for (step, end, ns, bytes) in steps {
            match step {
                0 => wire.transmit(end, bytes, ns % 2 == 0),
                1 => wire.finish_send(end),
                2 => wire.read(end),
                _ => wire.wait(ns),
            }
        }
        wire.count();
        let mut end_ns = 0;
        for request in &wire.counted {
            prop_assert!(request.began_ns >= end_ns && request.queued_ns <= request.ns);
            end_ns = request.began_ns + request.ns;
        }
        prop_assert!(end_ns <= wire.now);
    }
}

#[test]
fn tickets_that_cross_the_first_request_do_not_hide_its_slow_answer() {
    let mut wire = Wire::new(0);
    wire.say(CLIENT, 500);
    wire.say(SERVER, 3000);
    wire.say(CLIENT, 80);
    let began_ns = wire.now;
    wire.send(CLIENT, 200);
    wire.send(SERVER, 300);
    wire.read(SERVER);
    wire.send(SERVER, 300);
    wire.wait(5 * PAUSE_NS);
    wire.say(SERVER, 400);
    let ns = wire.now - began_ns;
    wire.quick_exchanges(3);
    assert_eq!(
        (wire.counted[1].began_ns, wire.counted[1].ns),
        (began_ns, ns)
    );
    assert_eq!(wire.takes_turns(), [true; 2]);
}

#[test]
fn a_goodbye_at_the_end_of_keep_alive_is_no_part_of_the_last_answer() {
    for exchanges in 1..6 {
        let mut wire = Wire::new(0);
        wire.quick_exchanges(exchanges);
        wire.wait(60 * PAUSE_NS);
        wire.say(SERVER, 24);
        wire.count();
        assert_eq!(wire.counted.last().unwrap().ns, 1);
        assert_eq!(wire.ends[SERVER].sends.last(), Some(&0));
        assert_eq!(wire.takes_turns(), [true; 2]);
    }
}

#[test]
fn an_answer_that_its_client_is_slow_to_take_goes_on_after_a_pause() {
    let mut wire = Wire::new(0);
    wire.quick_exchanges(5);
    wire.say(CLIENT, 100);
    for _ in 0..4 {
        wire.wait(2 * PAUSE_NS);
        wire.say(SERVER, 1 << 20);
    }
    wire.count();
    assert_eq!(wire.counted[5].ns, 8 * PAUSE_NS + 4);
    assert_eq!(wire.takes_turns(), [true; 2]);
}

#[test]
fn requests_that_cross_their_answers_are_pipelined() {
    let mut wire = Wire::new(0);
    for _ in 0..6 {
        wire.say(CLIENT, 100);
        wire.send(CLIENT, 100);
        wire.send(SERVER, 100);
    }
    assert_eq!(wire.takes_turns(), [false; 2]);
    assert_eq!(wire.are_open(), [false; 2]);
}

#[test]
fn a_slow_answer_that_comes_among_quick_ones_shows_multiplexing() {
    let mut wire = Wire::new(0);
    for _ in 0..2 {
        wire.quick_exchanges(5);
        wire.say(CLIENT, 100);
        wire.quick_exchanges(5);
        wire.say(SERVER, 100);
    }
    assert_eq!(wire.takes_turns(), [false; 2]);
}

#[test]
fn a_subscription_does_not_take_turns_whether_its_messages_are_rare_or_many() {
    for (gap_ns, messages) in [(2 * PAUSE_NS, 2), (50 * MS, 16)] {
        let mut wire = Wire::new(0);
        wire.say(CLIENT, 30);
        wire.say(SERVER, 30);
        for _ in 0..messages {
            wire.wait(gap_ns);
            wire.say(SERVER, 200);
        }
        assert_eq!(wire.takes_turns(), [false; 2]);
    }
}

#[test]
fn a_replicas_heartbeats_are_no_request_unless_nobody_reads_them() {
    for is_read in [true, false] {
        let mut wire = Wire::new(0);
        for _ in 0..3 {
            wire.wait(1000 * MS);
            wire.send(CLIENT, 37);
            if is_read {
                wire.read(SERVER);
            }
        }
        assert_eq!(wire.ends[SERVER].turns.is_open(), !is_read);
    }
}

#[test]
fn an_open_request_is_overdue_at_the_threshold_and_at_each_doubling() {
    let mut turns = Turns::zeroed();
    turns.reset(true, false, 0, 0);
    turns.find_open(1000, true);
    let ages = (0..1000).filter(|age| turns.take_overdue(1000 + age, 100));
    assert_eq!(Vec::from_iter(ages), [100, 200, 400, 800]);
}

#[test]
fn an_answer_counts_until_its_last_byte_has_left() {
    let mut wire = Wire::new(0);
    wire.say(CLIENT, 100);
    wire.say(SERVER, 100);
    wire.wait(40 * MS);
    wire.ends[SERVER].written.left_ns = wire.now;
    wire.wait(500 * MS);
    wire.say(CLIENT, 100);
    assert_eq!(wire.counted[0].ns, 40 * MS + 1);
}

/// Plays questions (`q`) and replies (`r`) at their times in milliseconds. Returns each lookup's length, and how many questions were repeats.
fn lookups(steps: &[(char, u64)]) -> (Vec<u64>, usize, Turns) {
    let (mut turns, mut lengths, mut repeats) = (Turns::zeroed(), Vec::new(), 0);
    turns.reset(false, true, 0, 0);
    let mut count = |turns: &Turns| {
        let lookup = turns.answered(Sent::default());
        lengths.extend((lookup.began_ns != 0).then_some(lookup.ns / MS));
    };
    for &(step, ms) in steps {
        let now = (10_000 + ms) * MS;
        if step == 'q' {
            count(&turns);
            repeats += usize::from(turns.ask_resolver(now));
        } else {
            turns.hear_resolver(now);
        }
    }
    count(&turns);
    (lengths, repeats, turns)
}

#[test]
fn a_lookup_lasts_until_each_question_has_its_reply() {
    let both = [('q', 0), ('q', 0), ('r', 2), ('r', 200)];
    assert_eq!(lookups(&both).0, [200]);
    assert!(lookups(&both[..3]).2.is_open() && !lookups(&both).2.is_open());

    let (lengths, repeats, _) = lookups(&[('q', 0), ('q', 0), ('r', 2), ('q', 5000), ('r', 5003)]);
    assert_eq!((lengths, repeats), (vec![5003], 1));
}

#[test]
fn a_duplicate_reply_does_not_answer_the_next_lookup() {
    let steps = [('q', 0), ('r', 1), ('r', 2), ('q', 100), ('r', 130)];
    assert_eq!(lookups(&steps).0, [1, 30]);
}

#[test]
fn a_resolvers_socket_that_many_lookups_share_is_not_timed() {
    assert!(!lookups(&[('q', 0); 5]).2.takes_turns());
}
