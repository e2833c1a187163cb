//! Infers who has a mutex, which keeps no owner.
//!
//! A holder has a frame that is between a `Lock` and its `Unlock`, and that frame leads to the mutex.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use super::code::Code;
use super::instructions;
use super::parked::is_on_heap;
use crate::host::process::Memory;
use crate::stack::Arch;

/// A mutex is taken to be a field of what a word points to, if that is no more than this before it.
const MAX_FIELD_OFFSET: u64 = 1024;
/// A reader of an `RWMutex` uses its count, which is this far into it.
const READER_COUNT: u64 = 16;
/// A function keeps its arguments in its caller's frame.
const ARGUMENT_BYTES: u64 = 64;
const MAX_FRAME_BYTES: u64 = 4096;
/// This much is read of what a frame points to.
const OBJECT_BYTES: usize = 256;
/// A program's variables are this near its code.
const MAX_PROGRAM_BYTES: u64 = 1 << 30;

/// A call that locks or unlocks a mutex.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Operation {
    /// In the function, and in what was inlined there.
    lines: Vec<u32>,
    locks: bool,
    at: u64,
    /// How far the mutex is from the pointer that led to it, if the code shows that.
    field: Option<u64>,
}

/// A place between a `Lock` and its `Unlock`.
#[derive(Clone, Debug, PartialEq)]
pub struct Section {
    /// The `field` of each `Lock` that may still hold.
    fields: Vec<Option<u64>>,
}

pub struct Sections<'a> {
    code: &'a Code<'a>,
    /// By function, in order.
    operations: RefCell<HashMap<u64, Rc<[Operation]>>>,
}

/// What a frame that has a mutex tells of which one.
#[derive(Default)]
pub struct Leads {
    fields: Vec<Option<u64>>,
    /// The global variables that its function has used so far.
    globals: Vec<u64>,
    /// What it points to, and what those point to.
    pointers: [Vec<u64>; 2],
}

impl<'a> Sections<'a> {
    pub fn new(code: &'a Code<'a>) -> Self {
        Self {
            code,
            operations: RefCell::default(),
        }
    }

    /// `None` if a frame at this instruction has no mutex.
    pub fn at(&self, instruction: u64) -> Option<Section> {
        let function = self.code.function_at(instruction)?;
        let mut known = self.operations.borrow_mut();
        let operations = (known.entry(function.start)).or_insert_with(|| self.read(&function));
        let offset = |at: u64| at.wrapping_sub(function.start) as u32;
        let lines = |at: u32| self.code.lines_at(function.start.wrapping_add(at.into()));
        let can_unlock = |lock: &Operation| {
            let unlocks = operations.iter().filter(|it| !it.locks);
            instructions::can_reach(
                (Arch::NATIVE, self.code.bytes(&function)),
                (
                    offset(instruction),
                    &Vec::from_iter(unlocks.map(|it| offset(it.at))),
                ),
                |at| lines(at).first() <= lock.lines.first(),
            )
        };
        section(operations, &self.code.lines_at(instruction), can_unlock)
    }

    fn read(&self, function: &Range<u64>) -> Rc<[Operation]> {
        let atomics =
            instructions::atomics(Arch::NATIVE, self.code.bytes(function), function.start);
        // An operation that was inlined still has a call, for when the mutex is contended.
        let operation = |(at, callee): (u64, String)| {
            callee.contains("sync.").then_some(())?;
            let (lines, method) = self.method_at(at, &callee)?;
            let is_own = |it: &&(u64, u64)| self.code.lines_at(it.0).starts_with(&lines);
            let within = if method == "RLock" { READER_COUNT } else { 0 };
            Some(Operation {
                field: (atomics.iter().find(is_own)).and_then(|it| it.1.checked_sub(within)),
                locks: method.ends_with("Lock"),
                lines,
                at,
            })
        };
        let mut all = Vec::from_iter(
            self.code
                .callees(function)
                .into_iter()
                .filter_map(operation),
        );
        all.sort();
        all.dedup_by(|later, earlier| {
            (&later.lines, later.locks) == (&earlier.lines, earlier.locks)
        });
        all.into()
    }

    /// The method of a mutex that a call is in or goes to, after the lines that lead to it.
    fn method_at(&self, at: u64, callee: &str) -> Option<(Vec<u32>, String)> {
        let calls = self.code.calls_at(at);
        let mut names = calls.iter().map(|it| &*it.0).chain([callee]).enumerate();
        let (depth, method) = names.find_map(|(depth, name)| {
            let method = (name.strip_prefix("sync.(*Mutex)."))
                .or_else(|| name.strip_prefix("sync.(*RWMutex)."))?;
            Some((depth, method))
        })?;
        let mut lines = self.code.lines_at(at);
        lines.truncate(depth);
        (depth > 0).then(|| (lines, method.into()))
    }

