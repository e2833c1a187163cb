//! A recording's time on and off the CPU, by stack.

mod events;
mod options;
mod replay;
mod running;
mod sums;
mod traces;
mod waits;

use std::collections::HashMap;

use anyhow::{Result, ensure};

use self::events::Events;
pub(crate) use self::options::Options;
use self::replay::Replay;
use self::sums::Key;
use super::normaliser::{Normaliser, OwningProcess};
use crate::model::{
    Field, Frame, Health, Pid, Profile, Selection, Spans, Stack, Tid, no_stack, scale,
};
use crate::perf::Reader;
use crate::perf::tasks;
use crate::stack::{Names, StackId, Trim};
use crate::text::units::counted;

pub(crate) fn import(
    reader: &mut Reader,
    selection: &Selection,
    options: &Options,
) -> Result<Profile> {
    let normaliser = Normaliser::new(reader.metadata(), selection);
    let events = Events::of(
        reader.metadata(),
        &normaliser.coverage,
        options.wants_run(),
        options.wants_waits(),
    )?;
    ensure!(
        !events.has_off_cpu || options.min_ns == 0,
        "`perf record --off-cpu` keeps sums of sleeps, so --min can't choose among them"
    );
    let mut replay = Replay::new(reader.metadata(), events, normaliser, options);
    reader.try_for_each(|record| {
        replay.apply(&record);
        Ok(())
    })?;
    replay.finish();

    let mut sums = replay.sums.take();
    let is_selected = |key: &Key| {
        let process = &replay.sums.processes[&key.thread];
        let comm = process
            .comm
            .clone()
            .unwrap_or_else(|| tasks::name(&key.thread.comm));
        selection.names_thread(Pid(process.pid), Tid(key.thread.tid), process.in_tree)
            && selection.admits(&comm, None)
            && options.states.contains(&Field::STATES[key.state])
    };
    let used = sums
        .iter()
        .filter(|(key, _)| is_selected(key))
        .filter_map(|(key, _)| key.stack);
    let names = Names::new(&replay.traces.walker, &replay.traces.stacks, used);
    let mut profile = Profile {
        length_ns: replay.length_ns(),
        health: health(&replay, reader.lost(), options),
        states: options.states.clone(),
        ..Profile::default()
    };
    for sums in
        sums.chunk_by_mut(|(a, _), (b, _)| (a.thread.tid, a.state) == (b.thread.tid, b.state))
    {
        if Field::STATES[sums[0].0.state] == Field::Run {
            share_run(sums, replay.running.uncovered_ns(sums[0].0.thread.tid));
        }
        let mut stacks: HashMap<_, Stack> = HashMap::new();
        for (key, spans) in sums.iter().filter(|(key, _)| is_selected(key)) {
            let stack = stack_of(key, &replay.sums.processes[&key.thread], |stack| {
                names.of(&replay.traces.stacks, stack, Trim::Nothing)
            });
            let stack = stacks
                .entry((key.thread, stack.frames.clone()))
                .or_insert(stack);
            stack.spans.add(*spans);
            if key.stack.is_some_and(|stack| stack != StackId::default()) {
                stack.samples += spans.count;
            }
        }
        let is_empty = |stack: &Stack| stack.state == Field::Run && stack.spans.ns == 0;
        profile
            .stacks
            .extend(stacks.into_values().filter(|stack| !is_empty(stack)));
    }
    profile.health.unavailable.extend(names.remedies);
    Ok(profile)
}

/// Shares one thread's time on a CPU among its samples, by their periods.
fn share_run(sums: &mut [(Key, Spans)], mut total_ns: u64) {
    let has_samples = sums.iter().any(|(key, _)| key.stack.is_some());
    for (key, spans) in sums.iter_mut() {
        spans.longest_ns = 0;
        if key.stack.is_none() {
            total_ns = total_ns.saturating_add(spans.ns);
            spans.count = 0;
            if has_samples {
                spans.ns = 0;
            }
        }
    }
    if has_samples {
        scale(sums.iter_mut().map(|(_, spans)| spans), total_ns);
    }
}

fn stack_of(
    key: &Key,
    process: &OwningProcess,
    frames_of: impl Fn(StackId) -> Vec<Frame>,
) -> Stack {
    let state = Field::STATES[key.state];
    let frames = match key.stack {
        None if state == Field::Run => no_stack("no sample"),
        None => no_stack("began before the recording"),
        Some(stack) if stack == StackId::default() => no_stack("not recorded"),
        Some(stack) => frames_of(stack),
    };
    Stack::new(
        (
            Pid(process.pid),
            Tid(key.thread.tid),
            tasks::name(&key.thread.comm),
        ),
        state,
        frames,
    )
}

fn health(replay: &Replay, lost: u64, options: &Options) -> Health {
    let mut health = Health {
        unavailable: replay
            .events
            .gaps(options.wants_run(), options.wants_waits()),
        ..Health::default()
    };
    let (unended, unwoken) = match options.wants_waits() {
        true => (replay.waits.unended, replay.waits.unwoken),
        false => (0, 0),
    };
    health.lost.transitions = lost.max(unended + unwoken);
    health.lost.stacks = replay.traces.dropped;
    let mut say = |name: &str, reason: String| health.unavailable.insert(name.into(), reason);
    if let Some(reason) = replay.traces.walker.unwinding_failure() {
        say("unwinding", reason.clone());
    }
    if unended > 0 {
        say(
            "sleeps",
            format!(
                "left out, since the recording doesn't say when they ended: {}",
                counted(unended, "sleep")
            ),
        );
    }
    if unwoken > 0 {
        say(
            "wakeups",
            format!(
                "the recording lacks the wakeup of {}, and such a sleep includes the wait for a CPU after it",
                counted(unwoken, "sleep")
            ),
        );
    }
    if !replay.left_out.is_empty() {
        let parts = replay
            .left_out
            .iter()
            .take(20)
            .map(|(what, count)| format!("{} of {what}", counted(*count, "sample")));
        say(
            "samples",
            format!(
                "left out, since they are not a measure of any thread's time: {}",
                parts.collect::<Vec<_>>().join(", ")
            ),
        );
    }
    if replay.traces.foreign > 0 {
        say(
            "user_stacks",
            "copies of stacks are unwound only for x86-64 and arm64".into(),
        );
    }
    if replay.running.counts_cycles && replay.running.has_uncovered() {
        say("run_ns", match replay.running.ns_per_period() {
            Some(ns) => format!("the recording counts cycles, so time on a CPU is an estimate, at {:.2} GHz: add --switch-events", 1.0 / ns),
            None => "the recording has too few samples of cycles to tell time from: add --switch-events".into(),
        });
    }
    health
}
