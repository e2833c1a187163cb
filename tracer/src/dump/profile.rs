//! The stacks that `--profile` adds to a dump.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pod;
use super::text::Text;
use crate::model::sampled::{MAX_DEPTH, MAX_FRAMES};
use crate::model::{Name, Pid, Sampled, SampledStack};

/// One process's time on a CPU, under one stack.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, bound(deserialize = "'de: 'a"))]
#[schemars(!default)]
pub struct Stack<'a> {
    pid: u32,
    comm: Text<'a>,
    cgroup: Option<Text<'a>>,
    /// Kubernetes's names, where the kubelet gives them.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<Text<'a>>,
    /// How many of its outermost frames are those of the entry before it, and are left out of `frames`.
    shared: usize,
    /// The functions that follow those, outermost first.
    frames: Vec<Text<'a>>,
    /// How many of the innermost are the kernel's.
    kernel_frames: usize,
    /// The index in the whole stack of the program's own innermost function.
    place: Option<usize>,
    samples: u64,
    /// The time that the samples stand for.
    ns: u64,
}

pub fn stacks(sampled: &Sampled) -> Vec<Stack<'_>> {
    let mut all = Vec::from_iter(sampled.stacks());
    all.sort_unstable_by_key(|it| it.0);
    let mut before: &[Name] = &[];
    let stored = all.into_iter().map(|(stack, spans)| {
        let pairs = std::iter::zip(std::mem::replace(&mut before, &stack.frames), &stack.frames);
        let shared = pairs.take_while(|(a, b)| a == b).count();
        let cgroup = stack.cgroup.as_ref();
        let [namespace, pod, container] = pod::texts(cgroup.and_then(|it| it.pod.as_ref()));
        Stack {
            pid: stack.pid.0,
            comm: Text::from(&stack.comm),
            cgroup: cgroup.map(|it| Text::from(&it.path)),
            namespace,
            pod,
            container,
            shared,
            frames: stack.frames[shared..].iter().map(Text::from).collect(),
            kernel_frames: stack.kernel_frames,
            place: stack.place,
            samples: spans.count,
            ns: spans.ns,
        }
    });
    stored.collect()
}

pub fn into_model(stacks: Vec<Stack>, length_ns: u64) -> Result<Sampled> {
    let (mut sampled, mut frames, mut size) = (Sampled::new(length_ns), Vec::new(), 0);
    for stored in stacks {
        ensure!(
            stored.shared <= frames.len(),
            "a stack shares more frames than the one before it has"
        );
        ensure!(
            stored.shared + stored.frames.len() <= MAX_DEPTH,
            "a stack has over {MAX_DEPTH} frames"
        );
        frames.truncate(stored.shared);
        frames.extend(stored.frames.into_iter().map(Text::into_name));
        ensure!(
            stored.kernel_frames <= frames.len() && stored.place < Some(frames.len()),
            "a stack's `kernel_frames` or `place` is past its end"
        );
        size += frames.len();
        ensure!(
            size <= 2 * MAX_FRAMES,
            "its stacks have over {} frames",
            2 * MAX_FRAMES
        );
        let stack = SampledStack {
            pid: Pid(stored.pid),
            comm: stored.comm.into_name(),
            cgroup: pod::cgroup(
                stored.cgroup,
                [stored.namespace, stored.pod, stored.container],
            ),
            frames: frames.clone(),
            kernel_frames: stored.kernel_frames,
            place: stored.place,
        };
        sampled.add(stack, stored.ns, stored.samples);
    }
    Ok(sampled)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn read(text: &str) -> Result<Vec<(SampledStack, u64)>> {
        let sampled = into_model(serde_json::from_str(text)?, 1)?;
        Ok(sorted(&sampled))
    }

    fn sorted(sampled: &Sampled) -> Vec<(SampledStack, u64)> {
        let mut all = Vec::from_iter(sampled.stacks().map(|it| (it.0.clone(), it.1.ns)));
        all.sort();
        all
    }

    #[test]
    fn indexes_past_a_stacks_end_and_a_flood_of_shared_frames_are_refused() {
        for field in ["shared", "kernel_frames", "place"] {
            assert!(
                read(&format!(r#"[{{"frames":["a"],"{field}":2}}]"#)).is_err(),
                "{field}"
            );
        }
        let deep = format!(r#"{{"frames":{:?}}}"#, ["a"; MAX_DEPTH]);
        let again = format!(r#",{{"shared":{MAX_DEPTH}}}"#).repeat(2 * MAX_FRAMES / MAX_DEPTH);
        let error = read(&format!("[{deep}{again}]")).unwrap_err();
        assert_eq!(error.to_string(), "its stacks have over 8388608 frames");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn stacks_are_read_as_they_were_written(all in prop::collection::vec((0..3_u32, "[ab\"]{0,6}", 1..99_u64), 0..20)) {
            let mut sampled = Sampled::default();
            for (pid, letters, ns) in all {
                let frames = Vec::from_iter(letters.chars().map(|it| it.to_string().into()));
                let (kernel_frames, place) = (frames.len() / 2, frames.len().checked_sub(2));
                sampled.add(SampledStack { pid: Pid(pid), frames, kernel_frames, place, ..SampledStack::default() }, ns, 1);
            }
            let text = serde_json::to_string(&stacks(&sampled)).unwrap();
            prop_assert_eq!(read(&text).unwrap(), sorted(&sampled));
        }
    }
}
