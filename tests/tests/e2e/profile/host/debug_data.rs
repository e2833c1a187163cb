//! Inlined frames, lines and C++'s names, against gdb, c++filt and pprof.

use serde_json::json;

use super::*;

const OWN: [&str; 4] = ["main", "outer", "middle", "inner"];

/// Each of a stack's frames that passes, as `function file:line`.
fn with_lines(stack: &Value, passes: impl Fn(&str) -> bool) -> Vec<String> {
    let frames = frames(stack).into_iter().enumerate();
    let line = |depth: usize| stack["lines"][depth].as_str().unwrap_or("none");
    (frames.filter(|(_, name)| passes(name)))
        .map(|(depth, name)| format!("{name} {}", line(depth)))
        .collect()
}

/// Builds `p`, and compares its sleep's own frames and their lines with gdb's.
fn assert_as_gdb(build: &str) {
    let _alone = exclusive();
    let scene = Scene::new(build);
    let gdb = scene.run("gdb -nx -batch -ex 'catch syscall clock_nanosleep' -ex run -ex bt ./p");
    let frame = |line: &str| {
        let name = line
            .strip_prefix('#')?
            .split(" (")
            .next()?
            .rsplit(' ')
            .next()?;
        let place = line.rsplit([' ', '/']).next()?;
        OWN.contains(&name).then(|| format!("{name} {place}"))
    };
    let theirs: Vec<_> = gdb.lines().rev().filter_map(frame).collect();
    assert_eq!(theirs.len(), OWN.len(), "{gdb}");
    let profile = scene.profile("-U", "./p");
    let ours = with_lines(under(&profile, "sleep", "")[0], |name| OWN.contains(&name));
    assert_eq!(ours, theirs, "{build}: {}", profile["unnamed_files"]);
}

#[test]
fn inlined_frames_and_their_lines_come_from_dwo_files_and_from_a_package() {
    let split =
        |version| format!("cc -O2 -gdwarf-{version} -gsplit-dwarf -c inlined.c; cc inlined.o -o p");
    assert_as_gdb(&split(4));
    assert_as_gdb(&split(5));
    assert_as_gdb(&format!("{}; dwp -e p; rm inlined.dwo", split(4)));
}

const SHARED: &str = "cc -O2 -g inlined.c -o p; cc -O1 -g inlined.c -o q; mkdir shared";

#[test]
fn they_come_from_what_dwz_has_shared_among_programs() {
    assert_as_gdb(&format!(
        "{SHARED}; dwz -m shared/common -M $PWD/shared/common p q"
    ));
    assert_as_gdb(&format!(
        "{SHARED}; for it in p q; do objcopy --only-keep-debug $it $it.debug; strip $it; done
        dwz -m shared/common -r p.debug q.debug; objcopy --compress-debug-sections p.debug; objcopy --add-gnu-debuglink=p.debug p"
    ));
}

#[test]
fn a_shared_part_that_is_missing_is_named() {
    let _alone = exclusive();
    let scene = Scene::new(&format!(
        "{SHARED}; dwz -m shared/common p q; rm shared/common"
    ));
    let run = scene.tracer("profile -U -o - -- ./p");
    let warning = "/p gave only its symbol table, with no lines or inlined calls: part of its debug data is in shared/common, which is missing";
    assert!(run.stderr.contains(warning), "{}", run.stderr);
    assert!(ns_under(&profile_of(&run), "sleep", "main;outer;") > 0);
}

#[test]
fn a_dwo_file_that_is_missing_is_named_and_gives_no_function_anothers_line() {
    let _alone = exclusive();
    let scene =
        Scene::new("cc -O2 -g -gsplit-dwarf -c inlined.c; cc inlined.o -o p; rm inlined.dwo");
    let run = scene.tracer("profile -U -o - -- ./p");
    assert!(
        run.stderr.contains("is in inlined.dwo, which is missing"),
        "{}",
        run.stderr
    );
    let profile = profile_of(&run);
    let ours = with_lines(under(&profile, "sleep", "")[0], |name| OWN.contains(&name));
    assert_eq!(ours, ["main none", "outer none"]);
}

