use super::scene::{MS, Scene, children, row, server};
use crate::model::{By, Cause, ProcessGroup, Reason, Shares};
use crate::render::table::blame::{Habits, wakers};

fn lines(scene: &Scene) -> Vec<String> {
    let table = scene.table();
    let (_, lines) = table.split_once("\n\n").unwrap_or_default();
    lines.lines().map(String::from).collect()
}

#[test]
fn a_line_adds_up_and_a_parents_children_are_one_culprit_however_many() {
    let second = |first: u32| {
        let gzips = children(20, first..first + 41, "gzip", [10_000, 0]);
        let redis = server(10, "redis")
            .behind(&row(30, "sshd"), 5)
            .behind_unknown(85);
        let redis = gzips
            .iter()
            .fold(redis, |redis, gzip| redis.behind(gzip, 10));
        [vec![redis, row(20, "backup.sh")], gzips].concat()
    };
    assert_eq!(
        lines(&(1..=4).fold(Scene::default(), |scene, at| {
            scene.then(1, &second(at * 100))
        })),
        [
            "redis (10) waited 2.00 s for a CPU: 1.64 s for gzip (started by backup.sh 20), 360 ms for others."
        ]
    );
}

#[test]
fn workers_wait_for_one_another_and_namesakes_stay_apart() {
    let (a, b, other) = (
        server(11, "java").worker_of(10),
        server(12, "java").worker_of(10),
        server(20, "java"),
    );
    let rows = [
        row(10, "java"),
        a.clone().behind(&b, 200).behind(&other, 300),
        b.behind(&a, 100),
        other
            .clone()
            .behind(&other, 100)
            .waits(50)
            .blames(Cause::Reason(Reason::Idle), 50)
            .exits(),
    ];
    assert_eq!(
        lines(&Scene::of(1, &rows)),
        [
            "java ×2 (11, 12) waited 600 ms for a CPU: 300 ms for its own processes, 300 ms for java (20).",
            "java (20) waited 150 ms for a CPU: 100 ms for its own threads, 50.0 ms for an idle CPU to wake.",
        ]
    );
}

#[test]
fn a_cgroup_is_called_one_and_a_quota_has_its_value() {
    let throttled = server(10, "api")
        .throttled(800)
        .blames(Cause::Reason(Reason::Throttled), 800);
    let mut scene = Scene::of(1, &[throttled.clone().quota("/", 20)]);
    scene.selection.by = Some(By::Cgroup);
    assert_eq!(
        lines(&scene),
        ["cgroup / waited 800 ms for a CPU: 800 ms throttled by a quota of 0.2 CPUs."]
    );
    assert_eq!(
        lines(&Scene::of(1, &[throttled])),
        ["api (10) waited 800 ms for a CPU: 800 ms throttled by a quota."]
    );
}

#[test]
fn idle_sleep_has_no_line_and_no_waker() {
    let mut woken_by = Shares::default();
    for (reason, ms) in [
        (Reason::StillAsleep, 9000),
        (Reason::Timer, 300),
        (Reason::Interrupt, 200),
        (Reason::Other, 1),
    ] {
        woken_by.credit(Cause::Reason(reason), ms * MS);
    }
    woken_by.credit(row(20, "client").cause(), 100 * MS);
    assert_eq!(
        wakers(&woken_by, &ProcessGroup::default(), &Habits::default()),
        "300 ms woken by timers, 200 ms woken by interrupts, 100 ms woken by client (20), 1.00 ms woken by others"
    );
    let idle = server(10, "api")
        .runs(100)
        .with(|row| row.figures.blame.get_or_insert_default().woken_by = woken_by);
    assert_eq!(lines(&Scene::of(1, &[idle])), [""; 0]);
}

#[test]
fn hogs_are_not_the_own_processes_of_their_namesake_siblings() {
    let workers = [11, 12, 13].map(|pid| server(pid, "python").parent(5).runs(100));
    let hogs = [21, 22, 23].map(|pid| row(pid, "python").parent(5).runs(500));
    let waiting = (workers.clone()).map(|worker| {
        workers
            .iter()
            .chain(&hogs)
            .fold(worker, |worker, other| worker.behind(other, 50))
    });
    assert_eq!(
        lines(&Scene::of(1, &[waiting, hogs].concat())),
        [
            "python ×3 (11, 12, 13) waited 900 ms for a CPU: 450 ms for its own processes, 450 ms for python ×3 (21, 22, 23)."
        ]
    );
}

#[test]
fn siblings_that_wait_for_one_another_unevenly_have_one_share_for_that() {
    let hogs = [21, 22, 23].map(|pid| row(pid, "hog").parent(5).runs(500));
    let [a, b, c] = hogs.clone();
    let rows = [
        a.behind(&hogs[1], 300),
        b.behind(&hogs[0], 200),
        c.behind(&hogs[1], 200),
    ];
    assert_eq!(
        lines(&Scene::of(1, &rows)),
        ["hog ×3 (21, 22, 23) waited 700 ms for a CPU: 700 ms for its own processes."]
    );
}
