//! Python's frames, against py-spy's.

use std::collections::BTreeMap;
use std::io::Write;

use tracer_tests::tools::kept;

use super::*;

/// Each thread's Python frames, outermost first.
type Threads = BTreeMap<u64, Vec<String>>;

fn py_spy(pid: u32) -> Threads {
    let dump = output_of(Command::new(kept("py-spy/bin/py-spy")).args([
        "dump",
        "--json",
        "--pid",
        &pid.to_string(),
    ]));
    let dump: Vec<Value> = serde_json::from_str(&dump).unwrap();
    let name = |frame: &Value| {
        format!(
            "{} ({}:{})",
            frame["name"].as_str().unwrap(),
            frame["short_filename"].as_str().unwrap(),
            frame["line"]
        )
    };
    // A fork's first thread keeps its parent's id in some versions.
    let tid = |thread: &Value| {
        if dump.len() == 1 {
            pid.into()
        } else {
            thread.n("os_thread_id")
        }
    };
    // It shows a frame of 3.13's own under a constructor, which Python's tracebacks don't.
    let is_real = |frame: &&Value| frame["filename"] != "__init__";
    dump.iter()
        .map(|thread| {
            (
                tid(thread),
                thread
                    .rows("frames")
                    .iter()
                    .rev()
                    .filter(is_real)
                    .map(name)
                    .collect(),
            )
        })
        .collect()
}

fn python_frames(stack: &Value) -> Vec<String> {
    let frames = frames(stack).into_iter();
    frames
        .filter(|frame| frame.contains(".py:"))
        .map(String::from)
        .collect()
}

fn assert_as_py_spy(python: &str) {
    let _alone = exclusive();
    let scene = Scene::new("true");
    let mut waiting = scene.start(&format!("exec {python} stuck.py"));
    let pids = [waiting.child.id(), waiting.said.trim().parse().unwrap()];
    let rest = || pids.map(oracle::Usage::at_rest);
    rest();
    let theirs: Threads = pids.into_iter().flat_map(py_spy).collect();
    assert_eq!(theirs.len(), 5);

    let stuck = waiting.profile();
    let ours: Threads = stuck
        .rows("sleepers")
        .iter()
        .map(|row| (row.n("tid"), python_frames(row)))
        .collect();
    assert_eq!(ours, theirs);
    // `sorted` is C, between the function that called it and its key.
    let stack = frames(under(&stuck, "sleep", "through_c (")[0]);
    let place = |start| {
        stack
            .iter()
            .position(|frame| frame.starts_with(start))
            .unwrap()
    };
    assert!(
        stack[place("through_c")..place("<lambda>")].contains(&"_PyEval_EvalFrameDefault"),
        "{stack:?}"
    );
    assert!(
        place("<lambda>") < place("generator") && !stack[0].contains(".py:"),
        "{stack:?}"
    );

    // These sleeps end before the reader can look, so their frames are the hooks' own.
    let mut tracer = Tracer::start(&mut command(&format!(
        "offcpu -U --state sleep --tree {}",
        pids[0]
    )));
    tracer.signal(rustix::process::Signal::STOP);
    for _ in 0..3 {
        let before = rest();
        writeln!(waiting.child.stdin.as_mut().unwrap()).unwrap();
        machine::wait_until("both have run", || {
            rest()
                .iter()
                .zip(&before)
                .all(|(now, before)| now != before)
        });
    }
    tracer.signal(rustix::process::Signal::CONT);
    let woken = stop(&mut tracer);
    for (tid, expected) in theirs {
        let stacks = woken
            .rows("stacks")
            .iter()
            .filter(|stack| stack["tid"] == tid && python_frames(stack) == expected);
        assert!(
            total(&stacks.collect::<Vec<_>>(), "count") >= 4,
            "{tid} {expected:?} {woken}"
        );
    }
}

