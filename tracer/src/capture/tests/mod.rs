mod scenes;

use std::fs;
use std::path::{Path, PathBuf};

use tracer_common::State;
use tracer_common::call::{Call, SleepKind};

use super::limits::{MAX_LENGTH_NS, MAX_STACK_FRAMES};
use super::sample::{START, SampleNames, Told, Transcript, read, write};
use super::wire::{Key, Record};
use super::{Capture, blocks};
use crate::model::event::*;
use crate::model::{
    Cgroup, Health, Lost, MemoryLimit, Pid, PodName, Quota, Shortage, StackId, Tid,
};

const NOW: u64 = START.start_ns;
const FUTEX: u64 = 0x7f00_0000_1000;

fn in_tests(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests")
        .join(path)
}

fn played(capture: &mut Capture) -> Vec<Told> {
    let mut told = Transcript::default();
    capture.play(&mut told, |_| true, |_, _| {}).unwrap();
    told.0
}

fn switch(prev: u32, wait: Wait) -> Event {
    Event::Switch {
        cpu: 1,
        prev,
        wait,
        next: 9,
        throttled_ns: 5,
    }
}

fn request(id: u64, stage: Stage, maker: Option<Maker>) -> Event {
    Event::Request {
        disk: 2,
        id,
        stage,
        bytes: 4096,
        is_read: maker.is_none(),
        maker,
    }
}

fn of_events(events: impl IntoIterator<Item = Event>) -> Vec<u8> {
    let events = events.into_iter().map(|event| Told::Event(NOW, event));
    let told: Vec<_> = events.chain([Told::Cut(NOW + 1)]).collect();
    write(START, &told, &[], &Health::default()).unwrap()
}

#[track_caller]
fn assert_refused(bytes: &[u8], words: &str) {
    let error = format!("{:#}", read(bytes).err().expect("a refusal"));
    assert!(error.contains(words), "{error}");
}

/// Every variant of version 1, and every value of the hooks' bytes. Its keys are those that a reader gives back.
fn version_1() -> (Vec<Told>, Hold, Health) {
    use SleepKind::*;
    let (key, tid, cpu, since_ns) = (Key::Numbered(0).into(), 7, 3, NOW - 9);
    let wait = |state, call, object| Wait {
        state,
        call,
        object,
        site: 11,
        key,
    };
    let states = [
        State::SLEEP,
        State::BLOCKED,
        State::IOWAIT,
        State::STOPPED,
        State::RUN,
        State::RUNQUEUE,
        State::UNKNOWN,
        State::DEAD,
    ];
    let kinds = [Other, Futex, Poll, Timer, ReadWrite, Sync, Child, PageFault]
        .map(|kind| Call::new(kind, 0));
    let flags = [
        Call::ON_DESCRIPTOR,
        Call::SENDS,
        Call::LOCKS,
        Call::READS_INPUT,
        Call::RESUMES,
    ]
    .map(Call);
    let objects = [
        Object::NONE,
        Object::FILE,
        Object::PIPE,
        Object::MEMORY,
        Object::KERNEL_LOCK,
        Object::SOCKET,
        Object::SERVER,
        Object::CLIENT,
        Object::QUIET_CLIENT,
        Object::LISTENER,
    ];
    let wakers = [
        Waker::Thread(8),
        Waker::KernelThread(2),
        Waker::Timer,
        Waker::Interrupt,
        Waker::Kill,
    ];
    let callers = [
        Caller::Native,
        Caller::Jit,
        Caller::InterpretedLibrary,
        Caller::InterpretedProgram,
    ];
    let on_futex = Wait {
        key: FUTEX,
        ..wait(State::SLEEP, kinds[1], Object::NONE)
    };

    let mut events = Vec::from(states.map(|state| switch(tid, Wait::bare(state))));
    events.extend(
        (kinds.into_iter().chain(flags))
            .map(|call| switch(tid, wait(State::SLEEP, call, Object::FILE))),
    );
    events.extend(objects.map(|object| switch(tid, wait(State::SLEEP, Call::READ, object))));
    events.extend(wakers.map(|waker| Event::Waking {
        tid,
        wakeup: Wakeup::by(waker),
    }));
    events.extend(callers.map(|caller| Event::OffCpu {
        tid,
        site: 11,
        stack: StackId(4),
        shape: Shape { depth: 6, caller },
    }));
    events.extend([
        Event::Waking {
            tid,
            wakeup: Wakeup {
                waker: wakers[0],
                socket: Object::SERVER,
                key,
                sent_ns: since_ns,
            },
        },
        Event::Birth {
            tid,
            creator: OUTSIDE,
            cpu,
        },
        Event::Migration { tid, cpu },
        Event::Found {
            tid,
            cpu,
            wait: on_futex,
            since_ns,
        },
        Event::OnCpu {
            tid,
            stack: StackId(1),
            is_stalled: true,
        },
        request(0, Stage::Queued, Some(Maker::Thread(tid))),
        request(1, Stage::Issued, Some(Maker::Writeback(44))),
        request(1, Stage::Refused, None),
        request(0, Stage::Done, None),
        Event::Stored { key, disk: 2 },
        Event::Lost { since_ns },
        Event::Stalled { tid, ns: 17 },
        Event::RequestsLost {
            until_ns: NOW + 500,
        },
    ]);
    let limit = Some(MemoryLimit {
        cgroup: "/limited".into(),
        bytes: 12,
    });
    let pod = PodName::of_parts([Some("shop"), Some("cart-0"), Some("redis")]);
    let who = Who {
        pid: Pid(6),
        tid: Tid(tid),
        ppid: Pid(5),
        comm: "worker".into(),
        process_comm: "app".into(),
        cgroup: Some(Cgroup {
            path: "/pod".into(),
            pod,
        }),
        quota: Some(
            Quota {
                cgroup: "/quota".into(),
                quota_ns: 13,
                period_ns: 14,
            }
            .into(),
        ),
        shortage: Some(
            Shortage {
                limit,
                is_on_host: true,
                refaulted_bytes: 15,
            }
            .into(),
        ),
        is_thrashing: false,
        stall_ns: 16,
        is_selected: true,
        exit: None,
        has_exited: false,
    };
    let other = Who {
        is_thrashing: true,
        ..Who::default()
    };
    let events = (NOW - 2..)
        .zip(events)
        .map(|(time_ns, event)| Told::Event(time_ns, event));
    let rest = [
        Told::Thread(who, 0),
        Told::Thread(other, 1),
        Told::Cut(NOW + 1000),
    ];
    let hold = Hold {
        waiter: Tid(tid),
        owner: Tid(8),
        key: FUTEX,
        is_certain: true,
    };
    let health = Health {
        lost: Lost {
            threads: 1,
            new_threads: 2,
            exits: 3,
            transitions: 4,
            recursion_misses: 5,
            stacks: 6,
            call_sites: 7,
            requests: 0,
        },
        unavailable: [("sockets".into(), "an old kernel".into())].into(),
        ..Health::default()
    };
    (events.chain(rest).collect(), hold, health)
}

