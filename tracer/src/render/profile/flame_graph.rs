//! A profile as a flame graph: one SVG file that zooms and searches.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::model::{Profile, Stack};
use crate::text::units::{counted, duration, percent};
use crate::text::{escaped, inert, shorten};

const SCRIPT: &str = include_str!("flame_graph.js");
const ROW: usize = 17;
const TOP: usize = 50;
/// Frames with less of the whole than this are left out. Zoomed in 20 times, they are still under a pixel.
const LEAST_SHARE: f64 = 0.00003;

/// A box: the time before it, its own time, its depth, and the state that it is under.
struct Frame<'a> {
    name: &'a str,
    before_ns: u64,
    ns: u64,
    samples: u64,
    depth: usize,
    state: &'a str,
}

pub fn render(profile: &Profile) -> String {
    let merged = profile.merged(Stack::path).into_iter();
    let paths: BTreeMap<_, _> = merged
        .map(|(spans, stacks)| (stacks[0].path(), (spans.ns, super::samples(&stacks))))
        .collect();
    let mut frames = vec![Frame {
        name: "all",
        before_ns: 0,
        ns: 0,
        samples: 0,
        depth: 0,
        state: "",
    }];
    // In sorted order, each path shares its first boxes with the one before.
    let mut open = vec![0];
    for (path, (ns, samples)) in &paths {
        let shared = open[1..]
            .iter()
            .zip(path)
            .take_while(|(at, name)| frames[**at].name == **name)
            .count();
        open.truncate(shared + 1);
        for (name, depth) in path.iter().zip(1..).skip(shared) {
            open.push(frames.len());
            let state = if depth > 1 { path[1] } else { "" };
            frames.push(Frame {
                name,
                before_ns: frames[0].ns,
                ns: 0,
                samples: 0,
                depth,
                state,
            });
        }
        for &at in &open {
            frames[at].ns = frames[at].ns.saturating_add(*ns);
            frames[at].samples += samples;
        }
    }
    let whole_ns = frames[0].ns.max(1) as f64;
    frames.retain(|frame| frame.ns as f64 / whole_ns >= LEAST_SHARE);
    let rows = frames
        .iter()
        .map(|frame| frame.depth + 1)
        .max()
        .unwrap_or(0);

    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{}" font-family="monospace" font-size="12">
<style>.frame {{ cursor: pointer }} .frame rect {{ stroke: white }} .found rect {{ fill: #e879f9 }}</style>
<rect width="100%" height="100%" fill="white"/>
<text x="8" y="20" font-size="16">{}</text>
<text x="8" y="39" id="status" fill="dimgray">Click a frame to zoom, and the bottom one to go back. Press / to search.</text>
"#,
        TOP + rows * ROW + 4,
        super::title(profile),
    );
    for frame in &frames {
        let (x, width) = (
            frame.before_ns as f64 / whole_ns,
            frame.ns as f64 / whole_ns,
        );
        let (name, y) = (
            escaped(&shorten(&inert(frame.name), 400)),
            TOP + (rows - 1 - frame.depth) * ROW,
        );
        let _ = writeln!(
            svg,
            r#"<svg class="frame" x="{:.4}%" y="{y}" width="{:.4}%" height="{ROW}" data-x="{x}" data-width="{width}"><title>{name}: {}, {}, {}</title><rect width="100%" height="100%" fill="{}"/><text x="3" y="12">{name}</text></svg>"#,
            x * 100.0,
            width * 100.0,
            duration(frame.ns),
            percent(width),
            counted(frame.samples, "sample"),
            color(frame),
        );
    }
    svg + &format!("<script><![CDATA[\n{SCRIPT}]]></script>\n</svg>\n")
}

/// The hue tells the state, and the shade tells neighbours apart.
fn color(frame: &Frame) -> String {
    let (hue, saturation) = match frame.state {
        "run" => (130, 50),
        "sleep" => (210, 70),
        "runqueue" => (35, 90),
        "blocked" => (0, 75),
        "iowait" => (275, 55),
        _ => (0, 0),
    };
    let shade = frame.name.bytes().map(usize::from).sum::<usize>() % 14;
    format!("hsl({hue},{saturation}%,{}%)", 70 + shade)
}