    /// `frame` is the part of the stack that the frame at `instruction` has.
    pub fn leads(
        &self,
        memory: &Memory,
        (instruction, section): (u64, &Section),
        frame: [u64; 2],
    ) -> Leads {
        let here = self.code.lines_at(instruction);
        let uses = (self.code.function_at(instruction)).map(|it| self.code.globals(&it));
        let earlier = uses
            .into_iter()
            .flatten()
            .filter(|it| self.code.lines_at(it.0) < here);
        let globals = Vec::from_iter(earlier.map(|it| it.1));
        let words = |address, bytes| {
            let bytes = memory.up_to(address, bytes);
            Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)))
        };
        let length = frame[1].saturating_sub(frame[0]).min(MAX_FRAME_BYTES) + ARGUMENT_BYTES;
        let mut near = words(frame[0], length as usize);
        near.extend(globals.iter().filter_map(|&it| memory.word(it)));
        let is_static = |word: u64| word.wrapping_sub(instruction) < MAX_PROGRAM_BYTES;
        let objects = (near.iter()).filter(|&&it| is_on_heap(it, frame[0]) || is_static(it));
        let far = objects.flat_map(|&it| words(it, OBJECT_BYTES)).collect();
        Leads {
            fields: section.fields.clone(),
            globals,
            pointers: [near, far],
        }
    }
}

impl Leads {
    /// How doubtful it is that the frame's mutex is this one. `None` if nothing leads to it.
    pub fn doubt(&self, mutex: u64) -> Option<u64> {
        if (self.globals.iter()).any(|&it| it == mutex || it == mutex.wrapping_add(READER_COUNT)) {
            return Some(0);
        }
        let doubt = |offset: u64| match self.fields.contains(&Some(offset)) {
            // A function that will unlock a mutex mostly keeps its very address too.
            true => Some(u64::from(!self.pointers[0].contains(&mutex))),
            false => {
                Some(offset).filter(|&it| it < MAX_FIELD_OFFSET && self.fields.contains(&None))
            }
        };
        let nearest = |(hops, pointers): (u64, &Vec<u64>)| {
            let doubts = pointers
                .iter()
                .filter_map(|&it| doubt(mutex.wrapping_sub(it)));
            Some(hops * MAX_FIELD_OFFSET + doubts.min()?)
        };
        (0..).zip(&self.pointers).find_map(nearest)
    }
}

/// A deferred `Unlock` is no operation. One on a branch that returns early is, so after one the code must still be able to come to another.
fn section(
    operations: &[Operation],
    here: &[u32],
    can_unlock: impl Fn(&Operation) -> bool,
) -> Option<Section> {
    let is_done = |it: &Operation| &it.lines[..] < here && !here.starts_with(&it.lines);
    let (done, rest) = operations.split_at(operations.partition_point(is_done));
    let mut held = Vec::new();
    for operation in done {
        match operation.locks {
            true => held.push(operation),
            false => _ = held.pop(),
        }
    }
    if held.is_empty() && rest.first().is_some_and(|next| !next.locks) {
        held.extend(done.iter().rfind(|it| it.locks).filter(|it| can_unlock(it)));
    }
    let fields = Vec::from_iter(held.iter().map(|it| it.field));
    (!fields.is_empty()).then_some(Section { fields })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `source` has a letter for each line: `L` locks, `U` unlocks, and `.` does something else. Returns the lines that have a mutex.
    fn held(source: &str, can_unlock: bool) -> String {
        let operation = |(line, letter): (u32, char)| {
            (letter != '.').then(|| Operation {
                lines: vec![line],
                locks: letter == 'L',
                at: 0,
                field: None,
            })
        };
        let operations = Vec::from_iter((0..).zip(source.chars()).filter_map(operation));
        let mark = |line| section(&operations, &[line, 99], |_| can_unlock).map_or('-', |_| '#');
        (0..source.len() as u32).map(mark).collect()
    }

    #[test]
    fn a_mutex_is_held_from_its_lock_to_its_last_unlock_or_to_the_end_if_that_is_deferred() {
        assert_eq!(held(".L.U.", false), "--##-");
        assert_eq!(held(".L.L.", false), "--###");
        assert_eq!(held("L.U.U.", true), "-####-");
        assert_eq!(held("L.U.U.", false), "-##---");
        assert_eq!(held("LU.L.U", true), "-#--##");
    }

    #[test]
    fn a_frame_leads_to_a_mutex_by_a_global_then_by_its_own_words_and_last_by_theirs() {
        let mut leads = Leads {
            fields: vec![None],
            globals: vec![0x100],
            pointers: [vec![0x8000], vec![0x9000]],
        };
        let doubts = [0x100, 0x8008, 0x9000, 0x108, 0x7ff8].map(|it| leads.doubt(it));
        assert_eq!(doubts, [Some(0), Some(8), Some(1024), None, None]);
        leads.fields = vec![Some(16)];
        assert_eq!([0x8000, 0x8010].map(|it| leads.doubt(it)), [None, Some(1)]);
    }
}
