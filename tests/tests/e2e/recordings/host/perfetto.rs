//! The timeline, decoded by protoc, which knows nothing of tracer's message definitions.

use std::collections::HashMap;
use std::process::Command;

use super::*;

#[test]
fn the_timeline_has_the_reports_run_times_and_every_wakeup() {
    let _alone = exclusive();
    let mut recording = Recording::of_tracepoints(&["switch", "waking"], false);
    for turn in 0..5000 {
        let (start_ns, cpu, tid) = (SECOND + turn * 1000, turn as u32 % 2, 10 + turn as u32 % 3);
        recording
            .at(start_ns, cpu, 0)
            .event("waking", tid, 0)
            .at(start_ns + 10, cpu, 0)
            .switch(0, tid);
        recording
            .at(start_ns + 20 + turn % 900, cpu, tid)
            .switch(UNINTERRUPTIBLE, 0);
    }
    let directory = tempfile::tempdir().unwrap();
    let (path, trace) = (
        recording.save(directory.path()),
        directory.path().join("t.perfetto"),
    );
    assert_eq!(
        tracer_on(&format!("events -o {} -i", trace.display()), &path).code,
        Some(0)
    );
    let decoded = output_of(
        Command::new("protoc")
            .arg("--decode_raw")
            .stdin(std::fs::File::open(trace).unwrap()),
    );

    // Paths of field numbers: packet, ftrace_events, and then cpu or event.
    let (mut path, mut values) = (Vec::new(), HashMap::<String, u64>::new());
    let (mut since_ns, mut run_ns, mut wakings) = (HashMap::new(), HashMap::<u64, u64>::new(), 0);
    for line in decoded.lines().map(str::trim) {
        if let Some(field) = line.strip_suffix(" {") {
            path.push(field);
        } else if let Some((field, value)) = line.split_once(": ") {
            values.extend(
                value
                    .parse()
                    .map(|number| (format!("{}.{field}", path.join(".")), number)),
            );
        } else {
            if path == ["1", "1", "2", "4"] {
                let [cpu, now, prev, state] =
                    ["1.1.1", "1.1.2.1", "1.1.2.4.2", "1.1.2.4.4"].map(|key| values[key]);
                *run_ns.entry(prev).or_default() += now - since_ns.insert(cpu, now).unwrap_or(now);
                assert_eq!(state, if prev == 0 { 0 } else { UNINTERRUPTIBLE });
            }
            wakings += u32::from(path == ["1", "1", "2", "20"]);
            path.pop();
        }
    }
    let report = report_of(&recording);
    assert_eq!(
        [10, 11, 12].map(|tid| run_ns[&tid]),
        [10, 11, 12].map(|tid| thread(&report, tid).n("run_ns"))
    );
    assert_eq!(wakings, 5000);
}
