use super::scene::{Row, Scene, row, server};

fn baseline(noise: u64) -> [Row; 1] {
    [server(10, "api")
        .runs(500 + noise * 7919 % 200)
        .waits(noise * 31 % 20)]
}

fn trouble(pid: u32) -> [Row; 2] {
    let hog = row(pid, "ffmpeg").runs(700).waits(300);
    [server(10, "api").runs(300).behind(&hog, 700), hog]
}

fn then_calm(scene: Scene, seconds: u64) -> Scene {
    (0..seconds).fold(scene, |scene, second| scene.then(1, &baseline(second)))
}

#[test]
fn a_short_incident_keeps_its_time_when_the_calm_around_it_is_merged() {
    let scene = then_calm(then_calm(Scene::default(), 700).then(2, &trouble(20)), 3000);
    assert_eq!(
        scene.summaries()[0],
        "api (10) waited for a CPU that ffmpeg (20) held."
    );
    assert_eq!(scene.spans(), [[700, 702]; 2]);
}

#[test]
fn an_incident_that_keeps_coming_back_is_shown_twice_and_then_counted() {
    let scene = (20..25).fold(Scene::default(), |scene, pid| {
        then_calm(scene, 10).then(2, &trouble(pid))
    });
    assert_eq!(scene.builder(false).incidents.len(), 2);
    let text = scene.text();
    assert!(text.ends_with("Left out: 6 lesser findings. Narrow the report with --since and --until, or with -p, to see more."), "{text}");
}