#[test]
fn a_stored_capture_of_version_1_and_a_new_one_give_back_all_that_was_told() {
    let (mut told, hold, health) = version_1();
    let new = write(START, &told, &[hold], &health).unwrap();
    told.pop();
    for bytes in [new, fs::read(in_tests("data/capture-1")).unwrap()] {
        let mut capture = read(&bytes).unwrap();
        assert_eq!(format!("{:#?}", played(&mut capture)), format!("{told:#?}"));
        assert_eq!((capture.start, capture.end_ns), (START, NOW + 1000));
        assert_eq!(
            format!("{:?}", (capture.holds, capture.health)),
            format!("{:?}", ([hold], &health))
        );
        let names = capture.names;
        assert_eq!(names.frames(StackId(4)), SampleNames.frames(StackId(4)));
        assert_eq!(
            names.object(Key::Numbered(0).into()).as_deref(),
            Some("object 0")
        );
        assert_eq!(
            (names.object(2), names.cgroup(44)),
            (SampleNames.object(2), SampleNames.cgroup(44))
        );
    }
}

#[test]
fn no_kernel_address_is_stored_nor_anything_of_a_thread_outside_the_namespace() {
    const ADDRESS: u64 = 0xffff_8881_2345_6701;
    let on = |key| Wait {
        object: Object::FILE,
        key,
        ..Wait::bare(State::IOWAIT)
    };
    let wakeup = Wakeup {
        socket: Object::CLIENT,
        key: 3,
        ..Wakeup::by(Waker::Interrupt)
    };
    let bytes = of_events([
        switch(7, on(ADDRESS)),
        request(ADDRESS, Stage::Done, None),
        switch(OUTSIDE, on(4)),
        Event::Stored { key: 4, disk: 2 },
        Event::Waking {
            tid: OUTSIDE,
            wakeup,
        },
        Event::OnCpu {
            tid: OUTSIDE,
            stack: StackId(2),
            is_stalled: false,
        },
    ]);
    let (plain, address) = (
        zstd::decode_all(&*bytes).unwrap(),
        postcard::to_stdvec(&ADDRESS).unwrap(),
    );
    assert!(memchr::memmem::find(&plain, &address).is_none());
    assert_eq!(
        read(&bytes).unwrap().names.texts,
        ["object 1".into(), "object 2".into()]
    );
}

