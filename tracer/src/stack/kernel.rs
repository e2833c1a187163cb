//! The running kernel's symbols. Listing them takes the kernel tens of milliseconds, so they are kept.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::time::{Duration, Instant};

/// BPF programs come and go with no notice, so their names are trusted for only this long.
const FRESH: Duration = Duration::from_secs(60);

/// The modules that are loaded, and where. While this stays the same, so do the names of their addresses.
pub fn modules() -> Vec<String> {
    let listing = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    let place = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        Some(format!("{} {}", words.first()?, words.get(5)?))
    };
    listing.lines().filter_map(place).collect()
}

/// It is read at its first use, and is empty without the right to see kernel addresses.
#[derive(Default)]
pub struct Table {
    /// Each function's start, and its name's place in `names`.
    functions: Vec<(u64, Range<u32>)>,
    names: String,
    /// The kernel's own code, which never changes.
    core: Range<u64>,
    /// When it was read, and with which [`modules`].
    read: Option<(Instant, Vec<String>)>,
}

impl Table {
    fn read() -> Self {
        let read = Some((Instant::now(), modules()));
        let mut table = Self {
            read,
            ..Self::default()
        };
        let lines = File::open("/proc/kallsyms")
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines());
        for line in lines.map_while(Result::ok) {
            let mut words = line.split_ascii_whitespace();
            if let Some(Ok(start @ 1..)) = words.next().map(|word| u64::from_str_radix(word, 16))
                && let (Some("t" | "T" | "w" | "W"), Some(name)) = (words.next(), words.next())
                // No code runs in the padding before a function.
                && !name.starts_with("__pfx_")
            {
                match name {
                    "_stext" => table.core.start = start,
                    "_etext" => table.core.end = start,
                    _ => {}
                }
                let from = table.names.len() as u32;
                table.names += name;
                table
                    .functions
                    .push((start, from..table.names.len() as u32));
            }
        }
        table.functions.sort_by_key(|it| it.0);
        table
    }

    /// Makes it fit to name these addresses.
    pub fn prepare(&mut self, addresses: &[u64]) {
        let is_stale = |(time, known): &(Instant, _)| {
            addresses.iter().any(|it| !self.core.contains(it))
                && (time.elapsed() > FRESH || *known != modules())
        };
        if !addresses.is_empty() && self.read.as_ref().is_none_or(is_stale) {
            *self = Self::read();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    fn function(&self, address: u64) -> Option<&(u64, Range<u32>)> {
        self.functions[..self.functions.partition_point(|it| it.0 <= address)].last()
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let (_, place) = self.function(address)?;
        Some(&self.names[place.start as usize..place.end as usize])
    }

    /// Only in the kernel's own code, and only once the table has been read.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(
            self.function(address)
                .filter(|_| self.core.contains(&address))?
                .0,
        )
    }
}
