//! The two things that a tracepoint's `print fmt` tells and its field list doesn't: which integers
//! are addresses, and what this kernel's task states are called.

use std::collections::HashSet;

/// The fields that are printed, as they are or through a cast, with `%p` or one of its variants.
pub(super) fn pointer_fields(print: &str) -> HashSet<&str> {
    let mut arguments = split_arguments(print).into_iter();
    let template = arguments.next().unwrap_or_default().replace("%%", "");
    let mut pointers = HashSet::new();
    for conversion in template.split('%').skip(1) {
        let letter = conversion.trim_start_matches(|c| "#0123456789-+ .*hlLzZtj".contains(c));
        let stars = conversion[..conversion.len() - letter.len()]
            .matches('*')
            .count();
        let Some(argument) = arguments.nth(stars) else {
            break;
        };
        if letter.starts_with('p')
            && let Some((_cast, field)) = argument.split_once("REC->")
        {
            pointers.insert(field.trim_end_matches([')', ' ', '\n']));
        }
    }
    pointers
}

/// Splits at the commas that stand outside quotes and brackets.
fn split_arguments(text: &str) -> Vec<&str> {
    let (mut depth, mut quoted, mut escaped_markup) = (0usize, false, false);
    let is_separator = |c| {
        match c {
            _ if escaped_markup => escaped_markup = false,
            '\\' => escaped_markup = true,
            '"' => quoted = !quoted,
            _ if quoted => {}
            '(' | '{' | '[' => depth += 1,
            ')' | '}' | ']' => depth = depth.saturating_sub(1),
            ',' => return depth == 0,
            _ => {}
        }
        false
    };
    text.split(is_separator).collect()
}

/// The letter for each bit of `prev_state`. The bits were renumbered in Linux 4.14.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StateNames {
    /// From the lowest bit up.
    pub letters: Vec<(u64, u8)>,
    /// The bit above the named ones marks a preemption.
    pub highest_bit: u64,
}

impl StateNames {
    /// From `__print_flags(REC->prev_state & …, "|", { 1, "S" }, { 0x02, "D" }, …)`.
    pub fn parse(print: &str) -> Option<Self> {
        let (_, table) = print.split_once("__print_flags(REC->prev_state")?;
        let pair = |entry: &str| {
            let (bit, name) = entry.split_once('}')?.0.split_once(',')?;
            let bit = match bit.trim().strip_prefix("0x") {
                Some(hex) => u64::from_str_radix(hex, 16),
                None => bit.trim().parse(),
            };
            let letter = name.trim().trim_matches('"').bytes().next();
            Some((bit.ok()?, letter.filter(u8::is_ascii_alphabetic)?))
        };
        let mut letters: Vec<_> = table.split('{').skip(1).take(32).map_while(pair).collect();
        letters.sort_by_key(|&(bit, _)| bit);
        let &(highest_bit, _) = letters.last()?;
        Some(Self {
            letters,
            highest_bit,
        })
    }
}
