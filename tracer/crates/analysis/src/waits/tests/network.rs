//! Calls to a host that can't be seen, divided by what TCP tells.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::call::Call;

use super::script::{POLL, Script, socket};
use crate::model::event::SocketStep::{Arrived, Found, Read, Sent};
use crate::model::event::{Event, IDLE, OUTSIDE, Object, SocketEvent, Transit, Waker, Wakeup};
use crate::model::explanation::{Explanation, OnKind};
use crate::model::{CallKind, Delay};

const MS: u64 = 1000;
const CALL: (u64, u64) = (9, MS);

/// A thread takes a request, and calls a peer 1 ms after the start.
fn calling() -> Script {
    let mut script = Script::new(&[1]);
    script.sleeps(1, 0, Call::READ, "main;accept");
    script.takes(1, 1, 900);
    script.calls(1, MS, Sent, CALL);
    script
}

/// The reply comes `ms` after the call, and TCP then tells `transit`.
fn replied(mut script: Script, ms: u32, transit: Transit) -> Explanation {
    let us = MS + u64::from(ms) * MS;
    script.sleeps(1, MS + 60, Call::READ, "main;query");
    script.calls(IDLE, us, Arrived, CALL);
    let connection = CALL.0;
    script.push(
        us,
        Event::Transit(Transit {
            connection,
            ..transit
        }),
    );
    let wakeup = Wakeup {
        socket: Object::SERVER,
        key: 2,
        ..Wakeup::by(Waker::Interrupt)
    };
    script.is_woken(1, us, wakeup);
    script.calls(1, us + 10, Read, CALL);
    script.serves(1, us + 20, Sent, (1, 900));
    script.explain(us + 30)
}

/// The milliseconds of each delay, and of the peer, which is `None`. An estimate's are negative.
fn parts(explanation: &Explanation) -> Vec<(Option<Delay>, i64)> {
    let parts = explanation.paths.iter().filter_map(|path| {
        let (passage, ms) = (
            path.cause().passage()?,
            (path.ns as i64 + 200_000) / 1_000_000,
        );
        Some((passage.delay, if passage.is_estimated { -ms } else { ms }))
    });
    parts.filter(|part| part.1 != 0).collect()
}

/// The last data left so long ago, and was acknowledged after `ack_ms`.
fn acknowledged(left_ago_ms: u32, ack_ms: u32, least_rtt_ms: u32) -> Transit {
    Transit {
        left_ago_us: Some(left_ago_ms * 1000),
        ack_us: Some(ack_ms * 1000),
        least_rtt_us: least_rtt_ms * 1000,
        ..Transit::default()
    }
}

#[test]
fn a_delayed_acknowledgement_is_the_peers_time_and_not_the_links() {
    let explanation = replied(calling(), 230, acknowledged(230, 74, 30));
    assert_eq!(
        parts(&explanation),
        [(None, -200), (Some(Delay::RoundTrip), -30)]
    );
    assert!(explanation.paths[0].cause().is_on(OnKind::Peer));
}

#[test]
fn a_link_that_has_become_slow_is_not_put_down_to_the_peer() {
    let explanation = replied(calling(), 180, acknowledged(180, 180, 1));
    assert_eq!(
        parts(&explanation),
        [(Some(Delay::RoundTrip), -130), (None, -50)]
    );
}

#[test]
fn a_lost_call_and_a_lost_reply_are_both_retransmissions() {
    let lost_call = Transit {
        has_retransmitted: true,
        ..acknowledged(2, 2, 2)
    };
    assert_eq!(
        parts(&replied(calling(), 206, lost_call))[0],
        (Some(Delay::Retransmission), 204)
    );
    let lost_reply = Transit {
        is_ack_late: true,
        ..acknowledged(206, 206, 2)
    };
    let gap = Transit {
        has_gap: true,
        ..acknowledged(206, 2, 2)
    };
    for transit in [lost_reply, gap] {
        let expected = [
            (Some(Delay::Retransmission), -204),
            (Some(Delay::RoundTrip), -2),
        ];
        assert_eq!(parts(&replied(calling(), 206, transit)), expected);
    }
}

