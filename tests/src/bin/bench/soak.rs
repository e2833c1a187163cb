//! An hour with everything on, while processes, threads, connections and binaries come and go.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use tracer_tests::background::Background;
use tracer_tests::machine::binary;
use tracer_tests::oracle::keyed_number;
use tracer_tests::scene::Scene;
use tracer_tests::{Tracer, workload};

use crate::report::{digits, median, state};
use crate::tool::EVERYTHING;

const STRETCHES: usize = 6;
const STRETCH_SECONDS: usize = 600;

pub fn run() {
    let scene = Scene::empty();
    fs::write(scene.path("churn.sh"), include_str!("churn.sh")).unwrap();
    let script = format!("exec unshare --net bash churn.sh {}", workload::path());
    let churn = Background::start(&mut scene.shell(&script));
    let (program, flags) = (
        binary("tracer"),
        format!("--interval 10s --dir dumps --tree {}", churn.pid()),
    );
    let line = format!("exec {} run {EVERYTHING} {flags}", program.display());
    let tracer = Tracer::start(&mut scene.shell(&line));
    let process = format!("/proc/{}", tracer.child.id());
    let sample = |_| {
        sleep(Duration::from_secs(1));
        let mib = keyed_number(format!("{process}/status"), "RssAnon:") as f64 / 1024.0;
        (
            mib,
            fs::read_dir(format!("{process}/fd")).unwrap().count() as f64,
        )
    };
    let stretches = [(); STRETCHES].map(|()| {
        let (mib, descriptors) = (0..STRETCH_SECONDS).map(sample).unzip();
        [digits(median(mib)), median(descriptors).to_string()]
    });
    tracer.stop();
    for (at, what) in ["MiB of anonymous memory", "descriptors"]
        .iter()
        .enumerate()
    {
        let figures = stretches.each_ref().map(|it| it[at].as_str()).join(", ");
        state(
            &format!("`run {EVERYTHING}` under churn, {what} in each ten minutes"),
            &figures,
            "",
        );
    }
}
