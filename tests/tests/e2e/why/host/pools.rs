//! Episodes against each program's own log, the tail, and deadlocks beside idle pools.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::time::Duration;

use tracer_tests::machine::free_port;
use tracer_tests::oracle::Usage;

use super::*;

const BUILD_C: &str = "cc -O0 pool.c -o pool";
const JAVA: &str = "java -cp . Pool";
const PYTHON: &str = "/usr/bin/python3 pool.py";

#[track_caller]
fn assert_episodes_match(answer: &Value, mut own_ns: Vec<u64>) {
    own_ns.sort_unstable();
    let (episodes, count) = (&answer["episodes"], own_ns.len());
    let (found, slack) = (episodes.n("count"), count as u64 / 10);
    println!("{found} episodes against {count}");
    // A worker that is kept from a CPU finds its next request waiting, and then the two are one episode.
    assert_unless_delayed(
        found.abs_diff(count as u64) <= slack,
        runqueue_ns(answer.rows("paths")),
        answer.n("episode_ns") / 20,
        episodes,
    );
    assert_time_near(
        "the median",
        episodes.n("p50_ns"),
        own_ns[(count - 1) / 2],
        10.0,
    );
    assert_time_near("the maximum", episodes.n("max_ns"), own_ns[count - 1], 10.0);
}

fn pool_matches_its_log(build: &str, line: &str) {
    let (_alone, scene) = (exclusive(), scene(build));
    let (reports, answer) = watch_job("", &mut start(&scene, line), 1);
    assert_episodes_match(&answer, serde_json::from_value(reports[0].clone()).unwrap());
}

#[test]
fn the_episodes_of_a_c_pool_are_its_requests() {
    pool_matches_its_log(BUILD_C, "./pool 8 100 10000 4000 100");
}

#[test]
fn the_episodes_of_a_java_pool_are_its_requests() {
    pool_matches_its_log("javac Pool.java", JAVA);
}

#[test]
fn the_episodes_of_a_python_pool_are_its_requests() {
    pool_matches_its_log("true", PYTHON);
}

#[test]
fn the_episodes_of_an_event_loop_are_its_requests() {
    let (_alone, scene, port) = (exclusive(), scene("true"), free_port());
    let server = start(
        &scene,
        &format!("/usr/bin/python3 event_loop.py {port} 127.0.0.1"),
    );
    let (mut stream, mut own_ns) = (
        BufReader::new(TcpStream::connect(("127.0.0.1", port)).unwrap()),
        Vec::new(),
    );
    // The handler's own clock misses what the loop does around it, which can be a tenth of a request.
    let awake_ns = || {
        let totals = Usage::of(server.pid);
        totals.cpu_ns + totals.run_delay_ns
    };
    let answer = watch(&format!("-p {}", server.pid), || {
        for request in 0..100 {
            let line = format!("{}\n", if request == 50 { 40 } else { 5 + request % 5 });
            let before_ns = awake_ns();
            stream.get_ref().write_all(line.as_bytes()).unwrap();
            stream.read_line(&mut String::new()).unwrap();
            std::thread::sleep(Duration::from_millis(5));
            own_ns.push(awake_ns() - before_ns);
        }
    });
    assert_episodes_match(&answer, own_ns);
    assert_eq!(answer["findings"], json!([]));
}

#[test]
fn one_slow_request_in_500_leads_the_slowest_episodes() {
    let (_alone, scene) = (exclusive(), scene(BUILD_C));
    let mut pool = start(&scene, "./pool 16 1500 1000 300 500");
    let (_, answer) = watch_job("--top 3", &mut pool, 1);
    for episode in answer.rows("slowest") {
        let path = &episode["paths"][0];
        assert_in(&answer, last_step(path), "rare_lookup");
        assert!(
            path.n("ns") >= 200 * MS && episode.n("usual_ns") == 0,
            "{episode}"
        );
        assert_timing(path.n("ns") >= episode.n("ns") / 10 * 8, episode);
    }
    assert_eq!(answer.rows("slowest").len(), 3);
    assert_in(&answer, &answer["idle"][0], "next_request");
    assert!(summaries(&answer)[0].ends_with("They were asleep on a timer in rare_lookup."));
}

#[test]
fn a_healthy_pool_gets_no_alarm() {
    let (_alone, scene) = (exclusive(), scene(BUILD_C));
    let mut pool = start(&scene, "./pool 8 3000 1000 2000 100000");
    pool.go();
    let text = table(&format!("-d 1s -p {}", pool.pid));
    assert!(
        text.contains("was spent asleep on a timer in worker. No alarm:"),
        "{text}"
    );
    assert!(
        text.contains(&format!("8 threads of pool ({}) in", pool.pid)),
        "{text}"
    );
}

/// Returns the answer, once it is sure that just two threads are stuck, and that the pool is idle.
fn two_threads_are_stuck(program: &Workload, stuck_in: &str, idle_in: &str) -> Value {
    let answer = answer_of(&finished(&format!("why -d 2500ms -p {}", program.pid)));
    let cycles = answer
        .rows("deadlocks")
        .iter()
        .flat_map(|cycle| cycle.as_array().unwrap());
    let stuck: Vec<_> = answer.rows("stuck").iter().chain(cycles).collect();
    assert_eq!(stuck.len(), 2, "{stuck:?}");
    stuck
        .iter()
        .for_each(|step| assert_in(&answer, step, stuck_in));
    assert_in(&answer, &answer["idle"][0], idle_in);
    assert!(
        answer
            .rows("idle")
            .iter()
            .all(|idle| frames_with(idle, stuck_in) == 0)
    );
    assert_eq!(answer.rows("findings").len(), 1);
    answer
}

#[test]
fn a_deadlock_in_c_is_told_with_its_cycle() {
    let scene = scene(BUILD_C);
    let pool = start(&scene, "./pool 8 1 1 1 1 deadlock");
    let answer = two_threads_are_stuck(&pool, "transfer", "next_request");
    let [first, second] = [0, 1].map(|at| &answer["deadlocks"][0][at]["tid"]);
    let text = table(&format!("-d 200ms -p {}", pool.pid));
    let sentence = format!(
        "Deadlock in pool ({}): threads {first} and {second} each wait for a lock that the next one holds.",
        pool.pid
    );
    assert!(text.contains(&sentence), "{text}");
    assert!(
        text.contains(&format!(
            "waiting on a lock that its thread {second} holds in transfer"
        )),
        "{text}"
    );
}

#[test]
fn a_deadlock_in_python_is_stuck_threads_apart_from_the_idle() {
    let scene = scene("true");
    let pool = start(&scene, &format!("{PYTHON} deadlock"));
    let answer = two_threads_are_stuck(&pool, "transfer (pool.py:", "_worker");
    assert_eq!(answer["findings"][0]["kind"], "stuck_thread");
}

#[test]
fn a_deadlock_in_java_is_told_apart_from_the_idle() {
    let (_alone, scene) = (exclusive(), scene("javac Pool.java"));
    let pool = start(&scene, &format!("{JAVA} deadlock"));
    let answer = two_threads_are_stuck(
        &pool,
        "ObjectMonitor::enter",
        "ThreadPoolExecutor.getTask (",
    );
    assert_in(
        &answer,
        &answer["deadlocks"][0][0],
        "Pool.transfer (Pool.java:2",
    );
    assert_eq!(answer["findings"][0]["kind"], "deadlock");
}
