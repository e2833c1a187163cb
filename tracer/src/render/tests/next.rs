use super::contention::noisy_neighbour;
use super::scene::{Scene, invocation, row};
use super::stalls::{io_stall, stuck};
use super::storms::storm;
use crate::render::findings::Invocation;

fn next(scene: &Scene, invocation: &Invocation) -> String {
    scene.verdict(invocation, |verdict| verdict.incidents[0][0].next.clone())
}

#[test]
fn the_next_command_reads_the_findings_time_and_some_calm_from_the_recording() {
    assert_eq!(
        next(&noisy_neighbour(), &invocation()),
        "tracer report a.jsonl --since 2027-01-15T08:00:01.002Z --until 2027-01-15T08:00:09.000Z -p 10 --timeline"
    );
    assert!(next(&storm(), &invocation()).ends_with("Z --tree 20 --by comm"));
}

#[test]
fn it_is_never_the_view_that_was_just_given() {
    let timeline = Invocation {
        is_timeline: true,
        ..invocation()
    };
    assert!(next(&noisy_neighbour(), &timeline).ends_with("Z --sort run"));
    let perf = Invocation {
        is_perf: true,
        ..invocation()
    };
    assert_eq!(
        next(&noisy_neighbour(), &perf),
        "tracer report a.jsonl -p 10 -L"
    );
}

#[test]
fn a_live_command_is_offered_only_for_what_had_not_ended() {
    let scenes = [noisy_neighbour().without_blame(), io_stall(), stuck()];
    assert_eq!(
        scenes
            .each_ref()
            .map(|scene| scene.findings().remove(0).next_live.unwrap()),
        [
            "sudo tracer run --blame -p 10 -d 10",
            "sudo tracer why -p 10",
            "sudo tail -n 50 /proc/10/task/*/stack"
        ]
    );
    assert!(
        scenes[1]
            .text()
            .ends_with("\n   If it is still going on: sudo tracer why -p 10")
    );
    assert!(
        scenes[1].findings()[0]
            .when
            .ends_with(", where this report ends.")
    );
    for scene in scenes {
        assert_eq!(
            scene.then(2, &[row(10, "api")]).findings()[0].next_live,
            None
        );
    }
}

#[test]
fn a_finding_says_where_and_how_long_if_it_has_no_clock() {
    let mut scene =
        io_stall().each(|interval| (interval.end, interval.origin.host) = (None, "db1".into()));
    scene.intervals[0].origin.host = "db2".into();
    assert_eq!(scene.findings()[0].when, "Within 1.00 s on db1.");
}
