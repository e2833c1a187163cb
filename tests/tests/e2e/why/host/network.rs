//! Calls to other hosts, each of which has its own network, pids and tracer.

use std::collections::HashMap;
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use tracer_tests::host::Host;
use tracer_tests::link::{self, FAR};
use tracer_tests::machine::binary;
use tracer_tests::slow::Stored;

use super::*;

fn program(name: &str, arguments: &str) -> String {
    format!("{} {arguments}", binary(name).display())
}

/// Starts tracer on a host. It ends by itself, since `nsenter` passes no signal on.
fn tracer_on(host: &Host, arguments: &str) -> Tracer {
    Tracer::start(&mut host.shell(&format!("exec {}", program("tracer", arguments))))
}

fn ask(mut stream: &TcpStream, request: &[u8]) {
    stream.write_all(request).unwrap();
    stream.read_exact(&mut [0]).unwrap();
}

/// What `why` says of an event loop that makes `count` calls over a link, to a server that takes `server_ms`.
fn over_a_link(delay_ms: u64, loses: fn(u32) -> bool, server_ms: u64, count: u64) -> Value {
    let link =
        |near: &Host, far: &Host| link::join(near, far, Duration::from_millis(delay_ms), loses);
    calls_over(link, server_ms, count)
}

/// `link` gives the second host the address `FAR`.
fn calls_over(link: impl Fn(&Host, &Host), server_ms: u64, count: u64) -> Value {
    let scene = Scene::empty();
    let [near, far] = ["near", "far"].map(|name| Host::start(name, scene.0.path()));
    link(&near, &far);
    far.serve(
        81,
        &program("workload", &format!("backend 81 {server_ms} {FAR}")),
    );
    near.serve(
        80,
        &program("workload", &format!("event-loop 80 81 0 {FAR}")),
    );
    let client = near.within(|| TcpStream::connect("127.0.0.1:80").unwrap());
    // A new connection's first segments are acknowledged at once.
    (0..3).for_each(|_| ask(&client, b"f"));
    let tracer = tracer_on(&near, "why --comm workload -d 1500ms -o answer.json");
    (0..count).for_each(|_| ask(&client, b"c"));
    tracer.finish();
    let answer: Value = serde_json::from_str(&scene.run("cat answer.json")).unwrap();
    println!("{:?}", summaries(&answer));
    assert_timing(answer.n("episodes.count") == count, &answer["episodes"]);
    answer
}

/// The time of the paths whose last step has a field with this value.
fn ending_in(answer: &Value, pointer: &str, value: &str) -> u64 {
    let paths = answer.rows("paths").iter();
    let fits = |path: &&Value| {
        last_step(path)
            .pointer(pointer)
            .is_some_and(|it| it == value)
    };
    total(&Vec::from_iter(paths.filter(fits)), "ns")
}

#[test]
fn a_slow_link_and_a_slow_server_each_get_their_part() {
    let _alone = exclusive();
    let answer = over_a_link(30, |_| false, 140, 6);
    assert_time_near(
        "the link",
        ending_in(&answer, "/cause", "round_trip"),
        6 * 60 * MS,
        15.0,
    );
    assert_time_near(
        "the server",
        ending_in(&answer, "/on/kind", "peer"),
        6 * 140 * MS,
        15.0,
    );
    assert_eq!(last_step(&answer["findings"][0])["estimated"], true);
    let words = format!("waiting for the peer at {FAR}:81 to answer (estimated)");
    assert!(summaries(&answer)[0].contains(&words));
}

#[test]
fn a_lost_reply_is_not_put_down_to_the_server() {
    let _alone = exclusive();
    assert_all_is_retransmission(&over_a_link(1, |number| number % 8 == 0, 0, 24));
}

#[test]
fn nor_is_it_where_the_servers_socket_is_seen_and_its_threads_are_not() {
    let _alone = exclusive();
    let lossy = |near: &Host, far: &Host| {
        near.wire(far, 9);
        near.run(
            "nft 'add table ip t; add chain ip t c { type filter hook input priority 0; }
            add rule ip t c iif wire9 tcp flags & psh == psh numgen inc mod 8 == 7 drop'",
        );
    };
    assert_all_is_retransmission(&calls_over(lossy, 0, 24));
}

