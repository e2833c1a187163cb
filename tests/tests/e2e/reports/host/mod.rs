mod coverage;
mod incidents;
mod reading;
mod scenes;
mod screens;
mod views;

use std::path::{Path, PathBuf};

use tracer_tests::day::Day;

const QUIET: Day = Day {
    host: "db1",
    processes: 12,
    burst: None,
};

/// Dumps that `tracer run` once wrote, which must open for ever.
fn sample() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("data/schema-1.jsonl")
}

fn saved(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

fn lines(day: &Day, seqs: std::ops::Range<u64>) -> String {
    seqs.map(|seq| day.dump(seq) + "\n").collect()
}

/// Dumps in which some processes have names that try to act.
fn hostile() -> String {
    let names = [
        r"<img src=x onerror=\u0022document.title='hit'\u0022>",
        r"</script><script>document.title='hit'</script>",
        r"\u001b]0;hit\u0007",
        "=1+1,x",
    ];
    let text = lines(
        &Day {
            burst: Some(10),
            ..QUIET
        },
        0..20,
    );
    (names.iter().enumerate()).fold(text, |text, (at, name)| {
        text.replace(&format!("service-{at}\""), &format!("{name}\""))
    })
}
