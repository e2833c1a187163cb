use super::scene::{Row, Scene, children, row};

/// Three seconds, each with children of its own.
fn seconds(rows: impl Fn(u32) -> Vec<Row>) -> Scene {
    (1..=3).fold(Scene::default(), |scene, second| {
        scene.then(1, &rows(second * 1000))
    })
}

pub fn storm() -> Scene {
    seconds(|first| {
        let programs = ["cat", "grep", "awk", "cut"]
            .into_iter()
            .zip((first..).step_by(100));
        let children =
            programs.flat_map(|(comm, first)| children(20, first..first + 50, comm, [1000, 0]));
        children.chain([row(20, "check.sh")]).collect()
    })
}

#[test]
fn many_processes_that_do_next_to_nothing_are_a_storm() {
    assert_eq!(
        storm().first(),
        [
            "check.sh (20) started a storm of short-lived processes.",
            "It started awk ×150, cat ×150, cut ×150 and 150 more: 200 a second, which used 0.2 CPUs.",
        ]
    );
}

#[test]
fn two_parents_of_one_name_have_a_storm_each() {
    let scene = seconds(|first| {
        let loops = [
            children(20, first..first + 40, "gzip", [20_000, 0]),
            children(30, first + 100..first + 130, "gzip", [20_000, 0]),
        ];
        [vec![row(20, "bash"), row(30, "bash")], loops.concat()].concat()
    });
    let evidence: Vec<_> = scene
        .findings()
        .iter()
        .map(|finding| format!("{} {}", finding.summary, finding.evidence[0]))
        .collect();
    assert_eq!(
        evidence,
        [
            "bash (20) started a storm of short-lived processes. It started gzip ×120: 40 a second, which used 0.8 CPUs.",
            "bash (30) started a storm of short-lived processes. It started gzip ×90: 30 a second, which used 0.6 CPUs.",
        ]
    );
    assert!(
        scene.table().contains("gzip ×120 (bash 20)"),
        "{}",
        scene.table()
    );
}

#[test]
fn a_build_is_neither_a_storm_nor_a_burst() {
    let build = |first: u32| {
        let jobs = children(20, first..first + 20, "clang", [100_000, 100_000])
            .into_iter()
            .zip(0..);
        let four_at_once = jobs.map(|(job, at)| job.started_us(10_000_000_000 + at / 4 * 200_000));
        four_at_once.chain([row(20, "make").runs(5)]).collect()
    };
    assert_eq!(
        seconds(build).then(2, &[]).text(),
        "No findings: nothing was held up for long by another program, by a quota, by memory or by I/O. \
         The CPUs were 60% busy, mostly with clang ×60 (started by make 20)."
    );
    assert!(seconds(build).then(10, &[]).summaries().is_empty());
}

#[test]
fn a_service_that_fills_a_quiet_machine_is_a_burst_and_one_at_half_load_is_not() {
    let scene = |ms| Scene::of(6, &[row(10, "api").runs(100)]).then(2, &[row(10, "api").runs(ms)]);
    assert_eq!(
        scene(1900).first(),
        [
            "api (10) led a burst of activity.",
            "api (10) used 1.8 CPUs more than usual.",
            "On average 1.9 threads were running or waiting to, against a usual 0.1.",
        ]
    );
    assert_eq!(scene(1900).spans(), [[6, 8]]);
    assert!(
        scene(1900)
            .text()
            .ends_with("going on: sudo tracer profile -p 10 -d 10")
    );
    assert!(scene(1000).summaries().is_empty());
}
