//! The time that the hooks on sockets add to one request and its answer, against the same hooks left empty.
//!
//! One thread plays both ends over loopback, so there are six hook calls and no switch. Hooks are attached by turns, as in `switches`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use rustix::process::{Resource, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tracer_tests::machine::{is_kernel_before, two_cpus};

use crate::hooks::Hooks;
use crate::report::{compare, median};

const TRACEPOINTS: [&str; 3] = ["sk_data_ready", "sock_recv_length", "sock_send_length"];
const TOOL: &str = "tracer run --requests";
const ROUNDS: usize = 25;
/// The cost depends on where the maps land in memory, so tracer is started this many times.
const STARTS: usize = 4;

pub fn run() {
    if is_kernel_before(6, 3) {
        return eprintln!("The benchmark of requests needs the tracepoints of Linux 6.3");
    }
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let (allowed, mut own) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    own.set(two_cpus()[1] as usize);

    for (connections, laps, batches) in [(1, 50, 20), (1000, 1, 4)] {
        let start = |_| {
            [
                Hooks::of(TOOL).only(&TRACEPOINTS),
                Hooks::empty(&TRACEPOINTS),
            ]
        };
        let tools: Vec<_> = (0..STARTS).map(start).collect();
        let mut pairs = connect(connections);
        sched_setaffinity(None, &own).unwrap();
        // Noise only adds time, so a turn is its fastest batch.
        let mut turn = || {
            let fastest = (0..batches).map(|_| batch_ns(&mut pairs, laps)).min();
            fastest.unwrap() as f64 / (connections * laps) as f64
        };
        let (mut added, mut bare) = ([Vec::new(), Vec::new()], turn());
        for tools in tools.iter().cycle().take(ROUNDS * STARTS) {
            for (hooks, added) in tools.iter().zip(&mut added) {
                let links = hooks.attach();
                let traced = turn();
                drop(links);
                let before = std::mem::replace(&mut bare, turn());
                added.push(traced - (before + bare) / 2.0);
            }
        }
        sched_setaffinity(None, &allowed).unwrap();
        let [own_ns, empty_ns] = added.map(median);
        let what = format!("`{TOOL}`, added per request, connections: {connections}");
        compare(&what, "ns", own_ns, "three empty hooks", empty_ns);
    }
}

/// Each connection's client and server.
fn connect(count: usize) -> Vec<[TcpStream; 2]> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let pair = |_| {
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        [client, listener.accept().unwrap().0]
    };
    (0..count).map(pair).collect()
}

fn batch_ns(pairs: &mut [[TcpStream; 2]], laps: usize) -> u128 {
    let (start, mut message) = (Instant::now(), [0; 100]);
    for _ in 0..laps {
        for [client, server] in &mut *pairs {
            client.write_all(&message).unwrap();
            server.read_exact(&mut message).unwrap();
            server.write_all(&message).unwrap();
            client.read_exact(&mut message).unwrap();
        }
    }
    start.elapsed().as_nanos()
}
