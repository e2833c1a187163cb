//! Time that was asked for, and that no dump covers.

use serde_json::json;
use tracer_tests::day::Day;
use tracer_tests::terminal::Tmux;
use tracer_tests::tools::tracer_on;
use tracer_tests::*;

use super::{QUIET, lines, saved};
use crate::reports::report;

fn at(time: &str) -> String {
    format!("2025-12-01T{time}.000Z")
}

fn window(since: &str, until: &str) -> String {
    format!("--since {} --until {}", at(since), at(until))
}

#[test]
fn no_all_clear_covers_time_that_has_no_dumps() {
    // From 01:00:00 to 01:01:00, and from 01:02:00 to 01:03:00.
    let file = saved(lines(&QUIET, 360..366) + &lines(&QUIET, 372..378));
    for (since, until, gap) in [
        ("01:00:00", "01:01:00", None),
        ("01:00:05", "01:00:45", None),
        ("00:10:00", "01:01:00", Some(["00:10:00", "01:00:00"])),
        ("01:00:00", "01:03:00", Some(["01:01:00", "01:02:00"])),
        ("01:00:00", "01:01:50", Some(["01:01:00", "01:01:50"])),
        ("01:01:10", "01:03:00", Some(["01:01:10", "01:02:00"])),
        ("01:02:00", "01:03:05", Some(["01:03:00", "01:03:05"])),
    ] {
        let flags = window(since, until);
        let input = &report(&flags, file.path())["input"];
        let gaps = gap.map(|[from, to]| json!({"host": "db1", "from": at(from), "to": at(to)}));
        assert_eq!(input.rows("gaps"), gaps.as_slice(), "{flags}");
        assert_eq!(input["complete"], gap.is_none());
        for format in ["table", "html"] {
            let text = tracer_on(&format!("report {flags} --format {format}"), file.path());
            let says = |words| one_line(&text.stdout).contains(words);
            assert_eq!(says("No findings"), gap.is_none(), "{flags} {format}");
            for words in ["Some of the time has no dumps", "that were read run from"] {
                assert_eq!(says(words), gap.is_some(), "{flags} {format}");
            }
        }
    }
}

#[test]
fn a_collector_that_has_stopped_and_a_host_that_is_absent_are_named() {
    let other = Day {
        host: "db2",
        ..QUIET
    };
    let file = saved(lines(&other, 0..6) + &lines(&QUIET, 360..366));
    let since = format!("--since {}", at("01:00:00"));
    let text = one_line(&tracer_on(&format!("report {since} --format table"), file.path()).stdout);
    assert!(text.starts_with("Some of the time has no dumps"), "{text}");
    for words in ["There are no dumps after 20", "no dumps at all of db2."] {
        assert!(text.contains(words), "{text}");
    }
    let input = &report(&since, file.path())["input"];
    assert_eq!(
        [&input["spans"], &input["absent_hosts"]],
        [
            &json!([{"host": "db1", "from": at("01:00:00"), "to": at("01:01:00")}]),
            &json!(["db2"])
        ]
    );
}

#[test]
fn a_collector_that_is_running_lacks_nothing() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    let mut tracer = Tracer::run(&format!("-v --top 1 --dir {}", path.display()));
    tracer.await_message("interval 1 is in");
    assert_eq!(report("--since=-1500ms", path)["input"]["complete"], true);
    assert_eq!(report("--since=-1h", path)["input"]["complete"], false);
}

#[test]
fn diff_and_top_say_what_they_lack() {
    let file = saved(lines(&QUIET, 360..366) + &lines(&QUIET, 372..378));
    let flags = format!(
        "diff --at {} {}",
        at("01:00:30"),
        window("00:00:30", "01:01:00")
    );
    let table = tracer_on(&format!("{flags} --format table"), file.path()).stdout;
    assert!(
        table.contains("before: 1 gap of 3570 s") && !table.contains("after:"),
        "{table}"
    );
    let diff = &tracer_on(&flags, file.path()).json_lines()[0];
    assert_eq!(
        ["before_input", "after_input"].map(|side| &diff[side]["complete"]),
        [false, true]
    );

    let tmux = Tmux::top(&format!("--since 01:01:30 {}", file.path().display()));
    let screen = one_line(&tmux.after("", "No interval has that time"));
    for words in ["01:00:10 to 01:03:00", "no dumps for 60.0 s before this"] {
        assert!(screen.contains(words), "{screen}");
    }
}
