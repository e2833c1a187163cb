//! The page in a browser, and `top` in a terminal.

use std::process::Command;

use tracer_tests::terminal::Tmux;
use tracer_tests::tools::{output_of, tracer_on};
use tracer_tests::*;

use super::{hostile, saved};

/// Clicks two headings, and leaves what it saw in place of the page.
const DRIVER: &str = r#"<script>
const sorted = (column) => {
  document.querySelectorAll('#totals th button')[column].click();
  return [...document.querySelectorAll('#totals tbody tr')].map((row) => row.cells[column]);
};
const seen = {
  waits: sorted(3).map((cell) => Number(cell.dataset.value)),
  names: sorted(1).map((cell) => cell.textContent),
  tiles: ['.states', '.latency'].map((chart) => document.querySelectorAll(chart + ' svg rect').length),
  finding: document.querySelector('#findings li').textContent,
  intruders: document.images.length + document.scripts.length - 2,
};
addEventListener('load', () => document.body.textContent = '@@' + JSON.stringify({...seen, title: document.title}).replace(/[<>&]/g, (c) => '\\u00' + c.charCodeAt(0).toString(16)) + '@@');
</script>"#;

#[test]
fn the_page_draws_sorts_and_keeps_hostile_names_as_text() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("report.html");
    assert_eq!(
        tracer_on(
            &format!("report -o {}", page.display()),
            saved(hostile()).path()
        )
        .code,
        Some(0)
    );
    std::fs::write(&page, std::fs::read_to_string(&page).unwrap() + DRIVER).unwrap();

    let mut chromium = Command::new("chromium");
    chromium.args("--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync --dump-dom".split(' '));
    chromium.args(
        rustix::process::geteuid()
            .is_root()
            .then_some("--no-sandbox"),
    );
    let dom = output_of(
        chromium
            .arg(format!(
                "--user-data-dir={}",
                directory.path().join("profile").display()
            ))
            .arg(&page),
    );
    let seen: serde_json::Value = serde_json::from_str(dom.split("@@").nth(1).unwrap()).unwrap();

    assert_eq!(seen["title"], "tracer report: db1");
    assert_eq!(seen["intruders"], 0);
    assert!(
        seen.rows("names")
            .contains(&"</script><script>document.title='hit'</script>".into()),
        "{seen}"
    );
    let waits: Vec<_> = seen
        .rows("waits")
        .iter()
        .map(|ns| ns.as_u64().unwrap())
        .collect();
    assert!(waits.is_sorted_by(|a, b| a >= b) && waits[0] > 0, "{seen}");
    assert!(
        seen.rows("tiles")
            .iter()
            .all(|count| count.as_u64() >= Some(20)),
        "{seen}"
    );
    assert!(seen["finding"].as_str().unwrap().contains("burst"));
}

#[test]
fn a_replay_steps_jumps_filters_groups_and_survives_a_resize() {
    let dumps = saved(hostile());
    let tmux = Tmux::top(&format!("-i {}", dumps.path().display()));
    tmux.after("", "paused 1/20");
    tmux.after("Right Right Left", "paused 2/20");
    tmux.after("t 00:01:50 Enter", "paused 11/20");
    tmux.after("", "███████");
    tmux.after("", r"\u{1b}]");
    assert_ne!(tmux.run(&["display", "-p", "#T"]).trim(), "hit");
    tmux.after("t 2025-11-30 Enter", "No interval has that time");
    tmux.after("t soon Enter", "give a time");
    assert!(
        !tmux
            .after("/ ICE-7 Enter", "Filter: ICE-7 ·")
            .contains("service-8")
    );
    tmux.after("g g s", "by cgroup · sort run");
    tmux.after("?", "jump to a time");
    tmux.run(&["resize-window", "-x", "9", "-y", "3"]);
    tmux.after("x End", "paused");
    tmux.run(&["resize-window", "-x", "120", "-y", "30"]);
    tmux.after("", "paused 20/20");
    assert!(tmux.after("q", "restored").contains("status 0"));
}

#[test]
fn a_live_screen_opens_a_process_to_its_threads_and_blame() {
    let _alone = exclusive();
    let worker = Workload::start("--sleepers 1 duty 9999");
    let tmux = Tmux::top(&format!("-p {} --interval 200ms", worker.pid));
    tmux.after("", "workload");
    tmux.after("Enter", "woken by timers");
    tmux.after("Space", "paused");
    assert_eq!(tmux.after("", "THREAD").matches("workload").count(), 3);
    assert!(tmux.after("C-c", "restored").contains("status 0"));
}
