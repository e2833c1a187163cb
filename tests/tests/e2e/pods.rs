//! Pods by name, from the kubelet's links.

use serde_json::{Value, json};
use tracer_tests::machine::two_cpus;
use tracer_tests::pod::Container;
use tracer_tests::scene::Scene;
use tracer_tests::*;

fn names(row: &Value) -> Value {
    json!([row["namespace"], row["pod"], row["container"]])
}

#[test]
#[ignore = "needs a guest"]
fn a_pods_names_come_late_outlast_it_and_are_in_every_answer() {
    let (scene, cpu) = (Scene::empty(), two_cpus()[1]);
    let refusal = |args| scene.tracer(args).stderr;
    assert!(refusal("run --pod cart").contains("--pod needs the kubelet's /var/log/containers"));
    let (cart, encoder) = (
        Container::new("shop/cart-0/redis", 'a'),
        Container::new("batch/encode-x2x9k/main", 'b'),
    );
    let (carts, encoders) = (cart.cgroups(), encoder.cgroups());
    let (victim, hog) = (
        Workload::start(&format!("--cpu {cpu} spin")),
        Workload::start(&format!("--cpu {cpu} spin")),
    );
    carts[0].write("cgroup.procs", victim.pid);
    encoders[0].write("cgroup.procs", hog.pid);
    carts[1].write("cpu.max", "20000 100000");
    cart.link();
    assert!(refusal("run --pod shop/car").contains("no pod on this node matches shop/car:"));

    let mut tracer = Tracer::run("--blame --interval 500ms --listen 0");
    assert_eq!(
        names(rows_of(&[tracer.next_dump().clone()], hog.pid)[0]),
        json!([null, null, null])
    );
    encoder.link();
    let why = scene.tracer("why --pod Cart -d 2 --format table").stdout;
    for words in [
        &format!(
            "workload ({}) in container shop/cart-0/redis spent",
            victim.pid
        ),
        "throttled by the quota of pod shop/cart-0 (0.2",
    ] {
        assert!(one_line(&why).contains(words), "{why}");
    }
    let counted = scene
        .tracer("stat --pod batch/ -e task-clock -d 300ms")
        .json_lines();
    assert_eq!(counted.len(), 1);
    let (victim, hog, _running) = (victim.pid, hog.pid, (victim, hog));
    cart.unlink();
    encoder.unlink();
    let metrics = prometheus::scrape(tracer.address());
    assert!(
        metrics
            .keys()
            .any(|key| key.ends_with(r#"namespace="shop",pod="cart-0",container="redis"}"#))
    );
    std::thread::sleep(std::time::Duration::from_millis(1200));
    let dumps = tracer.stop();
    let row = *rows_of(&dumps, victim).last().unwrap();
    assert_eq!(names(row), json!(["shop", "cart-0", "redis"]));

    std::fs::write(scene.path("d.jsonl"), dump::json_lines(&dumps)).unwrap();
    let report = scene
        .tracer("report d.jsonl --pod shop/cart/redis")
        .json_lines()
        .remove(0);
    let [row] = report.rows("processes") else {
        panic!("{report}")
    };
    let culprit = row
        .rows("waited_for")
        .iter()
        .find(|share| share["pid"] == hog);
    assert_eq!(
        names(culprit.unwrap()),
        json!(["batch", "encode-x2x9k", "main"])
    );
    let finding = report
        .rows("findings")
        .iter()
        .find(|it| it["kind"] == "quota_throttling")
        .unwrap();
    assert_eq!(
        finding["summary"],
        format!(
            "workload ({victim}) in container shop/cart-0/redis was held back by a CPU quota of 0.2 CPUs."
        )
    );
    assert!(
        finding["evidence"]
            .as_str()
            .unwrap()
            .contains("is set on pod shop/cart-0,")
    );
    assert_eq!(names(finding), names(row));
    for (flags, words) in [
        ("--format table", "shop/cart-0/redis"),
        (
            "--format table --by cgroup --pod encode",
            "container batch/encode-x2x9k/main waited",
        ),
        ("--format csv --by cgroup", ",shop,cart-0,redis,"),
    ] {
        let text = scene.tracer(&format!("report d.jsonl {flags}")).stdout;
        assert!(text.contains(words), "{text}");
    }
}
