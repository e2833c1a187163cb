//! Call chains whose user part comes later, which perf records from 6.19.

use tracer_tests::recording::Recording;
use tracer_tests::tools::tracer_on;

use super::*;

#[test]
fn a_sleep_has_the_user_stack_that_came_after_it() {
    const KERNEL: u64 = 0xffff_ffff_8100_0010;
    let [kernel_marker, deferred_marker] = [-128_i64, -640].map(i64::cast_unsigned);
    let mut recording = Recording::of_tracepoints(&["switch", "waking"], false);
    recording
        .at(SECOND, 0, 7)
        .mmap(7, [0x1000, 0x1000, 0], "/nowhere/program");
    // Two sleeps in one system call share a cookie. The last chain never comes.
    for (start_ms, cookie, user) in [
        (1000, 1, None),
        (1100, 1, Some(0x1010)),
        (1200, 2, Some(0x1020)),
        (1300, 3, None),
    ] {
        recording.callchain = vec![kernel_marker, KERNEL, deferred_marker, cookie];
        recording.at(start_ms * MS, 0, 7).switch(1, 0);
        recording.callchain.clear();
        recording
            .at((start_ms + 20) * MS, 0, 0)
            .event("waking", 7, 0)
            .switch(0, 7);
        if let Some(address) = user {
            recording
                .at((start_ms + 21) * MS, 0, 7)
                .deferred_chain(cookie, &[address, 0x1800]);
        }
    }
    let directory = tempfile::tempdir().unwrap();
    let profile = profile_of(&tracer_on(
        "profile --state sleep -i",
        &recording.save(directory.path()),
    ));
    let mut sleeps: Vec<_> = profile
        .rows("stacks")
        .iter()
        .map(|stack| (frames(stack).join(";"), stack.n("ns") / MS))
        .collect();
    sleeps.sort();
    let kernel = format!("[anonymous]+{KERNEL:#x}");
    let whole = |offset| format!("program+0x800;program+{offset};{kernel}");
    assert_eq!(
        sleeps,
        [
            (kernel.clone(), 20),
            (whole("0x10"), 40),
            (whole("0x20"), 20)
        ]
    );
}