#[test]
fn data_that_left_late_is_nagles_only_if_tcp_was_holding_it_back() {
    for (is_holding_back, expected) in [
        (true, (Some(Delay::Nagle), 40)),
        (false, (Some(Delay::RoundTrip), -40)),
    ] {
        let mut script = calling();
        let transit = Transit {
            connection: CALL.0,
            is_after_send: true,
            is_holding_back,
            ..Transit::default()
        };
        script.push(MS, Event::Transit(transit));
        assert_eq!(
            parts(&replied(script, 41, acknowledged(1, 1, 0)))[0],
            expected
        );
    }
}

#[test]
fn a_call_that_hangs_is_with_the_peer_unless_tcp_is_stuck() {
    for stall in [None, Some(Delay::Retransmission), Some(Delay::Window)] {
        let mut script = calling();
        script.sleeps(1, MS, POLL, "main;query");
        let found = SocketEvent {
            is_accepted: false,
            address: 2,
            kind: CallKind::Exchange,
            stall,
            ..socket(1, Found, CALL.0, CALL.1)
        };
        script.push(2000 * MS, Event::Socket(found));
        let hung = script.explain(2001 * MS).served.unwrap().hung.unwrap();
        assert_eq!(hung.paths[0].cause().passage().unwrap().delay, stall);
    }
}

#[test]
fn an_answer_that_left_late_is_that_much_longer_unless_events_were_lost_since() {
    for (is_lost, expected_ms) in [(false, 40), (true, 0)] {
        let mut script = Script::new(&[1]);
        script.sleeps(1, 0, Call::READ, "main;read");
        let request = script.takes(1, 1, MS);
        script.serves(1, MS + 20, Sent, request);
        script.sleeps(1, MS + 30, Call::READ, "main;read");
        if is_lost {
            script.loses([10 * MS, 20 * MS]);
        }
        script.takes(1, 1, 100 * MS);
        let transit = Transit {
            connection: 1,
            is_accepted: true,
            ..acknowledged(59, 0, 0)
        };
        script.push(100 * MS, Event::Transit(transit));
        assert_eq!(
            script.explain(101 * MS).lengths.max_ns / 1_000_000,
            expected_ms
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_tcp_tells_the_parts_add_up_to_the_request(
        ms in 1..500_u32,
        flags: [bool; 6],
        times in prop::array::uniform5(prop_oneof![4 => 0..600_000_u32, 1 => any::<u32>()]),
    ) {
        let transit = Transit {
            connection: CALL.0,
            is_accepted: false,
            is_after_send: false,
            has_retransmitted: flags[0],
            has_gap: flags[1],
            is_holding_back: flags[2],
            has_backlog: flags[3],
            is_ack_late: flags[4],
            left_ago_us: flags[5].then_some(times[0]),
            ack_us: Some(times[1]),
            least_rtt_us: times[2],
            window_us: times[3],
            busy_us: times[4],
        };
        let mut script = calling();
        script.push(MS, Event::Transit(Transit { is_after_send: true, ..transit }));
        let explanation = replied(script, ms, transit);
        let sum_ns: u64 = explanation.paths.iter().map(|path| path.ns).sum();
        prop_assert_eq!(sum_ns, (u64::from(ms) * MS + 120) * 1000);
    }
}

#[test]
fn a_server_that_has_half_a_call_is_not_blamed_while_nagle_keeps_the_rest() {
    let mut script = calling();
    let request = (CALL.0, MS + 5);
    script.serves(IDLE, MS + 5, Arrived, request);
    script.serves(OUTSIDE, MS + 20, Read, request);
    script.calls(1, MS + 50, Sent, CALL);
    let held_back = Transit {
        connection: CALL.0,
        is_after_send: true,
        is_holding_back: true,
        ..Transit::default()
    };
    script.push(MS + 50, Event::Transit(held_back));
    for (tid, us, step) in [
        (IDLE, 42_005, Arrived),
        (OUTSIDE, 42_010, Read),
        (OUTSIDE, 44_500, Sent),
    ] {
        script.serves(tid, us, step, request);
    }
    let explanation = replied(script, 44, acknowledged(3, 3, 0));
    assert_eq!(parts(&explanation), [(Some(Delay::Nagle), 41), (None, 2)]);
}
