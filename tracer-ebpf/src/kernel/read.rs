//! Reads the kernel's memory, in the cheapest way that the running kernel allows, and the current thread's.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user};
use tracer_common::abi::placeholder;
use tracer_common::stacks::Memory;

use crate::config::layout;

pub(super) const IS_OLD_KERNEL: bool = cfg!(feature = "old-kernels");

/// A pointer whose type the verifier knows, so that a field is one load. On old kernels it is a helper call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Typed(pub(super) *const u8);

impl Typed {
    #[inline(always)]
    pub fn load<T>(self, offset: u32) -> T {
        if IS_OLD_KERNEL {
            // SAFETY: every field that is read is an integer or a pointer.
            return unsafe { probe(self.0.wrapping_add(offset as usize).cast()) };
        }
        // SAFETY: the verifier checks the offset against the kernel's BTF, and a fault reads as 0.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The address as a plain number, which can be hashed or given to an exported function. The verifier takes a negation for one.
    #[inline(always)]
    pub fn number(self) -> u64 {
        let mut address = self.address();
        // SAFETY: the instructions only change their register, and leave it as it was.
        unsafe {
            core::arch::asm!("{0} = -{0}", "{0} = -{0}", inout(reg) address, options(nomem, nostack));
        }
        address
    }
}

/// Reads through a bare address. A fault reads as 0.
#[inline(always)]
pub fn probe_read<T: Into<u64>>(address: u64, offset: u32) -> T {
    let address = address + u64::from(offset);
    match can_cast() {
        true => cast(address, layout!(cast_type)).load(0),
        // SAFETY: `T` is an integer.
        false => unsafe { probe(address as *const T) },
    }
}

/// From Linux 6.2 an address can be given a type, which is no call at run time. Under some mitigations a helper's takes 60 ns.
#[inline(always)]
pub(super) fn can_cast() -> bool {
    !IS_OLD_KERNEL && layout!(cast_function) != 0
}

#[inline(always)]
pub(super) fn cast(address: u64, btf_id: u32) -> Typed {
    // SAFETY: the loader makes this a call of `bpf_rdonly_cast`, which takes any address.
    unsafe {
        let function: extern "C" fn(u64, u32) -> *const u8 =
            core::mem::transmute(placeholder::CAST as usize);
        Typed(function(address, btf_id))
    }
}

/// # Safety
///
/// Any bytes must be a valid `T`.
#[inline(always)]
unsafe fn probe<T>(from: *const T) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper accepts any address, and always fills `value`.
    unsafe {
        bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            from.cast(),
        );
        value.assume_init()
    }
}

#[inline(always)]
pub(super) fn bare(address: u64) -> u64 {
    // SAFETY: it is an integer.
    unsafe { probe(&raw const address) }
}

/// The current thread's own memory.
pub struct UserMemory;

impl Memory for UserMemory {
    #[inline(always)]
    fn word(&self, address: u64) -> u64 {
        let mut word = MaybeUninit::<u64>::uninit();
        // SAFETY: the helper accepts any address, and always fills `word`.
        unsafe {
            bpf_probe_read_user(word.as_mut_ptr().cast(), 8, address as *const _);
            word.assume_init()
        }
    }
}
