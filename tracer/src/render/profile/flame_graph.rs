//! A profile as a flame graph: one SVG file that zooms and searches. The root is at the top, where a file opens.

use std::collections::BTreeMap;

use maud::{Markup, PreEscaped, html};

use crate::analysis::is_real_change;
use crate::model::{Field, Profile, Spans, Stack};
use crate::render::html::{MAX_BYTES, STATES};
use crate::text::units::{counted, duration, local, percent};
use crate::text::{escaped, shorten};

const ROW: usize = 17;
/// The height of the controls.
const TOP: usize = 104;
/// Frames with less of the whole than this are merged. Zoomed in 20 times, they are still under a pixel.
const LEAST_SHARE: f64 = 0.00003;
/// A narrower frame has no room for its name until it is zoomed to.
const NAMED_SHARE: f64 = 0.005;
const WOKEN_BY: &str = "[woken by]";
const NO_WAKER: &str = "[waker unknown]";

#[derive(Default)]
struct Frame<'a> {
    ns: u64,
    samples: u64,
    /// What gives it its colour.
    class: &'a str,
    callees: BTreeMap<&'a str, usize>,
    /// In a comparison: what it had before, with the time scaled to as long a profile.
    before: Spans,
}

/// A frame, or the sum of those beside one another that are too narrow.
struct Tile<'a> {
    name: std::borrow::Cow<'a, str>,
    left_ns: u64,
    ns: u64,
    samples: u64,
    depth: usize,
    class: &'a str,
    before: Spans,
}

pub fn render(profile: &Profile) -> String {
    fitted(
        &(super::title(profile) + &origin(profile)),
        &frames(profile),
        false,
    )
}

/// The graph of `after`, coloured by what has changed since `before`.
pub fn render_change(before: &Profile, after: &Profile) -> String {
    let mut frames = frames(after);
    let ratio = after.length_ns as f64 / before.length_ns.max(1) as f64;
    for stack in &before.stacks {
        let spans = Spans {
            ns: (stack.spans.ns as f64 * ratio) as u64,
            ..stack.spans
        };
        let mut names = path(stack, false);
        let mut at = Some(0);
        while let Some(frame) = at.map(|at| &mut frames[at]) {
            frame.before.add(spans);
            at = names
                .next()
                .and_then(|(name, _)| frame.callees.get(name).copied());
        }
    }
    for frame in &mut frames {
        frame.class = match is_real_change(
            [frame.before.count, frame.samples],
            [before.length_ns, after.length_ns],
        ) {
            true if frame.ns > frame.before.ns => "grew",
            true => "shrank",
            false => "same",
        };
    }
    let origin = origin(after);
    let [before, after] = [before, after].map(|it| duration(it.length_ns));
    fitted(
        &format!("Time on the CPU over {after}{origin}, against {before} before"),
        &frames,
        true,
    )
}

/// A picture is passed on, so it says where and when it was made.
fn origin(profile: &Profile) -> String {
    let host = profile
        .host
        .as_ref()
        .map(|host| format!(" on {}", shorten(&escaped(host), 64)));
    let end = profile.end.map(|end| local(end, ", to %F %T %Z"));
    host.into_iter().chain(end).collect()
}

fn fitted(title: &str, frames: &[Frame], is_change: bool) -> String {
    let mut least_share = LEAST_SHARE;
    loop {
        let tiles = tiles(frames, (frames[0].ns as f64 * least_share) as u64);
        // No tile takes fewer bytes than this.
        if tiles.len() * 150 < MAX_BYTES {
            let svg = draw(title, &tiles, least_share, is_change).into_string();
            if svg.len() < MAX_BYTES {
                return svg;
            }
        }
        least_share *= 1.3;
    }
}

/// The first is the root.
fn frames(profile: &Profile) -> Vec<Frame<'_>> {
    let mut frames = vec![Frame {
        class: "root",
        ..Frame::default()
    }];
    for stack in &profile.stacks {
        let mut at = 0;
        for step in [None]
            .into_iter()
            .chain(path(stack, profile.has_wakers).map(Some))
        {
            if let Some((name, class)) = step {
                let next = frames.len();
                at = *frames[at].callees.entry(name).or_insert(next);
                frames.extend((at == next).then(|| Frame {
                    class,
                    ..Frame::default()
                }));
            }
            frames[at].ns = frames[at].ns.saturating_add(stack.spans.ns);
            frames[at].samples = frames[at].samples.saturating_add(stack.samples);
        }
    }
    frames
}

/// Each name from the root down, with its class.
fn path(stack: &Stack, has_wakers: bool) -> impl Iterator<Item = (&str, &str)> {
    let state = stack.state.word();
    let is_sleep = matches!(stack.state, Field::Sleep | Field::Blocked | Field::Iowait);
    let divider = match stack.waker.is_empty() {
        true => (has_wakers && is_sleep).then_some((NO_WAKER, "lost")),
        false => Some((WOKEN_BY, "waker")),
    };
    let classes = ["root"].into_iter().chain(std::iter::repeat(state));
    stack.own_path().zip(classes).chain(divider).chain(
        (stack
            .waker
            .iter()
            .take(1)
            .chain(stack.waker.iter().skip(1).rev()))
        .map(|frame| (&**frame, "waker")),
    )
}

