//! Reads metrics as a scraper does, and runs a real Prometheus.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::machine::{free_port, wait_until};

/// The status and the body of the answer to a request such as `GET /metrics`.
pub fn request(address: SocketAddr, line: &str) -> Option<(u16, String)> {
    let mut stream = TcpStream::connect(address).ok()?;
    stream
        .write_all(format!("{line} HTTP/1.0\r\n\r\n").as_bytes())
        .ok()?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
}

pub fn page(address: SocketAddr) -> String {
    let (status, page) = request(address, "GET /metrics").unwrap();
    assert_eq!(status, 200);
    page
}

/// Each sample, by its name and labels as the page has them.
pub fn scrape(address: SocketAddr) -> BTreeMap<String, f64> {
    let mut samples = BTreeMap::new();
    for line in page(address).lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert_eq!(
            samples.insert(series.into(), value.parse().unwrap()),
            None,
            "{series} is there twice"
        );
    }
    samples
}

/// A server on loopback, which is killed when this is dropped.
pub struct Prometheus {
    child: Child,
    address: SocketAddr,
}

impl Prometheus {
    /// `directory` has `prometheus.yml`, and takes the data.
    pub fn start(directory: &Path) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let child = Command::new("prometheus")
            .args([
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                "--log.level=error",
            ])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(directory)
            .stdin(Stdio::null())
            .spawn()
            .unwrap();
        let server = Self { child, address };
        wait_until("Prometheus is ready", || {
            request(address, "GET /-/ready").is_some_and(|answer| answer.0 == 200)
        });
        server
    }

    /// Each result's value at a time, by its `instance`.
    pub fn query(&self, expression: &str, time: &str) -> BTreeMap<String, f64> {
        let encoded: String = expression
            .bytes()
            .map(|byte| format!("%{byte:02x}"))
            .collect();
        let (_, body) = request(
            self.address,
            &format!("GET /api/v1/query?time={time}&query={encoded}"),
        )
        .unwrap();
        let answer: Value = serde_json::from_str(&body).unwrap();
        let results = answer["data"]["result"].as_array().expect(&body);
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let result = |row: &Value| {
            (
                text(&row["metric"]["instance"]),
                text(&row["value"][1]).parse().unwrap(),
            )
        };
        results.iter().map(result).collect()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
