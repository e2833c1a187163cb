//! Totals, and the forms in which dumps come.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;
use tracer_tests::day::{Day, INTERVAL_NS, figures, totals_query};
use tracer_tests::tools::{duckdb, on_cores, output_of, tracer_on};
use tracer_tests::tracer::{Finished, command};
use tracer_tests::*;

use super::{QUIET, lines, sample, saved};
use crate::reports::report;

fn through(line: &str, text: &str) -> Vec<u8> {
    let input = saved(text);
    let output = Command::new("sh")
        .args(["-c", line])
        .stdin(File::open(&input).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{line}");
    output.stdout
}

#[test]
fn totals_over_hosts_equal_duckdbs() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let path = |name| directory.path().join(name);
    QUIET.write(&path("a.jsonl"), 50..99);
    QUIET.write(&path("b.jsonl"), 0..50);
    Day {
        host: "db2",
        ..QUIET
    }
    .write(&path("c.jsonl"), 20..70);
    fs::copy(sample(), path("d.jsonl")).unwrap();
    for (flag, rows, columns) in [
        ("process", "processes", "host, pid"),
        ("comm", "groups", "host, comm as key"),
        ("cgroup", "groups", "host, cgroup as key"),
    ] {
        let query = totals_query(path("*.jsonl").to_str().unwrap(), columns);
        let truth: Vec<Value> = serde_json::from_str(&output_of(&mut duckdb(&query))).unwrap();
        let report = report(&format!("--by {flag}"), directory.path());
        assert_eq!(report.rows(rows).len(), truth.len());
        // DuckDB quotes its widest numbers.
        let number = |value: &Value| value.to_string().trim_matches('"').parse::<u64>().ok();
        for sum in &truth {
            let row = report
                .rows(rows)
                .iter()
                .find(|row| {
                    ["host", "pid", "key"]
                        .iter()
                        .all(|key| row[key] == sum[key])
                })
                .unwrap();
            assert_eq!(
                figures().map(|figure| row[figure].as_u64()),
                figures().map(|figure| number(&sum[figure])),
                "{row}"
            );
            let latency = ["count", "max_ns"].map(|key| row["runqueue_latency"][key].as_u64());
            assert_eq!(latency, ["waits", "max_ns"].map(|key| number(&sum[key])));
        }
    }
}

#[test]
fn the_sample_opens_whole_however_it_was_saved() {
    let _alone = exclusive();
    let text = fs::read_to_string(sample()).unwrap();
    let clean = report("-L", &sample());
    assert_eq!(clean.n("input.intervals"), text.lines().count() as u64);
    assert_eq!(clean["findings"][0]["kind"], "stuck_thread");
    for line in [
        r"sed 's/$/\r/'",
        r"printf '\357\273\277'; cat",
        "sed G",
        "jq .",
        r"jq -S --tab . | sed 's/$/\r/'",
        "jq -s .",
        "tac",
        "gzip",
        "split -l1 --filter=zstd",
    ] {
        let other = report("-L", saved(through(line, &text)).path());
        for key in ["interval_ns", "time", "cpus", "input"] {
            assert_eq!(other[key], clean[key], "{line}");
        }
        for (rows, figure) in ["processes", "threads"]
            .into_iter()
            .flat_map(|rows| figures().map(|figure| (rows, figure)))
        {
            let column = |report: &Value| {
                report
                    .rows(rows)
                    .iter()
                    .map(|row| row[figure].clone())
                    .collect::<Vec<_>>()
            };
            assert_eq!(column(&other), column(&clean), "{line}");
        }
    }
}

#[test]
fn a_report_of_one_live_dump_has_its_rows_blame_and_groups() {
    let _alone = exclusive();
    for (flags, rows) in [
        ("-L", "processes"),
        ("-L", "threads"),
        ("--by comm", "groups"),
        ("--by cgroup", "groups"),
    ] {
        let run = tracer::finished(&format!(
            "run --blame {flags} --interval 1h -o - -- {} mixed 50",
            workload::path()
        ));
        let report = report(flags, saved(&run.stdout).path());
        assert_eq!(report[rows], run.dumps()[0][rows]);
    }
}

#[test]
fn repeats_count_once_and_gaps_are_stated() {
    let file = saved(lines(&QUIET, 0..5) + &lines(&QUIET, 8..10) + &lines(&QUIET, 3..6));
    let report = report("", file.path());
    assert_eq!(
        [report.n("interval_ns"), report.n("input.duplicates")],
        [8 * INTERVAL_NS, 2]
    );
    assert_eq!(
        report["input"]["gaps"],
        serde_json::json!([{"host": "db1", "from": "2025-12-01T00:01:00.000Z", "to": "2025-12-01T00:01:20.000Z"}])
    );
    assert!(
        tracer_on("report --format table", file.path())
            .stdout
            .contains("1 gap of 20.0 s")
    );
}

