//! Requests that are timed at the socket, against their clients' own clocks. The servers here are threads of the test.

mod calls;
mod host;

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::Value;
use tracer_tests::{MS, Row, Tracer, assert_time_near_on_host, exclusive, is_guest, skip, total};

const WORK: Duration = Duration::from_millis(30);

/// Starts `run --requests`. It is `None` on a kernel that says that it can't time them, which must be an arm64 guest's.
fn watch(flags: &str) -> Option<Tracer> {
    let mut tracer = Tracer::run(&format!("--requests --interval 200ms {flags}"));
    let Some(reason) = tracer.next_dump()["health"]["unavailable"]["requests"].as_str() else {
        return Some(tracer);
    };
    assert!(is_guest() && cfg!(target_arch = "aarch64"), "{reason}");
    skip(reason);
    None
}

/// The entries of one address, in every dump.
fn entries<'a>(dumps: &'a [Value], address: &str) -> Vec<&'a Value> {
    let all = dumps.iter().flat_map(|dump| dump.rows("services"));
    all.filter(|service| service["address"] == address)
        .collect()
}

/// The same, of those that have times.
fn timed<'a>(dumps: &'a [Value], address: &str) -> Vec<&'a Value> {
    let all = entries(dumps, address).into_iter();
    all.filter(|service| service.n("count") > 0).collect()
}

fn untimed(dumps: &[Value], address: &str) -> u64 {
    let all = entries(dumps, address).into_iter();
    all.filter_map(|service| service["untimed"].as_u64()).sum()
}

fn longest_ns(dumps: &[Value], address: &str) -> u64 {
    let all = timed(dumps, address).into_iter();
    all.map(|service| service.n("max_ns")).max().unwrap_or(0)
}

/// `log` has the time of each request, by its client's clock.
#[track_caller]
fn assert_matches(dumps: &[Value], address: &str, log: &[u64]) {
    let timed = timed(dumps, address);
    assert_eq!(
        (total(&timed, "count"), untimed(dumps, address)),
        (log.len() as u64, 0),
        "{timed:?}"
    );
    assert_time_near_on_host("all requests", total(&timed, "ns"), log.iter().sum(), 10.0);
    assert_time_near_on_host(
        "the longest",
        longest_ns(dumps, address),
        *log.iter().max().unwrap(),
        10.0,
    );
}

fn time_ns(work: impl FnOnce()) -> u64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as u64
}

/// A request and its answer have two bytes each.
fn ask(mut stream: impl Read + Write) -> u64 {
    time_ns(|| {
        stream.write_all(b"ab").unwrap();
        stream.read_exact(&mut [0; 2]).unwrap();
    })
}

/// Answers until the client closes. The answer's second byte comes after the work.
fn serve(mut stream: impl Read + Write) {
    while stream.read_exact(&mut [0; 2]).is_ok() {
        stream.write_all(b"c").unwrap();
        sleep(WORK);
        stream.write_all(b"d").unwrap();
    }
}

fn listen(address: &str) -> (TcpListener, String) {
    let listener = TcpListener::bind(address).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

fn accept(listener: &TcpListener) -> TcpStream {
    let stream = listener.accept().unwrap().0;
    stream.set_nodelay(true).unwrap();
    stream
}

#[test]
fn an_idle_keep_alive_connection_has_all_its_requests_counted_once() {
    let _alone = exclusive();
    let (listener, address) = listen("127.0.0.1:0");
    let client = TcpStream::connect(&address).unwrap();
    let server = accept(&listener);
    let Some(mut tracer) = watch("") else { return };
    scope(|scope| {
        scope.spawn(|| serve(server));
        let client = client;
        let log = [(); 15].map(|()| ask(&client));
        while total(&timed(&tracer.dumps, &address), "count") < 15 && tracer.dumps.len() < 50 {
            tracer.next_dump();
        }
        assert_matches(&tracer.dumps, &address, &log);
        client.shutdown(Shutdown::Both).unwrap();
        let dumps = tracer.stop();
        assert_matches(&dumps, &address, &log);
        let timed = timed(&dumps, &address);
        assert!(total(&timed, "ns") >= 15 * WORK.as_nanos() as u64);
        assert!(timed.iter().all(|it| it["pid"] == std::process::id()));
    });
}

#[test]
fn a_connection_for_each_request_is_timed_though_its_client_half_closes_it() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let (listener, address) = listen("127.0.0.1:0");
    let ask = |()| {
        let mut client = TcpStream::connect(&address).unwrap();
        time_ns(|| {
            client.write_all(b"ab").unwrap();
            client.shutdown(Shutdown::Write).unwrap();
            client.read_exact(&mut [0; 2]).unwrap();
        })
    };
    let log = scope(|scope| {
        scope.spawn(|| (0..15).for_each(|_| serve(accept(&listener))));
        [(); 15].map(ask)
    });
    assert_matches(&tracer.stop(), &address, &log);
}

