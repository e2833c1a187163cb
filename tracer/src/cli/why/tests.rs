//! Replays captures of random events, which make no sense together.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use regex_lite::Regex;
use tracer_common::State;
use tracer_common::call::Call;

use super::*;
use crate::capture::of_records;
use crate::capture::sample::{self, START, SampleNames, Told, Transcript};
use crate::model::event::{
    Caller, Event, Hold, Listener, Maker, OUTSIDE, Object, Shape, Stage, Wait, Waker, Wakeup, Who,
};
use crate::model::{StackId, Tid};
use crate::text::grid::Screen;

const SECOND: u64 = 1_000_000_000;
const NOW: u64 = START.start_ns;

fn tid() -> impl Strategy<Value = u32> {
    prop_oneof![12 => 0..5_u32, 1 => Just(OUTSIDE)]
}

/// Before the watch, in it, or long after.
fn time() -> impl Strategy<Value = u64> {
    prop_oneof![4 => NOW - SECOND..NOW + 9 * SECOND, 1 => select(&[0, NOW, NOW + 86_400 * SECOND])]
}

fn amount() -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), 0..SECOND, time(), Just(u64::MAX)]
}

fn wait() -> impl Strategy<Value = Wait> {
    let state = prop_oneof![Just(0), 0..8_u8];
    let call = prop_oneof![select(&[1, 2, 3, 0x21]), any::<u8>()];
    let object = prop_oneof![Just(0), 0..12_u8];
    (state, call, object, 0..4_u32, 0..3_u64).prop_map(|(state, call, object, site, key)| Wait {
        state: State::at(state),
        call: Call(call),
        object: Object(object),
        site,
        // No futex has the key of a file.
        key: if Call(call).is(tracer_common::call::SleepKind::Futex) && object == 0 {
            key << 20
        } else {
            key * 16
        },
    })
}

fn event() -> impl Strategy<Value = Event> {
    let waker = prop_oneof![
        4 => tid().prop_map(Waker::Thread),
        1 => tid().prop_map(Waker::KernelThread),
        3 => select(&[Waker::Timer, Waker::Interrupt, Waker::Kill]),
    ];
    let maker = prop::option::of(prop_oneof![
        tid().prop_map(Maker::Thread),
        (0..2_u64).prop_map(Maker::Writeback)
    ]);
    let stage = select(&[Stage::Queued, Stage::Issued, Stage::Refused, Stage::Done]);
    let caller = select(&[
        Caller::Native,
        Caller::Jit,
        Caller::InterpretedLibrary,
        Caller::InterpretedProgram,
    ]);
    let (cpu, stack) = (|| 0..2_u32, || (0..6_u32).prop_map(StackId));
    let socket = prop_oneof![Just(0), 0..12_u8].prop_map(Object);
    prop_oneof![
        20 => (cpu(), tid(), wait(), tid(), amount()).prop_map(|(cpu, prev, wait, next, throttled_ns)| Event::Switch { cpu, prev, wait, next, throttled_ns }),
        12 => (tid(), waker, socket, 0..3_u64, amount()).prop_map(|(tid, waker, socket, key, sent_ns)| Event::Waking { tid, wakeup: Wakeup { waker, socket, key: key * 16, sent_ns } }),
        1 => (tid(), tid(), cpu()).prop_map(|(tid, creator, cpu)| Event::Birth { tid, creator, cpu }),
        2 => (tid(), cpu()).prop_map(|(tid, cpu)| Event::Migration { tid, cpu }),
        2 => (tid(), cpu(), wait(), time()).prop_map(|(tid, cpu, wait, since_ns)| Event::Found { tid, cpu, wait, since_ns }),
        6 => (tid(), 0..4_u32, stack(), amount(), caller).prop_map(|(tid, site, stack, depth, caller)| Event::OffCpu { tid, site, stack, shape: Shape { depth, caller } }),
        2 => (tid(), stack(), any::<bool>()).prop_map(|(tid, stack, is_stalled)| Event::OnCpu { tid, stack, is_stalled }),
        2 => (tid(), amount()).prop_map(|(tid, ns)| Event::Stalled { tid, ns }),
        1 => time().prop_map(|until_ns| Event::RequestsLost { until_ns }),
        4 => (0..3_u32, 0..3_u64, stage, any::<u32>(), any::<bool>(), maker).prop_map(|(disk, id, stage, bytes, is_read, maker)| Event::Request { disk, id, stage, bytes, is_read, maker }),
        1 => (0..3_u64, 0..3_u32).prop_map(|(key, disk)| Event::Stored { key: key * 16, disk }),
        1 => time().prop_map(|since_ns| Event::Lost { since_ns }),
    ]
}

/// Threads 1 and 2 are `app`'s, and 3 is its child's. Those are selected.
fn who(tid: u32) -> Who {
    let (pid, ppid, comm) = [
        (1, 9, "app"),
        (1, 9, "app"),
        (3, 1, "child"),
        (4, 9, "peer"),
    ][tid as usize - 1];
    Who {
        pid: Pid(pid),
        tid: Tid(tid),
        ppid: Pid(ppid),
        comm: comm.into(),
        process_comm: comm.into(),
        is_selected: tid < 4,
        ..Who::default()
    }
}

