//! A report follows slow calls from one host's dumps into another's.

use serde_json::{Value, json};

use super::scene::MS;
use crate::analysis::{Report, ReportBuilder};
use crate::dump::episode::Episode;
use crate::model::slow::Slow;
use crate::model::{InputStats, Interval, Origin, Selection};
use crate::render::findings::{Invocation, Verdict};

/// A slow request of `comm`, whose pid is 5 on every host.
fn request(comm: &str, id: u64, ms: u64, mut step: Value) -> Value {
    for (field, value) in [
        ("pid", json!(5)),
        ("comm", json!(comm)),
        ("ns", json!(ms * MS)),
    ] {
        step[field] = value;
    }
    json!({
        "pid": 5, "comm": comm, "request": true, "id": format!("{id:016x}"), "ns": ms * MS,
        "paths": [{"ns": ms * MS, "steps": [step]}],
    })
}

fn calling(comm: &str, id: u64, ms: u64, (address, call): (&str, u64)) -> Value {
    let calls = json!([[format!("{call:016x}"), ms * MS]]);
    let on = json!({"kind": "peer", "name": address, "call": "call", "calls": calls});
    request(
        comm,
        id,
        ms,
        json!({"state": "sleep", "estimated": true, "on": on}),
    )
}

fn napping(comm: &str, id: u64, ms: u64) -> Value {
    let on = json!({"kind": "timer", "name": "sleep"});
    request(
        comm,
        id,
        ms,
        json!({"state": "sleep", "place": "nap", "on": on}),
    )
}

fn report(selection: &Selection, hosts: &[(&str, &[Value])]) -> Report {
    let mut builder = ReportBuilder::new(selection);
    for &(host, episodes) in hosts {
        let episode = |json: &Value| {
            serde_json::from_value::<Episode>(json.clone())
                .unwrap()
                .into_model()
        };
        let slow = Slow {
            episodes: episodes.iter().filter_map(episode).collect(),
            ..Slow::default()
        };
        builder.add(Interval {
            origin: Origin {
                host: host.into(),
                ..Origin::default()
            },
            slow: Some(slow.into()),
            ..Interval::default()
        });
    }
    let report = builder.finish();
    for episode in &report.total.slow.as_ref().unwrap().episodes {
        assert_eq!(
            episode.paths.iter().map(|path| path.ns).sum::<u64>(),
            episode.ns
        );
    }
    report
}

/// Each finding's summary and evidence.
fn findings(report: &Report) -> Vec<String> {
    let stats = InputStats::default();
    let incidents = Verdict::new(report, &stats, &Invocation::default()).incidents;
    let all = incidents.into_iter().flatten();
    all.map(|it| format!("{} {}", it.summary, it.evidence.join(" ")))
        .collect()
}

#[test]
fn one_cause_on_the_third_host_is_one_finding_from_the_first() {
    let hosts: [(&str, &[Value]); 3] = [
        ("web", &[calling("nginx", 1, 302, ("app:80", 2))]),
        ("app", &[calling("api", 2, 301, ("db:5432", 3))]),
        (
            "db",
            &[napping("postgres", 3, 300), napping("postgres", 4, 900)],
        ),
    ];
    let only_nginx = Selection {
        comm: Some(regex_lite::Regex::new("nginx").unwrap()),
        ..Selection::default()
    };
    for selection in [Selection::default(), only_nginx] {
        let [finding] = &findings(&report(&selection, &hosts))[..] else {
            panic!()
        };
        assert!(
            finding.starts_with("nginx (5) had a slow request of 302 ms. It was waiting for postgres (5) on db, which was asleep on a timer in nap.")
                && finding.contains("The chain was nginx (5) on web > api (5) on app > postgres (5) on db."),
            "{finding}"
        );
    }
}

#[test]
fn the_victim_is_the_service_and_not_a_client_that_waited_a_moment_for_it() {
    let mut client = calling("wrk", 1, 106, ("web:80", 2));
    client["request"] = false.into();
    let hosts: [(&str, &[Value]); 2] = [
        ("laptop", &[client]),
        ("web", &[napping("nginx", 2, 105), napping("nginx", 3, 400)]),
    ];
    let all = findings(&report(&Selection::default(), &hosts));
    assert!(
        all[0].starts_with("nginx (5) had 2 slow requests"),
        "{all:?}"
    );
}

#[test]
fn a_call_with_no_partner_says_so_however_alike_another_request_is() {
    let hosts: [(&str, &[Value]); 2] = [
        ("web", &[calling("nginx", 1, 300, ("db:80", 2))]),
        ("db", &[napping("postgres", 3, 299)]),
    ];
    let all = findings(&report(&Selection::default(), &hosts));
    let words = "It was waiting for the peer at db:80 to answer (estimated; its other end is not in these dumps).";
    assert!(
        all.len() == 2 && all[0].contains(words) && !all[0].contains("postgres"),
        "{all:?}"
    );
}

#[test]
fn a_chain_that_was_joined_comes_before_the_calls_that_were_not() {
    let calls = Vec::from_iter((10..20).map(|id| calling("nginx", id, 300, ("db:80", 100 + id))));
    let all = findings(&report(
        &Selection::default(),
        &[("web", &calls), ("db", &[napping("postgres", 110, 300)])],
    ));
    assert!(
        all[0].contains("waiting for postgres (5) on db") && all[1].contains("had 9 slow requests"),
        "{all:?}"
    );
}

#[test]
fn what_the_partner_did_not_take_was_the_networks_unless_its_request_is_cut_short() {
    let hosts: [(&str, &[Value]); 2] = [
        ("web", &[calling("nginx", 1, 900, ("db:80", 2))]),
        ("db", &[napping("postgres", 2, 100)]),
    ];
    let all = findings(&report(&Selection::default(), &hosts));
    assert!(
        all[0].contains("It was in transit to or from db:80 (measured)."),
        "{all:?}"
    );

    let mut unfinished = napping("postgres", 2, 100);
    unfinished["cut"] = true.into();
    let all = findings(&report(
        &Selection::default(),
        &[hosts[0], ("db", &[unfinished])],
    ));
    assert!(all.iter().all(|it| !it.contains("in transit")), "{all:?}");
}

#[test]
fn forged_ids_that_go_in_a_circle_come_to_an_end() {
    let hosts: [(&str, &[Value]); 2] = [
        ("a", &[calling("ping", 1, 300, ("b:1", 2))]),
        ("b", &[calling("pong", 2, 300, ("a:1", 1))]),
    ];
    let report = report(&Selection::default(), &hosts);
    assert_eq!(
        report.total.slow.unwrap().episodes[0].paths[0].steps.len(),
        8
    );
}
