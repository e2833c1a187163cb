//! All the healthy scenes at once, under one tracer with everything on.

use std::path::Path;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::Duration;

use serde_json::Value;

use super::{Scene, Stage, json_of};
use crate::tools::output_of;
use crate::{Row, total};

/// By then the servers have started, one after another, and their compilers have settled.
const WARM_UP_SECONDS: u64 = 60;
const STAGGER: Duration = Duration::from_secs(2);

pub struct Together {
    pub report: Value,
    /// The share of a CPU that tracer took: in all, and in its worst interval of 10 s.
    pub cpu_share: f64,
    pub worst_cpu_share: f64,
}

impl Stage {
    /// The dumps are left in the work folder, as `together.jsonl`.
    pub fn together(
        &self,
        scenes: &[Scene],
        flags: &str,
        seconds: u64,
    ) -> Result<Together, String> {
        let (dumps, length) = (
            self.work.join("together.jsonl"),
            seconds + WARM_UP_SECONDS + 10,
        );
        let pause = format!("sleep {length}");
        let mut tracer = Command::new(&self.tracer);
        let line = format!(
            "run {flags} --interval 10s -d {seconds} --tree {} -o",
            std::process::id()
        );
        tracer.args(line.split(' ')).arg(&dumps);
        scope(|scope| {
            let play = |(scene, at)| {
                let pause = &pause;
                scope.spawn(move || {
                    sleep(STAGGER * at);
                    self.play(scene, Path::new("/bin/sh"), &["-c", pause], length)
                        .map(drop)
                })
            };
            let playing = Vec::from_iter(scenes.iter().zip(0..).map(play));
            sleep(Duration::from_secs(WARM_UP_SECONDS));
            output_of(&mut tracer);
            playing.into_iter().try_for_each(|it| it.join().unwrap())
        })?;
        let all = crate::tracer::parse(&std::fs::read_to_string(&dumps).unwrap());
        let share = |dumps: &[&Value]| {
            total(dumps, "self.cpu_ns") as f64 / total(dumps, "interval_ns") as f64
        };
        let whole = all
            .iter()
            .filter(|it| it.n("interval_ns") >= 9 * crate::SECOND);
        Ok(Together {
            report: json_of(Command::new(&self.tracer).arg("report").arg(&dumps)),
            cpu_share: share(&Vec::from_iter(&all)),
            worst_cpu_share: whole.map(|it| share(&[it])).fold(0.0, f64::max),
        })
    }
}
