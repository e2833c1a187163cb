//! A line of `perf script --itrace=be -F event,pid,tid,cpu,time,flags,ip,addr --ns`.

use super::span::Origin;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Line {
    Branch(Branch),
    /// The last instruction before a gap, or before the end of the trace.
    Reached {
        origin: Origin,
        address: u64,
    },
    /// The decoder lost its way: a packet was dropped, or it lacked the code.
    Error {
        cpu: Option<u32>,
    },
    /// An ordinary sample, or a remark of perf's.
    Other,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Branch {
    pub origin: Origin,
    pub from: u64,
    pub to: u64,
    pub begins_trace: bool,
    pub ends_trace: bool,
    /// No instruction caused it: an interrupt, an abort, or tracing being turned off.
    pub is_asynchronous: bool,
}

impl Line {
    pub fn parse(line: &str) -> Self {
        if line.contains("trace error") {
            let cpu = line
                .split_once(" cpu ")
                .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
            return Self::Error { cpu };
        }
        match line.split_once("=>") {
            // A branch that can't be read is a gap too.
            Some((before, to)) => {
                Branch::parse(before, to).map_or(Self::Error { cpu: None }, Self::Branch)
            }
            None => Self::reached(line).unwrap_or(Self::Other),
        }
    }

    /// The decoder's own samples have flags, unlike those of a counter with the same name.
    fn reached(line: &str) -> Option<Self> {
        let (origin, event, rest) = split_heading(line)?;
        let (flags_and_addr, ip) = rest.rsplit_once(' ')?;
        let has_flags = flags_and_addr.trim().contains(' ');
        let address = u64::from_str_radix(ip, 16).ok()?;
        (event.starts_with("instructions") && has_flags)
            .then_some(Self::Reached { origin, address })
    }
}

/// Splits ` 3174/3174  [003]   641.256912123:   branches:u:` from the rest of a line.
fn split_heading(line: &str) -> Option<(Origin, &str, &str)> {
    fn word(text: &str) -> Option<(&str, &str)> {
        text.trim().split_once(' ')
    }
    let (ids, rest) = word(line)?;
    let (pid, tid) = ids.split_once('/')?;
    let mut origin = Origin {
        pid: pid.parse().ok(),
        tid: tid.parse().ok(),
        ..Origin::default()
    };
    let (mut next, mut rest) = word(rest)?;
    if let Some(cpu) = next.strip_prefix('[') {
        origin.cpu = cpu.strip_suffix(']')?.parse().ok();
        (next, rest) = word(rest)?;
    }
    if let Some((seconds, ns)) = next.strip_suffix(':')?.split_once('.') {
        let whole_ns = seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?;
        origin.time_ns = Some(whole_ns.checked_add(ns.parse().ok()?)?).filter(|&time| time != 0);
        (next, rest) = word(rest)?;
    }
    Some((origin, next, rest))
}

impl Branch {
    fn parse(before: &str, to: &str) -> Option<Self> {
        let (origin, _event, rest) = split_heading(before)?;
        let (flags, from) = rest.rsplit_once(' ').unwrap_or(("", rest));
        // What is in brackets says that a transaction is open, or interrupts are off.
        let flags = flags.split('(').next()?.trim();
        // A mix of flags that perf has no name for is spelt in letters, after `b` for branch.
        let has_letter = |letters: &[char]| flags.starts_with('b') && flags.contains(letters);
        let asynchronous = ["hw int", "async", "tx abrt", "vmexit"];
        Some(Self {
            origin,
            from: u64::from_str_radix(from, 16).ok()?,
            to: u64::from_str_radix(to.trim(), 16).ok()?,
            begins_trace: flags.starts_with("tr strt") || has_letter(&['B']),
            ends_trace: flags.starts_with("tr end") || has_letter(&['E']),
            is_asynchronous: flags == "tr end"
                || asynchronous.iter().any(|name| flags.ends_with(name))
                || has_letter(&['y', 'A']),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn branch(line: &str) -> Branch {
        match Line::parse(line) {
            Line::Branch(branch) => branch,
            other => panic!("{line:?} gave {other:?}"),
        }
    }

    #[test]
    fn flags_tell_gaps_and_interrupts_from_branches() {
        let flags = |name| {
            let branch = branch(&format!("7/8 [001] branches:u:   {name}   10 =>   20"));
            (
                branch.begins_trace,
                branch.ends_trace,
                branch.is_asynchronous,
            )
        };
        assert_eq!(flags("jcc      (x)"), (false, false, false));
        assert_eq!(flags("tr strt"), (true, false, false));
        assert_eq!(flags("tr end  return"), (false, true, false));
        assert_eq!(flags("tr end"), (false, true, true));
        assert_eq!(flags("hw int   (Dt)"), (false, false, true));
        assert_eq!(flags("bcyiE"), (false, true, true));
    }

    #[test]
    fn errors_are_gaps_and_samples_are_not() {
        let error = " instruction trace error type 1 time 641.256845844 cpu 3 pid 1 tid 1 ip 0x10 code 8: Lost trace data";
        assert_eq!(Line::parse(error), Line::Error { cpu: Some(3) });
        assert_eq!(
            Line::parse("7/8 [001] branches: jmp 1g => 20"),
            Line::Error { cpu: None }
        );
        assert_eq!(
            Line::parse(" 3174/3174  [-01]   641.256820833: instructions:   0 ffffffffb96071f4"),
            Line::Other
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn a_printed_branch_reads_back(
            (pid, tid, cpu) in any::<(u32, u32, Option<u32>)>(),
            time_ns in prop::option::of(1..u64::MAX),
            (from, to) in any::<(u64, u64)>(),
        ) {
            let cpu_text = cpu.map_or(String::new(), |cpu| format!("[{cpu:03}]"));
            let time = time_ns.map_or(String::new(), |ns| format!("{:5}.{:09}:", ns / 1_000_000_000, ns % 1_000_000_000));
            let read = branch(&format!("{pid:5}/{tid:<5} {cpu_text} {time} branches:   call   {from:16x} => {to:16x}"));
            let origin = Origin { pid: Some(pid), tid: Some(tid), cpu, time_ns };
            prop_assert_eq!((read.origin, read.from, read.to), (origin, from, to));
        }

        #[test]
        fn no_line_panics(line in "[0-9a-f/\\[\\]:.=> (é-]{0,60}") {
            Line::parse(&line);
        }
    }
}
