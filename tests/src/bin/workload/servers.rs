//! Servers whose requests and answers are one byte each.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use serde_json::Value;

#[derive(clap::Subcommand)]
pub enum Job {
    /// Answer each request after `ms`, or `f` at once, on one connection
    Backend {
        port: u16,
        ms: u64,
        #[arg(default_value = "127.0.0.1")]
        address: IpAddr,
    },
    /// Serve from one thread. `c` and `f` are passed to the backend meanwhile, `b` blocks the loop for `ms`, and `h` blocks it for good
    EventLoop {
        port: u16,
        backend_port: u16,
        ms: u64,
        #[arg(default_value = "127.0.0.1")]
        backend_address: IpAddr,
    },
}

impl Job {
    pub fn run(&self) -> Value {
        match *self {
            Self::Backend { port, ms, address } => {
                let (listener, mut request) = (TcpListener::bind((address, port)).unwrap(), [0]);
                for mut stream in listener.incoming().flatten() {
                    while stream.read_exact(&mut request).is_ok() {
                        if &request != b"f" {
                            run_query(ms);
                        }
                        stream.write_all(b"a").unwrap();
                    }
                }
            }
            Self::EventLoop {
                port,
                backend_port,
                ms,
                backend_address,
            } => {
                let backend = TcpStream::connect((backend_address, backend_port)).unwrap();
                event_loop(
                    &TcpListener::bind(("127.0.0.1", port)).unwrap(),
                    backend,
                    ms,
                )
            }
        }
        Value::Null
    }
}

#[inline(never)]
fn run_query(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
    std::hint::black_box(ms);
}

#[inline(never)]
fn block_loop(ms: u64) {
    std::thread::sleep(Duration::from_millis(ms));
    std::hint::black_box(ms + 1);
}

fn event_loop(listener: &TcpListener, mut backend: TcpStream, ms: u64) {
    let (mut clients, mut caller) = (Vec::<TcpStream>::new(), None);
    loop {
        let mut fds = vec![
            PollFd::new(listener, PollFlags::IN),
            PollFd::new(&backend, PollFlags::IN),
        ];
        fds.extend(clients.iter().map(|it| PollFd::new(it, PollFlags::IN)));
        poll(&mut fds, None).unwrap();
        let ready = Vec::from_iter(fds.iter().map(|it| !it.revents().is_empty()));
        if ready[1] && backend.read_exact(&mut [0]).is_ok() {
            let mut caller: TcpStream = caller.take().unwrap();
            caller.write_all(b"a").unwrap();
        }
        let mut is_ready = ready[2..].iter();
        clients.retain_mut(|client| {
            let mut request = [0];
            if is_ready.next() == Some(&false) {
                return true;
            }
            match client.read_exact(&mut request).map(|()| &request) {
                Err(_) => return false,
                Ok(b"c" | b"f") => {
                    caller = client.try_clone().ok();
                    return backend.write_all(&request).is_ok();
                }
                Ok(b"b") => block_loop(ms),
                Ok(b"h") => block_loop(u32::MAX.into()),
                Ok(_) => {}
            }
            client.write_all(b"a").is_ok()
        });
        clients.extend(ready[0].then(|| listener.accept().unwrap().0));
    }
}
