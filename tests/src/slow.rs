//! Records with `run --slow` into a directory, and reads what `report` makes of that.

use serde_json::Value;
use tempfile::TempDir;

use crate::tools::tracer_on;
use crate::why::outline;
use crate::{Row, Tracer, one_line, total};

pub struct SlowRun {
    pub tracer: Tracer,
    directory: TempDir,
}

/// What `report` says: as JSON, and for people with each sentence on one line.
pub struct Stored {
    pub report: Value,
    pub text: String,
    pub directory: TempDir,
}

impl SlowRun {
    pub fn start(flags: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let tracer = Tracer::run(&format!(
            "--blame --dir {} {flags}",
            directory.path().display()
        ));
        Self { tracer, directory }
    }

    pub fn stop(self) -> TempDir {
        self.tracer.stop();
        self.directory
    }
}

impl Stored {
    pub fn of(directory: TempDir) -> Self {
        let report = tracer_on("report", directory.path()).json_lines().remove(0);
        let text = tracer_on("report --format table --top 1", directory.path()).stdout;
        println!("{text}");
        for episode in report.rows("slow") {
            println!("{} {}", episode["ns"], outline(&episode["paths"][0]));
        }
        check(&report);
        let text = one_line(&text);
        Self {
            report,
            text,
            directory,
        }
    }

    /// Those of one kind, the worst first.
    pub fn findings(&self, kind: &str) -> Vec<&Value> {
        let findings = self.report.rows("findings").iter();
        findings.filter(|finding| finding["kind"] == kind).collect()
    }

    pub fn count(&self) -> u64 {
        let counts: Vec<_> = self.report.rows("slow_counts").iter().collect();
        total(&counts, "count")
    }
}

/// What holds of the episodes in any dump or report.
pub fn check(dump: &Value) {
    let falls = |rows: &[Value]| rows.is_sorted_by(|a, b| a.n("ns") >= b.n("ns"));
    assert!(falls(dump.rows("slow")));
    for episode in dump.rows("slow") {
        let paths = episode.rows("paths");
        assert!(falls(paths) && episode.n("ns") >= dump.n("slow_threshold_ns"));
        assert_eq!(
            total(&paths.iter().collect::<Vec<_>>(), "ns"),
            episode.n("ns")
        );
    }
}
