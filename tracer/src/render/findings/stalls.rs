//! The sentences for stalls on a disk and on memory.

use super::wording::{Sentences, loss};
use crate::analysis::findings::Times;
use crate::analysis::findings::evidence::IoStall;
use crate::analysis::findings::evidence::MemoryStall;
use crate::model::{Cgroup, Shortage};
use crate::render::process_group::{listed, named};
use crate::text::units::{bytes, counted, duration, percent};

pub(super) fn io(who: &str, stall: &IoStall) -> Sentences {
    let times = &stall.times;
    let mut evidence = vec![loss(
        times.held_ns(),
        "waiting for I/O",
        times.run_ns,
        stall.usual_share,
    )];
    if let Some(other) = &stall.heaviest {
        evidence.push(format!(
            "Meanwhile {} {}, the most of any other, and it {} itself.",
            named(&other.group),
            moved(&other.times),
            moved(times)
        ));
    } else if times.bytes() > 0 {
        evidence.push(format!(
            "It {}, and nothing else in the recording moved much.",
            moved(times)
        ));
    }
    if stall.culprits.is_empty() {
        evidence.push("The recording can't tell which file or device.".into());
        return (format!("{who} stalled on I/O."), evidence);
    }
    let culprits = listed(stall.culprits.iter().map(|other| named(&other.group)));
    let is_heaviest = stall
        .heaviest
        .as_ref()
        .is_some_and(|other| other.meets(&stall.culprits[0]));
    evidence.push(match is_heaviest {
        true => "The culprit is a guess: the recording can't tell on which device that was.".into(),
        false => format!("The culprit is a guess: {culprits} began to do I/O at that time, but the recording can't tell on which device."),
    });
    (
        format!("{who} stalled on I/O, most likely behind {culprits}."),
        evidence,
    )
}

fn moved(times: &Times) -> String {
    match [times.read_bytes, times.write_bytes] {
        [0, 0] => "moved nothing".into(),
        [read, 0] => format!("read {}", bytes(read)),
        [0, written] => format!("wrote {}", bytes(written)),
        [read, written] => format!("read {} and wrote {}", bytes(read), bytes(written)),
    }
}

/// Such as `the limit of 64.0 MiB on cgroup /app was reached`.
pub fn cause(shortage: &Shortage, own: Option<&Cgroup>) -> Option<String> {
    match &shortage.limit {
        Some(limit) => Some(format!(
            "the limit of {} on {} was reached",
            bytes(limit.bytes),
            Cgroup::title_above(own, &limit.cgroup)
        )),
        None => shortage
            .is_on_host
            .then(|| "the host ran short, and had to reclaim or compact".into()),
    }
}

pub(super) fn memory(
    who: &str,
    own: Option<&Cgroup>,
    MemoryStall { times, shortage }: &MemoryStall,
) -> Sentences {
    let share = times.memory_ns as f64 / times.active_ns().max(times.memory_ns) as f64;
    let mut evidence = vec![format!(
        "It lost {} of its working time: {} on freeing memory and on reading back what was evicted or swapped out, summed over threads.",
        percent(share),
        duration(times.memory_ns)
    )];
    let refaulted = shortage
        .as_ref()
        .map_or(0, |shortage| shortage.refaulted_bytes);
    if refaulted > 0 {
        evidence.push(format!(
            "It read {}, with {}, and about {} of that had been in memory before.",
            bytes(times.read_bytes),
            counted(times.major_faults, "major fault"),
            percent(refaulted as f64 / times.read_bytes.max(refaulted) as f64)
        ));
    }
    if shortage
        .as_ref()
        .is_some_and(|it| it.is_on_host && it.limit.is_some())
    {
        evidence.push("The host had to free memory too.".into());
    }
    match shortage.as_deref().and_then(|it| cause(it, own)) {
        Some(cause) => (format!("{who} stalled on memory: {cause}."), evidence),
        None => {
            evidence.push("No limit was seen to be reached, nor the host to run short. Its pages may have been evicted earlier, or tracer could not read its cgroup.".into());
            (format!("{who} stalled on memory."), evidence)
        }
    }
}
