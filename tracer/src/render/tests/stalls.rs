use tracer_common::State;

use super::scene::{MS, Row, Scene, children, row, server};
use crate::model::{Field, Thread, ThreadState, Tid};

#[test]
fn each_cgroup_has_its_own_finding_with_its_quota() {
    let shop = server(10, "java")
        .cgroup("/shop")
        .runs(200)
        .throttled(800)
        .quota("/shop", 20);
    let mail = server(20, "java")
        .cgroup("/pod/mail")
        .runs(500)
        .throttled(500)
        .quota("/pod", 100);
    let findings = Scene::of(3, &[shop, mail]).findings();
    let sentences =
        |at: usize| [&[findings[at].summary.clone()][..], &findings[at].evidence].concat();
    assert_eq!(
        sentences(0),
        [
            "java (10) in cgroup /shop was held back by a CPU quota of 0.2 CPUs.",
            "It lost 80% of its working time: 2.40 s throttled and 600 ms running, summed over threads.",
            "The quota allows 20.0 ms of CPU time in every 100 ms.",
        ]
    );
    assert_eq!(
        sentences(1)[0],
        "java (20) in cgroup /pod/mail was held back by a CPU quota of 1 CPU."
    );
    assert_eq!(
        sentences(1)[2],
        "The quota is set on cgroup /pod, and allows 100 ms of CPU time in every 100 ms."
    );
}

#[test]
fn a_quota_that_was_not_recorded_is_not_made_up() {
    let first = Scene::of(
        3,
        &[server(10, "java").cgroup("/shop").runs(200).throttled(800)],
    )
    .first();
    assert_eq!(
        first[0],
        "java (10) in cgroup /shop was held back by a CPU quota."
    );
    assert_eq!(
        first[2],
        "The recording doesn't have the quota's value. It got 0.2 CPUs."
    );
}

#[test]
fn a_new_quota_is_a_new_spell() {
    let under = |ms| {
        [server(10, "java")
            .cgroup("/shop")
            .runs(ms * 10)
            .throttled(1000 - ms * 10)
            .quota("/shop", ms)]
    };
    assert_eq!(
        Scene::of(3, &under(20)).then(2, &under(50)).spans(),
        [[0, 3], [3, 5]]
    );
}

fn journal(iowait_ms: u64) -> Row {
    server(10, "journal")
        .runs(100)
        .time(Field::Iowait, iowait_ms)
}

pub fn io_stall() -> Scene {
    Scene::of(3, &[journal(700)])
}

#[test]
fn a_stall_on_io_says_what_it_does_not_know() {
    assert_eq!(
        io_stall().first(),
        [
            "journal (10) stalled on I/O.",
            "It lost 88% of its working time: 2.10 s waiting for I/O and 300 ms running, summed over threads.",
            "The recording can't tell which file or device.",
        ]
    );
}

#[test]
fn one_that_begins_to_do_io_is_the_suspect_and_no_victim() {
    let fio = server(20, "fio").runs(100).time(Field::Iowait, 900);
    let scene = Scene::of(3, &[journal(20)]).then(3, &[journal(700), fio]);
    assert_eq!(
        scene.summaries()[0],
        "journal (10) stalled on I/O, most likely behind fio (20)."
    );
    assert!(
        !scene
            .summaries()
            .iter()
            .any(|summary| summary.starts_with("fio (20) stalled"))
    );
    assert_eq!(
        scene.first()[2],
        "The culprit is a guess: fio (20) began to do I/O at that time, but the recording can't tell on which device."
    );
}

#[test]
fn state_d_without_io_is_a_finding_unless_it_is_a_parents_vfork() {
    let parent = server(10, "api").runs(200).time(Field::Blocked, 600);
    assert_eq!(
        Scene::of(2, std::slice::from_ref(&parent)).first(),
        [
            "api (10) was often blocked in the kernel (state D), and not by I/O.",
            "It lost 75% of its working time: 1.20 s blocked and 400 ms running, summed over threads.",
        ]
    );
    let rows = [vec![parent], children(10, 100..104, "cc", [200_000, 0])].concat();
    assert!(Scene::of(2, &rows).summaries().is_empty());
}

#[test]
fn a_kernel_thread_is_no_victim() {
    assert!(
        Scene::of(3, &[row(2, "kthreadd"), journal(700).parent(2)])
            .summaries()
            .is_empty()
    );
}

pub fn stuck() -> Scene {
    Scene::of(3, &[row(10, "backup").time(Field::Iowait, 1000)])
}

#[test]
fn a_stuck_thread_is_told_once_with_its_row_or_without() {
    assert_eq!(stuck().summaries().len(), 1);
    assert_eq!(
        stuck().first(),
        [
            "backup (10) had a thread stuck in the kernel (state D).",
            "It waited without waking, for I/O, for at least 3.00 s, summed over threads.",
            "The wait had not ended.",
        ]
    );
    let mut ns = 60_000 * MS;
    let with_threads = stuck().each(|interval| {
        ns += interval.length_ns;
        interval.threads.push(Thread {
            tid: Tid(11),
            process: interval.processes[0].key,
            start_us: 0,
            comm: "reader".into(),
            state: ThreadState {
                state: State::BLOCKED,
                ns,
                is_estimate: false,
            },
            figures: interval.processes[0].figures.clone(),
        });
    });
    assert_eq!(
        with_threads.then(2, &[row(10, "backup")]).first(),
        [
            "Thread 11 of backup (10) was stuck in the kernel (state D).",
            "One wait, not for I/O, lasted at least 63.0 s."
        ]
    );
}

#[test]
fn a_job_that_has_waited_for_io_since_it_began_ranks_below_a_victim_even_if_the_disk_slows() {
    let scene = super::contention::noisy_neighbour()
        .then(1, &[server(30, "dd").runs(400).time(Field::Iowait, 400)])
        .then(4, &[server(30, "dd").runs(100).time(Field::Iowait, 900)]);
    let summaries = scene.summaries();
    assert!(summaries[0].starts_with("api (10) waited"), "{summaries:?}");
    assert_eq!(summaries.last().unwrap(), "dd (30) stalled on I/O.");
}
