//! Real branch traces from other projects, whose programs are not here.

use super::*;

#[test]
fn branch_stacks_have_their_known_counts() {
    let _alone = exclusive();
    for (name, samples, entries, non_empty) in [
        (
            "autofdo/propeller_sample_1.perfdata1",
            3740,
            119_424,
            119_424,
        ),
        ("quipper/perf.data.branch-4.14", 13, 416, 387),
        (
            "quipper/perf.data.raw_callgraph_branch-3.4",
            513,
            8208,
            8193,
        ),
        ("simpleperf/perf_b.data", 150, 2400, 2400),
    ] {
        let Some(path) = public_recording(name) else {
            return;
        };
        let finished = tracer_on("disasm --summary -i", &path);
        let ranges = total(&finished.json_lines(), "count");
        let tally = format!(
            "{ranges} ranges from {samples} samples with {entries} branch entries, {non_empty} not empty"
        );
        assert!(finished.stderr.contains(&tally), "{}", finished.stderr);
    }
}

#[test]
fn a_hardware_trace_names_the_files_that_it_needs() {
    let _alone = exclusive();
    for (name, missing) in [
        (
            "simpleperf/perf_etm.data",
            "/data/local/tmp/etm_test_loop (build id 0c9a20bf9c009d0e4e8bbf9fad0300ae",
        ),
        (
            "quipper/perf.data.intel_pt-4.14",
            "/lib64/ld-2.23.so (build id a3f83cd3799ef4149d3763cee54dd18b967b7ddb",
        ),
    ] {
        let Some(path) = public_recording(name) else {
            return;
        };
        let finished = tracer_on("disasm -i", &path);
        assert!(addresses(&finished.json_lines()).is_empty());
        assert_eq!(
            finished.stderr.matches(missing).count(),
            1,
            "{}",
            finished.stderr
        );
        Finished::of(
            tracer_tests::tracer::command("disasm -i")
                .arg(path)
                .env("PATH", "/nowhere"),
        )
        .assert_refused(1, "install linux-perf");
    }
}
