//! An explanation for people: the answer first, and then the evidence.

use super::{answer, disks, tree, words};
use crate::analysis::findings::{self, Kind};
use crate::model::explanation::{Episode, Explanation, Idle, OnKind, Stuck, causes};
use crate::model::{Field, Frame, Verdict, frame};
use crate::text::grid::{Screen, Style};
use crate::text::units::{counted, duration, local};
use crate::text::{escaped, shorten};

const LISTED_STUCK: usize = 12;
const LISTED_IDLE: usize = 4;
const LISTED_FRAMES: usize = 8;

pub fn render(explanation: &Explanation, screen: Screen) -> String {
    let answer = answer::sentences(explanation).into_iter();
    let sections = [
        answer
            .map(|(sentence, style)| screen.wrap(&sentence, style))
            .collect(),
        stuck(explanation, screen),
        paths(explanation, screen),
        disks::render(&explanation.paths, screen),
        stack(explanation, screen),
        slowest(explanation, screen),
        idle(explanation, screen),
    ];
    let sections: Vec<_> = sections
        .into_iter()
        .filter(|text| !text.is_empty())
        .collect();
    sections.join("\n")
}

/// A line that is cut at the screen's edge.
fn line(text: &str, screen: Screen) -> String {
    format!("{}\n", shorten(escaped(text).trim_end(), screen.width))
}

fn because(lead: &str, verdict: Verdict, screen: Screen) -> String {
    let text = format!("{:10}{lead} {}", "", verdict.words());
    screen.paint(&line(&text, screen), Style::Dim)
}

fn stuck(explanation: &Explanation, screen: Screen) -> String {
    let describe = |stuck: &Stuck| {
        let mut text = line(
            &format!("{:>8}  {}", duration(stuck.ns), words::stuck(stuck)),
            screen,
        );
        let place = frame::place_words(&stuck.step.frames, 4);
        if !place.is_empty() {
            text += &line(&format!("{:10}in {place}", ""), screen);
        }
        if let Some(verdict) = stuck
            .step
            .verdict
            .filter(|_| explanation.deadlocks.is_empty())
        {
            text += &because("not idle, because", verdict, screen);
        }
        text
    };
    let mut text = String::new();
    for cycle in &explanation.deadlocks {
        text += &screen.flow(&[("Deadlocked".into(), Style::Bold)]);
        text.extend(cycle.iter().map(describe));
    }
    if !explanation.stuck.is_empty() {
        text += &screen.flow(&[("Still waiting, and not idle".into(), Style::Bold)]);
        text.extend(explanation.stuck.iter().take(LISTED_STUCK).map(describe));
        let others = explanation.stuck.len().saturating_sub(LISTED_STUCK) as u64;
        text.extend((others > 0).then(|| {
            line(
                &format!("{:10}and {}", "", counted(others, "other thread")),
                screen,
            )
        }));
    }
    text
}

fn paths(explanation: &Explanation, screen: Screen) -> String {
    match explanation.paths.is_empty() {
        true => String::new(),
        false => tree::render(&explanation.paths, explanation.subjects.len() > 1, screen),
    }
}

/// The stack of the main cause.
fn stack(explanation: &Explanation, screen: Screen) -> String {
    let is_of_episodes = |kind| !matches!(kind, Kind::Deadlock | Kind::StuckThread | Kind::Exit);
    let findings = findings::of_explanation(explanation);
    let found = findings.iter().find(|finding| is_of_episodes(finding.kind));
    let Some(step) = found
        .and_then(|finding| Some(finding.chain()?.cause()))
        .filter(|step| step.state != Field::Runqueue)
    else {
        return String::new();
    };
    let who = match step.task {
        Some(_) => format!("a task of {}", words::process(&step.group)),
        None => words::thread(&step.group),
    };
    if step.frames.is_empty() {
        let is_on_no_thread = [
            OnKind::Runtime,
            OnKind::Queue,
            OnKind::Network,
            OnKind::Peer,
        ];
        let is_sampled = !matches!(step.state, Field::Run | Field::Unknown)
            && !is_on_no_thread.into_iter().any(|kind| step.is_on(kind));
        let hint = format!("No stack was taken of {who}: watch for longer, or add --all-stacks.");
        let can_help = is_sampled && !explanation.health.unavailable.contains_key("frames");
        return if can_help {
            screen.wrap(&hint, Style::Dim)
        } else {
            String::new()
        };
    }
    let frames = innermost(&step.frames).map(|frame| line(&format!("    {frame}"), screen));
    screen.wrap(&format!("The stack of {who}, innermost first"), Style::Bold)
        + &frames.collect::<String>()
}

