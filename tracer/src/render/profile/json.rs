//! A profile as one JSON object.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::dump::frames::Frames;
use crate::model::{Lack, Profile, Stack, UnnamedFile};

#[derive(Serialize)]
struct Object<'a> {
    #[serde(flatten)]
    rest: Value,
    #[serde(serialize_with = "rows")]
    stacks: Vec<&'a Stack>,
}

/// One at a time, since deep stacks take far more memory as JSON's values than as frames.
fn rows<S: Serializer>(stacks: &[&Stack], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(stacks.iter().map(|stack| {
        let (own, waker) = (Frames::new(&stack.frames), Frames::new(&stack.waker));
        let mut row = json!({
            "pid": stack.pid.0, "tid": stack.tid.0, "comm": stack.comm, "state": stack.state.word(),
            "ns": stack.spans.ns, "count": stack.spans.count, "longest_ns": stack.spans.longest_ns,
            "longest_estimated": stack.is_estimate, "samples": stack.samples, "frames": own.frames,
            "lines": own.lines,
        });
        if !stack.waker.is_empty() {
            (row["waker"], row["waker_lines"]) = (json!(waker.frames), json!(waker.lines));
        }
        row
    }))
}

pub fn of(profile: &Profile) -> impl Serialize {
    let mut stacks: Vec<_> = profile.stacks.iter().collect();
    stacks.sort_by_key(|stack| (std::cmp::Reverse(stack.spans.ns), stack.tid));
    let sleepers = profile.sleepers.iter().map(|sleeper| {
        let Frames { frames, lines } = Frames::new(&sleeper.frames);
        json!({
            "pid": sleeper.pid.0, "tid": sleeper.tid.0, "comm": sleeper.comm, "state": sleeper.state.word(),
            "state_ns": sleeper.age_ns, "state_estimated": sleeper.is_estimate,
            "futex": sleeper.futex.map(|address| format!("{address:#x}")), "frames": frames, "lines": lines,
        })
    });
    let unnamed = UnnamedFile::among(profile.frames())
        .into_iter()
        .map(|file| {
            let (lacks, reason) = match file.lack {
                Lack::File(reason) | Lack::Name(reason) => ("names", reason),
                Lack::Line(reason) => ("lines", reason),
            };
            json!({"path": file.path, "frames": file.frames, "lacks": lacks, "reason": reason})
        });
    let rest = json!({
        "interval_ns": profile.length_ns,
        "sleepers": sleepers.collect::<Vec<_>>(),
        "unnamed_files": unnamed.collect::<Vec<_>>(),
        "health": crate::dump::Health::new(&profile.health),
    });
    Object { rest, stacks }
}
