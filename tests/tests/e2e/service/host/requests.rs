//! A real server's requests, in every output.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use serde_json::Value;
use tracer_tests::background::Background;
use tracer_tests::dump::json_lines;
use tracer_tests::machine::{free_port, wait_until};
use tracer_tests::prometheus::{page, scrape};
use tracer_tests::tracer::{Finished, finished};
use tracer_tests::*;

const QUICK: u64 = 200;
const SLOW: u64 = 5;

fn ask(server: &mut BufReader<TcpStream>, command: &str) {
    let line = format!("{command}\r\n");
    server.get_mut().write_all(line.as_bytes()).unwrap();
    let mut answer = String::new();
    server.read_line(&mut answer).unwrap();
    assert!(answer.starts_with('+'), "{answer}");
}

/// Reads dumps until they have so many requests, and returns the last one's time.
fn await_count(tracer: &mut Tracer, count: u64) -> String {
    wait_until("the dumps have the requests", || {
        tracer.next_dump();
        let services = tracer.dumps.iter().flat_map(|dump| dump.rows("services"));
        services.map(|it| it.n("count")).sum::<u64>() >= count
    });
    tracer.next_dump()["time"].as_str().unwrap().into()
}

#[test]
fn redis_has_the_same_requests_in_a_report_a_diff_csv_and_metrics() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let port = free_port();
    let address = format!("127.0.0.1:{port}");
    let redis = Background::start(
        Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &port.to_string()])
            .args(["--save", "", "--enable-debug-command", "local"])
            .current_dir(&directory),
    );
    wait_until("Redis listens", || TcpStream::connect(&address).is_ok());
    let mut tracer = Tracer::run(&format!(
        "--requests -p {} --interval 100ms --listen 0 --metrics-by comm",
        redis.pid()
    ));
    let mut server = BufReader::new(TcpStream::connect(&address).unwrap());
    (0..QUICK).for_each(|_| ask(&mut server, "PING"));
    let between = await_count(&mut tracer, QUICK);
    (0..SLOW).for_each(|_| ask(&mut server, "DEBUG SLEEP 0.05"));
    await_count(&mut tracer, QUICK + SLOW);

    let metric = |name| format!(r#"tracer_{name}{{address="{address}",comm="redis-server"}}"#);
    wait_until("the metrics have the requests", || {
        let samples = scrape(tracer.address());
        samples.get(&metric("request_duration_seconds_count")) == Some(&((QUICK + SLOW) as f64))
    });
    let seconds = scrape(tracer.address())[&metric("request_duration_seconds_sum")];
    let metrics = directory.path().join("metrics");
    std::fs::write(&metrics, page(tracer.address())).unwrap();
    let check = Finished::of(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(std::fs::File::open(metrics).unwrap()),
    );
    assert_eq!(
        (check.code, check.stdout + &check.stderr),
        (Some(0), String::new())
    );

    let file = directory.path().join("dumps.jsonl");
    std::fs::write(&file, json_lines(&tracer.stop())).unwrap();
    let on_file = |args: &str| finished(&format!("{args} {}", file.display()));
    let service = |args: &str| -> Value {
        let whole = on_file(args).json_lines().remove(0);
        assert_eq!(whole.rows("services").len(), 1, "{whole}");
        assert_eq!(whole["services"][0]["address"], address);
        whole["services"][0].clone()
    };
    let all = service("report");
    assert_eq!(
        [all.n("count"), all.n("untimed"), all.n("open")],
        [QUICK + SLOW, 0, 0]
    );
    assert_eq!(all.n("ns"), (seconds * 1e9).round() as u64);
    // The slow ones are over one in a hundred, and a percentile is good to a tenth.
    assert!(
        all.n("p50_ns") < 45 * MS && all.n("p99_ns") > 45 * MS,
        "{all}"
    );
    let late = service(&format!("report --since {between}"));
    assert_eq!(late.n("count"), SLOW);

    let change = service(&format!("diff --at {between}"));
    assert_eq!(change["before"]["count"], QUICK as f64);
    assert_eq!(change["after"]["p50_ns"], late.n("p50_ns") as f64);

    let line = format!("{address} redis-server ({})", redis.pid());
    assert!(one_line(&on_file("report --format table").stdout).contains(&line));
    assert!(!on_file("report --format csv").stdout.contains(&address));
    let csv = on_file("report --format csv --requests").stdout;
    let cells = |line: Option<&str>| {
        line.unwrap()
            .split(',')
            .map(String::from)
            .collect::<Vec<_>>()
    };
    let last: HashMap<_, _> =
        std::iter::zip(cells(csv.lines().next()), cells(csv.lines().last())).collect();
    assert_eq!([&last["kind"], &last["address"]], ["service", &address]);
    assert_eq!(last["p99_ns"], all.n("p99_ns").to_string());
}
