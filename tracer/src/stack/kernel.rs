//! The running kernel's symbols.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};

/// The modules that are loaded, and where. While this stays the same, so do the names of addresses.
pub fn modules() -> Vec<String> {
    let listing = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    let place = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        Some(format!("{} {}", words.first()?, words.get(5)?))
    };
    listing.lines().filter_map(place).collect()
}

/// Names each of `addresses`, in one pass. Empty without the right to see kernel addresses.
pub fn names(addresses: impl Iterator<Item = u64>) -> BTreeMap<u64, String> {
    // Each address holds the last symbol that starts after the address before it.
    let mut nearest: BTreeMap<u64, Option<(u64, String)>> =
        addresses.map(|address| (address, None)).collect();
    let file = File::open("/proc/kallsyms")
        .ok()
        .filter(|_| !nearest.is_empty());
    for line in file
        .into_iter()
        .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok))
    {
        let mut words = line.split_ascii_whitespace();
        if let Some(Ok(start @ 1..)) = words.next().map(|word| u64::from_str_radix(word, 16))
            && let Some((_, best)) = nearest.range_mut(start..).next()
            && best.as_ref().is_none_or(|(best, _)| *best <= start)
        {
            *best = words.nth(1).map(|name| (start, name.to_owned()));
        }
    }
    let mut last = None;
    let named = nearest.into_iter().filter_map(|(address, symbol)| {
        last = symbol.map(|(_, name)| name).or(last.take());
        Some((address, last.clone()?))
    });
    named.collect()
}
