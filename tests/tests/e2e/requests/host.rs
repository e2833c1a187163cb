//! With real servers. Each case has its true latency, or is said to have none.

use std::io::{BufRead, BufReader};
use std::process::Command;

use tracer_tests::background::Background;
use tracer_tests::machine::{free_port, wait_until};
use tracer_tests::scene::Scene;

use super::*;

struct Nginx {
    _server: Background,
    scene: Scene,
    plain: String,
    secure: String,
    multiplexed: String,
}

impl Nginx {
    /// Behind it, a request for `/N` takes N milliseconds.
    fn start() -> Self {
        let (backend, _) = listen("127.0.0.1:0");
        let (ports, back) = (
            [(); 3].map(|()| free_port()),
            backend.local_addr().unwrap().port(),
        );
        std::thread::spawn(move || {
            for stream in backend.incoming() {
                std::thread::spawn(|| answer_after_a_sleep(stream.unwrap()));
            }
        });
        let [plain, secure, multiplexed] = ports;
        let scene = Scene::of(
            "requests/programs",
            &format!(
                "sed -i 's/PLAIN/{plain}/; s/SECURE/{secure}/; s/MULTIPLEXED/{multiplexed}/; s/BACK/{back}/' nginx.conf
                 openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                     -keyout key.pem -out cert.pem 2>/dev/null
                 truncate -s 64M file"
            ),
        );
        let server =
            Background::start(&mut scene.shell("exec nginx -p . -e error.log -c nginx.conf"));
        let [plain, secure, multiplexed] = ports.map(|port| format!("127.0.0.1:{port}"));
        wait_until("nginx listens", || TcpStream::connect(&multiplexed).is_ok());
        Self {
            _server: server,
            scene,
            plain,
            secure,
            multiplexed,
        }
    }

    /// Each request's time by curl's clock, without the handshake.
    fn curl(&self, arguments: &str) -> Vec<u64> {
        let format = "%{stderr}%{time_pretransfer} %{time_total}\\n";
        let lines = (self.scene).run(&format!(
            "curl --fail --no-progress-meter --insecure --noproxy '*' -w '{format}' {arguments} 2>&1 >/dev/null"
        ));
        let ns = |line: &str| {
            let (from, to) = line.split_once(' ').unwrap();
            ((to.parse::<f64>().unwrap() - from.parse::<f64>().unwrap()) * 1e9) as u64
        };
        lines.lines().map(ns).collect()
    }
}