#[track_caller]
fn assert_all_is_retransmission(answer: &Value) {
    assert_eq!(last_step(&answer["findings"][0])["cause"], "retransmission");
    let peers_ns = ending_in(answer, "/on/kind", "peer");
    assert_timing(peers_ns < answer.n("episode_ns") / 10, peers_ns);
}

/// Reads a host's dumps, and stores them for a report as if its clock were off by some seconds.
fn dumps_with_skew(scene: &Scene, name: &str, seconds: i64, to: &std::path::Path) -> Vec<Value> {
    let dumps = tracer_tests::tracer::parse(&fs::read_to_string(scene.path(name)).unwrap());
    let shift = |it: &mut Value| {
        let time: Timestamp = it["time"].as_str().unwrap().parse().unwrap();
        it["time"] = (time + SignedDuration::from_secs(seconds))
            .to_string()
            .into();
    };
    let mut text = String::new();
    for mut dump in dumps.iter().cloned() {
        shift(&mut dump);
        dump["slow"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .for_each(shift);
        text += &format!("{dump}\n");
    }
    fs::write(to.join(name), text).unwrap();
    dumps
}

#[test]
fn a_report_goes_from_nginx_to_a_row_locks_holder_two_hosts_away_through_nat() {
    let _alone = exclusive();
    let scene = scene(
        "sed -i 's/FRONT/80/; s/127.0.0.1:BACK/10.1.0.2:8000/' nginx.conf; chmod a+rx .; install -d -o nobody pg",
    );
    let hosts @ [web, app, db] =
        &["web", "app", "db"].map(|name| Host::start(name, scene.0.path()));
    web.wire(app, 1);
    app.wire(db, 2);
    web.run(
        "nft 'add table ip nat; add chain ip nat out { type nat hook postrouting priority 100; }
        add rule ip nat out oif wire1 masquerade fully-random'",
    );
    db.run(
        "nft 'add table ip nat; add chain ip nat in { type nat hook prerouting priority -100; }
        add rule ip nat in tcp dport 15432 redirect to 5432'",
    );
    let postgres = "PATH=$(echo /usr/lib/postgresql/*/bin):$PATH setpriv --reuid nobody --regid nogroup --clear-groups";
    db.run(&format!(
        "{postgres} initdb -N -A trust -D pg; echo 'host all all all trust' >> pg/pg_hba.conf"
    ));
    db.serve(5432, &format!("{postgres} postgres -D pg -h '*' -k '' -F"));
    db.run(&format!(
        "until {postgres} pg_isready -h 127.0.0.1; do sleep 0.05; done
         {postgres} psql -h 127.0.0.1 postgres -c 'create table pgbench_branches as select 0 bbalance'"
    ));
    let database = |place| format!("DATABASE='{place} user=nobody dbname=postgres'");
    app.serve(
        8000,
        &format!(
            "{} gunicorn -w 2 -b 0.0.0.0:8000 app:app",
            database("host=10.2.0.2 port=15432")
        ),
    );
    web.serve(80, "nginx -p . -e error.log -c nginx.conf");
    db.spawn(&format!(
        "{} /usr/bin/python3 batch.py",
        database("host=127.0.0.1")
    ));
    web.spawn("wrk -t 1 -c 2 -d 60 http://127.0.0.1/");

    let names = ["web.json", "app.json", "db.json"];
    let record = |at: usize| {
        tracer_on(
            &hosts[at],
            &format!("run --slow 100ms -d 4 -o {}", names[at]),
        )
    };
    scope(|scope| {
        [0, 1, 2]
            .map(|at| scope.spawn(move || record(at).finish()))
            .map(|it| it.join().unwrap())
    });
    let directory = tempfile::tempdir().unwrap();
    for (name, seconds) in names.into_iter().zip([0, -7, 4]) {
        dumps_with_skew(&scene, name, seconds, directory.path());
    }
    let stored = Stored::of(directory);
    let finding = &unqueued(&stored.report["findings"][0]);
    assert_eq!(
        column(finding, "/comm"),
        json!(["nginx", "gunicorn", "postgres", "postgres", "python3"])
    );
    assert_eq!(
        column(finding, "/host"),
        json!(["web", "app", "db", "db", "db"])
    );
    assert_eq!(finding["steps"][1]["on"]["name"], "10.2.0.2:15432");
    assert_in(&stored.report, last_step(finding), "<module> (batch.py:11)");
    assert!(
        stored
            .text
            .contains(") on db, which was asleep on a timer in <module> (batch.py:11).")
    );
}

/// An episode's start and end, by the clock that all these hosts share.
fn span(episode: &Value) -> [Timestamp; 2] {
    let start: Timestamp = episode["time"].as_str().unwrap().parse().unwrap();
    [start, start + Duration::from_nanos(episode.n("ns"))]
}

#[test]
fn of_a_thousand_slow_calls_that_are_all_alike_none_is_joined_wrongly() {
    const PAIRS: u16 = 8;
    let (_alone, scene) = (exclusive(), Scene::empty());
    let [near, far] = ["near", "far"].map(|name| Host::start(name, scene.0.path()));
    near.wire(&far, 1);
    // The names are `f0` to `f7` and `b0` to `b7`, in hexadecimal.
    let clients = Vec::from_iter((0..PAIRS).map(|pair| {
        let port = 8000 + pair;
        far.serve(
            port,
            &program(
                "workload",
                &format!("--name 623{pair} backend {port} 25 10.1.0.2"),
            ),
        );
        near.serve(
            port,
            &program(
                "workload",
                &format!("--name 663{pair} event-loop {port} {port} 0 10.1.0.2"),
            ),
        );
        near.within(|| TcpStream::connect(("127.0.0.1", port)).unwrap())
    }));
    let flags = "run --slow 20ms --interval 100ms -d 5500ms -o";
    let tracers = [(&near, "near"), (&far, "far")]
        .map(|(host, name)| tracer_on(host, &format!("{flags} {name}.json")));
    let start = Instant::now();
    scope(|scope| {
        for client in &clients {
            scope.spawn(move || {
                for _ in 0..1000 / PAIRS {
                    [b"f", b"f", b"c", b"f", b"f"]
                        .into_iter()
                        .for_each(|it| ask(client, it));
                    sleep(Duration::from_millis(1));
                }
            });
        }
    });
    println!("the calls took {:?}", start.elapsed());
    tracers.into_iter().for_each(|tracer| drop(tracer.finish()));

    let directory = tempfile::tempdir().unwrap();
    let [callers, servers] = [("near.json", 0), ("far.json", 3)]
        .map(|(name, seconds)| dumps_with_skew(&scene, name, seconds, directory.path()));
    let requests = servers.iter().flat_map(|dump| dump.rows("slow"));
    let requests: HashMap<_, _> = requests
        .filter_map(|it| Some((it["id"].as_str()?, it)))
        .collect();
    let mut matches = 0;
    for episode in callers.iter().flat_map(|dump| dump.rows("slow")) {
        let id = last_step(&episode["paths"][0])["on"]["calls"][0][0].as_str();
        if let Some(request) = id.and_then(|id| requests.get(id)) {
            let ([start, end], [their_start, their_end]) = (span(episode), span(request));
            let middle = their_start + their_end.duration_since(their_start) / 2;
            assert!((start..end).contains(&middle), "{episode} {request}");
            matches += 1;
        }
    }
    let report = tools::tracer_on("report", directory.path())
        .json_lines()
        .remove(0);
    let callers = report.rows("slow").iter().filter(|it| it["host"] == "near");
    let (mut joined, mut unjoined) = (0, 0);
    for path in callers.map(|episode| &episode["paths"][0]) {
        let (first, last) = (&path["steps"][0], last_step(path));
        // Where the kernel has lost events, a far step may have no process.
        if last["host"] == "far" && !last["pid"].is_null() {
            assert_eq!(
                last["process"],
                first["process"].as_str().unwrap().replace('f', "b"),
                "{path}"
            );
            joined += 1;
        } else if last["on"]["kind"] == "peer" {
            assert_eq!(last["end"], "no_partner");
            unjoined += 1;
        }
    }
    println!("{matches} ids match, {joined} calls were joined, and {unjoined} found no partner");
    assert_timing(
        matches >= 100 && joined >= 100,
        "too few were stored on both hosts",
    );
}
