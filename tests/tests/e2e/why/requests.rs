//! An event loop is explained by its requests, on any kernel that can time them.

use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use tracer_tests::machine::free_port;
use tracer_tests::slow::{SlowRun, Stored};

use super::*;

struct Shop {
    server: Workload,
    backend: Workload,
    ports: [u16; 2],
}

fn connect(port: u16) -> TcpStream {
    let mut stream = None;
    wait_until("the server listens", || {
        stream = TcpStream::connect(("127.0.0.1", port)).ok();
        stream.is_some()
    });
    stream.unwrap()
}

fn ask(mut stream: &TcpStream, request: &[u8]) -> u64 {
    let start = Instant::now();
    stream.write_all(request).unwrap();
    stream.read_exact(&mut [0]).unwrap();
    start.elapsed().as_nanos() as u64
}

impl Shop {
    /// `None` on a kernel that says that it can't time requests, which must be an arm64 guest's.
    fn start() -> Option<Self> {
        let dump = &finished("run --requests --count 1 --interval 10ms").dumps()[0];
        if let Some(reason) = dump["health"]["unavailable"]["requests"].as_str() {
            assert!(is_guest() && cfg!(target_arch = "aarch64"), "{reason}");
            skip(reason);
            return None;
        }
        let (ports @ [port, backend_port], ms) = ([free_port(), free_port()], long_ms(300));
        let backend = Workload::start(&format!("--name 6462 backend {backend_port} {ms}"));
        drop(connect(backend_port));
        let server = Workload::start(&format!("event-loop {port} {backend_port} {ms}"));
        ask(&connect(port), b"q");
        Some(Self {
            server,
            backend,
            ports,
        })
    }

    /// One client sends `request` three times, while three others keep asking quickly. Returns every request's time.
    fn load(&self, request: &[u8]) -> Vec<u64> {
        let (is_over, port) = (AtomicBool::new(false), self.ports[0]);
        let ask_quickly = || {
            let (stream, mut log) = (connect(port), Vec::new());
            while !is_over.load(Ordering::Relaxed) {
                log.push(ask(&stream, b"q"));
                sleep(Duration::from_millis(long_ms(10)));
            }
            log
        };
        scope(|scope| {
            let (others, stream) = ([(); 3].map(|()| scope.spawn(ask_quickly)), connect(port));
            let slow = [(); 3].map(|()| {
                sleep(Duration::from_millis(long_ms(100)));
                ask(&stream, request)
            });
            is_over.store(true, Ordering::Relaxed);
            (others.into_iter().flat_map(|it| it.join().unwrap()))
                .chain(slow)
                .collect()
        })
    }

    fn explain(&self, request: &[u8]) -> Value {
        let mut log = Vec::new();
        let answer = watch(&format!("-p {}", self.server.pid), || {
            log = self.load(request)
        });
        let episodes = &answer["episodes"];
        assert_eq!(episodes["basis"], "requests");
        assert_eq!(
            [episodes.n("count"), episodes.n("open")],
            [log.len() as u64, 0]
        );
        assert_time_near(
            "the slowest",
            episodes.n("max_ns"),
            *log.iter().max().unwrap(),
            10.0,
        );
        answer
    }

    #[track_caller]
    fn assert_blames_backend(&self, answer: &Value, finding: &Value) {
        assert_eq!(finding["kind"], "slow_episode");
        assert_eq!(
            column(finding, "/pid"),
            json!([self.server.pid, self.backend.pid])
        );
        let address = format!("127.0.0.1:{}", self.ports[1]);
        assert_eq!(column(finding, "/on/name"), json!([address, "sleep"]));
        assert_in(answer, last_step(finding), "run_query");
    }
}

#[test]
fn a_slow_backend_is_found_behind_an_event_loop() {
    let _alone = exclusive();
    let Some(shop) = Shop::start() else { return };
    let answer = shop.explain(b"c");
    shop.assert_blames_backend(&answer, &answer["findings"][0]);
}

#[test]
fn a_slow_backend_is_found_behind_an_event_loop_after_the_fact() {
    let _alone = exclusive();
    let Some(shop) = Shop::start() else { return };
    let run = SlowRun::start(&format!("--slow {}ms -p {}", long_ms(200), shop.server.pid));
    shop.load(b"c");
    let stored = Stored::of(run.stop());
    let finding = stored.findings("slow_episode")[0];
    shop.assert_blames_backend(&stored.report, finding);
    assert_eq!(finding.rows("times").len(), 3);
    assert!(
        stored.text.contains("had 3 slow requests, of up to"),
        "{}",
        stored.text
    );
}

