//! wrk, nginx, gunicorn and PostgreSQL, over loopback.

use tracer_tests::tiers::Tiers;
use tracer_tests::tools::output_of;

use super::*;

fn why(tiers: &Tiers, seconds: u32) -> Value {
    answer_of(&finished(&format!(
        "why -d {seconds} -p {}",
        tiers.nginx.pid()
    )))
}

#[test]
fn a_row_lock_three_tiers_down_leads_to_the_batch_jobs_line() {
    let (_alone, tiers) = (exclusive(), Tiers::start());
    let (batch, _load) = (tiers.run("/usr/bin/python3 batch.py"), tiers.load(4, ""));
    let answer = why(&tiers, 4);
    let path = &unqueued(&answer["paths"][0]);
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
    let paths = answer.rows("paths").iter();
    let asleep = Vec::from_iter(paths.filter(|it| last_step(it)["pid"] == batch.pid()));
    assert_time_over(
        "the batch job",
        total(&asleep, "ns"),
        answer.n("episode_ns") / 10 * 8,
    );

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
    let answer = why(&tiers, 2);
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
    assert_eq!(why(&tiers, 1)["episode_ns"], 0);
    let parent = finished(&format!("why -d 300ms -p {}", tiers.gunicorn.pid())).stderr;
    assert!(
        parent.contains(&format!("use --tree {}", tiers.gunicorn.pid())),
        "{parent}"
    );
    let _load = tiers.load(2, "");
    let answer = why(&tiers, 2);
    assert!(answer["episodes"].n("count") > 100);
    let (findings, longest_ns) = (&answer["findings"], answer["episodes"].n("max_ns"));
    assert_unless_delayed(*findings == json!([]), longest_ns, 10 * MS, findings);
}