fn answer_after_a_sleep(mut stream: TcpStream) {
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let ms = head[0]
        .split(['/', '?', ' '])
        .nth(2)
        .unwrap()
        .parse()
        .unwrap();
    sleep(Duration::from_millis(ms));
    stream
        .write_all(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok")
        .unwrap();
}

#[test]
fn nginx_over_tls_has_its_requests_and_a_few_quick_exchanges_of_the_handshake() {
    let _alone = exclusive();
    let (nginx, tracer) = (Nginx::start(), watch("").unwrap());
    let address = &nginx.secure;
    let log = nginx.curl(&format!(
        "'https://{address}/200' 'https://{address}/50?[1-10]'"
    ));
    let dumps = tracer.stop();
    let timed = timed(&dumps, address);
    // The hello, the tickets and the goodbye.
    assert!((12..=14).contains(&total(&timed, "count")), "{timed:?}");
    assert_eq!((log.len(), untimed(&dumps, address)), (11, 0));
    assert_time_near_on_host("all requests", total(&timed, "ns"), log.iter().sum(), 10.0);
    assert_time_near_on_host("the longest", longest_ns(&dumps, address), log[0], 10.0);
}

#[test]
fn nginx_with_sendfile_is_timed_to_its_last_send() {
    let _alone = exclusive();
    let (nginx, tracer) = (Nginx::start(), watch("").unwrap());
    let mut client = TcpStream::connect(&nginx.plain).unwrap();
    // The file is far larger than the sockets' buffers, so nginx waits for this client. What they hold at the end takes no time to read.
    let fetch = |()| {
        time_ns(|| {
            client
                .write_all(b"GET /file HTTP/1.1\r\nHost: test\r\n\r\n")
                .unwrap();
            let mut answer = BufReader::with_capacity(1 << 20, &client);
            (&mut answer)
                .lines()
                .find(|line| line.as_ref().unwrap().is_empty());
            sleep(10 * WORK);
            assert_eq!(
                std::io::copy(&mut answer.take(64 << 20), &mut std::io::sink()).unwrap(),
                64 << 20
            );
        })
    };
    let log = [(); 2].map(fetch);
    assert_matches(&tracer.stop(), &nginx.plain, &log);
}

#[test]
fn nginx_with_http2_is_untimed_once_its_streams_overlap() {
    let _alone = exclusive();
    let (nginx, tracer) = (Nginx::start(), watch("").unwrap());
    let address = &nginx.multiplexed;
    // Each answer brings the next request, which looks like taking turns until two answers happen to come together.
    let urls = format!("'https://{address}/300' 'https://{address}/{{1,2,3,5}}?[1-300]'");
    let log = nginx.curl(&format!("--http2 --parallel --parallel-max 8 {urls}"));
    let dumps = tracer.stop();
    let (count, untimed) = (
        total(&timed(&dumps, address), "count"),
        untimed(&dumps, address),
    );
    println!(
        "{count} timed and {untimed} untimed, of {} requests",
        log.len()
    );
    assert!(
        untimed > count,
        "{count} were timed, and {untimed} were not"
    );
    let has_no_times_or_mostly_times =
        |it: &&Value| it["ns"].is_null() || it["untimed"].as_u64() <= Some(it.n("count"));
    let entries = entries(&dumps, address);
    assert!(
        entries.iter().all(has_no_times_or_mostly_times),
        "{entries:?}"
    );
}

fn redis() -> (Background, String) {
    let port = free_port().to_string();
    let arguments = ["--bind", "127.0.0.1", "--port", &port, "--save", ""];
    let server = Background::start(Command::new("redis-server").args(arguments));
    let address = format!("127.0.0.1:{port}");
    wait_until("Redis listens", || TcpStream::connect(&address).is_ok());
    (server, address)
}

#[test]
fn redis_has_a_batch_of_commands_as_one_request_and_a_pipeline_that_never_waits_as_untimed() {
    const BLOCK: &[u8] = b"BLPOP none 0.05\r\n";
    let _alone = exclusive();
    let ((_batched, batched), (_streamed, streamed)) = (redis(), redis());
    let tracer = watch("").unwrap();
    let mut client = TcpStream::connect(&batched).unwrap();
    let batch = |()| {
        time_ns(|| {
            client
                .write_all(&[&b"PING\r\n".repeat(15), BLOCK].concat())
                .unwrap();
            client.read_exact(&mut [0; 15 * 7 + 5]).unwrap();
        })
    };
    let log = [(); 4].map(batch);

    let mut client = TcpStream::connect(&streamed).unwrap();
    client.set_nodelay(true).unwrap();
    let mut answers = client.try_clone().unwrap();
    scope(|scope| {
        scope.spawn(move || answers.read_exact(&mut vec![0; 50_000 * 7]).unwrap());
        (0..50_000).for_each(|_| client.write_all(b"PING\r\n").unwrap());
    });
    let dumps = tracer.stop();
    assert_matches(&dumps, &batched, &log);
    let (count, untimed) = (
        total(&timed(&dumps, &streamed), "count"),
        untimed(&dumps, &streamed),
    );
    println!("{count} timed and {untimed} untimed");
    assert!(
        untimed > count,
        "{count} were timed, and {untimed} were not"
    );
}

#[test]
fn a_blpop_is_open_while_it_waits_and_then_has_its_whole_time() {
    let _alone = exclusive();
    let ((_server, address), tracer) = (redis(), watch("").unwrap());
    let mut client = TcpStream::connect(&address).unwrap();
    let ns = time_ns(|| {
        client.write_all(b"BLPOP none 1.2\r\n").unwrap();
        client.read_exact(&mut [0; 5]).unwrap();
    });
    let dumps = tracer.stop();
    assert_matches(&dumps, &address, &[ns]);
    assert!(entries(&dumps, &address).iter().any(|it| it.n("open") == 1));
}
