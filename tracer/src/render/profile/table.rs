//! A profile for people: the hot functions, the stacks that waited most, and the threads that are stuck.

use std::collections::HashSet;

use crate::model::{Field, Frame, Layer, Profile, Sleeper, Spans, Stack};
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::units::{counted, duration, percent};
use crate::text::{escaped, shorten};

/// With `hides_idle`, sleeps that did nothing are one line. A machine has thousands.
pub fn render(profile: &Profile, top: usize, hides_idle: bool, screen: Screen) -> String {
    const ORDER: &str = "innermost frame first";
    let has_run = profile.states.contains(&Field::Run);
    let heading = |text: String| screen.flow(&[(text, Style::Bold)]);
    let mut text = match has_run {
        true => heading(super::title(profile)) + &screen.flow(&shares(profile)),
        false => heading(format!("{}, {ORDER}", super::title(profile))),
    };
    if profile.stacks.is_empty() {
        text += "Nothing that was selected spent such time.\n";
    }
    text += &super::functions::render(profile, top, screen);
    if has_run && profile.stacks.iter().any(|stack| stack.state != Field::Run) {
        text += &format!("\n{}", heading(format!("Off the CPU, {ORDER}")));
    }
    text + &waits(profile, top, hides_idle, screen) + &stuck(profile, top, hides_idle, screen)
}

/// The time in each state, summed over threads.
fn shares(profile: &Profile) -> Vec<(String, Style)> {
    let states = profile.merged(|stack| stack.state as usize);
    let whole_ns: f64 = states.iter().map(|(spans, _)| spans.ns as f64).sum();
    let share = |(spans, stacks): &(Spans, Vec<&Stack>)| {
        let (word, share) = (stacks[0].state.word(), percent(spans.ns as f64 / whole_ns));
        (
            format!("{} {word} ({share})", duration(spans.ns)),
            Style::Plain,
        )
    };
    let threads: HashSet<_> = profile.stacks.iter().map(|stack| stack.tid).collect();
    let noun = if profile.is_by_process {
        "process"
    } else {
        "thread"
    };
    let threads = (counted(threads.len() as u64, noun), Style::Plain);
    [threads]
        .into_iter()
        .chain(states.iter().map(share))
        .collect()
}

fn waits(profile: &Profile, top: usize, hides_idle: bool, screen: Screen) -> String {
    let is_hidden = |stack: &Stack| hides_idle && stack.is_idle;
    let merged = profile.merged(|stack| {
        (
            is_hidden(stack),
            stack.state as usize,
            &stack.frames,
            &stack.waker,
        )
    });
    let (idle, mut ranked): (Vec<_>, Vec<_>) = merged
        .into_iter()
        .filter(|sum| sum.1[0].state != Field::Run)
        .partition(|sum| is_hidden(sum.1[0]));
    // Beside time on a CPU, a wait of under a hundredth of the whole is not worth its stack.
    let least_ns: u64 = match profile.states.contains(&Field::Run) {
        true => profile
            .stacks
            .iter()
            .filter(|stack| !is_hidden(stack))
            .map(|stack| stack.spans.ns / 100)
            .fold(0, u64::saturating_add),
        false => 0,
    };
    let notable = ranked.partition_point(|sum| sum.0.ns >= least_ns);
    let others = ranked.split_off(top.min(notable.max(1)).min(ranked.len()));

    let mut text = String::new();
    for (spans, stacks) in &ranked {
        text += &format!("\n{}", block(*spans, stacks, screen));
    }
    for (sums, what) in [(others, "other stack"), (idle, "idle stack")] {
        if !sums.is_empty() {
            let ns = duration(sums.iter().map(|sum| sum.0.ns).sum());
            let line = format!("{ns} in {}", counted(sums.len() as u64, what));
            text += &format!("\n{}", screen.flow(&[(line, Style::Dim)]));
        }
    }
    text
}

