//! Each row's memory and its end, against `/proc` and `wait`.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use serde_json::{Value, json};
use tracer_tests::machine::MemoryLimit;
use tracer_tests::oracle::keyed_number;
use tracer_tests::*;

use crate::reports::findings;

const MIB: u64 = 1 << 20;

/// Runs a script to its end, and returns its pid with how `wait` says that it ended.
fn ended(script: &str) -> (u32, Value) {
    let mut child = Command::new("sh").args(["-c", script]).spawn().unwrap();
    let status = child.wait().unwrap();
    (child.id(), json!([status.code(), status.signal()]))
}

fn own_tree() -> Tracer {
    Tracer::run(&format!("--interval 200ms --tree {}", std::process::id()))
}

#[test]
fn a_row_ends_as_wait_says_and_only_the_crash_is_a_finding() {
    let (_alone, tracer) = (exclusive(), own_tree());
    let all = [
        "exit 0",
        "exit 3",
        "kill -TERM $$",
        "kill -KILL $$",
        "ulimit -c 0; kill -SEGV $$",
    ]
    .map(ended);
    let threaded = Workload::ready("--sleepers 3 rest");
    let killed = (threaded.pid, json!([null, 9]));
    drop(threaded);
    let dumps = tracer.stop();
    for (pid, status) in all.iter().chain([&killed]) {
        let row = *rows_of(&dumps, *pid).last().unwrap();
        assert_eq!(json!([row["exit_code"], row["exit_signal"]]), *status);
        assert_eq!(row["oom_killed"], false);
    }
    let living = rows_of(&dumps, std::process::id());
    assert!(living.iter().all(|row| row.get("oom_killed").is_none()));
    let mut exits = findings(&dumps);
    exits.retain(|it| it["kind"] == "exit");
    assert_eq!(exits.len(), 1, "{exits:?}");
    assert_eq!(
        exits[0]["summary"],
        format!("sh ({}) crashed with SIGSEGV.", all[4].0)
    );
}

#[test]
fn resident_memory_is_that_of_proc_and_an_exited_row_has_its_peak() {
    let _alone = exclusive();
    let mut occupant = Workload::ready("--sleepers 2 occupy 64");
    occupant.work();
    let (pid, mut tracer) = (occupant.pid, own_tree());
    tracer.skip_dumps(2);
    let truth = keyed_number(format!("/proc/{pid}/status"), "VmRSS:") * 1024;
    drop(occupant);
    let dumps = tracer.stop();
    let rows = rows_of(&dumps, pid);
    assert!(truth > 64 * MIB && rows[rows.len() - 1]["exited"] == true);
    for row in rows {
        // Each CPU keeps back a few dozen pages of each count.
        assert!(
            row.n("rss_bytes").abs_diff(truth) < 2 * MIB,
            "{truth}: {row}"
        );
    }
}

#[test]
fn an_oom_kill_is_a_finding_with_its_memory() {
    let _alone = exclusive();
    let Some(limit) = MemoryLimit::create(32) else {
        return;
    };
    let tracer = own_tree();
    let (pid, status) = ended(&format!(
        "{}; exec {} occupy 8192",
        limit.entry(),
        workload::path()
    ));
    let dumps = tracer.stop();
    let row = *rows_of(&dumps, pid).last().unwrap();
    assert_eq!(
        (status, &row["oom_killed"]),
        (json!([null, 9]), &json!(true))
    );
    let finding = &findings(&dumps)[0];
    assert_eq!(
        finding["summary"],
        format!("workload ({pid}) was killed by the OOM killer.")
    );
    assert!(
        (16 * MIB..48 * MIB).contains(&finding.n("rss_bytes")),
        "{finding}"
    );
    assert!(finding["next"].as_str().unwrap().ends_with("--sort rss"));
}
