use super::*;

/// One stack is far taller than a window.
const PROGRAM: &str = r#"
#include <unistd.h>
void hostile(void) { usleep(100000); }
void nap(void) { usleep(300000); }
void deep(int left) { if (left) deep(left - 1); else usleep(100000); }
int main(void) { nap(); hostile(); deep(100); }
"#;

/// The time of the frames that have a name.
fn ns(browser: &mut Browser, name: &str) -> f64 {
    let own = format!(
        "it.firstChild.textContent.startsWith({}) ? Number(it.dataset.ns.split(' ')[1]) : 0",
        json!(format!("{name}: "))
    );
    browser
        .each("#frames > svg", &own)
        .iter()
        .flat_map(Value::as_f64)
        .sum()
}

#[test]
fn a_flame_graph_opens_at_its_root_keeps_its_controls_in_view_and_searches_within_the_zoom() {
    let (_alone, scene) = (exclusive(), Scene::of("why/host/programs", "true"));
    std::fs::write(scene.path("tall.c"), PROGRAM).unwrap();
    scene.run("cc -O0 tall.c -o tall && objcopy --redefine-sym 'hostile=]]><img>' tall");
    let (page, mut browser) = (
        written(&scene, "p.svg", "profile --wakers -o p.svg -- ./tall"),
        Browser::start(),
    );
    browser.open(&page, "");
    let is_in_view =
        "(box => box.top >= 0 && box.bottom <= innerHeight)(it.getBoundingClientRect())";
    assert_eq!(
        browser.each("#frames > :first-child rect", is_in_view),
        [true]
    );
    let keys = browser.text(".keys");
    assert!(
        keys.contains("sleep waiting for work") && keys.contains("woken by who ended the sleep"),
        "{keys}"
    );
    assert_time_near("the naps", ns(&mut browser, "nap") as u64, 300 * MS, 5.0);
    assert_time_near(
        "the hostile name",
        ns(&mut browser, "]]><img>") as u64,
        100 * MS,
        5.0,
    );
    assert_no_intruder(&mut browser);

    browser.eval("scrollTo(0, 1000)");
    browser.settle();
    browser.press("/ ^(nap|.*<IMG>)$ Enter");
    assert_eq!(browser.eval("scrollY"), 1000);
    assert_eq!(browser.each("#found, #search", is_in_view), [true, true]);
    let found_ns = ns(&mut browser, "nap") + ns(&mut browser, "]]><img>");
    let share = 100.0 * found_ns / ns(&mut browser, "all");
    assert_eq!(
        browser.text("#found"),
        format!("{share:.1}% of the time matches")
    );

    let naps = "#frames > .sleep.found:has(text)";
    browser.click(naps, "nap: ");
    assert_eq!(browser.text("#found"), "100.0% of the zoom matches");
    browser.press("Escape ArrowUp ArrowUp ArrowDown Enter");
    assert!(
        browser.text("#status").starts_with("main: ")
            && browser.text("#found").ends_with("of the zoom matches")
    );
    browser.press("/ (");
    assert!(
        browser
            .text("#found")
            .starts_with("Invalid regular expression")
    );
}

#[test]
fn a_sleep_that_has_not_ended_is_marked_as_having_no_known_waker() {
    let (_alone, scene, sleeper) = (
        exclusive(),
        Scene::of("why/host/programs", "true"),
        Workload::start("sleep 99000"),
    );
    for (flag, is_marked) in [("--wakers", true), ("", false)] {
        let svg = written(
            &scene,
            "p.svg",
            &format!("offcpu {flag} -d 100ms -p {} -o p.svg", sleeper.pid),
        );
        assert_eq!(
            std::fs::read_to_string(svg)
                .unwrap()
                .contains("[waker unknown]: 100 ms, 100%"),
            is_marked
        );
    }
}
