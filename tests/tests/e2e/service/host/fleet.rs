//! The two recipes for a fleet, with three tracers standing in for hosts.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tracer_tests::machine::{binary, wait_until};
use tracer_tests::prometheus::Prometheus;
use tracer_tests::tools::{duckdb, output_of};
use tracer_tests::*;

use super::{files, shipped, stored};

const HOSTS: [&str; 3] = ["db1", "db2", "web1"];

/// A tracer that has a host name of its own, and watches one steady process.
fn host(name: &str, fleet: &Path) -> (Tracer, Workload) {
    let worker = Workload::start("duty 99999");
    let script = format!(
        "hostname {name}; exec $0 run -p {} --interval 100ms --rotate 1s --listen 0 --metrics-by comm --dir {name}",
        worker.pid
    );
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--uts", "sh", "-ec", &script])
        .arg(binary("tracer"));
    (Tracer::start(unshare.current_dir(fleet)), worker)
}

fn sum(dumps: &[Value], figure: &str) -> u64 {
    total(&dump::processes(dumps).collect::<Vec<_>>(), figure)
}

#[test]
fn a_real_prometheus_scrapes_three_hosts_and_its_increase_agrees_with_their_dumps() {
    let _alone = exclusive();
    let fleet = tempfile::tempdir().unwrap();
    let hosts = HOSTS.map(|name| host(name, fleet.path()));
    let addresses = hosts.each_ref().map(|host| host.0.address().to_string());
    let mut config = fs::read_to_string(shipped("prometheus.yml"))
        .unwrap()
        .replace("30s", "100ms");
    for (name, address) in HOSTS.iter().zip(&addresses) {
        config = config.replace(&format!("{name}:9464"), address);
    }
    fs::write(fleet.path().join("prometheus.yml"), config).unwrap();
    fs::copy(shipped("alerts.yml"), fleet.path().join("alerts.yml")).unwrap();
    let prometheus = Prometheus::start(fleet.path());
    wait_until("each host has been scraped for 6 s", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        prometheus.query("sum_over_time(up[1m]) > 60", "").len() == 3
    });
    for (tracer, _worker) in hosts {
        tracer.stop();
    }

    for (name, address) in HOSTS.iter().zip(&addresses) {
        let all = stored(&fleet.path().join(name));
        let dumps = &all[all.len() - 60..][..50];
        let (end, ms) = (
            dumps[49]["time"].as_str().unwrap(),
            total(dumps, "interval_ns") / MS,
        );
        // A scrape has the sum of the dumps up to some cut, however late it came.
        let scraped = prometheus.query(
            "sum by (instance) (tracer_runqueue_latency_seconds_count)",
            end,
        )[address] as u64;
        let mut sums = (1..=all.len()).map(|count| sum(&all[..count], "runqueue_latency.count"));
        assert!(scraped > 0 && sums.any(|sum| sum == scraped), "{scraped}");
        for (metric, figure) in [
            ("run_seconds_total", "run_ns"),
            ("sleep_seconds_total", "sleep_ns"),
        ] {
            let increase = prometheus.query(
                &format!("sum by (instance) (increase(tracer_{metric}[{ms}ms]))"),
                end,
            );
            // Its window's ends fall between scrapes, and each scrape is up to an interval old.
            assert_time_near(
                metric,
                (increase[address] * 1e9) as u64,
                sum(dumps, figure),
                5.0,
            );
        }
    }
}

#[test]
fn duckdb_sums_three_hosts_directories_as_their_dumps_have_it() {
    let _alone = exclusive();
    let fleet = tempfile::tempdir().unwrap();
    for (name, (tracer, _worker)) in HOSTS.map(|name| (name, host(name, fleet.path()))) {
        wait_until("a file has rotated", || {
            files(&fleet.path().join(name)).len() > 1
        });
        tracer.stop();
    }
    output_of(
        Command::new("cp")
            .args(["-r", "db1", "db1-again"])
            .current_dir(&fleet),
    );

    let answer =
        output_of(duckdb(&format!(".read {}", shipped("fleet.sql").display())).current_dir(&fleet));
    let rows: Vec<Value> = serde_json::from_str(&answer).unwrap();
    assert_eq!(rows.len(), 3);
    for row in rows {
        let dumps = stored(&fleet.path().join(row["host"].as_str().unwrap()));
        for state in ["run", "runqueue"] {
            let ns = (row[format!("{state}_s")].as_f64().unwrap() * 1e9).round();
            assert_eq!(ns as u64, sum(&dumps, &format!("{state}_ns")), "{row}");
        }
    }
}
