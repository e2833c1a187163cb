//! V8's collections, against its own account of them.

use super::*;

#[test]
fn collections_are_as_long_as_node_says() {
    let (_alone, scene) = (exclusive(), scene("true"));
    // A thread that shares its CPU with the collector's helpers has too few samples to time one collection by.
    let mut node = start(&scene, "node --expose-gc --single-threaded-gc garbage.js");
    let (reports, answer) = watch_job("", &mut node, 1);
    let own_ns: Vec<u64> = serde_json::from_value(reports[0].clone()).unwrap();
    assert_collections(&answer, &own_ns);
}
