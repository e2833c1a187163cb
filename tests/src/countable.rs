//! Work whose page faults and instructions are known in advance.

use std::arch::asm;
use std::ptr;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

/// Takes one page fault for each page.
pub fn touch_pages(pages: usize) {
    let page_size = rustix::param::page_size();
    let (length, access) = (pages * page_size, ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: the mapping is new, every write is inside it, and nothing refers to it afterwards.
    unsafe {
        let memory = mmap_anonymous(ptr::null_mut(), length, access, MapFlags::PRIVATE).unwrap();
        // A kernel without huge pages refuses the advice, and doesn't need it.
        let _ = madvise(memory, length, Advice::LinuxNoHugepage);
        for page in 0..pages {
            memory.cast::<u8>().add(page * page_size).write_volatile(1);
        }
        munmap(memory, length).unwrap();
    }
}

/// Runs a loop of two instructions, until `instructions` have retired.
pub fn retire(instructions: u64) {
    let turns = (instructions / 2).max(1);
    // SAFETY: each loop changes only its own register and the flags.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        asm!("2: subs {0}, {0}, 1", "b.ne 2b", inout(reg) turns => _, options(nomem, nostack));
        #[cfg(target_arch = "x86_64")]
        asm!("2: dec {0}", "jnz 2b", inout(reg) turns => _, options(nomem, nostack));
    }
}
