//! The same at the caller's end: calls, `connect` and DNS.

use std::net::UdpSocket;
use std::os::fd::AsRawFd;
use std::process::Command;

use tracer_tests::tools::output_of;

use super::*;

/// The entries of one kind for an address, in every dump.
pub fn calls<'a>(dumps: &'a [Value], kind: &str, address: &str) -> Vec<&'a Value> {
    let all = dumps.iter().flat_map(|dump| dump.rows("calls"));
    all.filter(|it| it["kind"] == kind && it["address"] == address)
        .collect()
}

#[test]
fn calls_are_counted_for_their_caller_with_the_time_that_nagle_held_them() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let (listener, address) = listen("127.0.0.1:0");
    let (mut client, mut server) = (TcpStream::connect(&address).unwrap(), accept(&listener));
    let log = scope(|scope| {
        scope.spawn(|| {
            for _ in 0..10 {
                server.read_exact(&mut [0; 2]).unwrap();
                server.write_all(b"c").unwrap();
            }
        });
        [(); 10].map(|()| {
            time_ns(|| {
                client.write_all(b"a").unwrap();
                client.write_all(b"b").unwrap();
                client.read_exact(&mut [0]).unwrap();
            })
        })
    });
    let dumps = tracer.stop();
    let (connects, calls) = (
        calls(&dumps, "connect", &address),
        calls(&dumps, "call", &address),
    );
    assert_eq!([total(&connects, "count"), total(&calls, "count")], [1, 10]);
    assert!(calls.iter().all(|it| it["pid"] == std::process::id()));
    assert_time_near_on_host("all calls", total(&calls, "ns"), log.iter().sum(), 10.0);
    assert_time_near_on_host(
        "Nagle's",
        total(&calls, "queued_ns"),
        log.iter().sum(),
        10.0,
    );
}

#[test]
fn an_answer_counts_until_nagle_has_let_its_last_part_leave() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let (listener, address) = listen("127.0.0.1:0");
    let (client, mut server) = (
        TcpStream::connect(&address).unwrap(),
        listener.accept().unwrap().0,
    );
    let log = scope(|scope| {
        scope.spawn(|| {
            for _ in 0..10 {
                server.read_exact(&mut [0; 2]).unwrap();
                server.write_all(b"c").unwrap();
                server.write_all(b"d").unwrap();
            }
        });
        [(); 10].map(|()| ask(&client))
    });
    assert!(log.iter().sum::<u64>() > 300 * MS);
    assert_matches(&tracer.stop(), &address, &log);
}

#[test]
fn a_full_listen_queue_is_a_slow_connect_and_a_refusal_an_abandoned_one() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let (listener, address) = listen("127.0.0.1:0");
    // SAFETY: the descriptor is open. With this backlog, one connection fills the queue.
    assert_eq!(unsafe { libc::listen(listener.as_raw_fd(), 0) }, 0);
    let _first = TcpStream::connect(&address).unwrap();
    let slow_ns = scope(|scope| {
        scope.spawn(|| (sleep(10 * WORK), accept(&listener)));
        time_ns(|| drop(TcpStream::connect(&address).unwrap()))
    });
    drop(listener);
    TcpStream::connect(&address).unwrap_err();
    let dumps = tracer.stop();
    let connects = calls(&dumps, "connect", &address);
    assert_eq!(
        ["count", "retransmissions", "abandoned"].map(|it| total(&connects, it)),
        [2, 1, 1]
    );
    assert!(connects.iter().any(|it| it["open"] == 1));
    assert_time_near_on_host("connecting", total(&connects, "ns"), slow_ns, 5.0);
}

#[test]
fn a_lookup_lasts_until_its_last_reply_and_other_datagrams_are_no_calls() {
    let _alone = exclusive();
    let Some(tracer) = watch("") else { return };
    let talk = |port| {
        let server = UdpSocket::bind(("127.0.0.1", port)).unwrap();
        let client = UdpSocket::bind("127.0.0.1:0").unwrap();
        client.connect(("127.0.0.1", port)).unwrap();
        time_ns(|| {
            (0..2).for_each(|_| _ = client.send(b"q").unwrap());
            for _ in 0..2 {
                sleep(WORK);
                server
                    .send_to(b"r", server.recv_from(&mut [0]).unwrap().1)
                    .unwrap();
                client.recv(&mut [0]).unwrap();
            }
        })
    };
    let in_own_network = move || {
        // SAFETY: it moves only this thread, which ends here, and shares no memory or files anew.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
        output_of(Command::new("ip").args(["link", "set", "lo", "up"]));
        [53, 53, 53, 54].map(talk)
    };
    let log = std::thread::spawn(in_own_network).join().unwrap();
    let dumps = tracer.stop();
    let lookups = calls(&dumps, "dns", "127.0.0.1:53");
    assert_eq!(total(&lookups, "count"), 3);
    assert_time_near_on_host(
        "the lookups",
        total(&lookups, "ns"),
        log[..3].iter().sum(),
        10.0,
    );
    assert!(calls(&dumps, "dns", "127.0.0.1:54").is_empty());
}

#[test]
fn a_call_that_is_given_up_is_open_and_then_abandoned_at_both_ends() {
    let _alone = exclusive();
    let Some(mut tracer) = watch("") else { return };
    let (listener, address) = listen("127.0.0.1:0");
    let (mut client, mut server) = (TcpStream::connect(&address).unwrap(), accept(&listener));
    client.write_all(b"a").unwrap();
    server.read_exact(&mut [0]).unwrap();
    sleep(Duration::from_millis(500));
    tracer.next_dump();
    drop((client, server));
    let dumps = tracer.stop();
    for entries in [calls(&dumps, "call", &address), entries(&dumps, &address)] {
        assert_eq!(["count", "abandoned"].map(|it| total(&entries, it)), [0, 1]);
        assert!(entries.iter().any(|it| it["open"] == 1));
    }
}