/// Each comes before its callees, and after all that is to its left.
fn tiles<'a>(frames: &[Frame<'a>], least_ns: u64) -> Vec<Tile<'a>> {
    let tile = |name: &'a str, frame: &Frame<'a>, left_ns, depth| Tile {
        name: name.into(),
        left_ns,
        ns: frame.ns,
        samples: frame.samples,
        depth,
        class: frame.class,
        before: frame.before,
    };
    let (mut tiles, mut open) = (Vec::new(), vec![(tile("all", &frames[0], 0, 0), Some(0))]);
    while let Some((parent, at)) = open.pop() {
        let callees = at.iter().flat_map(|&at| &frames[at].callees);
        let (wide, narrow): (Vec<_>, Vec<_>) =
            callees.partition(|&(_, &at)| frames[at].ns >= least_ns);
        let (first, mut left_ns) = (open.len(), parent.left_ns);
        for (name, &at) in wide {
            open.push((tile(name, &frames[at], left_ns, parent.depth + 1), Some(at)));
            left_ns = left_ns.saturating_add(frames[at].ns);
        }
        if !narrow.is_empty() {
            let mut rest = tile("", &Frame::default(), left_ns, parent.depth + 1);
            (rest.name, rest.class) = (
                format!("[{}]", counted(narrow.len() as u64, "smaller frame")).into(),
                "merged",
            );
            for (_, &at) in narrow {
                rest.ns = rest.ns.saturating_add(frames[at].ns);
                rest.samples = rest.samples.saturating_add(frames[at].samples);
                rest.before.add(frames[at].before);
            }
            open.push((rest, None));
        }
        open[first..].reverse();
        tiles.push(parent);
    }
    tiles
}

fn draw(title: &str, tiles: &[Tile], least_share: f64, is_change: bool) -> Markup {
    let share = |ns: u64| ns as f64 / tiles[0].ns.max(1) as f64;
    let rows = tiles.iter().map(|tile| tile.depth + 1).max().unwrap_or(0);
    html! {
        svg xmlns="http://www.w3.org/2000/svg" width="100%" height=(TOP + rows * ROW + 4) {
            title { (title) }
            style { (include_str!("flame_graph.css")) }
            g #frames {
                @for tile in tiles {
                    @let name = escaped(&tile.name);
                    @let name = shorten(&name, 400);
                    svg class=(tile.class) x=(format!("{:.3}%", 100.0 * share(tile.left_ns))) y=(TOP + tile.depth * ROW)
                        width=(format!("{:.3}%", 100.0 * share(tile.ns))) height=(ROW) data-ns={ (tile.left_ns) " " (tile.ns) } {
                        title { (name) ": " (duration(tile.ns)) ", " (percent(share(tile.ns))) ", " (counted(tile.samples, "sample")) @if is_change { ", against " (duration(tile.before.ns)) " in as long a time before" } }
                        rect {}
                        @if share(tile.ns) >= NAMED_SHARE { text x="3" y="12" { (name) } }
                    }
                }
            }
            foreignObject #controls width="100%" height=(TOP) { (controls(title, tiles, least_share)) }
            script { (PreEscaped("<![CDATA[\n")) (PreEscaped(include_str!("flame_graph.js"))) (PreEscaped("]]>")) }
        }
    }
}

fn controls(title: &str, tiles: &[Tile], least_share: f64) -> Markup {
    let merged = tiles.iter().filter(|tile| tile.class == "merged");
    let merged_share = merged.map(|tile| tile.ns as f64).sum::<f64>() / tiles[0].ns.max(1) as f64;
    let merged = format!(
        "frames under {:.3}% each: {} of the time is in them",
        100.0 * least_share,
        percent(merged_share)
    );
    let states = STATES
        .iter()
        .map(|(state, meaning)| (state.word(), state.word(), *meaning));
    let others = [
        (
            "waker",
            "woken by",
            "who ended the sleep: its name, and then its frames from the innermost",
        ),
        (
            "lost",
            "waker unknown",
            "the sleep had not ended, or its wakeup was not sampled",
        ),
        ("grew", "grew", "it takes more of each second than before"),
        (
            "shrank",
            "shrank",
            "it takes less. What has gone is not drawn",
        ),
        ("same", "same", "no change beyond chance"),
        ("merged", "merged", &merged),
    ];
    let keys = states
        .chain(others)
        .filter(|key| tiles.iter().any(|tile| tile.class == key.0));
    html! {
        div xmlns="http://www.w3.org/1999/xhtml" {
            div.bar {
                b { (title) }
                button #reset disabled="" { "Zoom out" }
                (PreEscaped(r#"<input id="search" type="search" placeholder="Search by text or regular expression ( / )" aria-label="Search"/>"#))
                span #found aria-live="polite" {}
            }
            div.keys { @for (class, word, meaning) in keys { span class=(class) { b { (word) } " " (meaning) } " " } }
            div #status aria-live="polite" { "Width is time, and callees are below their callers. Click a frame, or use the arrow keys and Enter, to zoom." }
        }
    }
}
