//! The functions of a comparison.

use serde_json::{Value, json};

use crate::analysis::{Diff, FunctionChange};
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::units::duration;

/// Those that shrank have the room that those which grew leave.
pub fn render(diff: &Diff, top: usize, screen: Screen) -> String {
    let Some(all) = &diff.functions else {
        return String::new();
    };
    if all.is_empty() {
        let none = "No function's time on a CPU changed by more than the samples would by chance.";
        return format!("\n{}", screen.wrap(none, Style::Plain));
    }
    let (grown, shrunk) = all.split_at(all.partition_point(|it| it.growth() > 0.0));
    let shown = || grown.iter().chain(shrunk.iter().rev()).take(top);
    let number = |heading, importance, cell: &dyn Fn(&FunctionChange) -> String| {
        Column::number(
            heading,
            importance,
            shown().map(|it| (cell(it), Style::Plain)),
        )
    };
    let time = |ns: f64| {
        if ns == 0.0 {
            "-".into()
        } else {
            duration(ns.abs() as u64)
        }
    };
    let columns = vec![
        number("CHANGE", 95, &|it| {
            format!(
                "{}{}",
                if it.growth() > 0.0 { '+' } else { '-' },
                time(it.growth())
            )
        }),
        number("BEFORE", 80, &|it| time(it.rates[0])),
        number("AFTER", 85, &|it| time(it.rates[1])),
        number("SAMPLES", 50, &|it| {
            format!("{} → {}", it.samples[0], it.samples[1])
        }),
        Column::text(
            &diff.by.word().to_uppercase(),
            90,
            shown().map(|it| it.key.to_string()),
        ),
        Column::text("FUNCTION", 100, shown().map(|it| it.function.to_string())),
    ];
    let title =
        "Functions whose time on a CPU changed, per second and with the libraries that they call";
    format!(
        "\n{}{}",
        screen.wrap(title, Style::Bold),
        grid::render(columns, screen)
    )
}

pub fn json(change: &FunctionChange) -> Value {
    let side = |at: usize| json!({"run_ns": change.rates[at], "samples": change.samples[at]});
    json!({
        "key": change.key, "function": change.function,
        "before": side(0), "after": side(1), "change": {"run_ns": change.growth()},
    })
}
