//! nginx, gunicorn and PostgreSQL, over loopback.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::background::Background;
use crate::machine::{free_port, wait_until};
use crate::postgres::Postgres;
use crate::scene::Scene;

pub struct Tiers {
    pub nginx: Background,
    pub gunicorn: Background,
    pub postgres: Postgres,
    /// nginx's, gunicorn's and PostgreSQL's.
    pub ports: [u16; 3],
    pub scene: Scene,
}

impl Tiers {
    pub fn start() -> Self {
        let ports @ [front, back, database] = [(); 3].map(|()| free_port());
        let scene = Scene::of(
            "why/host/programs",
            &format!("sed -i 's/FRONT/{front}/; s/BACK/{back}/' nginx.conf"),
        );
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

    pub fn run(&self, line: &str) -> Background {
        run(&self.scene, self.ports[2], line)
    }

    pub fn load(&self, connections: u32, path: &str) -> Background {
        self.run(&format!(
            "wrk -t 1 -c {connections} -d 3600 http://127.0.0.1:{}/{path}",
            self.ports[0]
        ))
    }
}

fn run(scene: &Scene, port: u16, line: &str) -> Background {
    let mut shell = scene.shell(&format!("exec {line}"));
    Background::start(shell.env(
        "DATABASE",
        format!("host=127.0.0.1 port={port} user=nobody dbname=postgres"),
    ))
}
