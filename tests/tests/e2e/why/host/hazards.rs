//! Other programs' files can't hang tracer, exhaust its memory, or be kept by it.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tracer_tests::profile::{frames, profile_of, stop, under};
use tracer_tests::tracer::Finished;

use super::*;

/// One request in 100 sleeps in `rare_lookup`, and each line of input has one such.
const POOL: &str = "4 100 2000 300 100";
const STALLED: &str = "doesn't answer";

/// The last step of each slow episode that has ended.
fn causes(dumps: &[Value]) -> Vec<&Value> {
    let episodes = dumps
        .iter()
        .flat_map(|dump| dump["slow"].as_array())
        .flatten();
    episodes
        .map(|episode| last_step(&episode["paths"][0]))
        .collect()
}

/// Has a pool work until a dump has an episode of it that passes, and returns that dump.
fn await_cause(tracer: &mut Tracer, pool: &mut Workload, passes: impl Fn(&Value) -> bool) -> Value {
    for _ in 0..40 {
        pool.work();
        tracer.skip_dumps(2);
        let has_it = |dump: &&Value| {
            let causes = causes(std::slice::from_ref(dump));
            causes
                .into_iter()
                .any(|step| step["pid"] == pool.pid && passes(step))
        };
        if let Some(dump) = tracer.dumps.iter().rev().take(2).find(has_it) {
            return dump.clone();
        }
    }
    panic!("{:?}", causes(&tracer.dumps));
}

fn is_named(step: &Value) -> bool {
    step["place"] == "rare_lookup"
}

#[test]
fn a_program_on_a_hung_mount_holds_up_no_dump_no_other_program_and_no_exit() {
    let (_alone, scene) = (exclusive(), scene("cc -g -O0 pool.c -o pool; mkdir m"));
    let mount = start(&scene, "unshare -m python3 mount.py pool m");
    let on_mount = || {
        let app = scene.path("m/app").display().to_string();
        let script = format!("cat {app} >/dev/null; exec {app} {POOL}");
        start(
            &scene,
            &format!("nsenter -m -t {} sh -c '{script}'", mount.pid),
        )
    };
    let (mut hung, mut sound) = (on_mount(), start(&scene, &format!("./pool {POOL}")));
    // This one opens the file before the hang, and names it during the hang. The others meet it hung.
    let mut early = Tracer::start(&mut command(&format!("offcpu -U -p {}", hung.pid)));
    hung.work();
    mount.signal(Signal::STOP);
    let pids = format!("-p {},{}", hung.pid, sound.pid);
    let mut tracer = Tracer::run(&format!("--slow 100ms --interval 250ms {pids}"));

    let dump = await_cause(&mut tracer, &mut hung, |_| true);
    let reason = dump["health"]["unavailable"]["names"].to_string();
    assert!(
        reason.contains("m/app gave no names") && reason.contains(STALLED),
        "{dump}"
    );
    await_cause(&mut tracer, &mut sound, is_named);
    let late = finished(&format!("profile -U -d 50ms -p {}", hung.pid));
    assert!(late.stderr.contains(STALLED), "{late:?}");
    assert!(!under(&profile_of(&late), "sleep", "[truncated: ").is_empty());
    let files = stop(&mut early)["unnamed_files"].to_string();
    assert!(files.contains(STALLED), "{files}");

    mount.signal(Signal::CONT);
    await_cause(&mut tracer, &mut hung, is_named);
    mount.signal(Signal::STOP);
    let dumps = tracer.stop();
    mount.signal(Signal::CONT);
    // While this test reads no dumps, they are merged.
    let is_on_time = |dump: &Value| {
        dump.n("interval_ns") <= (dump["health"].n("merged_intervals") + 1) * 250 * MS
    };
    assert_timing(dumps.iter().all(is_on_time), "an interval was missed");
}

#[test]
fn debug_data_past_the_budget_leaves_the_symbol_table_and_says_so() {
    // Zeros follow the real units. They take 300 MB once they are decompressed, and under 1 MB before.
    let build = "cc -g -O0 pool.c -o pool; objcopy --dump-section .debug_info=info pool; truncate -s 300M info
        objcopy --update-section .debug_info=info pool; rm info; objcopy --compress-debug-sections=zstd pool";
    let (_alone, scene) = (exclusive(), scene(build));
    let mut pool = start(&scene, &format!("./pool {POOL}"));
    let mut tracer = Tracer::run(&format!("--slow 100ms --interval 250ms -p {}", pool.pid));
    let dump = await_cause(&mut tracer, &mut pool, is_named);
    let reason = dump["health"]["unavailable"]["names"].to_string();
    assert!(
        reason.contains("pool gave only its symbol table")
            && reason.contains("takes 300 MiB decompressed"),
        "{dump}"
    );
    fs::write(scene.path("dumps"), format!("{dump}\n")).unwrap();
    let report = one_line(&scene.tracer("report dumps --format table").stdout);
    assert!(
        report.contains("in rare_lookup.") && report.contains("pool gave only its symbol table"),
        "{report}"
    );
}