#[test]
fn requests_are_queued_behind_what_blocks_the_loop() {
    let _alone = exclusive();
    let Some(shop) = Shop::start() else { return };
    let answer = shop.explain(b"b");
    let finding = &answer["findings"][0];
    assert_eq!(finding["kind"], "queueing");
    let queue = format!("receive queue of 127.0.0.1:{}", shop.ports[0]);
    assert_eq!(
        finding["steps"][0]["on"],
        json!({"kind": "queue", "name": queue, "workers": 1})
    );
    assert_eq!(finding["steps"][0]["clients"][0]["pid"], std::process::id());
    assert_in(&answer, last_step(finding), "block_loop");
}

#[test]
fn a_hang_from_before_the_watch_is_told_with_how_many_wait_and_since_when() {
    let _alone = exclusive();
    let Some(shop) = Shop::start() else { return };
    let (mut first, start) = (connect(shop.ports[0]), Instant::now());
    ask(&first, b"q");
    first.write_all(b"h").unwrap();
    oracle::Usage::at_rest(shop.server.pid);
    let _others = [(); 2].map(|()| {
        let mut stream = connect(shop.ports[0]);
        stream.write_all(b"q").unwrap();
        stream
    });
    let answer = answer_of(&finished(&format!("why -d 1100ms -p {}", shop.server.pid)));
    let finding = &answer["findings"][0];
    assert_eq!(
        [answer.n("episodes.count"), answer.n("episodes.open")],
        [0, 3]
    );
    assert_eq!(
        [&finding["kind"], &finding["requests"]],
        [&json!("unanswered"), &json!(3)]
    );
    assert!((1100 * MS..start.elapsed().as_nanos() as u64).contains(&finding.n("oldest_ns")));
    assert!(summaries(&answer)[0].contains("has left 3 requests unanswered, the oldest for"));
    assert_in(&answer, last_step(finding), "block_loop");
}

#[test]
fn a_hang_at_the_same_address_in_another_network_namespace_is_not_this_servers() {
    let _alone = exclusive();
    let Some(shop) = Shop::start() else { return };
    let port = shop.ports[0];
    let hang_elsewhere = move || {
        // SAFETY: it moves only this thread, which ends here, and shares no memory or files anew.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        tools::output_of(Command::new("ip").args(["link", "set", "lo", "up"]));
        // It serves one connection at a time, so the second stays in its listen queue.
        let other = Workload::start(&format!("backend {port} 0"));
        let mut clients = [connect(port), connect(port)];
        clients[1].write_all(b"q").unwrap();
        (other, clients)
    };
    let mut elsewhere = None;
    let answer = watch(&format!("-p {}", shop.server.pid), || {
        elsewhere = Some(std::thread::spawn(hang_elsewhere).join().unwrap());
        ask(&connect(port), b"q");
        sleep(Duration::from_millis(1100));
    });
    assert_eq!(
        [answer.n("episodes.count"), answer.n("episodes.open")],
        [1, 0]
    );
}

#[test]
fn an_all_clear_says_what_it_covers_and_none_is_given_without_requests() {
    let _alone = exclusive();
    let Some(shop) = Shop::start() else { return };
    let (directory, stream) = (tempfile::tempdir().unwrap(), connect(shop.ports[0]));
    let capture = directory.path().join("capture");
    let text = |requests: usize| {
        let flags = format!("-p {} --capture {}", shop.server.pid, capture.display());
        let answer = watch(&flags, || {
            (0..requests).for_each(|_| _ = ask(&stream, b"q"))
        });
        let text = tools::tracer_on("why --format table -i", &capture).stdout;
        (
            Vec::from_iter(text.split_whitespace()).join(" "),
            answer.n("episodes.max_ns"),
        )
    };
    let (busy, longest_ns) = text(5);
    assert!(
        busy.contains(&format!(
            "answered 5 requests on 127.0.0.1:{}: half within",
            shop.ports[0]
        )),
        "{busy}"
    );
    let is_clear =
        busy.contains("No alarm:") && busy.contains("That covers each request from its arrival");
    assert_unless_delayed(is_clear, longest_ns, 2 * MS, &busy);
    let (idle, _) = text(0);
    assert!(
        idle.contains("With no request, there is nothing to judge.") && !idle.contains("No alarm"),
        "{idle}"
    );
}
