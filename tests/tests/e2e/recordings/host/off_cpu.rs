//! `perf record --off-cpu`, whose sums come last, with a dummy time.

use tracer_tests::profile::{frames, profile_of};

use super::*;

/// Adds two sums of thread 10, in a file that isn't there.
fn with_sums(mut recording: Recording) -> Vec<u8> {
    for (at, ms) in [(0, 500), (1, 200)] {
        recording.callchain = vec![0x1100 + at * 0x100];
        recording
            .at(Recording::DUMMY_TIME + at, 0, 10)
            .off_cpu(ms * MS);
    }
    recording.in_file_mode()
}

#[test]
fn its_sums_are_sleeps_and_their_dummy_time_is_no_time() {
    for is_packed in [false, true] {
        let mut recording = Recording::of_branches().with_off_cpu(is_packed);
        recording.at(SECOND, 0, 10).comm("napper", true);
        recording.mmap(10, [0x1000, 0x1000, 0], "/nowhere/napper");
        recording.branches(&[]).at(3 * SECOND, 0, 10).branches(&[]);
        if is_packed {
            recording.callchain = vec![0x1300];
            recording.off_cpu(SECOND);
        }
        let bytes = with_sums(recording);
        let slept_ns = 700 * MS + u64::from(is_packed) * SECOND;

        for command in ["offcpu", "profile"] {
            let profile = profile_of(&on_bytes(&format!("{command} -i"), &bytes));
            assert!((2 * SECOND..2 * SECOND + MS).contains(&profile.n("interval_ns")));
            let sleeps = profile.rows("stacks").iter();
            let sleeps: Vec<_> = sleeps.filter(|row| row["state"] == "sleep").collect();
            assert_eq!(total(&sleeps, "ns"), slept_ns, "{profile}");
            assert_eq!(total(&sleeps, "count"), u64::from(is_packed));
            assert!(frames(sleeps[0])[0].contains("napper"), "{profile}");
        }
        on_bytes("offcpu --min 1ms -i", &bytes).assert_refused(1, "keeps sums of sleeps");

        let events = on_bytes("events -i", &bytes).json_lines();
        let last = events.last().unwrap();
        assert!(last["time_ns"].is_null() && last["cpu"].is_null(), "{last}");
        assert_eq!([last.n("tid"), last.n("fields.period")], [10, 200 * MS]);
        if !is_packed {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &bytes).unwrap();
            let theirs = output_of(perf("script -G -F tid,period,event -i").arg(file.path()));
            assert!(one_line(&theirs).ends_with("10 200000000 offcpu-time:"));
        }
    }
}

#[test]
fn beside_the_schedulers_events_they_change_no_answer() {
    let mut plain = Recording::of_tracepoints(&["switch", "waking"], false);
    plain.at(SECOND, 0, 0).switch(0, 10);
    plain.at(1100 * MS, 0, 10).switch(SLEEPING, 0);
    plain
        .at(1800 * MS, 0, 0)
        .event("waking", 10, 0)
        .switch(0, 10);
    plain.at(2 * SECOND, 0, 10).switch(SLEEPING, 0);
    for is_packed in [false, true] {
        let bytes = with_sums(plain.clone().with_off_cpu(is_packed));
        for command in ["report", "why -p 10 -i", "offcpu --format folded -i"] {
            let [with, without] = [&bytes, &plain.in_file_mode()].map(|it| on_bytes(command, it));
            assert_eq!((with.code, with.stdout), (Some(0), without.stdout));
        }
    }
}
