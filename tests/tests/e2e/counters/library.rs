//! `tracer::counter`, on software events.

use std::thread;

use tracer::counter::{Counters, Error};
use tracer_tests::assert_near;
use tracer_tests::countable::touch_pages;

#[track_caller]
fn assert_faults(counters: &mut Counters, pages: u64) {
    assert_near(
        "page faults",
        counters.read().unwrap().value("faults").unwrap(),
        pages,
        1.0,
    );
}

#[test]
fn only_started_spans_count_and_they_add_up_until_a_reset() {
    let mut counters = Counters::open("faults").unwrap();
    for _ in 0..2 {
        touch_pages(500);
        let _counting = counters.scope().unwrap();
        touch_pages(1000);
    }
    touch_pages(500);
    assert_faults(&mut counters, 2000);

    counters.reset().unwrap();
    let count = counters.read().unwrap().get("FAULTS").unwrap();
    assert_eq!((count.value(), count.enabled().as_nanos()), (Ok(0), 0));
    counters.start().unwrap();
    touch_pages(1000);
    assert_faults(&mut counters, 1000);
}

#[test]
fn a_new_thread_counts_only_when_inherited() {
    for (inherit, pages) in [(false, 2000), (true, 5000)] {
        let mut counters = Counters::builder()
            .events("{task-clock,faults}")
            .inherit(inherit)
            .open()
            .unwrap();
        counters.start().unwrap();
        touch_pages(2000);
        thread::spawn(|| touch_pages(3000)).join().unwrap();
        assert_faults(&mut counters, pages);
    }
}

#[test]
fn a_group_covers_one_span_and_outlives_a_member_that_cannot_open() {
    let mut counters = Counters::open("{nowhere/event=1/,faults,task-clock,faults:k}").unwrap();
    counters.start().unwrap();
    touch_pages(1000);
    let counts = counters.read().unwrap();
    let [missing, faults, clock, in_kernel] = counts.iter().collect::<Vec<_>>()[..] else {
        panic!("{counts}");
    };
    assert!(
        missing
            .value()
            .unwrap_err()
            .to_string()
            .contains("no PMU named")
    );
    assert_near("page faults", faults.value().unwrap(), 1000, 1.0);
    assert_eq!(faults.enabled(), clock.enabled());
    assert!(
        clock.value().unwrap() > 0 && in_kernel.value().unwrap() < 10,
        "{counts}"
    );
}

#[test]
fn a_group_can_be_read_while_its_heirs_come_and_go() {
    let mut counters = Counters::builder()
        .events("{task-clock,faults,cs}")
        .inherit(true)
        .open()
        .unwrap();
    counters.start().unwrap();
    let churn =
        thread::spawn(|| (0..200).for_each(|_| thread::spawn(|| touch_pages(10)).join().unwrap()));
    while !churn.is_finished() {
        counters.read().unwrap();
    }
    assert!(counters.read().unwrap().value("faults") >= Some(2000));
}

#[test]
fn the_default_is_cycles_and_a_typo_gets_the_nearest_name() {
    assert!(
        Counters::new()
            .unwrap()
            .read()
            .unwrap()
            .get("cycles")
            .is_some()
    );
    let error = Counters::open("page-fualts").unwrap_err();
    assert!(
        matches!(&error, Error::Unknown { nearest: Some(name), .. } if name == "page-faults"),
        "{error}"
    );
}