/// Each is freed before the next is made, so they and their names are likely to have the same addresses.
fn assert_fleeting_functions_have_their_own_names(python: &str) {
    let _alone = exclusive();
    let profile = Scene::new("true").profile("-U -F 499", &format!("{python} -S fleeting.py"));
    // A tracer that is kept from a CPU for a function's whole life can't read its name, and says so.
    let late_ns = ns_under(&profile, "run", "[Python code that was gone]");
    for number in 0..16 {
        let name = match number {
            ..8 => format!("job_{number:02}_of_sixteen"),
            _ => format!("é{number:02}"),
        };
        let ns = ns_under(&profile, "run", &format!("{name} (made.py:3)"));
        assert_unless_delayed(ns > 0, late_ns, 0, format_args!("{name} has no time"));
        assert_time_near(&format!("function {number}"), ns, 40 * MS, 25.0);
    }
}

fn assert_python(python: &str) {
    assert_as_py_spy(python);
    assert_fleeting_functions_have_their_own_names(python);
    let _alone = exclusive();
    let profile = Scene::new("true").profile("", &format!("{python} -S trio.py 5"));
    languages::assert_trio(
        &profile,
        [
            "heavy (trio.py:14)",
            "light (trio.py:18)",
            "nap (trio.py:22)",
        ],
    );
}

#[test]
fn debians_static_build() {
    assert_python("/usr/bin/python3");
}

#[test]
fn one_in_a_container_has_its_frames_and_its_packages_name() {
    let _alone = exclusive();
    let scene = Scene::new("mkdir inside");
    let script = "mount -t tmpfs none inside; mkdir inside/shop; cp trio.py inside/shop; cp /usr/bin/python3 inside/renamed
        cd inside; touch shop/__init__.py; exec ./renamed -m shop.trio 1";
    std::fs::write(scene.path("job"), script).unwrap();
    let run = |flags| {
        scene.tracer(&format!(
            "profile -o - {flags} -- unshare --mount --pid --fork sh job"
        ))
    };
    for flags in ["", "--call-graph fp"] {
        let profile = profile_of(&run(flags));
        let stack = "heavy (shop/trio.py:14);churn (shop/trio.py:";
        assert_time_over(stack, ns_under(&profile, "run", stack), 200 * MS);
    }
    let table = run("--format table").stdout;
    let lines = table.split_once("Lines, each with").expect(&table).1;
    assert!(
        lines
            .lines()
            .nth(2)
            .unwrap()
            .ends_with(" churn (shop/trio.py:10)")
            && table.contains(" heavy (shop/trio.py)\n"),
        "{table}"
    );
}

#[test]
fn a_stack_that_is_too_deep_keeps_its_innermost_frames() {
    let _alone = exclusive();
    let scene = Scene::new("sed -i 's/= 40/= 400/' stuck.py");
    let profile = scene.start("exec /usr/bin/python3 stuck.py").profile();
    let stack = under(&profile, "sleep", "recurse (")[0];
    assert_eq!(
        (frames(stack)[0], frames_with(stack, "recurse (")),
        ("[truncated]", 191)
    );
    assert_eq!(python_frames(stack).last().unwrap(), "wait (stuck.py:19)");
}

fn assert_is_unknown(python: &str) {
    let _alone = exclusive();
    let run = Scene::new("true").tracer(&format!("profile -o - -- {python} trio.py 1"));
    assert!(
        run.stderr
            .contains("is a Python older than 3.10, so it has only native frames"),
        "{}",
        run.stderr
    );
    assert!(
        !run.stdout.contains("trio.py")
            && ns_under(&profile_of(&run), "run", "_PyEval_EvalFrameDefault") > 0
    );
}

tracer_tests::every_version! {
    v3_9_says_that_it_is_unknown_and_keeps_its_native_frames: assert_is_unknown("python@3.9/bin/python"),
    v3_10: assert_python("python@3.10/bin/python"),
    v3_11: assert_python("python@3.11/bin/python"),
    v3_12: assert_python("python@3.12/bin/python"),
    v3_13: assert_python("python@3.13/bin/python"),
    v3_14: assert_python("python@3.14/bin/python"),
}