#[test]
fn a_sleep_in_the_standard_library_of_cxx_is_placed_in_its_caller() {
    let _alone = exclusive();
    let source = "#include <thread>\nvoid save() { std::this_thread::sleep_for(std::chrono::milliseconds(100)); }\nint main() { save(); }";
    for (flags, line) in [("-g", json!("p.cc:2")), ("", Value::Null)] {
        let scene = Scene::new(&format!(
            "echo '{source}' > p.cc; c++ -O0 {flags} p.cc -o p"
        ));
        let answer = profile_of(&scene.tracer("why --stalled sleep -o - -- ./p"));
        let step = why::last_step(&answer["paths"][0]);
        assert_eq!([&step["place"], &step["line"]], [&json!("save()"), &line]);
    }
}

#[test]
fn deep_templates_and_swap_have_the_names_that_cxxfilt_gives() {
    let _alone = exclusive();
    let scene = Scene::new("c++ -O0 templates.cc -o p");
    let theirs = scene.run("nm p | grep -oE '_Z(6nested|St4swap).*' | c++filt");
    let profile = scene.profile("-U", "./p");
    let sleeps = under(&profile, "sleep", "main;");
    let ours: Vec<_> = sleeps.into_iter().flat_map(frames).collect();
    assert_eq!(theirs.lines().count(), 3);
    for name in theirs.lines() {
        assert!(ours.contains(&name), "{name} is not in {ours:#?}");
    }
}

#[test]
fn pprof_lists_the_lines_of_c_and_of_python_and_has_the_programs_file() {
    let _alone = exclusive();
    let scene = Scene::new("cc -O2 -g inlined.c -o p");
    let pprof = |job: &str, flags: &str| {
        assert_eq!(
            scene.tracer(&format!("profile -o p.pprof -- {job}")).code,
            Some(0)
        );
        scene.run(&format!(
            "/usr/bin/go tool pprof {flags} p.pprof; rm p.pprof"
        ))
    };
    let has_time = |listing: &str, code: &str| {
        let line = listing.lines().find(|line| line.contains(code));
        line.and_then(|line| line.split_whitespace().nth(1))
            .is_some_and(|total| total.ends_with("ms"))
    };
    let listing = pprof("./p", "-list '^(outer|inner)$'");
    assert!(
        has_time(&listing, "middle(&") && has_time(&listing, "nanosleep(length"),
        "{listing}"
    );
    let raw = pprof("./p", "-raw");
    let build_id = scene.run("readelf -n p | awk '/Build ID/ { printf $3 }'");
    assert!(raw.contains(&format!("/p {build_id}")), "{raw}");

    let job = "/usr/bin/python3 -S trio.py 1";
    let top = pprof(job, "-top -nodefraction 0 -nodecount 1000");
    let churns = top.lines().filter(|line| line.contains(" churn ("));
    assert_eq!(
        Vec::from_iter(churns.map(|line| line.rsplit("  ").next())),
        [Some("churn (trio.py)")],
        "{top}"
    );
    let listing = pprof(job, "-list ^nap");
    assert!(has_time(&listing, "time.sleep("), "{listing}");
}

#[test]
fn folded_stacks_tell_lines_apart_only_when_asked() {
    let _alone = exclusive();
    let scene = Scene::new("cc -O2 -g inlined.c -o p");
    let folded = |flags| {
        scene
            .tracer(&format!("offcpu -U --format folded -o - {flags} -- ./p"))
            .stdout
    };
    assert!(folded("").contains(";outer;middle;inner;"));
    assert!(
        folded("--lines")
            .contains(";outer (inlined.c:5);middle (inlined.h:11);inner (inlined.h:6);")
    );
}
