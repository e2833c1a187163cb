//! The token that guards the DaemonSet's metrics, and the labels that its PodMonitor leaves on them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};
use tracer_tests::machine::wait_until;
use tracer_tests::prometheus::{Prometheus, request};
use tracer_tests::*;

use super::shipped;

#[test]
fn metrics_need_the_token_that_is_in_the_file_now_and_health_needs_none() {
    const TOKEN: &str = "0123456789abcdef";
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("token");
    let mut tracer = Tracer::run(&format!(
        "--top 1 --listen 0 --metrics-token {}",
        file.display()
    ));
    let address = tracer.address();
    let status = |token: &str| {
        let (mut stream, mut line) = (TcpStream::connect(address).unwrap(), String::new());
        let head = format!("GET /metrics HTTP/1.0\r\nAuthorization: Bearer {token}\r\n\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        BufReader::new(stream).read_line(&mut line).unwrap();
        line[9..12].to_owned()
    };
    tracer.next_dump();
    assert_eq!(request(address, "GET /healthz").unwrap().0, 200);
    assert_eq!([status(""), status(TOKEN)], ["401", "401"]);
    for weak in ["", "short"] {
        fs::write(&file, weak).unwrap();
        assert_eq!(status(weak), "401");
    }
    fs::write(&file, format!("{TOKEN}\n")).unwrap();
    assert_eq!(status(TOKEN), "200");
    assert_eq!(request(address, "GET /metrics").unwrap().0, 401);
    for wrong in [&TOKEN[..15], "0123456789abcdee", "0123456789abcdef0"] {
        assert_eq!(status(wrong), "401");
    }
}

/// Stands for a tracer on a node, where a pod and a service are throttled. Returns its address.
fn node() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for (seconds, stream) in listener.incoming().flatten().enumerate() {
            let mut head = BufReader::new(&stream).lines().map_while(Result::ok);
            head.find(String::is_empty);
            let _ = write!(
                &stream,
                "HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n\r\n\
                 tracer_throttled_seconds_total{{cgroup=\"/a\"}} {seconds}\n\
                 tracer_throttled_seconds_total{{cgroup=\"/b\"}} {seconds}\n\
                 tracer_cgroup_info{{cgroup=\"/a\",namespace=\"shop\",pod=\"cart-0\"}} 1\n\
                 tracer_cgroup_info{{cgroup=\"/b\",unit=\"b.service\"}} 1\n"
            );
        }
    });
    address
}

/// The test plays the operator, which labels a target with its own pod and then applies the monitor's rules.
#[test]
fn under_the_pod_monitor_the_manuals_query_names_the_throttled_pod() {
    let _alone = exclusive();
    let monitor = fs::read_to_string(shipped("podmonitor.yaml")).unwrap();
    let monitor =
        (monitor.replace("sourceLabels", "source_labels")).replace("targetLabel", "target_label");
    let monitor: Value = serde_yaml_ng::from_str(&monitor).unwrap();
    let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
    let own = json!({
        "namespace": "tracer", "pod": "tracer-x2x9k", "container": "tracer",
        "__meta_kubernetes_pod_node_name": "node-7",
    });
    let config = json!({"scrape_configs": [{
        "job_name": "tracer/tracer", "scrape_interval": "100ms",
        "honor_labels": endpoint["honorLabels"], "relabel_configs": endpoint["relabelings"],
        "static_configs": [{"targets": [node()], "labels": own}],
    }]});
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("prometheus.yml"), config.to_string()).unwrap();
    let prometheus = Prometheus::start(directory.path());

    let manual = include_str!("../../../../../docs/fleets.md");
    let row = manual.lines().find(|line| line.contains("Which pods"));
    let query = row.unwrap().split('`').nth(1).unwrap();
    let query = format!(r#"label_join({query}, "instance", "/", "namespace", "pod")"#);
    wait_until("it has been scraped twice", || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        !prometheus.query(&query, "").is_empty()
    });
    let names = |query| Vec::from_iter(prometheus.query(query, "").into_keys());
    assert_eq!(names(&query), ["/", "shop/cart-0"]);
    assert_eq!(names(r#"up{job="tracer"}"#), ["node-7"]);
}
