//! asyncio's tasks, and the GIL.

use super::*;

const DEBIANS: &str = "/usr/bin/python3";

fn assert_requests_are_where_their_tasks_await(python: &str) {
    let (_alone, scene, port) = (exclusive(), scene("true"), free_port());
    let server = start(&scene, &format!("{python} awaits.py {port}"));
    let early = Request::send(port, "early");
    let answer = watch(&format!("-p {}", server.pid), || {
        ask(port, &["hold"]);
        ask(port, &["lock", "pool", "nested"]);
        early.await_answer();
    });
    assert_behind(&answer, "read_cache (", "lock", Some("refresh_cache ("));
    assert_behind(&answer, "query (", "pool", Some("run_query ("));
    assert_behind(&answer, "retry (", "timer", None);
    assert_behind(&answer, "await_hold (", "timer", None);
}

#[test]
fn a_request_is_where_its_task_awaits_and_behind_the_tasks_that_have_its_lock_or_pool() {
    assert_requests_are_where_their_tasks_await(DEBIANS);
}

/// Another thread computes meanwhile, without the GIL.
fn assert_the_gil_goes_to_its_holder(python: &str) {
    let (_alone, scene, port) = (exclusive(), scene("true"), free_port());
    let server = start(&scene, &format!("{python} gil.py {port}"));
    let answer = watch(&format!("-p {}", server.pid), || {
        (0..25).for_each(|_| ask(port, &["go"]));
    });
    let is_on_gil = |step: &Value| step["on"]["name"] == "GIL";
    let behind = |function| {
        let paths = answer
            .rows("paths")
            .iter()
            .filter(|path| path.rows("steps").iter().any(is_on_gil));
        total(
            &Vec::from_iter(paths.filter(|it| frames_with(last_step(it), function) > 0)),
            "ns",
        )
    };
    assert_time_over(
        "the holder's part",
        behind("spin ("),
        answer.n("episode_ns") / 2,
    );
    assert!(behind("digest (") * 10 < behind("spin ("));
}

#[test]
fn a_wait_for_the_gil_goes_on_to_its_holders_line() {
    assert_the_gil_goes_to_its_holder(DEBIANS);
}

fn assert_python(python: &str) {
    assert_requests_are_where_their_tasks_await(python);
    assert_the_gil_goes_to_its_holder(python);
}

tracer_tests::every_version! {
    v3_10: assert_python("python@3.10/bin/python"),
    v3_12: assert_python("python@3.12/bin/python"),
    v3_13: assert_python("python@3.13/bin/python"),
    v3_14: assert_python("python@3.14/bin/python"),
}
