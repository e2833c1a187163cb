//! Files that are cut short, corrupt, or lie about their sizes.

use std::io::Write;
use std::process::Stdio;

use ::tracer::tracepoint::{Record, Stream};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn a_truncated_file_gives_what_it_has_with_a_warning() {
    let _alone = exclusive();
    let recording = ping_pong(1000, false);
    for bytes in [recording.in_pipe_mode(), recording.in_file_mode()] {
        let half = on_bytes("events -i", &bytes[..bytes.len() / 2 + 1]);
        assert!((490..510).contains(&half.json_lines().len()));
        assert!(half.stderr.contains("truncated"), "{}", half.stderr);
    }
}

#[test]
fn the_file_of_a_killed_recorder_gives_its_records() {
    let _alone = exclusive();
    let mut bytes = ping_pong(1000, false).in_file_mode();
    bytes[48..56].fill(0);
    let finished = on_bytes("events -i", &bytes);
    assert_eq!(finished.json_lines().len(), 1000);
    assert!(finished.stderr.contains("did not finish"));
}

#[test]
fn a_file_can_come_through_a_pipe_in_either_mode() {
    let _alone = exclusive();
    let recording = ping_pong(1000, false);
    for bytes in [recording.in_pipe_mode(), recording.in_file_mode()] {
        let mut child = tracer_tests::tracer::command("report -")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(&bytes).unwrap();
        let report: Value =
            serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
        assert_eq!(report["cpus"][0]["switches"], 1000);
    }
}

#[test]
fn what_is_no_recording_is_refused_by_name() {
    let _alone = exclusive();
    on_bytes("report", b"").assert_refused(1, "it is empty");
    on_bytes("events -i", b"hello, world, at some length")
        .assert_refused(1, "not a perf.data file");
    on_bytes("disasm -i", b"PERFILE2h\0\0\0\0\0\0\0").assert_refused(1, "ends within its header");
}

/// Each word in turn claims to be huge, while tracer may have only 256 MiB.
#[test]
fn no_size_that_lies_exhausts_memory() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("perf.data");
    let recording = ping_pong(2, false);
    for honest in [recording.in_file_mode(), recording.in_pipe_mode()] {
        let offsets = (8..honest.len().min(800) - 4).step_by(if is_guest() { 52 } else { 4 });
        for offset in offsets {
            let mut bytes = honest.clone();
            bytes[offset..offset + 4].copy_from_slice(&0x7fff_fff8_u32.to_le_bytes());
            std::fs::write(&path, bytes).unwrap();
            let mut limited = std::process::Command::new("sh");
            limited
                .args(["-c", r#"ulimit -d 262144; exec "$0" events -i "$1""#])
                .arg(machine::binary("tracer"))
                .arg(&path);
            let finished = Finished::of(&mut limited);
            assert!(
                matches!(finished.code, Some(0 | 1)),
                "at {offset}: {finished:?}"
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn damage_spares_the_events_before_it(is_big_endian: bool, garbage in prop::collection::vec(any::<u8>(), 0..200)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, ping_pong(5, is_big_endian).garbage(&garbage).in_file_mode()).unwrap();
        let next_pid = |record| match record {
            Ok(Record::Event(event)) => event.field("next_pid")?.as_u64(),
            _ => None,
        };
        prop_assert_eq!(Stream::read(&file).unwrap().filter_map(next_pid).collect::<Vec<_>>(), [11, 10, 11, 10, 11]);
    }

    #[test]
    fn changed_bytes_never_make_more_events(is_pipe: bool, changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8)) {
        let recording = ping_pong(5, false);
        let mut bytes = if is_pipe { recording.in_pipe_mode() } else { recording.in_file_mode() };
        changes.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let shown: Vec<_> = Stream::read(&file).into_iter().flatten().map(|record| format!("{record:?}")).collect();
        prop_assert!(shown.len() <= 5);
    }
}
