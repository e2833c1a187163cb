//! Ranks functions, and lines of Python, by their time on a CPU.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use crate::model::{Field, Name, Profile, Stack};
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::units::{counted, duration, percent};

/// Time, and the samples that it rests on.
#[derive(Clone, Copy, Default)]
struct Amount {
    ns: u64,
    samples: u64,
}

impl Amount {
    fn add(&mut self, stack: &Stack) {
        self.ns = self.ns.saturating_add(stack.spans.ns);
        self.samples += stack.samples;
    }
}

#[derive(Default)]
struct Row {
    /// With it innermost.
    own: Amount,
    /// With it anywhere in the stack.
    total: Amount,
}

pub fn render(profile: &Profile, top: usize, screen: Screen) -> String {
    let stacks = || {
        profile
            .stacks
            .iter()
            .filter(|stack| stack.state == Field::Run)
    };
    let mut whole = Amount::default();
    stacks().for_each(|stack| whole.add(stack));
    if whole.ns == 0 {
        return String::new();
    }
    let python = &profile.legend.python_functions;
    let mut functions = rank(stacks(), |frame| Some(python.get(frame).unwrap_or(frame)));
    let lines = rank(stacks(), |frame| {
        python.contains_key(frame).then_some(frame)
    });
    let table = |title: &str, rows: &[(&Name, Row)], noun| {
        let rows = &rows[..top.min(rows.len())];
        format!(
            "\n{}{}",
            screen.flow(&[(title.into(), Style::Bold)]),
            grid::render(columns(profile, rows, whole, noun), screen)
        )
    };
    let title = format!(
        "{} on a CPU, from {}: functions by their own time",
        duration(whole.ns),
        counted(whole.samples, "sample")
    );
    let with_own = |rows: &[(&Name, Row)]| rows.partition_point(|(_, row)| row.own.ns > 0);
    let mut text = table(&title, &functions[..with_own(&functions)], "FUNCTION");
    if !lines.is_empty() {
        text += &table(
            "Lines of Python, each with the native code that it called",
            &lines[..with_own(&lines)],
            "LINE",
        );
    }
    let pass_through = pass_through(profile, stacks(), &functions);
    functions.retain(|(name, _)| !pass_through.contains(name));
    functions.sort_by_key(|(name, row)| (Reverse(row.total.ns), *name));
    text + &table(
        "By total time, without the callers that only lead to another",
        &functions,
        "FUNCTION",
    )
}

/// By own time. `key` gives what a frame counts for, if anything.
fn rank<'a>(
    stacks: impl Iterator<Item = &'a Stack>,
    key: impl Fn(&'a Name) -> Option<&'a Name>,
) -> Vec<(&'a Name, Row)> {
    let mut rows: HashMap<&Name, Row> = HashMap::default();
    for stack in stacks {
        let keys = || stack.frames.iter().filter_map(&key);
        if let Some(innermost) = keys().next_back() {
            rows.entry(innermost).or_default().own.add(stack);
        }
        // A function that recurses counts once.
        for key in keys().collect::<HashSet<_>>() {
            rows.entry(key).or_default().total.add(stack);
        }
    }
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|(name, row)| (Reverse(row.own.ns), *name));
    rows
}

/// The functions whose row would only repeat a callee's, such as those above `main`.
fn pass_through<'a>(
    profile: &'a Profile,
    stacks: impl Iterator<Item = &'a Stack>,
    functions: &[(&'a Name, Row)],
) -> HashSet<&'a Name> {
    const NEARLY_ALL: f64 = 0.95;
    let function = |frame| profile.legend.python_functions.get(frame).unwrap_or(frame);
    let mut calls: HashMap<[&Name; 2], Amount> = HashMap::default();
    for stack in stacks {
        // Each function's innermost call alone, so that two that call each other don't hide each other.
        let mut seen = HashSet::default();
        let functions = stack
            .frames
            .iter()
            .rev()
            .map(function)
            .filter(|name| seen.insert(*name));
        for pair in functions.collect::<Vec<_>>().windows(2) {
            calls.entry([pair[1], pair[0]]).or_default().add(stack);
        }
    }
    let totals: HashMap<_, _> = functions
        .iter()
        .map(|(name, row)| (*name, row.total.ns))
        .collect();
    let is_nearly_all = |(pair, call): &([&Name; 2], Amount)| {
        pair.iter()
            .all(|name| call.ns as f64 >= NEARLY_ALL * totals[name] as f64)
    };
    calls
        .into_iter()
        .filter(is_nearly_all)
        .map(|([caller, _], _)| caller)
        .collect()
}

fn columns(profile: &Profile, rows: &[(&Name, Row)], whole: Amount, noun: &str) -> Vec<Column> {
    let number = |heading, importance, cell: &dyn Fn(&Row) -> String| {
        Column::number(
            heading,
            importance,
            rows.iter().map(|(_, row)| (cell(row), Style::Plain)),
        )
    };
    let share = |amount: Amount| percent(amount.ns as f64 / whole.ns as f64);
    let name = |(name, _): &(&Name, Row)| match profile.legend.inlined.contains(*name) {
        true => format!("{name} (inlined)"),
        false => name.to_string(),
    };
    vec![
        number("OWN", 8, &|row| duration(row.own.ns)),
        number("%", 6, &|row| share(row.own)),
        number("SAMPLES", 5, &|row| row.own.samples.to_string()),
        number("TOTAL", 7, &|row| duration(row.total.ns)),
        number("%", 4, &|row| share(row.total)),
        number("SAMPLES", 3, &|row| row.total.samples.to_string()),
        Column::text(noun, 9, rows.iter().map(name)),
    ]
}
