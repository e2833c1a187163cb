//! The page's charts, as SVG. No name from a recording goes into one.

use anyhow::Result;
use jiff::Timestamp;
use plotters::prelude::*;

use crate::analysis::Slice;
use crate::model::Field;
use crate::text::units::{duration, local};

/// The states that are drawn, from the bottom up. Sleep would dwarf them.
pub const STATES: [(Field, RGBColor); 5] = [
    (Field::Run, RGBColor(0, 158, 115)),
    (Field::Runqueue, RGBColor(213, 94, 0)),
    (Field::Blocked, RGBColor(204, 121, 167)),
    (Field::Iowait, RGBColor(0, 114, 178)),
    (Field::Stopped, RGBColor(150, 150, 150)),
];

/// A rectangle: its slice, its bottom and top, and its colour.
type Tile<'a> = (&'a Slice, f64, f64, RGBAColor);

pub fn states(slices: &[Slice]) -> Result<String> {
    let mut tiles = Vec::new();
    for slice in slices {
        let mut bottom = 0.0;
        for (state, color) in STATES {
            let top = bottom + slice.threads_in(state);
            tiles.extend((top > bottom).then_some((slice, bottom, top, color.to_rgba())));
            bottom = top;
        }
    }
    let top = tiles.iter().map(|tile| tile.2).fold(0.1, f64::max);
    draw(slices, &tiles, 0.0..top * 1.05, &|threads| {
        format!("{threads:.2}")
    })
}

/// Each octave of waits is a row. Darker means more waits a second, on a logarithmic scale.
pub fn latency(slices: &[Slice]) -> Result<String> {
    let cells = slices.iter().flat_map(|slice| {
        (slice.figures.latency.buckets().iter()).map(move |&(bound_ns, count)| {
            let rate = count as f64 * 1e9 / slice.length_ns.max(1) as f64;
            (slice, (bound_ns.max(2) as f64).log2(), rate.ln_1p())
        })
    });
    let most = cells
        .clone()
        .map(|cell| cell.2)
        .fold(f64::MIN_POSITIVE, f64::max);
    let shade = |heat: f64| RGBColor(160, 30, 0).mix(0.12 + 0.88 * heat / most);
    let tiles: Vec<_> = cells
        .map(|(slice, top, heat)| (slice, top - 1.0, top, shade(heat)))
        .collect();
    let top = tiles.iter().map(|tile| tile.2).fold(20.0, f64::max);
    draw(slices, &tiles, 9.0..top, &|octave| {
        duration(octave.exp2() as u64)
    })
}

fn draw(
    slices: &[Slice],
    tiles: &[Tile],
    range: std::ops::Range<f64>,
    label: &dyn Fn(&f64) -> String,
) -> Result<String> {
    let seconds = |time: Timestamp| time.as_duration().as_secs_f64();
    let from = slices
        .iter()
        .map(|slice| seconds(slice.from))
        .fold(f64::MAX, f64::min);
    let to = slices
        .iter()
        .map(|slice| seconds(slice.to))
        .fold(from + 0.001, f64::max);
    let format = match to - from {
        ..8.0 => "%T%.1f",
        ..86_400.0 => "%T",
        _ => "%m-%d %R",
    };
    let clock = |at: &f64| {
        Timestamp::from_millisecond(((from + at) * 1e3).round() as i64)
            .map_or(String::new(), |time| local(time, format))
    };
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (1100, 230)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(36)
            .x_label_area_size(24)
            .y_label_area_size(64)
            .build_cartesian_2d(0.0..to - from, range)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", 15))
            .x_labels(8)
            .y_labels(6)
            .x_label_formatter(&clock)
            .y_label_formatter(label)
            .draw()?;
        chart.draw_series(tiles.iter().map(|&(slice, bottom, top, color)| {
            Rectangle::new(
                [
                    (seconds(slice.from) - from, bottom),
                    (seconds(slice.to) - from, top),
                ],
                color.filled(),
            )
        }))?;
        area.present()?;
    }
    Ok(svg)
}