/// Time goes on by steps of any size, and now and then back.
fn intervals() -> impl Strategy<Value = Vec<Told>> {
    let step_ns = prop_oneof![2 => Just(0), 8 => 0..100_000_i64, 4 => 0..200_000_000_i64, 1 => -100_000_000..0_i64];
    let interval = (
        prop::collection::vec((step_ns, event()), 0..80),
        any::<bool>(),
        0..SECOND,
    );
    prop::collection::vec(interval, 1..5).prop_map(|intervals| {
        let (mut told, mut now, mut latest_ns) = (Transcript::default(), NOW, NOW);
        for (events, is_thrashing, stall_ns) in intervals {
            for (step_ns, event) in events {
                now = now.saturating_add_signed(step_ns);
                latest_ns = latest_ns.max(now);
                told.add(now, event);
            }
            for (tid, earlier) in (1..5).flat_map(|tid| [(tid, 0), (tid, 1)]) {
                let stall_ns = if is_thrashing { stall_ns } else { 0 };
                told.name(
                    Who {
                        is_thrashing,
                        stall_ns,
                        ..who(tid)
                    },
                    earlier,
                );
            }
            told.0.push(Told::Cut(latest_ns));
        }
        told.0
    })
}

fn holds() -> impl Strategy<Value = Vec<Hold>> {
    let hold = (tid(), tid(), select(&[16, 1 << 20, 2 << 20]), any::<bool>());
    let hold = hold.prop_map(|(waiter, owner, key, is_certain)| Hold {
        waiter: Tid(waiter),
        owner: Tid(owner),
        key,
        is_certain,
    });
    prop::collection::vec(hold, 0..6)
}

fn replayed(bytes: &[u8], selection: &Selection) -> Result<Explanation> {
    replay(sample::read(bytes)?, selection, Rules::default(), 2)
}

/// These events can give a futex's wait the key of a file, for which a capture has only a number.
fn without_addresses(explanation: &Explanation) -> String {
    let (json, address) = (
        why::json(explanation).to_string(),
        Regex::new("0x[0-9a-f]+").unwrap(),
    );
    address.replace_all(&json, "").into()
}

fn render_all(explanation: &Explanation) {
    let screen = Screen {
        width: 100,
        has_color: false,
    };
    assert!(!why::table(explanation, screen).is_empty());
    assert!(why::json(explanation).is_object());
    html::why::render(explanation).unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// With little memory it settles at some cuts and forgets much, so an answer is equal only if a replay does the same.
    #[test]
    fn any_events_replay_to_the_answer_that_they_gave(told in intervals(), holds in holds(), timeline_bytes in select(&[0, 4000, 1 << 30])) {
        let (start, health) = (Start { timeline_bytes, ..START }, Health::default());
        let (mut investigation, mut end_ns) = (begin(start, Rules::default(), 2), 0);
        for told in told.iter().cloned() {
            match told {
                Told::Event(time_ns, event) => investigation.add(time_ns, event),
                Told::Thread(who, earlier) => investigation.name(who, earlier),
                Told::Cut(cut_ns) => {
                    end_interval(&mut investigation, &SampleNames);
                    end_ns = cut_ns;
                }
            }
        }
        let live = complete(investigation.finish(end_ns, &holds, &SampleNames), health.clone(), start);
        let replayed = replayed(&sample::write(start, &told, &holds, &health).unwrap(), &Selection::default()).unwrap();
        prop_assert_eq!(without_addresses(&replayed), without_addresses(&live));
        render_all(&replayed);
    }

    #[test]
    fn a_capture_with_any_bytes_changed_is_refused_or_answered(told in intervals(), changes in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4)) {
        let bytes = sample::write(START, &told, &[], &Health::default()).unwrap();
        let mut records = zstd::decode_all(&*bytes).unwrap();
        for (index, byte) in changes {
            *index.get_mut(&mut records) = byte;
        }
        if let Ok(explanation) = replayed(&of_records(&records), &Selection::default()) {
            render_all(&explanation);
        }
    }
}

#[test]
fn a_selection_narrows_the_captured_one_or_is_refused() {
    let mut told = Transcript::default();
    for tid in 1..5 {
        let wait = Wait::bare(State::RUN);
        told.add(
            NOW,
            Event::Found {
                tid,
                cpu: tid,
                wait,
                since_ns: NOW,
            },
        );
        told.name(who(tid), 0);
    }
    told.0.push(Told::Cut(NOW + SECOND));
    let bytes = sample::write(START, &told.0, &[], &Health::default()).unwrap();
    let threads = |change: &dyn Fn(&mut Selection)| {
        let mut selection = Selection::default();
        change(&mut selection);
        let outcome = replayed(&bytes, &selection).map_err(|error| error.to_string());
        outcome.map(|explanation| explanation.episode_ns / SECOND)
    };
    assert_eq!(threads(&|_| {}), Ok(3));
    assert_eq!(threads(&|it| it.pids = vec![Pid(1)]), Ok(2));
    assert_eq!(threads(&|it| it.tids = vec![Tid(2)]), Ok(1));
    assert_eq!(threads(&|it| it.tree = Some(Pid(1))), Ok(3));
    assert_eq!(threads(&|it| it.tree = Some(Pid(3))), Ok(1));
    assert_eq!(threads(&|it| it.comm = Regex::new("child").ok()), Ok(1));
    assert_eq!(
        threads(&|it| it.pids = vec![Pid(1), Pid(4)]).unwrap_err(),
        "process 4 was not selected when the capture was made, and a selection can only narrow that one: \
         give none, or choose among app (1), child (3)"
    );
    let refusal = threads(&|it| it.comm = Regex::new("peer").ok()).unwrap_err();
    assert!(refusal.starts_with("no such thread was selected"));
}
