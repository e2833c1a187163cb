//! What a running Go program's file tells of its code, by the addresses that the program has.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use super::instructions;
use super::table::FunctionTable;
use crate::model::SourceLine;
use crate::stack::Arch;
use crate::stack::elf::{Elf, Segments};
use crate::stack::rule::Rule;

/// A function that is longer is not searched.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

/// The function at an instruction, and then each that was inlined in the one before.
pub type Calls = Rc<[(String, Option<SourceLine>)]>;

pub struct Code<'a> {
    table: FunctionTable<'a>,
    file: &'a [u8],
    segments: &'a Segments,
    /// What to add to an address in the file.
    bias: u64,
    rules: RefCell<HashMap<u64, Option<Rule>>>,
    calls: RefCell<HashMap<u64, Calls>>,
}

impl<'a> Code<'a> {
    pub fn of(elf: &Elf<'a>, segments: &'a Segments, bias: u64) -> Option<Self> {
        let Elf::Elf64(whole) = elf else {
            return None;
        };
        Some(Self {
            table: FunctionTable::of(elf)?,
            file: whole.data(),
            segments,
            bias,
            rules: RefCell::default(),
            calls: RefCell::default(),
        })
    }

    fn in_file(&self, address: u64) -> u64 {
        address.wrapping_sub(self.bias)
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let mut rules = self.rules.borrow_mut();
        let rule = rules.entry(address);
        rule.or_insert_with(|| self.table.rule(self.in_file(address)))
            .clone()
    }

    pub fn calls_at(&self, address: u64) -> Calls {
        let read = || (self.table).calls(self.in_file(address), self.file, self.segments);
        let mut calls = self.calls.borrow_mut();
        let known = calls.entry(address);
        known
            .or_insert_with(|| read().unwrap_or_default().into())
            .clone()
    }

    /// The line of each of those. Such lists are in the order of the function's source.
    pub fn lines_at(&self, address: u64) -> Vec<u32> {
        let line = |(_, source): &(_, Option<SourceLine>)| source.as_ref().map_or(0, |it| it.line);
        self.calls_at(address).iter().map(line).collect()
    }

    pub fn function_at(&self, address: u64) -> Option<Range<u64>> {
        let Range { start, end } = self.table.extent(self.in_file(address))?;
        Some(start.wrapping_add(self.bias)..end.wrapping_add(self.bias))
    }

    pub fn function_named(&self, name: &str) -> Option<Range<u64>> {
        self.function_at(self.table.start_of_named(name)?.wrapping_add(self.bias))
    }

    /// The address of each call in a function, and the name of what it calls.
    pub fn callees(&self, function: &Range<u64>) -> Vec<(u64, String)> {
        let named = |(at, target): (u64, u64)| {
            (self.function_at(target)?.start == target).then_some(())?;
            Some((at, self.table.name(self.in_file(target))?))
        };
        let calls = instructions::calls(Arch::NATIVE, self.bytes(function), function.start);
        calls.into_iter().filter_map(named).collect()
    }

    /// The address of each use of a global variable in a function, and the variable's.
    pub fn globals(&self, function: &Range<u64>) -> Vec<(u64, u64)> {
        instructions::globals(Arch::NATIVE, self.bytes(function), function.start)
    }

    pub fn bytes(&self, function: &Range<u64>) -> &[u8] {
        let length = function.end.wrapping_sub(function.start);
        let place = self.segments.place_of(self.in_file(function.start));
        let place = place.filter(|it| length <= it.1.min(MAX_FUNCTION_BYTES));
        let bytes = place.and_then(|it| self.file.get(it.0 as usize..)?.get(..length as usize));
        bytes.unwrap_or_default()
    }
}