#[test]
fn a_torn_end_is_a_warning_and_a_newer_schema_is_an_error() {
    let (whole, last) = (lines(&QUIET, 0..3), lines(&QUIET, 3..4));
    let torn = format!("{whole}{}", &last[..900]);
    let frame = through("zstd", &last);
    let cut = [&through("zstd", &whole), &frame[..frame.len() / 2]].concat();
    for (bytes, words, intervals) in [
        (torn.clone().into_bytes(), "line 4 is torn", 3),
        (cut, "cut short", 3),
        ((torn + &last).into_bytes(), "line 4", 4),
    ] {
        let finished = tracer_on("report", saved(bytes).path());
        assert_eq!(finished.json_lines()[0].n("input.intervals"), intervals);
        assert!(finished.stderr.contains(words), "{}", finished.stderr);
    }
    tracer_on(
        "report",
        saved(whole.replace("\"schema\":1", "\"schema\":2")).path(),
    )
    .assert_refused(1, "schema 2, which is newer");
}

#[test]
fn one_core_and_two_give_the_same_report_and_warnings() {
    let directory = tempfile::tempdir().unwrap();
    let other = Day {
        host: "db2",
        ..QUIET
    };
    let torn = &QUIET.dump(900)[..900];
    // Each file is several times what is read ahead. Repeats come both near their first and far from it.
    let plain = [
        lines(&QUIET, 0..900),
        format!("{torn}\n{torn}"),
        lines(&QUIET, 900..950),
        lines(&other, 0..300),
        lines(&QUIET, 940..1000),
        lines(&other, 299..310),
    ];
    fs::write(directory.path().join("plain"), plain.concat()).unwrap();
    let frames = [990..1900, 1900..1901].map(|seqs| through("zstd", &lines(&QUIET, seqs)));
    let cut = [&frames[0], &frames[1][..frames[1].len() / 2]].concat();
    fs::write(directory.path().join("cut"), cut).unwrap();

    let run = |cores, flags: &str| {
        let mut tracer = on_cores(cores);
        tracer.arg("report").args(flags.split_whitespace());
        Finished::of(tracer.arg(directory.path()))
    };
    for flags in ["", "--timeline", "--since 2025-12-01T01:00:00Z"] {
        let [one, two] = [1, 2].map(|cores| run(cores, flags));
        assert_eq!(one.json_lines(), two.json_lines());
        assert_eq!(one.stderr, two.stderr);
    }
    let report = run(2, "").json_lines().remove(0);
    let counts = ["intervals", "duplicates", "damaged"].map(|count| report["input"].n(count));
    assert_eq!(counts, [1900 + 310, 10 + 1 + 10, 3]);
}