#[test]
fn a_unix_socket_is_timed_with_connections_that_are_kept_and_that_are_not() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    let mut log = Vec::new();
    scope(|scope| {
        scope.spawn(|| (0..6).for_each(|_| serve(listener.accept().unwrap().0)));
        for requests in [1, 1, 6, 1, 1, 5] {
            let client = UnixStream::connect(&path).unwrap();
            log.extend((0..requests).map(|_| ask(&client)));
        }
    });
    assert_matches(&tracer.stop(), path.to_str().unwrap(), &log);
}

#[test]
fn a_body_in_parts_and_an_answer_by_sendfile_are_one_request_over_ipv6() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let (listener, address) = listen("[::1]:0");
    let mut client = TcpStream::connect(&address).unwrap();
    let (mut server, file) = (accept(&listener), File::open("/bin/sh").unwrap());
    client.set_nodelay(true).unwrap();
    let ask = |()| {
        time_ns(|| {
            client.write_all(b"a").unwrap();
            sleep(WORK);
            client.write_all(b"b").unwrap();
            client.read_exact(&mut [0; 2000]).unwrap();
        })
    };
    let log = scope(|scope| {
        scope.spawn(|| {
            for _ in 0..8 {
                server.read_exact(&mut [0; 2]).unwrap();
                sleep(WORK);
                assert_eq!(
                    rustix::fs::sendfile(server.as_fd(), &file, None, 2000),
                    Ok(2000)
                );
            }
        });
        [(); 8].map(ask)
    });
    assert_matches(&tracer.stop(), &address, &log);
}

#[test]
fn time_in_the_listen_queue_is_queued_time() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let (listener, address) = listen("127.0.0.1:0");
    let mut client = TcpStream::connect(&address).unwrap();
    let mut queued_ns = 0;
    let ns = time_ns(|| {
        client.write_all(b"ab").unwrap();
        queued_ns = time_ns(|| sleep(10 * WORK));
        client.shutdown(Shutdown::Write).unwrap();
        serve(accept(&listener));
    });
    let dumps = tracer.stop();
    assert_matches(&dumps, &address, &[ns]);
    let service = timed(&dumps, &address)[0];
    assert!(service.n("queued_ns") >= queued_ns);
    assert!(service.n("ns") - service.n("queued_ns") >= WORK.as_nanos() as u64);
}

#[test]
fn requests_that_were_unanswered_before_the_watch_are_open_and_answered_ones_are_not() {
    let _alone = exclusive();
    let (listener, address) = listen("127.0.0.1:0");
    let connect = || (TcpStream::connect(&address).unwrap(), accept(&listener));
    // Each has had an answer. In all but the first, the next request follows it within one jiffy.
    let mut pairs = [(); 3].map(|()| connect());
    let start = Instant::now();
    for (at, (client, server)) in pairs.iter_mut().enumerate() {
        client.write_all(b"a").unwrap();
        server.read_exact(&mut [0]).unwrap();
        server.write_all(b"b").unwrap();
        client.read_exact(&mut [0]).unwrap();
        if at > 0 {
            client.write_all(b"a").unwrap();
        }
        if at > 1 {
            server.read_exact(&mut [0]).unwrap();
        }
    }
    let (_silent, mut queued) = (connect(), TcpStream::connect(&address).unwrap());
    queued.write_all(b"a").unwrap();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let _unix_listener = UnixListener::bind(&path).unwrap();
    let mut unix_client = UnixStream::connect(&path).unwrap();
    unix_client.write_all(b"a").unwrap();

    let least_ns = time_ns(|| sleep(10 * WORK)) + 200 * MS;
    let Some(mut tracer) = watch("") else { return };
    let most_ns = start.elapsed().as_nanos() as u64;
    let service = entries(&tracer.dumps, &address)[0].clone();
    assert_eq!(
        [service.n("open"), service.n("count"), service.n("pid")],
        [3, 0, std::process::id().into()]
    );
    // TCP keeps that time in jiffies, which are 10 ms at most.
    assert!(
        (least_ns - 10 * MS..most_ns + 10 * MS).contains(&service.n("oldest_open_ns")),
        "{service}"
    );
    assert_eq!(
        entries(&tracer.dumps, path.to_str().unwrap())[0].n("open"),
        1
    );

    drop((pairs, listener, unix_client));
    tracer.next_dump();
    let dumps = tracer.stop();
    let last = &dumps[dumps.len() - 1..];
    assert!(entries(last, &address).is_empty() && entries(last, path.to_str().unwrap()).is_empty());
    assert!(timed(&dumps, &address).is_empty());
}

