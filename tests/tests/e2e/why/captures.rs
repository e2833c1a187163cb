//! `why --capture` keeps all that a live answer rests on.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use rustix::process::Signal;
use tracer_tests::machine::wait_until;
use tracer_tests::profile::stop;
use tracer_tests::scene::Scene;
use tracer_tests::tracer::command;
use tracer_tests::why::answer_of;
use tracer_tests::*;

/// Starts a watch of `pid` that is captured in the file `capture`, as if under sudo.
fn capture(scene: &Scene, pid: impl std::fmt::Display) -> Tracer {
    let mut why = command(&format!("why -d 5m --capture capture -p {pid}"));
    let user = [("SUDO_UID", "1234"), ("SUDO_GID", "1234")];
    Tracer::start(why.current_dir(&scene.0).envs(user))
}

#[test]
fn a_capture_replays_to_the_live_answer() {
    let (scene, mut front) = (Scene::empty(), Workload::ready("tiers tcp 2 20"));
    let mut tracer = capture(&scene, front.pid);
    (0..8).for_each(|_| drop(front.work()));
    let live = stop(&mut tracer);
    assert!(
        live.rows("paths")
            .iter()
            .any(|path| path.rows("steps").len() >= 3)
    );
    assert_eq!(answer_of(&scene.tracer("why -i capture")), live);
    assert_eq!(
        answer_of(&scene.tracer(&format!("why -i capture -p {}", front.pid))),
        live
    );
    assert_eq!(
        answer_of(&scene.tracer("why -i capture --top 1"))
            .rows("slowest")
            .len(),
        1
    );
    assert_eq!(
        answer_of(&scene.tracer("why -i capture --stalled ."))
            .rows("idle")
            .len(),
        0
    );
    let file = scene.path("capture").metadata().unwrap();
    assert_eq!((file.mode() & 0o777, file.uid()), (0o600, 1234));
    (scene.tracer("why -i capture -o capture")).assert_refused(2, "-o names the input");
    (scene.tracer("why -i capture -p 1")).assert_refused(2, "process 1 was not selected");
}

#[test]
fn a_watch_that_is_killed_leaves_a_capture_that_says_so() {
    let (scene, front) = (Scene::empty(), Workload::ready("tiers pipe 2 20"));
    let tracer = capture(&scene, front.pid);
    let replay = || scene.tracer("why -i capture --format table");
    wait_until("an interval is in the file", || replay().code == Some(0));
    tracer.signal(Signal::KILL);
    drop(tracer);
    let run = replay();
    assert!(
        run.stderr
            .contains("the capture is cut short or damaged after"),
        "{run:?}"
    );
    assert!(
        one_line(&run.stdout).contains("this is no all-clear. The capture is cut short."),
        "{run:?}"
    );
}

#[test]
fn a_capture_is_never_mixed_with_another_file() {
    let scene = Scene::empty();
    fs::write(scene.path("old"), "precious").unwrap();
    symlink("old", scene.path("link")).unwrap();
    symlink("answer", scene.path("dangling")).unwrap();
    for (flags, words) in [
        ("--capture new -o ./new", "name the same file"),
        ("--capture old -o link", "name the same file"),
        ("--capture dangling -o answer", "name the same file"),
        ("--capture link", "a link to a file that is not empty"),
        ("--capture -", "standard output"),
        ("--capture /dev/stdout", "standard output"),
        ("--capture old -i old", "cannot be used with"),
    ] {
        let pid = std::process::id();
        (scene.tracer(&format!("why -p {pid} {flags}"))).assert_refused(2, words);
    }
    assert_eq!(fs::read(scene.path("old")).unwrap(), b"precious");
}

#[test]
fn a_capture_that_runs_out_of_room_does_not_cost_the_answer() {
    let scene = Scene::empty();
    let tracer = tracer_tests::machine::binary("tracer");
    let line = format!(
        "mkdir small; mount -t tmpfs -o size=4k none small; exec {} why --capture small/capture -o answer.json -- \
         sh -c 'for i in $(seq 300); do sleep 0; done'",
        tracer.display()
    );
    let mut unshare = std::process::Command::new("unshare");
    let run = tracer::Finished::of(
        unshare
            .args(["-m", "sh", "-ec", &line])
            .current_dir(&scene.0),
    );
    run.assert_refused(1, "the capture is cut short: can't write to small/capture");
    let answer: serde_json::Value =
        serde_json::from_slice(&fs::read(scene.path("answer.json")).unwrap()).unwrap();
    assert!(answer.n("episode_ns") > 0);
}
