//! With real servers, runtimes and perf.

mod hazards;
mod network;
mod pools;
mod recordings;
mod runtimes;
mod slow;
mod tiers;

use tracer_tests::scene::Scene;

use super::*;

fn scene(script: &str) -> Scene {
    Scene::of("why/host/programs", script)
}

/// Starts a program that is steered as the workloads are.
fn start(scene: &Scene, line: &str) -> Workload {
    Workload::of(&mut scene.shell(&format!("exec {line}")))
}

/// What `tracer why FLAGS` prints for people, with each sentence on one line.
fn table(flags: &str) -> String {
    let text = finished(&format!("why --format table {flags}")).stdout;
    println!("{text}");
    one_line(&text)
}

#[test]
fn workers_behind_a_mutex_wait_for_its_holders_fsync() {
    let _alone = exclusive();
    let (scene, disk) = (
        scene("cc -O0 journal.c -o journal"),
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
    );
    let file = disk.path().canonicalize().unwrap().join("journal.dat");
    let mut journal = start(&scene, &format!("./journal {}", file.display()));
    let answer = watch(&format!("-p {}", journal.pid), || {
        (0..6).for_each(|_| _ = journal.work())
    });
    // A part of an fsync is the file system's own work on a CPU, which is a path of its own.
    let has_waited = |path: &&Value| {
        path.rows("steps").len() == 2
            && last_step(path)["state"] != "run"
            && last_step(path)["state"] != "runqueue"
    };
    let path = answer.rows("paths").iter().find(has_waited).unwrap();
    assert_eq!(column(path, "/on/kind"), json!(["lock", "file"]));
    assert_eq!(column(path, "/tid"), json!([null, journal.pid]));
    assert_eq!(last_step(path)["on"]["name"], json!(file));
    assert_in(&answer, &path["steps"][0], "append");
    assert_in(&answer, last_step(path), "flush_journal");
    let is_behind_flush = |path: &&Value| {
        path.rows("steps").len() == 2 && frames_with(last_step(path), "flush_journal") > 0
    };
    let behind_flush: Vec<_> = answer
        .rows("paths")
        .iter()
        .filter(is_behind_flush)
        .collect();
    assert_timing(
        total(&behind_flush, "ns") >= answer.n("episode_ns") / 10 * 8,
        first_share(&answer),
    );
    let device = last_step(path)["on"]["device"].as_str().unwrap();
    assert!(
        summaries(&answer)[0].contains(&format!("which was waiting for the disk {device}, on /"))
    );
}

#[test]
fn a_chain_crosses_veth_into_another_network_namespace() {
    let _alone = exclusive();
    let (scene, tracer) = (scene("true"), machine::binary("tracer"));
    let script = format!(
        "mount -t tmpfs run /run; ip netns add far; ip link add near type veth peer far netns far
         ip addr add 192.0.2.1/24 dev near; ip link set near up
         ip -n far addr add 192.0.2.2/24 dev far; ip -n far link set far up
         coproc ip netns exec far /usr/bin/python3 event_loop.py 80 192.0.2.2
         trap 'kill $COPROC_PID' EXIT; read ready <&${{COPROC[0]}}
         {} why -o - -- bash -c 'exec 3<>/dev/tcp/192.0.2.2/80; for n in 1 2 3 4; do echo 200 >&3; read took <&3; done'",
        tracer.display()
    );
    let mut unshare = scene.shell("unshare -nm bash -ec \"$0\"");
    let answer = answer_of(&Finished::of(unshare.arg(script)));
    let path = &answer["paths"][0];
    assert_eq!(column(path, "/comm"), json!(["bash", "python3"]));
    assert_eq!(path["steps"][0]["on"]["name"], "192.0.2.2:80");
    assert_in(&answer, last_step(path), "serve (event_loop.py:");
}
