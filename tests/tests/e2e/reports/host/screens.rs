//! `top` in a terminal.

use tracer_tests::terminal::Tmux;
use tracer_tests::*;

use super::{hostile, saved};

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