#[test]
fn a_server_that_starts_during_the_watch_and_never_accepts_has_its_request_open() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let (_listener, address) = listen("127.0.0.1:0");
    let mut client = TcpStream::connect(&address).unwrap();
    client.write_all(b"a").unwrap();
    let waited_ns = time_ns(|| sleep(WORK));
    let dumps = tracer.stop();
    let service = entries(&dumps[dumps.len() - 1..], &address)[0];
    assert_eq!(
        [service.n("open"), service.n("pid")],
        [1, std::process::id().into()]
    );
    assert!(service.n("oldest_open_ns") >= waited_ns);
}

#[test]
fn requests_at_full_speed_are_counted_exactly() {
    fn echo(mut stream: impl Read + Write) {
        while stream.read_exact(&mut [0; 2]).is_ok() {
            stream.write_all(b"cd").unwrap();
        }
    }
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let count = if is_guest() { 1000 } else { 20_000 };
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let ((listener, address), unix_listener) =
        (listen("127.0.0.1:0"), UnixListener::bind(&path).unwrap());
    scope(|scope| {
        scope.spawn(|| echo(accept(&listener)));
        scope.spawn(|| echo(unix_listener.accept().unwrap().0));
        let (client, unix_client) = (
            TcpStream::connect(&address).unwrap(),
            UnixStream::connect(&path).unwrap(),
        );
        (0..count).for_each(|_| _ = ask(&client));
        (0..count).for_each(|_| _ = ask(&unix_client));
    });
    let dumps = tracer.stop();
    for address in [&address, path.to_str().unwrap()] {
        assert_eq!(
            (
                total(&timed(&dumps, address), "count"),
                untimed(&dumps, address)
            ),
            (count, 0),
            "{address}"
        );
        assert_eq!(
            total(&calls::calls(&dumps, "call", address), "count"),
            count,
            "{address}"
        );
    }
}

#[test]
fn past_the_limit_of_services_requests_are_counted_as_lost() {
    let _alone = exclusive();
    let mut tracer = Tracer::run("--requests --interval 1h");
    let directory = tempfile::tempdir().unwrap();
    let count = 1100;
    for number in 0..count {
        let path = directory.path().join(number.to_string());
        let listener = UnixListener::bind(&path).unwrap();
        let (mut client, mut server) = (
            UnixStream::connect(&path).unwrap(),
            listener.accept().unwrap().0,
        );
        client.write_all(b"a").unwrap();
        server.read_exact(&mut [0]).unwrap();
        server.write_all(b"b").unwrap();
    }
    tracer.signal(rustix::process::Signal::INT);
    let dump = tracer.next_dump();
    if let Some(reason) = dump["health"]["unavailable"]["requests"].as_str() {
        return skip(reason);
    }
    let is_own = |it: &&Value| it["pid"] == std::process::id();
    let own: Vec<_> = dump.rows("services").iter().filter(is_own).collect();
    assert!(own.len() <= 1024 && own.iter().all(|it| it.n("count") == 1));
    // Other servers of this machine may have lost some too.
    assert!(own.len() as u64 + dump.n("health.lost.requests") >= count);
    assert_eq!(dump["health"]["complete"], false);
}
