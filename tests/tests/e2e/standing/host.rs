//! `run --profile`, and what is read from its directory once the processes have gone.

use serde_json::Value;
use tracer_tests::background::Background;
use tracer_tests::browser::Browser;
use tracer_tests::machine::two_cpus;
use tracer_tests::oracle::size_of_files;
use tracer_tests::scene::Scene;
use tracer_tests::tools::tracer_on;
use tracer_tests::*;

fn record(scene: &Scene, flags: &str) -> Tracer {
    let (directory, own) = (scene.path("dumps"), std::process::id());
    Tracer::run(&format!(
        "{flags} --interval 250ms --tree {own} --dir {}",
        directory.display()
    ))
}

fn json(scene: &Scene, line: &str) -> Value {
    scene
        .tracer(&format!("{line} --format json"))
        .json_lines()
        .remove(0)
}

fn time_in(profile: &Value, function: &str) -> u64 {
    let stacks = profile.rows("stacks").iter();
    total(
        &Vec::from_iter(stacks.filter(|it| it.rows("frames").contains(&function.into()))),
        "ns",
    )
}

#[test]
fn the_function_that_a_deploy_added_is_in_the_profile_the_diff_and_the_page() {
    let (_alone, scene) = (
        exclusive(),
        Scene::of("standing/programs", "cc -O2 -o release release.c"),
    );
    let tracer = record(&scene, "--profile");
    scene.run("./release; rm release; cc -O2 -o release release.c");
    let deploy = jiff::Timestamp::now();
    scene.run("./release 2; rm release");
    tracer.stop();

    let after = json(
        &scene,
        &format!("profile -i dumps --comm release --since {deploy}"),
    );
    assert_time_near("validate", time_in(&after, "validate"), 2400 * MS, 10.0);
    assert!(time_in(&after, "main") >= time_in(&after, "validate") + time_in(&after, "parse"));
    let before = json(&scene, &format!("profile -i dumps --until {deploy}"));
    assert!(time_in(&before, "validate") == 0 && time_in(&before, "parse") > 0);

    let diff = json(&scene, &format!("diff dumps --at {deploy} --comm release"));
    let names = Vec::from_iter(diff.rows("functions").iter().map(|it| &it["function"]));
    assert_eq!(names, ["validate"]);
    let graph = scene
        .tracer(&format!("diff dumps --at {deploy} --format svg"))
        .stdout;
    for (function, class) in [("validate", "grew"), ("parse", "same")] {
        let tile = graph
            .split("<svg ")
            .find(|it| it.contains(&format!("<title>{function}: ")));
        assert!(
            tile.unwrap().starts_with(&format!("class=\"{class}\"")),
            "{function}"
        );
    }

    scene.tracer("report dumps -o page.html");
    let mut browser = Browser::start();
    browser.open_report(&scene.path("page.html"), &format!("#until={deploy}"));
    let has =
        |browser: &mut Browser, name| browser.texts("#flames text").iter().any(|it| it == name);
    assert!(has(&mut browser, "parse") && !has(&mut browser, "validate"));
    browser.open_report(&scene.path("page.html"), "");
    browser.eval("document.getElementById('flames').scrollIntoView()");
    browser.click("#flames a", "validate: ");
    assert!(has(&mut browser, "validate") && !has(&mut browser, "parse"));
    browser.back();
    assert!(has(&mut browser, "parse"));
}

#[test]
fn a_hog_comes_with_its_hottest_function_with_slow_too() {
    let (_alone, scene) = (
        exclusive(),
        Scene::of("standing/programs", "cc -O2 -o release release.c"),
    );
    let (tracer, cpu) = (record(&scene, "--profile --blame --slow 1s"), two_cpus()[1]);
    let victim = Workload::start(&format!("--cpu {cpu} duty 9999"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    scene.run(&format!("taskset -c {cpu} ./release 2"));
    tracer.stop();
    let report = json(&scene, "report dumps");
    let finding = report
        .rows("findings")
        .iter()
        .find(|it| it["pid"] == victim.pid);
    assert_timing(finding.is_some(), &report["findings"]);
    assert_eq!(finding.unwrap()["hottest_function"], "validate");
    let next = finding.unwrap()["next"]
        .as_str()
        .unwrap()
        .strip_prefix("tracer ");
    assert!(
        scene
            .tracer(&format!("{} --format table", next.unwrap()))
            .stdout
            .contains("validate")
    );
}

#[test]
fn dumps_with_no_stacks_say_how_to_get_them() {
    let sample = std::path::Path::new("data/schema-1.jsonl");
    tracer_on("profile -i", sample).assert_refused(1, "record with `tracer run --profile`");
    tracer_on("offcpu -i", sample).assert_refused(2, "only stacks of time on a CPU");
    tracer_on("diff --format svg data/schema-1.jsonl", sample)
        .assert_refused(1, "needs stacks on both sides");
}

#[test]
fn a_sleeper_takes_a_few_bytes_of_each_interval_and_keeps_its_rows() {
    const SLEEPERS: u64 = 200;
    let (_alone, scene) = (exclusive(), Scene::empty());
    let parent = Background::start(&mut scene.shell(&format!(
        "for _ in $(seq {SLEEPERS}); do sleep 99 & done; : > ready; wait"
    )));
    machine::wait_until("they sleep", || scene.path("ready").exists());
    let [short, long] = [20, 60].map(|count| {
        let directory = scene.path(&count.to_string());
        let flags = format!(
            "--blame --interval 20ms --count {count} --rotate 100d --keep 400d --tree {}",
            parent.pid()
        );
        Tracer::run(&format!("{flags} --dir {}", directory.display())).finish();
        size_of_files(&directory)
    });
    assert!(long - short < 40 * SLEEPERS * 3, "{short} and {long} bytes");
    let dumps = tracer::parse(&scene.run("zstdcat 60/*.zst"));
    assert!(
        dumps.len() == 60
            && dumps
                .iter()
                .all(|it| it.rows("processes").len() as u64 == SLEEPERS + 1)
    );
}