#[test]
fn a_window_is_the_same_in_a_searched_file_and_in_a_pipe() {
    let _alone = exclusive();
    let file = saved(lines(&QUIET, 0..1000));
    let run = |script: &str| {
        let tracer = command("").get_program().to_owned();
        Finished::of(
            Command::new("sh")
                .env("TZ", "UTC")
                .args(["-c", script])
                .arg(tracer)
                .arg(file.path()),
        )
    };
    let searched = run(r#""$0" report --since 2:00 --until '1 Dec 2025 02:05' "$1""#).json_lines();
    let piped = run(r#"cat "$1" | "$0" report --since 2am --until 02:05 -"#).json_lines();
    assert_eq!(searched, piped);
    assert_eq!(
        searched[0]["processes"],
        report("", saved(lines(&QUIET, 720..750)).path())["processes"]
    );
    run(r#""$0" report --since '10m ago' "$1""#)
        .assert_refused(1, "no interval ends in that window");
}

#[test]
fn a_report_never_replaces_its_input_and_is_not_taken_for_a_dump_beside_it() {
    let directory = tempfile::tempdir().unwrap();
    let [dumps, output] = ["dumps", "report.json"].map(|name| directory.path().join(name));
    QUIET.write(&dumps, 0..3);
    tracer_on(&format!("report -o {}", dumps.display()), &dumps)
        .assert_refused(2, "names the input");
    assert_eq!(
        tracer_on(&format!("report -o {}", output.display()), &dumps).code,
        Some(0)
    );
    assert_eq!(report("", directory.path()), report("", &dumps));
}

/// A file that `run --dir --skip-idle` once wrote, which must open for ever.
#[test]
fn the_stored_sample_opens_whole() {
    let directory = super::sample().with_file_name("stored-1");
    let text = output_of(Command::new("zstdcat").arg("-r").arg(&directory));
    let (dumps, report) = (tracer::parse(&text), report("", &directory));
    assert_eq!(
        [report.n("input.intervals"), report.n("input.damaged")],
        [3, 0]
    );
    for figure in figures() {
        let stored = total(&dump::processes(&dumps).collect::<Vec<_>>(), figure);
        assert_eq!(total(report.rows("processes"), figure), stored, "{figure}");
    }
}

/// The same of `run --dir --blame --slow 100ms`, on a program with a slow request and a deadlock.
#[test]
fn the_stored_sample_with_slow_episodes_opens_whole() {
    /// Later versions may add fields.
    fn holds(new: &Value, old: &Value) -> bool {
        match (new, old) {
            (_, Value::Object(old)) => old.iter().all(|(key, old)| holds(&new[key], old)),
            (Value::Array(new), Value::Array(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
            }
            _ => new == old,
        }
    }
    let directory = super::sample().with_file_name("stored-slow");
    let text = output_of(Command::new("zstdcat").arg("-r").arg(&directory));
    for (line, dump) in text.lines().zip(tracer::parse(&text)) {
        let alone = report("", saved(line).path());
        for key in ["processes", "slow", "slow_counts", "deadlocks"] {
            let (read, stored) = (alone.rows(key), dump.rows(key));
            assert_eq!(read.len(), stored.len(), "{key}");
            for old in stored {
                assert!(read.iter().any(|new| holds(new, old)), "{old}");
            }
        }
    }
    let report = report("", &directory);
    assert_eq!(
        [report.n("input.intervals"), report.n("input.damaged")],
        [4, 0]
    );
    for kind in ["deadlock", "slow_episode"] {
        assert!(report.rows("findings").iter().any(|it| it["kind"] == kind));
    }
    let page = tracer_on("report --format html", &directory).stdout;
    assert!(page.contains("asleep on a timer in restock"));
}

/// The same of `run --dir --profile`, whose file is packed, on a program that works and one that crashes.
#[test]
fn the_stored_sample_with_stacks_and_exits_opens_whole() {
    let directory = super::sample().with_file_name("stored-profile");
    let dumps = tracer::parse(&output_of(
        Command::new("zstdcat").arg("-r").arg(&directory),
    ));
    let stored = Vec::from_iter(dumps.iter().flat_map(|dump| dump.rows("profile")));
    let profile = tracer_on("profile -i", &directory).json_lines().remove(0);
    for figure in ["ns", "samples"] {
        assert_eq!(
            total(profile.rows("stacks"), figure),
            total(&stored, figure)
        );
    }
    assert!(
        profile
            .rows("stacks")
            .iter()
            .any(|it| it.rows("frames").contains(&"validate".into()))
    );
    let report = report("", &directory);
    assert_eq!(report.n("input.intervals"), dumps.len() as u64);
    let crash = report
        .rows("findings")
        .iter()
        .find(|it| it["kind"] == "exit");
    assert_eq!(crash.unwrap()["exit_signal"], 11);
    let most = |rows: &mut dyn Iterator<Item = &Value>| {
        rows.filter_map(|it| it["rss_bytes"].as_u64()).max()
    };
    assert_eq!(
        most(&mut report.rows("processes").iter()),
        most(&mut dump::processes(&dumps))
    );
}

#[test]
fn a_flood_of_empty_rows_is_refused_in_little_memory() {
    let dump = QUIET.dump(0);
    let (head, _) = dump.split_once(r#""processes":["#).unwrap();
    let flood = format!(r#"{head}"processes":[{}{{}}]}}"#, "{},".repeat(10_000_000));
    let file = saved(through("zstd", &flood));
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -v 2000000; exec "$0" report "$1""#]);
    Finished::of(limited.arg(machine::binary("tracer")).arg(file.path()))
        .assert_refused(1, "over the limit of 650000 rows");
}

#[test]
fn a_row_whose_states_do_not_add_up_is_warned_of() {
    let changed = lines(&QUIET, 0..2).replacen(r#""blocked_ns":0"#, r#""blocked_ns":5"#, 1);
    let report = tracer_on("report", saved(changed).path());
    assert!(
        report.stderr.contains("In 1 row the states don't add up"),
        "{report:?}"
    );
}

#[test]
fn a_suspend_is_a_gap() {
    // The run goes on with its next interval, an hour later.
    let resumed = QUIET.dump(362).replace(r#""seq":362"#, r#""seq":2"#);
    let gaps = report("", saved(lines(&QUIET, 0..2) + &resumed).path())["input"]["gaps"].clone();
    let times = [&gaps[0]["from"], &gaps[0]["to"]];
    assert_eq!(
        times,
        ["2025-12-01T00:00:20.000Z", "2025-12-01T01:00:20.000Z"]
    );
}

#[test]
fn a_path_of_30_000_steps_is_cut_short_in_every_format() {
    let steps = (0..30_000).map(|pid| {
        format!(r#"{{"pid":{pid},"comm":"link-{pid}","state":"sleep","ns":1000000000}}"#)
    });
    let slow = format!(
        r#""slow":[{{"pid":100,"comm":"link-0","ns":1000000000,"paths":[{{"ns":1000000000,"steps":[{}]}}]}}],"cpus""#,
        Vec::from_iter(steps).join(",")
    );
    let file = saved(QUIET.dump(0).replacen(r#""cpus""#, &slow, 1));
    for format in ["html", "table"] {
        let run = tracer_on(&format!("report --format {format}"), file.path());
        let words = "the chain is too long to follow";
        assert!(one_line(&run.stdout).contains(words), "{}", run.stderr);
    }
    let report = report("", file.path());
    let steps = report["slow"][0]["paths"][0].rows("steps");
    assert_eq!(steps.len(), 64);
    assert_eq!(steps[63]["end"], "too_deep");
    assert_eq!(report.rows("processes").len(), 12);
}
