//! The `.deb` and its service, in the guest that runs Debian under systemd.

mod image;

use std::fs;
use std::process::Command;

use serde_json::Value;
use tracer_tests::machine::{require_guest, wait_until};
use tracer_tests::tools::output_of;

use tracer_tests::*;

/// What a script that succeeds prints, on both streams.
#[track_caller]
fn shell(script: &str) -> String {
    output_of(Command::new("sh").args([
        "-ec",
        &format!("exec 2>&1; {script} || {{ journalctl -u tracer >&2; exit 1; }}"),
    ]))
}

const DROP_INS: &str = "/etc/systemd/system/tracer.service.d";

fn restart() {
    shell(
        "systemctl daemon-reload; systemctl stop tracer; rm /var/lib/tracer/*; systemctl start tracer",
    );
}

/// A command's JSON, from the service's directory.
fn read(line: &str) -> Value {
    let json = tracer::finished(&format!("{line} /var/lib/tracer")).stdout;
    serde_json::from_str(&json).unwrap_or_default()
}

fn one_drop_in_turns_everything_on() {
    fs::write(
        "/etc/default/tracer",
        "TRACER_FLAGS=\"--interval 1s --comm workload\"\n",
    )
    .unwrap();
    shell(&format!(
        "install -Dt {DROP_INS} /usr/share/doc/tracer/packaging/everything.conf"
    ));
    let _busy = Workload::start("trio 999");
    restart();
    wait_until("a function is stored", || {
        read("profile -i").to_string().contains("heavy")
    });
    assert_eq!(read("report")["slow_threshold_ns"], 100 * MS);
    shell(&format!("rm -r {DROP_INS}"));
}

/// The service is not root, and the workload is.
fn slow_needs_its_drop_in() {
    let flags = "TRACER_FLAGS=\"--interval 1s --slow 300ms --comm workload --no-blame\"\n";
    fs::write("/etc/default/tracer", flags).unwrap();
    let report = || read("report");
    restart();
    wait_until("it says what it lacks", || {
        (report()["health"]["unavailable"]["frames"].as_str())
            .is_some_and(|reason| reason.contains("CAP_SYS_PTRACE"))
    });

    shell(&format!(
        "mkdir {DROP_INS}; cp /usr/share/doc/tracer/packaging/slow.conf {DROP_INS}"
    ));
    let (mut convoy, mut cycle) = (Workload::ready("convoy 2 2000"), Workload::ready("cycle 2"));
    restart();
    wait_until("it has stored an interval", || !report().is_null());
    convoy.work();
    cycle.work();
    wait_until("the deadlock is stored", || {
        !report().rows("deadlocks").is_empty()
    });
    let report = report();
    let mut causes = report
        .rows("slow")
        .iter()
        .map(|episode| why::last_step(&episode["paths"][0]));
    assert!(
        causes.any(|step| profile::frames_with(step, "take_time") > 0),
        "{}",
        report["slow"]
    );
    assert!(report["health"]["unavailable"]["frames"].is_null());
    shell(&format!("rm -r {DROP_INS}"));
}

#[test]
#[ignore = "needs a guest"]
fn the_deb_installs_runs_under_systemd_and_purges_cleanly() {
    require_guest();
    let traces =
        || shell("find /etc /usr /var -xdev -iname '*tracer*'; cat /etc/passwd /etc/group");
    let before = traces();
    shell("dpkg -i /opt/tracer.deb");
    assert_eq!(shell("systemd-analyze --man=no verify tracer.service"), "");
    println!(
        "{}",
        shell("systemd-analyze security --threshold=30 tracer.service | tail -1")
    );
    assert!(shell("zcat /usr/share/man/man1/tracer-run.1.gz").contains(r"\-\-listen"));
    let completion = "source /usr/share/bash-completion/completions/tracer; COMP_WORDS=(tracer run --ski) COMP_CWORD=2; _tracer tracer --ski run; echo $COMPREPLY";
    assert_eq!(shell(&format!("bash -c '{completion}'")), "--skip-idle\n");
    let dumps = tracer::parse(&shell("tracer run --count 2 2>/dev/null"));
    assert_eq!(
        rows_of(&dumps, std::process::id())[0]["unit"],
        "script.service"
    );

    fs::write(
        "/etc/default/tracer",
        "TRACER_FLAGS=\"--interval 1s --listen 9464\"\n",
    )
    .unwrap();
    shell("systemctl enable --now tracer");
    let address = "127.0.0.1:9464".parse().unwrap();
    wait_until("the service has stored three intervals", || {
        shell("[ $(systemctl show -P NRestarts tracer) = 0 ] && systemctl is-active tracer");
        prometheus::request(address, "GET /healthz").is_some()
            && prometheus::scrape(address)["tracer_stored_intervals_total"] >= 3.0
    });
    let pid = shell("systemctl show -P MainPID tracer");
    let status = fs::read_to_string(format!("/proc/{}/status", pid.trim())).unwrap();
    // CAP_PERFMON is bit 38, and CAP_BPF is bit 39.
    for line in [
        "CapEff:\t000000c000000000",
        "CapBnd:\t000000c000000000",
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
    ] {
        assert!(status.contains(line), "{status}");
    }
    assert!(!status.contains("Uid:\t0"));
    assert_eq!(shell("find /var/lib/tracer/ -perm /077"), "");

    // An upgrade restarts it, and the report spans both runs.
    shell("dpkg -i /opt/tracer.deb");
    assert_ne!(shell("systemctl show -P MainPID tracer"), pid);
    let report: Value =
        serde_json::from_str(&shell("tracer report /var/lib/tracer 2>/dev/null")).unwrap();
    let own = report
        .rows("processes")
        .iter()
        .find(|row| row["unit"] == "tracer.service");
    assert!(own.unwrap().n("run_ns") > 0 && report.rows("processes")[0]["comm"] == "systemd");

    // Debian's policy denies the service its own counters. The figures that need none are there.
    let reason = report["health"]["unavailable"]["task-clock"].as_str();
    assert!(reason.unwrap().contains("it takes CAP_SYS_ADMIN"));
    assert!(report.n("self.cpu_ns") > 0 && report.n("self.rss_bytes") > 0);

    assert!(report.rows("processes")[0]["waited_for"].is_array());
    slow_needs_its_drop_in();
    one_drop_in_turns_everything_on();

    fs::remove_file("/etc/default/tracer").unwrap();
    shell("dpkg --purge tracer");
    assert_eq!(prometheus::request(address, "GET /healthz"), None);
    assert_eq!(traces(), before);
}
