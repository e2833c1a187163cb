//! Go. Its frames are native, but it has a table of its own to unwind and name them.

mod table;

pub use self::table::FunctionTable;
use super::interface::Runtime;
use crate::stack::elf::Elf;

pub struct Go;

impl Runtime for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn library_prefixes(&self) -> &[&str] {
        &[
            "runtime.",
            "runtime/",
            "internal/",
            "syscall.",
            "os.",
            "io.",
            "bufio.",
            "net.",
            "net/",
            "sync.",
            "time.",
        ]
    }

    fn idle_frames(&self) -> &[&str] {
        &[
            "runtime.findrunnable",
            "runtime.stopm",
            "runtime.stoplockedm",
            "runtime.sysmon",
            "runtime.templatethread",
            "runtime.notetsleepg",
        ]
    }

    fn detect(&self, file: &Elf) -> Option<Vec<u8>> {
        table::is_go(file).then(Vec::new)
    }

    fn has_function_table(&self) -> bool {
        true
    }

    /// From a goroutine's stack to its thread's own, as in `systemstack`.
    fn switches_stacks(&self) -> bool {
        true
    }
}
