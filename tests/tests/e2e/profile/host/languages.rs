//! The function that burns the CPU is named, in each language.

use std::io::Read;

use tracer_tests::tools::from_conda;

use super::*;

/// `names` are those of the two hot functions and the sleep. The whole is all the time of their thread.
pub(super) fn assert_trio(profile: &Value, [heavy, light, nap]: [&str; 3]) {
    let tid = &under(profile, "run", heavy)[0]["tid"];
    let own: Vec<_> = profile
        .rows("stacks")
        .iter()
        .filter(|stack| stack["tid"] == *tid)
        .collect();
    let parts = [("run", heavy), ("run", light), ("sleep", nap)]
        .map(|(state, name)| ns_under(profile, state, name));
    assert_shares(parts, [3, 1, 2], total(&own, "ns"));
}

#[test]
fn c_without_frame_pointers_has_its_shares_and_its_inlined_frames() {
    let _alone = exclusive();
    let scene = Scene::new("cc -O2 -g -fomit-frame-pointer trio.c -o trio");
    assert_trio(
        &scene.profile("", "./trio 5"),
        ["main;heavy;churn", "main;light;churn", "main;nap;"],
    );
    let table = scene
        .tracer("profile -o - --format table -- ./trio 1")
        .stdout;
    let first = table
        .lines()
        .skip_while(|line| !line.ends_with("FUNCTION"))
        .nth(1);
    assert!(
        first.expect(&table).ends_with(" churn (inlined)"),
        "{table}"
    );
    assert!(
        table.starts_with("Time on and off the CPU over ")
            && table.contains("Off the CPU, innermost frame first")
    );
}

fn stripped_go(go: &str, flags: &str) {
    let _alone = exclusive();
    // The standard library takes longer to compile than the test does to run.
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
    let scene = Scene::new(&format!(
        "CGO_ENABLED=0 GOCACHE='{cache}' {go} build {flags} -ldflags '-s -w' -o trio trio.go"
    ));
    let run = scene.tracer("profile -U -o - -- ./trio 5");
    let profile = profile_of(&run);
    assert_trio(
        &profile,
        [
            "main.main;main.heavy;main.churn",
            "main.main;main.light;main.churn",
            "main.nap;",
        ],
    );
    let traceback = run.stderr.lines().rev();
    let traceback = traceback.filter_map(|line| line.strip_prefix("traceback ")?.split_once(' '));
    let (traceback, lines): (Vec<_>, Vec<_>) = traceback.unzip();
    let sleep = under(&profile, "sleep", "main.nap")[0];
    assert_eq!(frames(sleep)[..traceback.len()], traceback);
    // `nap` itself has gone on to another line.
    assert_eq!(
        sleep.rows("lines")[..lines.len() - 1],
        lines[..lines.len() - 1]
    );
    assert!(
        traceback.contains(&"main.rest") && ns_under(&profile, "run", "main.churn;main.step") > 0
    );
    // The runtime's own threads change stacks.
    let cut: u64 = ["run", "sleep"]
        .iter()
        .map(|state| ns_under(&profile, state, "[truncated]"))
        .sum();
    assert!(cut < total(profile.rows("stacks"), "ns") / 100, "{profile}");
}

#[test]
fn debians_go_stripped_has_the_names_of_its_own_traceback() {
    stripped_go("/usr/bin/go", "");
}

#[test]
fn a_new_go_stripped_and_position_independent_has_them_too() {
    if let Some(go) = from_conda("go-nocgo@1.26/bin/go") {
        stripped_go(go.to_str().unwrap(), "-buildmode=pie");
    }
}

#[test]
fn every_format_has_time_on_the_cpu() {
    let _alone = exclusive();
    let scene = Scene::new("cc -O2 trio.c -o trio");
    let text = |name: &str| {
        assert_eq!(
            scene.tracer(&format!("profile -o {name} -- ./trio 1")).code,
            Some(0)
        );
        let mut text = String::new();
        std::fs::File::open(scene.path(name))
            .unwrap()
            .read_to_string(&mut text)
            .ok();
        text
    };
    assert!(text("p.folded").starts_with("trio;run;_start;"));
    let svg = text("p.svg");
    assert!(
        svg.contains("Time on and off the CPU")
            && svg.contains("<title>heavy: ")
            && svg.contains(" samples</title>")
    );
    text("p.pprof");
    let top = scene.run("/usr/bin/go tool pprof -top -symbolize=none p.pprof");
    assert!(
        top.contains("Type: wall")
            && top
                .lines()
                .find(|line| line.contains("ms ") && line.starts_with(' '))
                .unwrap()
                .ends_with(" heavy"),
        "{top}"
    );
}

#[test]
fn one_long_sleep_at_a_busy_site_keeps_its_own_caller() {
    let _alone = exclusive();
    let scene = Scene::new("cc -O2 stall.c -o stall");
    for flags in ["-U", "-U --min 100ms"] {
        let profile = scene.profile(flags, "./stall");
        let once = under(&profile, "sleep", "once");
        assert_eq!(total(&once, "count"), 1, "{profile}");
        assert_time_near("the long sleep", total(&once, "ns"), 400 * MS, 1.0);
        let often = under(&profile, "sleep", "often");
        assert!(often.iter().all(|stack| stack.n("longest_ns") < 400 * MS));
    }
}