fn stuck(profile: &Profile, top: usize, hides_idle: bool, screen: Screen) -> String {
    let mut text = String::new();
    let is_stuck = |sleeper: &&Sleeper| {
        sleeper.age_ns >= profile.length_ns / 2 && (!hides_idle || sleeper.state != Field::Sleep)
    };
    let stuck: Vec<_> = profile.sleepers.iter().filter(is_stuck).collect();
    if !stuck.is_empty() {
        let heading = format!(
            "{} still waiting at the end",
            counted(stuck.len() as u64, "thread")
        );
        text += &format!("\n{}", screen.flow(&[(heading, Style::Bold)]));
        text += &sleepers(&stuck[..stuck.len().min(2 * top)], screen);
    }
    text
}

fn block(spans: Spans, stacks: &[&Stack], screen: Screen) -> String {
    let first = stacks[0];
    let threads: HashSet<_> = stacks.iter().map(|stack| stack.tid).collect();
    let who = match threads.len() {
        1 => format!("{} ({})", first.comm, first.tid),
        count if stacks.iter().all(|stack| stack.comm == first.comm) => {
            format!("{count} threads of {}", first.comm)
        }
        count => format!("{count} threads, such as {}", first.comm),
    };
    let mut phrases = vec![(
        format!("{} {}", duration(spans.ns), first.state.word()),
        Style::Bold,
    )];
    if spans.count > 0 {
        let is_estimate = stacks
            .iter()
            .any(|s| s.is_estimate && s.spans.longest_ns == spans.longest_ns);
        phrases.push((counted(spans.count, "time"), Style::Plain));
        phrases.push((
            format!("longest {}", age(spans.longest_ns, is_estimate)),
            Style::Plain,
        ));
    }
    let samples = super::samples(stacks);
    phrases.extend(
        (samples < spans.count)
            .then(|| (format!("from {}", counted(samples, "sample")), Style::Plain)),
    );
    phrases.push((who, Style::Plain));
    let lines = |frames: &[Frame]| -> String {
        let line = |frame: &Frame| {
            format!(
                "    {}\n",
                shorten(&escaped(&frame.to_string()), screen.width.saturating_sub(4))
            )
        };
        frames.iter().rev().map(line).collect()
    };
    let mut text = screen.flow(&phrases) + &lines(&first.frames);
    if let Some((waker, frames)) = first.waker.split_first() {
        text += &format!("  woken by {}\n{}", escaped(waker), lines(frames));
    }
    text
}

fn age(ns: u64, is_estimate: bool) -> String {
    format!("{}{}", if is_estimate { "~" } else { "" }, duration(ns))
}

fn sleepers(sleepers: &[&Sleeper], screen: Screen) -> String {
    let cells = |cell: fn(&Sleeper) -> String| sleepers.iter().map(move |sleeper| cell(sleeper));
    let plain = |text| (text, Style::Plain);
    let columns = vec![
        Column::number("TID", 9, cells(|s| s.tid.to_string()).map(plain)),
        Column::text("COMM", 5, cells(|s| s.comm.to_string())),
        Column::text("STATE", 4, cells(|s| s.state.word().into())),
        Column::number("FOR", 8, cells(|s| age(s.age_ns, s.is_estimate)).map(plain)),
        Column::text(
            "FUTEX",
            7,
            cells(|s| {
                s.futex
                    .map_or("-".into(), |address| format!("{address:#x}"))
            }),
        ),
        Column::text("IN", 6, cells(own_code)),
    ];
    grid::render(columns, screen)
}

/// The innermost frames above the kernel's, and only an interpreter's if it has any.
fn own_code(sleeper: &Sleeper) -> String {
    let is_interpreted = sleeper.frames.iter().any(Frame::is_interpreted);
    let is_own = |frame: &&Frame| match is_interpreted {
        true => frame.is_interpreted(),
        false => frame.layer() > Layer::Kernel && !frame.contains("+0x"),
    };
    let own = sleeper.frames.iter().rev().filter(is_own).take(3);
    own.map(Frame::to_string).collect::<Vec<_>>().join(" < ")
}
