//! wrk, nginx, gunicorn and PostgreSQL, over loopback.

use std::net::TcpStream;

use tracer_tests::background::Background;
use tracer_tests::postgres::Postgres;
use tracer_tests::tools::output_of;
use tracer_tests::why::free_port;

use super::*;

struct Tiers {
    nginx: Background,
    gunicorn: Background,
    postgres: Postgres,
    /// nginx's, gunicorn's and PostgreSQL's.
    ports: [u16; 3],
    scene: Scene,
}

impl Tiers {
    fn start() -> Self {
        let ports @ [front, back, database] = [(); 3].map(|()| free_port());
        let scene = scene(&format!(
            "sed -i 's/FRONT/{front}/; s/BACK/{back}/' nginx.conf"
        ));
        let postgres = Postgres::on_port(database);
        let tiers = Self {
            nginx: run(&scene, database, "nginx -p . -e error.log -c nginx.conf"),
            gunicorn: run(
                &scene,
                database,
                &format!("gunicorn -w 2 -b 127.0.0.1:{back} app:app"),
            ),
            postgres,
            ports,
            scene,
        };
        wait_until("a request is answered", || tiers.answers());
        tiers
    }

    fn answers(&self) -> bool {
        let mut reply = String::new();
        let ask = |mut stream: TcpStream| {
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
            stream.read_to_string(&mut reply)
        };
        TcpStream::connect(("127.0.0.1", self.ports[0]))
            .and_then(ask)
            .is_ok()
            && reply.ends_with("ok")
    }

    fn run(&self, line: &str) -> Background {
        run(&self.scene, self.ports[2], line)
    }

    fn load(&self, connections: u32, path: &str) -> Background {
        self.run(&format!(
            "wrk -t 1 -c {connections} -d 600 http://127.0.0.1:{}/{path}",
            self.ports[0]
        ))
    }

    fn why(&self, seconds: u32) -> Value {
        answer_of(&finished(&format!(
            "why -d {seconds} -p {}",
            self.nginx.pid()
        )))
    }
}

fn run(scene: &Scene, port: u16, line: &str) -> Background {
    let mut shell = scene.shell(&format!("exec {line}"));
    Background::start(shell.env(
        "DATABASE",
        format!("host=127.0.0.1 port={port} user=nobody dbname=postgres"),
    ))
}

/// Incident 9.
#[test]
fn a_row_lock_three_tiers_down_leads_to_the_batch_jobs_line() {
    let (_alone, tiers) = (exclusive(), Tiers::start());
    let (batch, _load) = (tiers.run("/usr/bin/python3 batch.py"), tiers.load(4, ""));
    let answer = tiers.why(4);
    let path = &answer["paths"][0];
    let comms = json!(["nginx", "gunicorn", "postgres", "postgres", "python3"]);
    assert_eq!(column(path, "/comm"), comms);
    let [_, back, database] = tiers.ports.map(|port| format!("127.0.0.1:{port}"));
    assert_eq!(
        column(path, "/on/name"),
        json!([back, database, "poll", database, "sleep"])
    );
    assert_eq!(last_step(path)["pid"], batch.pid());
    assert_in(&answer, &path["steps"][1], "charge (app.py:");
    assert_in(&answer, &path["steps"][2], "LockAcquire");
    assert_in(&answer, last_step(path), "<module> (batch.py:11)");
    assert_timing(first_share(&answer) >= 0.8, first_share(&answer));

    let text = table(&format!("-d 2s -p {}", tiers.nginx.pid()));
    let cause = format!(
        "waiting for python3 ({}), which was asleep on a timer in <module> (batch.py:11).",
        batch.pid()
    );
    assert!(
        text.contains(&cause) && !text.contains("No alarm"),
        "{text}"
    );
}

/// Incident 10.
#[test]
fn a_hog_beside_the_database_is_named_from_nginx() {
    let (_alone, tiers, [own_cpu, cpu]) = (exclusive(), Tiers::start(), two_cpus());
    let _load = tiers.load(1, "search");
    let hog = Workload::start(&format!("--cpu {cpu} --nice=-12 --name 686f67 spin"));
    let starve = format!(
        "for pid in $(pgrep -g {}) {}; do taskset -pc {own_cpu} $pid; done
         for pid in $(pgrep -P {2}) {2}; do taskset -pc {cpu} $pid; done",
        tiers.gunicorn.pid(),
        tiers.nginx.pid(),
        tiers.postgres.pid()
    );
    output_of(&mut tiers.scene.shell(&starve));
    let answer = tiers.why(2);
    let (path, finding) = (&answer["paths"][0], &answer["findings"][0]);
    assert_eq!(
        column(path, "/comm"),
        json!(["nginx", "gunicorn", "postgres"])
    );
    assert_eq!(last_step(path)["culprits"][0]["pid"], hog.pid);
    let held_ns = last_step(path)["culprits"][0].n("ns");
    assert_timing(
        held_ns >= answer.n("episode_ns") / 10 * 8,
        first_share(&answer),
    );
    assert_eq!(finding["kind"], "cpu_contention");
    let behind = format!("which was waiting for a CPU, behind hog ({}).", hog.pid);
    assert!(
        summaries(&answer)[0]
            .replace("were", "was")
            .ends_with(&behind)
    );
}

#[test]
fn healthy_tiers_get_no_alarm() {
    let (_alone, tiers) = (exclusive(), Tiers::start());
    assert_eq!(tiers.why(1)["episode_ns"], 0);
    let parent = finished(&format!("why -d 300ms -p {}", tiers.gunicorn.pid())).stderr;
    assert!(
        parent.contains(&format!("use --tree {}", tiers.gunicorn.pid())),
        "{parent}"
    );
    let _load = tiers.load(2, "");
    let answer = tiers.why(2);
    assert!(answer["episodes"].n("count") > 100);
    assert_timing(answer["findings"] == json!([]), &answer["findings"]);
}