/// An interpreter's own frames are left out, but for the call that it is in.
fn innermost(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let is_interpreted = frames.iter().any(Frame::is_interpreted);
    let kept = (frames.iter().rev().enumerate())
        .filter(move |&(depth, frame)| depth == 0 || !is_interpreted || frame.is_interpreted());
    kept.map(|(_, frame)| frame).take(LISTED_FRAMES)
}

fn slowest(explanation: &Explanation, screen: Screen) -> String {
    let describe = |episode: &Episode| {
        let when = match episode.time {
            Some(time) => local(time, "%T%.3f"),
            None => format!("+{:.3} s", episode.start_ns as f64 / 1e9),
        };
        let took = format!(
            "{}{}",
            if episode.is_cut { "≥" } else { "" },
            duration(episode.ns)
        );
        let tid = episode
            .group
            .tid
            .map_or(String::new(), |tid| tid.to_string());
        let main = causes(&episode.paths).into_iter().next()?;
        let usual = match episode.usual_ns? {
            ..1000 => "none".into(),
            ns => duration(ns),
        };
        let cause = words::cause(&main);
        Some(format!(
            "{when:>12} {tid:>7} {took:>8}  {} (usually {usual}) {cause}",
            duration(main.ns)
        ))
    };
    // Threads that are stuck or busy throughout have no episodes to tell apart.
    let is_throughout = |episode: &Episode| episode.ns == explanation.length_ns;
    if explanation.lengths.count < 2 || explanation.slowest.iter().all(is_throughout) {
        return String::new();
    }
    let heading = format!(
        "{:>12} {:>7} {:>8}  WHERE THE SLOWEST {} WENT",
        "BEGAN",
        "TID",
        "TOOK",
        if explanation.served.is_some() {
            "REQUESTS"
        } else {
            "EPISODES"
        }
    );
    let lines = explanation.slowest.iter().filter_map(describe);
    screen.paint(&line(&heading, screen), Style::Bold)
        + &lines.map(|text| line(&text, screen)).collect::<String>()
}

fn idle(explanation: &Explanation, screen: Screen) -> String {
    let mut text = String::new();
    // No request's time is left out.
    if explanation.served.is_some() && explanation.background_ns == 0 {
        return text;
    }
    if !explanation.idle.is_empty() {
        text += &screen.wrap(
            "Taken for idle. If that is wrong, name a frame with --stalled or --idle.",
            Style::Bold,
        );
    }
    let is_listed =
        |(at, idle): &(usize, &Idle)| *at < LISTED_IDLE || idle.verdict == Verdict::FlaggedIdle;
    let (listed, others): (Vec<_>, Vec<_>) =
        explanation.idle.iter().enumerate().partition(is_listed);
    for (_, idle) in listed {
        let threads = words::threads(&idle.group);
        let call = frame::library_call(&idle.frames).map(|call| &**call);
        let place = frame::place_words(&idle.frames, 3);
        let frames = call
            .filter(|&call| !place.starts_with(call))
            .into_iter()
            .chain([&*place]);
        let frames: Vec<_> = frames.filter(|frame| !frame.is_empty()).collect();
        let place = if frames.is_empty() {
            String::new()
        } else {
            format!(" in {}", frames.join(" < "))
        };
        text += &line(
            &format!("{:>8}  {threads}{place}", duration(idle.ns)),
            screen,
        );
        text += &because("because", idle.verdict, screen);
    }
    if !others.is_empty() {
        let ns = duration(others.iter().map(|(_, idle)| idle.ns).sum());
        text += &line(
            &format!(
                "{ns:>8}  at {}",
                counted(others.len() as u64, "other place")
            ),
            screen,
        );
    }
    if explanation.served.is_none() && explanation.background_ns > explanation.episode_ns / 20 {
        let note = format!(
            "{} of the episodes' time is that of helper threads, which are not in the count. -t selects a thread alone.",
            duration(explanation.background_ns)
        );
        text += &screen.wrap(&note, Style::Dim);
    }
    text
}
