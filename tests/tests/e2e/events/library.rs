//! `tracer::tracepoint`, as another program would use it.

use std::time::Duration;

use ::tracer::tracepoint::{Error, Options, Record};
use tracer_tests::oracle::Usage;
use tracer_tests::*;

#[test]
fn runtime_events_add_up_to_what_proc_says() {
    let _alone = exclusive();
    let mut burner = Workload::ready("burn 200");
    let before = Usage::at_rest(burner.pid);
    let options =
        Options::new("sched:sched_stat_runtime").filter(&format!("pid == {}", burner.pid));
    // It ends when first read, since by then its time is up.
    let stream = options
        .duration(Duration::from_nanos(1))
        .buffer_bytes(64 << 20)
        .open()
        .unwrap();
    burner.work();
    let truth = Usage::at_rest(burner.pid).since(before);
    let runtime = |record| match record {
        Ok(Record::Event(event)) => event.field("runtime").unwrap().as_u64().unwrap(),
        other => panic!("{other:?}"),
    };
    assert_near("runtime", stream.map(runtime).sum(), truth.cpu_ns, 2.0);
}

#[test]
fn errors_are_typed() {
    let _alone = exclusive();
    assert!(matches!(
        Options::new("sched:nothing").open(),
        Err(Error::NotFound { .. })
    ));
    assert!(matches!(
        Options::new("sched:sched_switch").filter("(").open(),
        Err(Error::Filter { .. })
    ));
}
