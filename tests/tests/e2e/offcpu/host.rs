//! With the host's compiler, and against PostgreSQL.

use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;
use tracer_tests::machine::two_cpus;
use tracer_tests::postgres::Postgres;
use tracer_tests::tracer::{command, finished};
use tracer_tests::*;

/// Builds the program, runs a shell line in its folder, and returns its folded stacks.
fn folded(cc_flags: &str, then: &str, flags: &str) -> String {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("p.c"), include_str!("two_paths.c")).unwrap();
    let build = format!("cc -O2 {cc_flags} p.c -o p && {then}");
    assert!(
        Command::new("sh")
            .args(["-c", &build])
            .current_dir(&directory)
            .status()
            .unwrap()
            .success()
    );
    let program = directory.path().join("p");
    finished(&format!(
        "offcpu {flags} --state sleep --format folded -o - -- {}",
        program.display()
    ))
    .stdout
}

fn assert_both_paths(folded: &str, [short, long]: [&str; 2]) {
    for (path, ms) in [(short, 100), (long, 300)] {
        let line = folded
            .lines()
            .find(|line| line.contains(path))
            .expect(folded);
        assert_time_near(
            path,
            line.rsplit(' ').next().unwrap().parse().unwrap(),
            ms * 1000,
            1.0,
        );
    }
}

#[test]
fn without_frame_pointers_both_paths_from_main_have_their_time() {
    let _alone = exclusive();
    assert_both_paths(
        &folded("-fomit-frame-pointer", "true", ""),
        [";main;a;nap;", ";main;b;nap;"],
    );
}

#[test]
fn the_kernel_can_walk_frame_pointers() {
    let _alone = exclusive();
    // libc's own frames have none, which hides the function that called into it.
    assert_both_paths(
        &folded("-fno-omit-frame-pointer", "true", "--call-graph fp"),
        [";main;a;", ";main;b;"],
    );
}

#[test]
fn a_stripped_program_has_addresses_unless_it_has_a_debug_file() {
    let _alone = exclusive();
    let stripped = folded("", "strip p", "");
    assert!(
        stripped.contains(";p+0x") && !stripped.contains(";nap;"),
        "{stripped}"
    );
    let split =
        "objcopy --only-keep-debug p p.debug && strip p && objcopy --add-gnu-debuglink=p.debug p";
    assert_both_paths(&folded("-g", split, ""), [";main;a;nap;", ";main;b;nap;"]);
}

#[test]
fn one_command_names_the_neighbour_that_slows_postgresql() {
    let _alone = exclusive();
    let database = Postgres::start();
    // In hex, `ffmpeg`.
    let hogs = two_cpus()
        .map(|cpu| Workload::start(&format!("--name 66666d706567 --nice=-5 --cpu {cpu} spin")));
    let tracer = Tracer::run(&format!(
        "--blame --by comm --tree {} --interval 1h",
        database.pid()
    ));
    database.read_for(2);
    let dumps = tracer.stop();
    drop(hogs);
    let postgres = dumps[0]
        .rows("groups")
        .iter()
        .find(|group| group["key"] == "postgres")
        .unwrap();
    assert_eq!(postgres["waited_for"][0]["comm"], "ffmpeg", "{postgres}");
}

#[test]
fn dropped_stacks_and_a_full_map_of_call_sites_reach_health() {
    const MAP_ENTRIES: u64 = 1 << 17;
    const STEPS: u64 = 150_000;
    let _alone = exclusive();
    let mut climber = Workload::ready(&format!("--cpu {} ladder {STEPS}", two_cpus()[1]));
    let mut tracer = Tracer::start(&mut command(&format!("offcpu -K -p {}", climber.pid)));
    // With no reader, the ring of stacks fills.
    tracer.signal(Signal::STOP);
    climber.work();
    tracer.signal(Signal::CONT);
    let profile = profile::stop(&mut tracer);
    assert_eq!(profile["health"]["complete"], false);
    assert!(profile.n("health.lost.stacks") > MAP_ENTRIES / 2);
    assert_near(
        "call sites",
        profile.n("health.lost.call_sites"),
        STEPS - MAP_ENTRIES,
        5.0,
    );
    let said = tracer.messages();
    assert!(said.contains("warning: there was no room for"), "{said}");
}
