//! The kernel's sleeping locks.

use tracer_common::State;
use tracer_common::abi::ABSENT;

use super::read::probe_read;
use crate::config::layout;

/// A lock's address with its kind in the low bits, as `task->blocker` has it, or 0.
#[derive(Clone, Copy)]
pub struct Lock(pub u64);

impl Lock {
    const KIND_BITS: u64 = 3;
    const MUTEX: u64 = 0;
    const OWNERLESS: u64 = 1;
    const RWSEM: u64 = 2;

    /// From the arguments of `contention_begin`. A spinlock gives 0, and so does a spin for a mutex, which begins again before it sleeps.
    #[inline(always)]
    pub fn contended(address: u64, flags: u32) -> Self {
        const SPIN: u32 = 1;
        const READ: u32 = 2;
        const WRITE: u32 = 4;
        const MUTEX: u32 = 32;
        Self(match flags {
            _ if flags & SPIN != 0 => 0,
            MUTEX => address | Self::MUTEX,
            READ | WRITE => address | Self::RWSEM,
            _ => address | Self::OWNERLESS,
        })
    }

    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 & !Self::KIND_BITS
    }

    /// Only a mutex is awaited as I/O. The first word of a mutex or an rwsem is 0 if nobody has it or waits for it.
    #[inline(always)]
    pub fn can_be_awaited_in(self, state: State) -> bool {
        let kind = self.0 & Self::KIND_BITS;
        (state != State::IOWAIT || kind == Self::MUTEX)
            && (kind == Self::OWNERLESS || probe_read::<u64>(self.address(), 0) != 0)
    }

    /// The task that has it, or 0. A lock that readers have keeps at most a hint, which may be stale.
    #[inline(always)]
    pub fn owner(self) -> u64 {
        const FLAG_BITS: u64 = 7;
        const READER_OWNED: u64 = 1;
        let (offset, doubt) = match self.0 & Self::KIND_BITS {
            Self::MUTEX => (layout!(mutex_owner), 0),
            Self::OWNERLESS => (ABSENT, 0),
            _ => (layout!(rwsem_owner), READER_OWNED),
        };
        if offset == ABSENT {
            return 0;
        }
        match probe_read::<u64>(self.address(), offset) {
            word if word & doubt != 0 => 0,
            word => word & !FLAG_BITS,
        }
    }
}
