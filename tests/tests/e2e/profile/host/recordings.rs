//! What `perf record` writes.

use tracer_tests::tools::perf;

use super::*;

const BUILD: &str =
    "cc -O2 -fno-omit-frame-pointer trio.c -o framed; cc -O2 trio.c -o trio; cc -O2 sleeper.c -o p";

fn record(scene: &Scene, flags: &str, job: &str) {
    let mut perf = perf(&format!("record -o perf.data {flags} -- {job}"));
    output_of(perf.current_dir(scene.path("")).env("HOME", scene.path("")));
}

/// How many samples of an event perf reads.
fn perfs_samples(scene: &Scene, event: &str) -> u64 {
    let lines = output_of(perf("script -F event -G -i").arg(scene.path("perf.data")));
    lines.lines().filter(|line| line.contains(event)).count() as u64
}

#[test]
fn every_sample_that_perf_reads_is_under_its_function() {
    let _alone = exclusive();
    let scene = Scene::new(BUILD);
    for (flags, program, caller) in [
        ("", "trio", ""),
        ("-g", "framed", "main;"),
        ("--call-graph dwarf", "trio", "_start;"),
        ("--threads -g", "framed", "main;"),
        ("--threads -z --call-graph dwarf", "trio", "_start;"),
    ] {
        scene.run("rm -rf perf.data*");
        record(
            &scene,
            &format!("-e cpu-clock -F 500 {flags}"),
            &format!("./{program} 1"),
        );
        let run = scene.tracer("profile -i perf.data");
        let profile = profile_of(&run);
        let samples = perfs_samples(&scene, "cpu-clock");
        assert_eq!(
            (
                total(profile.rows("stacks"), "samples"),
                total(profile.rows("stacks"), "ns")
            ),
            (samples, samples * 2 * MS),
            "{flags}"
        );
        assert_time_near(flags, ns_under(&profile, "run", "heavy"), 300 * MS, 5.0);
        assert!(
            frames(under(&profile, "run", "heavy")[0])
                .join(";")
                .contains(caller),
            "{profile}"
        );
        assert!(
            run.stderr.contains("can't tell how long threads waited")
                && !run.stderr.contains("order"),
            "{}",
            run.stderr
        );
    }
    scene.run("mv perf.data/data alone");
    scene
        .tracer("profile -i alone")
        .assert_refused(1, "name their directory");
}

#[test]
fn with_switch_events_a_recording_has_all_three_shares() {
    let _alone = exclusive();
    let scene = Scene::new(BUILD);
    record(
        &scene,
        "--call-graph dwarf --switch-events -F 99 -e cpu-clock -e cs/period=1/ -e faults",
        "./trio 5",
    );
    // perf has kept a copy.
    scene.run("rm trio");
    let run = scene.tracer("profile -i perf.data");
    languages::assert_trio(&profile_of(&run), ["main;heavy", "main;light", "main;nap;"]);
    let left_out = format!("{} samples of faults", perfs_samples(&scene, "faults"));
    assert!(run.stderr.contains(&left_out), "{}", run.stderr);
}

#[test]
fn one_programs_sleeps_are_under_their_stack_or_a_message_says_why_not() {
    let _alone = exclusive();
    let scene = Scene::new(BUILD);
    let offcpu = |flags: &str| {
        record(&scene, flags, "./p naps");
        scene.tracer("offcpu -i perf.data")
    };
    let both = "-e sched:sched_switch,sched:sched_waking";
    for flags in [
        "--switch-events -e sched:sched_switch",
        &format!("--switch-events {both}"),
        &format!("-a {both}"),
    ] {
        let profile = profile_of(&offcpu(&format!("--call-graph dwarf {flags}")));
        let naps = under(&profile, "sleep", "main;outer;inner;nap;");
        assert_eq!(total(&naps, "count"), 25, "{flags}");
        assert_time_near(flags, total(&naps, "ns"), 500 * MS, 3.0);
    }

    let stackless = offcpu("-g --switch-events -e cpu-clock");
    assert_time_near(
        "with no stack",
        ns_under(&profile_of(&stackless), "sleep", "[no stack: not recorded]"),
        500 * MS,
        3.0,
    );
    assert!(
        stackless
            .stderr
            .contains("waits have no stacks: add `-e cs/period=1/`"),
        "{}",
        stackless.stderr
    );

    let partial = offcpu(&format!("--call-graph dwarf {both}"));
    let profile = profile_of(&partial);
    assert_eq!(
        total(&under(&profile, "sleep", ";nap;"), "count") + profile.n("health.lost.transitions"),
        25,
        "{profile}"
    );
    assert!(
        partial.stderr.contains("record with -a or --switch-events"),
        "{}",
        partial.stderr
    );

    offcpu("-g -e sched:sched_switch").assert_refused(1, "no --switch-events");
}

#[test]
fn a_program_that_was_built_again_gives_no_names() {
    let _alone = exclusive();
    let scene = Scene::new(
        "cc -O2 -Wl,--build-id=none trio.c -o trio; cc -O2 -Wl,--build-id=none -Dheavy=other trio.c -o next",
    );
    record(&scene, "-e cpu-clock", "./trio 1");
    assert!(
        scene
            .tracer("profile -i perf.data")
            .stdout
            .contains("heavy")
    );
    scene.run("cp next trio");
    let run = scene.tracer("profile -i perf.data");
    assert!(
        run.stderr
            .contains("trio gave no names: it has changed since the recording")
            && !run.stdout.contains("other"),
        "{run:?}"
    );
}

#[test]
fn a_later_copy_of_a_recording_does_not_vouch_for_a_program_that_was_built_again() {
    let _alone = exclusive();
    let scene = Scene::new(
        "cc -O2 -Wl,--build-id=none trio.c -o trio; cc -O2 -Wl,--build-id=none -Dheavy=other trio.c -o next",
    );
    record(&scene, "-e cpu-clock", "./trio 1");
    scene.run("cp perf.data early.data");
    let early = scene.tracer("profile -i early.data");
    assert!(early.stdout.contains("heavy"), "{early:?}");
    scene.run("cp next trio; cp perf.data late.data");
    scene.run("touch -d '1 hour' trio; touch -d '2 hours' late.data");
    let late = scene.tracer("profile -i late.data");
    assert!(
        late.stderr.contains("it has changed since the recording")
            && !late.stdout.contains("other"),
        "{late:?}"
    );
}
