//! What tracer asks of a runtime. Each answer has a default, which is that of plain native code.

use anyhow::Result;
use aya::maps::Map;
use object::{Object, ObjectSymbol};
use tracer_common::stacks::Sample;

use crate::stack::elf::{Elf, loaded_bytes};
use crate::stack::{Owner, Walk};
use crate::worker::{Handler, Workers};

/// An entry of `Health::unavailable`: its key, and what is missing and what to do about it.
pub type Remedy = (&'static str, String);

/// Takes one of the hooks' maps by its name.
pub type TakeMap<'a> = &'a mut dyn FnMut(&str) -> Result<Map>;

pub trait Runtime: Sync {
    /// Its key in `Module::runtimes`.
    fn name(&self) -> &'static str;

    /// Whether a file holds it, whatever the file is called. This runs in a worker.
    /// If so, returns what its [`FrameSource`] needs to know of the file, in an encoding of its own.
    fn detect(&self, _file: &Elf) -> Option<Vec<u8>> {
        None
    }

    /// What adds its frames to live samples, if a native stack lacks them.
    fn frame_source(&self, _take_map: TakeMap) -> Result<Option<Box<dyn FrameSource>>> {
        Ok(None)
    }

    /// The jobs that its [`FrameSource`] gives to workers.
    fn jobs(&self) -> Vec<Handler> {
        Vec::new()
    }

    /// Whether its files have a `FunctionTable`, which comes before DWARF's.
    fn has_function_table(&self) -> bool {
        false
    }

    /// Whether a thread's stack goes on in another one, to which only frame pointers lead.
    fn switches_stacks(&self) -> bool {
        false
    }

    /// Whether those of its functions that no table covers all keep a frame pointer.
    fn keeps_frame_pointers(&self) -> bool {
        false
    }

    /// What to say if a process has compiled code that no perf map names.
    fn without_perf_map(&self, _pid: u32) -> Option<Remedy> {
        None
    }

    /// What to say if it is in a `perf.data` file.
    fn in_recording(&self) -> Option<Remedy> {
        None
    }

    /// How names start in the standard library that it links into a program itself.
    fn library_prefixes(&self) -> &[&str] {
        &[]
    }

    /// Parts of the paths of that library's sources.
    fn library_sources(&self) -> &[&str] {
        &[]
    }

    /// Parts of the names, in lower case, of the functions in which its threads wait for a lock.
    fn lock_frames(&self) -> &[&str] {
        &[]
    }

    /// The same for waits that are for no lock, although their futexes can look like one's.
    fn no_lock_frames(&self) -> &[&str] {
        &[]
    }

    /// The same for where its scheduler, its event loop and its own threads wait when they have nothing to do.
    fn idle_frames(&self) -> &[&str] {
        &[]
    }
}

/// A live sample whose native stack has been walked.
#[derive(Clone, Copy)]
pub struct Sampled<'a> {
    pub sample: &'a Sample,
    pub owner: Owner,
    /// Whether the thread is still where the sample found it.
    pub has_not_run: &'a dyn Fn() -> bool,
}

/// Puts one runtime's frames among the native ones, for as long as a profile or a watch lasts.
pub trait FrameSource {
    /// Returns whether a record of the ring of samples is its own, and so has been taken.
    fn take_record(&mut self, kind: u64, record: &[u8]) -> bool;

    /// Returns whether the hooks have only now been told how to walk this process, so that its earlier stacks lack frames.
    fn add_frames(&mut self, workers: &Workers, sampled: Sampled, walk: &mut Walk) -> bool;

    /// How many times code was sampled that it had not read. Such code may be freed soon, so the ring is then read more often.
    fn misses(&self) -> u64;

    /// Why some process has none of its frames.
    fn unavailable(&self) -> Option<Remedy>;
}

/// The address of a symbol that a file exports.
pub fn exported(file: &Elf, name: &str) -> Option<u64> {
    // Reading each symbol's name is slow, so the names are first searched as a whole.
    let names = loaded_bytes(file, ".dynstr")?;
    memchr::memmem::find(names, &[name.as_bytes(), &[0]].concat())?;
    let mut defined = file.dynamic_symbols().filter(|it| !it.is_undefined());
    Some(defined.find(|it| it.name() == Ok(name))?.address())
}
