//! The symbol tables that come as text: the kernel's, and those that JIT compilers write.

use std::fs;

/// Names by address range.
#[derive(Default)]
pub struct SymbolTable(Vec<(u64, u64, Box<str>)>);

impl SymbolTable {
    /// Empty without the right to see kernel addresses.
    pub fn of_kernel() -> Self {
        let text = fs::read("/proc/kallsyms").unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let symbols = text.lines().filter_map(|line| {
            let mut words = line.split_ascii_whitespace();
            let start = hex(words.next()?).filter(|&start| start != 0)?;
            Some((start, u64::MAX, words.nth(1)?.into()))
        });
        Self::sorted(symbols.collect())
    }

    /// From `perf-PID.map`: lines of `START SIZE NAME`. Where code was replaced, the later line wins.
    pub fn of_jit(text: &str) -> Self {
        let symbols = text.lines().filter_map(|line| {
            let (start, rest) = line.trim().split_once(' ')?;
            let (size, name) = rest.trim_start().split_once(' ')?;
            let start = hex(start)?;
            Some((start, start.checked_add(hex(size)?)?, name.trim().into()))
        });
        Self::sorted(symbols.collect())
    }

    fn sorted(mut symbols: Vec<(u64, u64, Box<str>)>) -> Self {
        symbols.sort_by_key(|symbol| symbol.0);
        Self(symbols)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let below = &self.0[..self.0.partition_point(|symbol| symbol.0 <= address)];
        below
            .last()
            .filter(|symbol| address < symbol.1)
            .map(|symbol| &*symbol.2)
    }
}

fn hex(word: &str) -> Option<u64> {
    u64::from_str_radix(word.trim_start_matches("0x"), 16).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_jit_symbol_covers_its_bytes_and_no_others(start in 1..1_u64 << 48, size in 1..4096_u64, junk in "[g-z ]*") {
            let text = format!("{junk}\r\n\n{start:x} {size:x} old\n0x{start:X}  {size:x} JS:*f a.js:1\r\n");
            let table = SymbolTable::of_jit(&text);
            let names = [start - 1, start, start + size - 1, start + size].map(|address| table.name(address));
            prop_assert_eq!(names, [None, Some("JS:*f a.js:1"), Some("JS:*f a.js:1"), None]);
        }
    }
}
