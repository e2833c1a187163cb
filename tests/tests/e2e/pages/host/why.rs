//! Chains and episodes: on `why`'s page, and on a report of `run --slow`.

use tracer_tests::machine::binary;
use tracer_tests::slow::{SlowRun, Stored};

use super::*;

/// Its function has a hostile name too.
fn scene() -> Scene {
    Scene::of(
        "why/host/programs",
        "cc -O0 pool.c -o pool && objcopy --redefine-sym 'rare_lookup=<img>lookup' pool",
    )
}

#[test]
fn whys_page_has_the_chain_with_its_stacks_and_a_lane_for_each_thread() {
    let (_alone, scene) = (exclusive(), scene());
    // The shell waits for the pool's answer, and the pool for its one slow request.
    let script = "coproc ./pool 2 40 1000 300 40; read ready <&${COPROC[0]}; echo >&${COPROC[1]}; read times <&${COPROC[0]}; echo $times >times";
    let mut why = scene.shell(&format!(
        "{} why -o w.html --stalled lookup -- bash -c \"$0\"",
        binary("tracer").display()
    ));
    assert!(why.arg(script).output().unwrap().status.success());
    let times: Vec<u64> = serde_json::from_str(&scene.run("cat times")).unwrap();
    let slowest_ns = times.into_iter().max().unwrap();

    let mut browser = Browser::start();
    browser.open(&scene.path("w.html"), "");
    assert!(
        browser
            .text("#answer")
            .contains("asleep on a timer in <img>lookup")
    );
    assert_eq!(browser.text("#paths .stack li"), "");
    browser.click("#paths summary", "<img>lookup");
    assert!(
        browser
            .texts("#paths .stack li")
            .contains(&"<img>lookup".into())
    );

    browser.eval("document.querySelectorAll('.episode').forEach(it => it.open = true)");
    let bars = "[...it.querySelectorAll('i')].map(bar => [parseFloat(bar.style.left), parseFloat(bar.style.width), bar.className, bar.title])";
    let episode = format!(
        "({{ns: Number(it.querySelector('.time').dataset.value), lanes: [...it.querySelectorAll('.lane')].map(it => {bars})}})"
    );
    let mut naps_ns = Vec::new();
    for episode in browser.each(".episode", &episode) {
        let lanes: Vec<Vec<(f64, f64, String, String)>> =
            serde_json::from_value(episode["lanes"].clone()).unwrap();
        let own: f64 = lanes[0].iter().map(|bar| bar.1).sum();
        assert!((own - 100.0).abs() < 0.5, "its own lane has {own}% of it");
        let naps = lanes
            .iter()
            .flatten()
            .filter(|bar| bar.2 == "sleep" && bar.3.ends_with("asleep on a timer, in <img>lookup"));
        naps_ns.extend(naps.map(|bar| (bar.1 / 100.0 * episode.n("ns") as f64) as u64));
    }
    assert_time_near("the nap", *naps_ns.iter().max().unwrap(), slowest_ns, 5.0);

    browser.click(".timeline .axis", "");
    browser.press("ArrowRight ArrowRight");
    assert!(browser.text(".readout").contains(". At "));
    browser.resize(600);
    assert!(!browser.overflows());
    assert_no_intruder(&mut browser);
}

#[test]
fn a_reports_slow_episodes_follow_the_choice_and_open_to_their_chains() {
    let (_alone, scene) = (exclusive(), scene());
    let mut pool = Workload::of(&mut scene.shell("exec ./pool 16 1500 1000 300 500"));
    let bystander = Workload::start("sleep 99000");
    let run = SlowRun::start(&format!(
        "--slow 100ms --interval 200ms -p {},{}",
        pool.pid, bystander.pid
    ));
    pool.work();
    let stored = Stored::of(run.stop());
    let page = written(
        &scene,
        "r.html",
        &format!("report {} -o r.html", stored.directory.path().display()),
    );

    let mut browser = Browser::start();
    browser.open_report(&page, "");
    let lengths = |browser: &mut Browser| {
        browser.each(".episode > summary .figure", "Number(it.dataset.value)")
    };
    let stored_ns: Vec<_> = stored
        .report
        .rows("slow")
        .iter()
        .map(|episode| episode["ns"].clone())
        .collect();
    assert_eq!(lengths(&mut browser), stored_ns);
    browser.click(".episode .figure", "");
    browser.click(".episode .chains summary", "asleep on a timer");
    assert!(browser.texts(".stack li").contains(&"<img>lookup".into()));
    assert_no_intruder(&mut browser);

    browser.click(".episode a", "Show its process at that time");
    assert_eq!(lengths(&mut browser)[0], stored_ns[0]);
    assert_eq!(browser.text("#rows h2"), format!("pool ({})", pool.pid));
    browser.back();
    browser.click("#rows a", "workload");
    assert!(
        browser
            .text("#episodes")
            .contains("None was stored for this view.")
    );
}
