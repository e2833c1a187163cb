//! Crashes, OOM kills and restart loops, and the exits that are none of them.

use super::scene::{MS, Row, Scene, row};
use crate::model::{Exit, Fate, MemoryLimit, Shortage};

/// A child of process 7 that ends with its interval, after `ms`.
fn dead(pid: u32, comm: &str, fate: Fate, ms: u64) -> Row {
    let exit = Exit {
        fate,
        time: None,
        age_ns: ms * MS,
    };
    row(pid, comm).parent(7).exits().with(|it| {
        (it.exit, it.figures.rss_bytes) = (Some(exit.into()), Some(256 << 20));
    })
}

/// One interval of a second for each list of rows.
fn scene(all: impl IntoIterator<Item = Vec<Row>>) -> Scene {
    let scene = all
        .into_iter()
        .fold(Scene::default(), |scene, rows| scene.then(1, &rows));
    scene.each(|interval| {
        let exits = interval.processes.iter_mut().flat_map(|it| &mut it.exit);
        exits.for_each(|exit| exit.time = interval.end);
    })
}

fn in_turn(fates: &[Fate], ms: u64) -> Vec<String> {
    let rows = (20..)
        .zip(fates)
        .map(|(pid, &fate)| vec![dead(pid, "app", fate, ms)]);
    scene(rows).summaries()
}

#[test]
fn an_oom_kill_has_its_memory_and_its_limit() {
    let limit = Some(MemoryLimit {
        cgroup: "/shop".into(),
        bytes: 256 << 20,
    });
    let shortage = Shortage {
        limit,
        ..Shortage::default()
    };
    let victim =
        dead(20, "java", Fate::OomKill, 900).with(|it| it.shortage = Some(shortage.into()));
    let scene = scene([vec![victim]]);
    let [summary, life, limit] = &scene.first()[..] else {
        panic!()
    };
    assert_eq!(summary, "java (20) was killed by the OOM killer.");
    assert!(life.ends_with("and had lived for 900 ms with up to 256 MiB resident."));
    assert_eq!(
        limit,
        "The memory limit of cgroup /shop, 256 MiB, was reached."
    );
    assert!(scene.table().contains("java (OOM-killed)"));
}

#[test]
fn failures_that_take_each_others_place_are_a_loop() {
    assert_eq!(
        in_turn(&[Fate::Signal(9); 3], 700),
        ["app ×3 (20, 21, 22) was in a restart loop: it was killed by SIGKILL 3 times."]
    );
    assert_eq!(
        in_turn(&[Fate::Code(1); 3], 700),
        ["app ×3 (20, 21, 22) was in a restart loop: it exited with status 1 3 times."]
    );
    assert_eq!(
        in_turn(&[Fate::Signal(6); 2], 700),
        ["app ×2 (20, 21) crashed with SIGABRT 2 times."]
    );
}

#[test]
fn ordinary_exits_are_no_finding() {
    let (failure, kill) = (Fate::Code(1), Fate::Signal(9));
    let cases: [(&[Fate], u64); 6] = [
        (&[Fate::SUCCESS; 9], 700),
        (&[Fate::Signal(15); 9], 700),
        (&[kill; 2], 700),
        // Such as `grep`, a retry that works in the end, and a pool that is shut down.
        (&[failure; 9], 5),
        (&[failure, failure, failure, Fate::SUCCESS], 700),
        (&[kill; 9], 60_000),
    ];
    for (fates, ms) in cases {
        assert_eq!(in_turn(fates, ms), [""; 0], "{fates:?}");
    }
}

#[test]
fn a_wrapper_is_not_told_beside_its_child() {
    let wrapped = |pid, own, childs| {
        vec![
            dead(pid, "timeout", own, 700),
            dead(pid + 100, "app", childs, 690).parent(pid),
        ]
    };
    let timed_out = (20..29).map(|pid| wrapped(pid, Fate::Code(124), Fate::Signal(15)));
    assert_eq!(scene(timed_out).summaries(), [""; 0]);
    let crash = wrapped(20, Fate::Signal(11), Fate::Signal(11));
    assert_eq!(
        scene([crash]).summaries(),
        ["app (120) crashed with SIGSEGV."]
    );
}
