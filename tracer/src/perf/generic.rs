//! The events that the kernel names alike on every processor.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_SOFTWARE};

/// A generic event, as `perf_event_attr` takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Generic {
    pub kind: u32,
    pub config: u64,
}

/// In each table, the position is the kernel's number. A row has the end of the kernel's constant,
/// then perf's usual name, then perf's other names.
type Table = &'static [&'static [&'static str]];

const HARDWARE: Table = &[
    &["CPU_CYCLES", "cycles", "cpu-cycles"],
    &["INSTRUCTIONS", "instructions"],
    &["CACHE_REFERENCES", "cache-references"],
    &["CACHE_MISSES", "cache-misses"],
    &["BRANCH_INSTRUCTIONS", "branches", "branch-instructions"],
    &["BRANCH_MISSES", "branch-misses"],
    &["BUS_CYCLES", "bus-cycles"],
    &[
        "STALLED_CYCLES_FRONTEND",
        "stalled-cycles-frontend",
        "idle-cycles-frontend",
    ],
    &[
        "STALLED_CYCLES_BACKEND",
        "stalled-cycles-backend",
        "idle-cycles-backend",
    ],
    &["REF_CPU_CYCLES", "ref-cycles"],
];
const SOFTWARE: Table = &[
    &["CPU_CLOCK", "cpu-clock"],
    &["TASK_CLOCK", "task-clock"],
    &["PAGE_FAULTS", "page-faults", "faults"],
    &["CONTEXT_SWITCHES", "context-switches", "cs"],
    &["CPU_MIGRATIONS", "cpu-migrations", "migrations"],
    &["PAGE_FAULTS_MIN", "minor-faults"],
    &["PAGE_FAULTS_MAJ", "major-faults"],
    &["ALIGNMENT_FAULTS", "alignment-faults"],
    &["EMULATION_FAULTS", "emulation-faults"],
    &["DUMMY", "dummy"],
    &["BPF_OUTPUT", "bpf-output"],
    &["CGROUP_SWITCHES", "cgroup-switches"],
];
const CACHES: Table = &[
    &["L1D", "L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1I", "L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LL", "LLC", "L2"],
    &["DTLB", "dTLB", "d-tlb", "data-TLB"],
    &["ITLB", "iTLB", "i-tlb", "instruction-TLB"],
    &["BPU", "branch", "bpu", "btb", "bpc"],
    &["NODE", "node"],
];
/// Here the first name is the one before `-misses`, and the second is the one that stands alone.
const OPERATIONS: Table = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches"],
];
const RESULTS: Table = &[&["access", "refs", "reference", "ops"], &["misses", "miss"]];

const PLAIN: [(u32, &str, Table); 2] = [
    (PERF_TYPE_HARDWARE, "PERF_COUNT_HW_", HARDWARE),
    (PERF_TYPE_SOFTWARE, "PERF_COUNT_SW_", SOFTWARE),
];
const CACHE_CONSTANT: &str = "PERF_COUNT_HW_CACHE_";

impl Generic {
    /// perf's name for a plain hardware or software event.
    pub(crate) fn usual_name(self) -> Option<&'static str> {
        let (_, _, table) = PLAIN.iter().find(|(kind, ..)| *kind == self.kind)?;
        table
            .get(usize::try_from(self.config).ok()?)?
            .get(1)
            .copied()
    }

    /// Looks up one of perf's names or the kernel's constants.
    pub(crate) fn named(name: &str) -> Option<Generic> {
        let plain = PLAIN.iter().find_map(|&(kind, prefix, table)| {
            let (config, _) = row(table, prefix, name, str::is_empty)?;
            Some(Generic { kind, config })
        });
        plain.or_else(|| Generic::cache(name))
    }

    /// A cache, then an operation and a result in either order. They default to reads and accesses.
    fn cache(name: &str) -> Option<Generic> {
        const SEPARATORS: [char; 3] = ['-', ':', '_'];
        let at_word_end = |rest: &str| rest.is_empty() || rest.starts_with(SEPARATORS);
        let (cache, rest) = row(CACHES, CACHE_CONSTANT, name, at_word_end)?;
        let (mut operation, mut result) = (None, None);
        for word in rest.split(SEPARATORS).skip(1) {
            let find = |table: Table| {
                table
                    .iter()
                    .position(|names| names.iter().any(|name| name.eq_ignore_ascii_case(word)))
            };
            match (find(OPERATIONS), find(RESULTS)) {
                (found @ Some(_), _) if operation.is_none() => operation = found,
                (_, found @ Some(_)) if result.is_none() => result = found,
                _ => return None,
            }
        }
        let config =
            cache | (operation.unwrap_or(0) as u64) << 8 | (result.unwrap_or(0) as u64) << 16;
        Some(Generic {
            kind: PERF_TYPE_HW_CACHE,
            config,
        })
    }

    pub(crate) fn is(self, name: &str) -> bool {
        Generic::named(name) == Some(self)
    }

    /// Whether it counts nanoseconds, whatever the privilege level.
    pub(crate) fn is_clock(self) -> bool {
        self.is("task-clock") || self.is("cpu-clock")
    }

    /// Whether it would stay at 0 with the kernel left out.
    pub fn occurs_only_in_kernel(self) -> bool {
        ["context-switches", "cpu-migrations", "cgroup-switches"]
            .iter()
            .any(|name| self.is(name))
    }

    /// For an event that counts misses, the one that counts all the tries.
    pub(crate) fn accesses(self) -> Option<Generic> {
        const MISS: u64 = 1 << 16;
        if self.is("branch-misses") {
            Generic::named("branches")
        } else if self.is("cache-misses") {
            Generic::named("cache-references")
        } else {
            let misses = self.kind == PERF_TYPE_HW_CACHE && self.config & MISS != 0;
            misses.then_some(Generic {
                config: self.config & !MISS,
                ..self
            })
        }
    }
}

/// The row with a name that `text` starts with, and the rest of `text`, which must be `acceptable`.
fn row<'a>(
    table: Table,
    constant_prefix: &str,
    text: &'a str,
    acceptable: impl Fn(&str) -> bool,
) -> Option<(u64, &'a str)> {
    let after = |text: &'a str, prefix: &str| {
        let (start, rest) = text.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some(rest)
    };
    (0..).zip(table).find_map(|(number, names)| {
        let (text, names) = match after(text, constant_prefix) {
            Some(constant) => (constant, &names[..1]),
            None => (text, &names[1..]),
        };
        let mut rests = names.iter().filter_map(|name| after(text, name));
        Some((number, rests.find(|rest| acceptable(rest))?))
    })
}

/// The usual name of each event, and its other spellings.
pub fn spellings() -> Vec<(String, Vec<String>)> {
    let mut events = Vec::new();
    for (_, prefix, table) in PLAIN {
        for names in table {
            let others = names[2..].iter().map(ToString::to_string);
            events.push((
                names[1].to_owned(),
                others.chain([format!("{prefix}{}", names[0])]).collect(),
            ));
        }
    }
    for cache in CACHES {
        for operation in OPERATIONS {
            let constant = format!(
                "{CACHE_CONSTANT}{}:{}",
                cache[0],
                operation.get(2).unwrap_or(&operation[0])
            );
            let constant = constant.to_uppercase();
            events.push((
                format!("{}-{}", cache[1], operation[1]),
                vec![format!("{constant}:ACCESS")],
            ));
            events.push((
                format!("{}-{}-misses", cache[1], operation[0]),
                vec![format!("{constant}:MISS")],
            ));
        }
    }
    events
}