#[test]
fn a_capture_that_is_cut_or_damaged_anywhere_gives_whole_intervals_and_says_so() {
    let interval = |at: u64| {
        [
            Told::Event(NOW + at, switch(7, Wait::bare(State::SLEEP))),
            Told::Cut(NOW + at + 1),
        ]
    };
    let told: Vec<_> = (0..3).flat_map(interval).collect();
    let whole = write(START, &told, &[], &Health::default()).unwrap();
    let mut counts = Vec::new();
    for at in blocks::header().len()..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] ^= 0xff;
        for bytes in [&whole[..at], &damaged] {
            let Ok(mut capture) = read(bytes) else {
                assert_refused(bytes, "cut short or damaged within its first interval");
                continue;
            };
            assert!(capture.health.unavailable["capture"].contains("cut short or damaged after"));
            counts.push(played(&mut capture).len() as u64);
            assert_eq!(counts.last(), Some(&(capture.end_ns - NOW)));
        }
    }
    counts.dedup();
    assert_eq!(counts, [1, 2, 3]);
}

#[test]
fn what_no_tracer_of_this_version_writes_is_refused() {
    let (header, good) = (blocks::header(), of_events([]));
    let mut newer = good.clone();
    newer[header.len() - 4] += 1;
    assert_refused(&newer, "use a newer tracer");
    assert_refused(&header[..header.len() - 1], "it ends within its header");
    assert_refused(&zstd::encode_all(&*good, 1).unwrap(), "decompress it first");
    assert_refused(
        &[&good[..], &good[header.len()..]].concat(),
        "after its end",
    );
    let bomb = zstd::encode_all(&[4, 0].repeat(50_000)[..], 1).unwrap();
    assert_refused(&[header, bomb].concat(), "over 32 times its size");
    let records = [Record::Start(START), Record::Stack(1, vec![0])];
    let records = records.map(|record| postcard::to_stdvec(&record).unwrap());
    assert_refused(
        &blocks::of_records(&records.concat()),
        "a frame that is not there",
    );

    assert_refused(
        &of_events([Event::Migration {
            tid: 1,
            cpu: 1 << 30,
        }]),
        "8192 CPUs",
    );
    assert_refused(
        &of_events([switch(1 << 30, Wait::bare(State::SLEEP))]),
        "no thread has the id",
    );
    let since_ns = NOW + MAX_LENGTH_NS + 1;
    assert_refused(&of_events([Event::Lost { since_ns }]), "over 30 days");
    let births = (1..10_000).map(|tid| Event::Birth {
        tid,
        creator: 1,
        cpu: 0,
    });
    let gaps = [Event::Lost { since_ns: 0 }].repeat(10_000);
    assert_refused(
        &of_events(births.chain(gaps)),
        "far more intervals and gaps",
    );
}

#[test]
fn a_capture_that_compresses_very_well_or_has_a_very_deep_stack_is_still_read() {
    let stack = StackId(20_000);
    let shape = Shape::default();
    let events = [Event::OffCpu {
        tid: 7,
        site: 1,
        stack,
        shape,
    }]
    .repeat(100_000);
    let mut capture = read(&of_events(events)).unwrap();
    assert_eq!(played(&mut capture).len(), 100_000);
    let frames = capture.names.frames(stack);
    assert_eq!(
        (frames.len(), &*frames[0]),
        (MAX_STACK_FRAMES, "[truncated]")
    );
    assert_eq!(frames.last(), SampleNames.frames(stack).last());
}

#[test]
fn a_sockets_events_come_back_as_they_were() {
    use SocketStep::*;

    use crate::model::{CallKind, Delay};
    let steps = [Arrived, Read, Sent, Closed, Found].into_iter();
    let events = steps.zip(0_u64..).map(|(step, at)| SocketEvent {
        step,
        tid: 7,
        connection: u64::MAX - at,
        is_accepted: at == 0,
        address: Key::Numbered(0).into(),
        began_ns: [0, 1, NOW - 5, NOW, NOW + 5][at as usize],
        takes_turns: at == 1,
        is_unread: at == 2,
        is_listen_queue: at == 3,
        kind: [CallKind::Exchange, CallKind::Connect, CallKind::Lookup][at as usize % 3],
        stall: [
            None,
            None,
            None,
            Some(Delay::Window),
            Some(Delay::Retransmission),
        ][at as usize],
        tag: 0,
    });
    let events: Vec<_> = events.collect();
    let mut capture = read(&of_events(events.iter().copied().map(Event::Socket))).unwrap();
    let socket = |told| match told {
        Told::Event(NOW, Event::Socket(event)) => Some(event),
        _ => None,
    };
    let back: Vec<_> = played(&mut capture)
        .into_iter()
        .filter_map(socket)
        .collect();
    assert_eq!(back, events);

    let tagged = SocketEvent {
        tag: 77,
        ..events[0]
    };
    let [with_tag, without] = [tagged, events[0]].map(|it| of_events([Event::Socket(it)]));
    assert_eq!(with_tag, without);

    let unborn = SocketEvent {
        began_ns: NOW + 2 * MAX_LENGTH_NS,
        ..events[0]
    };
    assert_refused(&of_events([Event::Socket(unborn)]), "days after its start");
}