/// The paths of the files that a process holds.
fn held_by(pid: u32) -> Vec<String> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let paths = links.filter_map(|link| fs::read_link(link.ok()?.path()).ok());
    paths.map(|path| path.display().to_string()).collect()
}

#[test]
fn a_deleted_program_is_named_with_its_line_and_is_let_go_once_it_has_ended() {
    let (_alone, scene) = (exclusive(), scene("cc -g -O0 pool.c -o deployed"));
    let mut pool = start(&scene, &format!("./deployed {POOL}"));
    let pids = format!("-p {},{}", pool.pid, std::process::id());
    let tracer = Tracer::run(&format!("--slow 100ms --interval 1h {pids}"));
    let holds_it = || {
        held_by(tracer.child.id())
            .iter()
            .any(|path| path.contains("/deployed"))
    };
    scene.run("rm deployed");
    (0..3).for_each(|_| _ = pool.work());
    assert!(holds_it());
    drop(pool);
    machine::wait_until("the file is closed", || !holds_it());
    let dumps = tracer.stop();
    let step = causes(&dumps).into_iter().find(|step| is_named(step));
    assert_eq!(
        step.unwrap_or_else(|| panic!("{dumps:?}"))["line"],
        "pool.c:32"
    );
}

#[test]
fn a_program_that_is_overwritten_between_two_runs_has_the_names_of_each() {
    let build = "cc -O0 -Wl,--build-id=none pool.c -o app; cc -O0 -Wl,--build-id=none -Drare_lookup=rare_update pool.c -o next";
    let (_alone, scene) = (exclusive(), scene(build));
    let mut tracer = Tracer::run(&format!(
        "--slow 100ms --interval 250ms --tree {}",
        std::process::id()
    ));
    await_cause(
        &mut tracer,
        &mut start(&scene, &format!("./app {POOL}")),
        is_named,
    );
    scene.run("cat next > app");
    let mut pool = start(&scene, &format!("./app {POOL}"));
    await_cause(&mut tracer, &mut pool, |step| {
        step["place"] == "rare_update"
    });
    let is_stale = |step: &&Value| step["pid"] == pool.pid && is_named(step);
    assert_eq!(causes(&tracer.dumps).into_iter().find(is_stale), None);
}

#[test]
fn an_older_process_keeps_its_stacks_when_thousands_of_its_threads_have_ended() {
    let (_alone, scene) = (exclusive(), scene("cc -O0 churn.c -o churn"));
    let mut churn = start(&scene, "./churn");
    let mut tracer = Tracer::start(&mut command(&format!("offcpu -U -p {}", churn.pid)));
    churn.work();
    let profile = stop(&mut tracer);
    let sleeps = under(&profile, "sleep", "main;afterwards;");
    assert_eq!(frames(sleeps[0])[0], "_start");
}

#[test]
fn why_gives_the_line_of_a_c_function_in_its_sentence_and_its_json() {
    let (_alone, scene) = (exclusive(), scene("cc -g -O0 pool.c -o pool"));
    let run = |format: &str| {
        let mut why = command(&format!("why -o - --format {format} -- sh -c"));
        let why: &mut Command = why.arg(format!("echo | ./pool {POOL} >/dev/null"));
        Finished::of(why.current_dir(scene.path("")))
    };
    let text = one_line(&run("table").stdout);
    assert!(text.contains("rare_lookup (pool.c:32) < worker"), "{text}");
    let answer = run("json").json_lines().remove(0);
    let mut steps = answer.rows("paths").iter().map(last_step);
    let step = steps.find(|step| is_named(step)).expect(&text);
    let depth = frames(step)
        .iter()
        .position(|&frame| frame == "worker")
        .unwrap();
    assert_eq!(
        [&step["line"], &step["lines"][depth]],
        ["pool.c:32", "pool.c:39"]
    );
    // tracer's workers are its children too, and are no part of the command.
    assert!(
        !answer["idle"].to_string().contains("tracer-worker"),
        "{answer}"
    );
}
