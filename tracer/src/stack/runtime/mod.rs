//! Tells a language's runtime by the symbols that its file exports, whatever the file is called.

use object::{Object, ObjectSymbol};
use serde::{Deserialize, Serialize};

use super::elf::{Elf, loaded_bytes};
use super::python;
use crate::model::Frame;
use crate::model::event::WaitHint;

#[derive(Clone, Serialize, Deserialize)]
pub enum Runtime {
    Jvm,
    Node,
    /// Or the name of a version that is not known.
    Python(Result<python::Layout, String>),
}

impl Runtime {
    pub fn of(elf: &Elf) -> Option<Self> {
        let names = loaded_bytes(elf, ".dynstr")?;
        // Reading each symbol's name is slow, so the names are first searched as a whole.
        let address = |name: &str| {
            memchr::memmem::find(names, &[name.as_bytes(), &[0]].concat())?;
            let mut defined = elf
                .dynamic_symbols()
                .filter(|symbol| !symbol.is_undefined());
            Some(defined.find(|symbol| symbol.name() == Ok(name))?.address())
        };
        if address("Py_GetVersion").is_some() {
            return Some(Self::Python(python::Layout::of(elf, address)));
        }
        let jvm = address("JNI_CreateJavaVM").map(|_| Self::Jvm);
        jvm.or_else(|| address("node_module_register").map(|_| Self::Node))
    }
}

/// What the runtimes make of a wait at these frames, which are outermost first.
pub fn wait_hint(frames: &[Frame]) -> Option<WaitHint> {
    /// In the locks of glibc, Rust and Java.
    const LOCK_FRAMES: [&str; 6] = [
        "pthread_mutex",
        "rwlock",
        "lock_contended",
        "monitor::enter",
        "monitorenter",
        "reentrantlock",
    ];
    const INNERMOST: usize = 8;
    let innermost = frames.iter().rev().take(INNERMOST);
    let mut names = innermost.map(|frame| frame.to_lowercase());
    let is_lock = names.any(|name| LOCK_FRAMES.iter().any(|part| name.contains(part)));
    is_lock.then_some(WaitHint::Lock)
}
