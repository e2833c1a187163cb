//! What the system call that a thread sleeps in says of the sleep.

use bytemuck::{Pod, Zeroable};

/// System call numbers below this have a [`Call`].
pub const SYSCALLS: usize = 512;

/// What a sleep waits on, going by the system call that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum SleepKind {
    Other,
    Futex,
    Poll,
    Timer,
    ReadWrite,
    Sync,
    Child,
    PageFault,
}

impl SleepKind {
    pub const COUNT: usize = 8;
    const ALL: [Self; Self::COUNT] = [
        Self::Other,
        Self::Futex,
        Self::Poll,
        Self::Timer,
        Self::ReadWrite,
        Self::Sync,
        Self::Child,
        Self::PageFault,
    ];
}

/// A [`SleepKind`] in the low bits, and flags above it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Call(pub u8);

impl Call {
    /// Its first argument is a file descriptor.
    pub const ON_DESCRIPTOR: u8 = 0x08;
    /// It writes, or connects.
    pub const SENDS: u8 = 0x10;
    /// It takes a lock that another thread holds.
    pub const LOCKS: u8 = 0x20;
    /// It reads standard input.
    pub const READS_INPUT: u8 = 0x40;
    /// `restart_syscall`, which resumes an interrupted sleep of any kind.
    pub const RESUMES: u8 = 0x80;

    pub const CONNECT: Self = Self::new(SleepKind::Other, Self::ON_DESCRIPTOR | Self::SENDS);
    /// It writes to its first descriptor, and reads its second. Only the table has this value.
    pub const SENDFILE: Self = Self::new(
        SleepKind::ReadWrite,
        Self::ON_DESCRIPTOR | Self::SENDS | Self::READS_INPUT,
    );
    /// `pause`, whose only input is a signal.
    pub const PAUSE: Self = Self::new(SleepKind::Other, Self::READS_INPUT);
    pub const WRITE: Self = Self::new(SleepKind::ReadWrite, Self::ON_DESCRIPTOR | Self::SENDS);
    pub const READ: Self = Self::new(SleepKind::ReadWrite, Self::ON_DESCRIPTOR);

    #[inline(always)]
    pub const fn new(kind: SleepKind, flags: u8) -> Self {
        Self(kind as u8 | flags)
    }

    pub fn kind(self) -> SleepKind {
        SleepKind::ALL[usize::from(self.0) % SleepKind::COUNT]
    }

    #[inline(always)]
    pub fn is(self, kind: SleepKind) -> bool {
        self.0 % SleepKind::COUNT as u8 == kind as u8
    }

    #[inline(always)]
    pub fn has(self, flag: u8) -> bool {
        self.0 & flag != 0
    }

    /// Whether it is a read, or a fault.
    #[inline(always)]
    pub fn reads(self) -> bool {
        self.is(SleepKind::PageFault) || (self.is(SleepKind::ReadWrite) && !self.has(Self::SENDS))
    }

    #[inline(always)]
    pub fn with(self, flag: u8) -> Self {
        Self(self.0 | flag)
    }
}

/// `futex`'s operations, and what the word of a mutex holds.
pub mod futex {
    pub const OPERATION_BITS: u64 = 0x7f;
    pub const PRIVATE: u64 = 0x80;
    pub const WAIT: u64 = 0;
    pub const LOCK_PI: u64 = 6;
    pub const LOCK_PI2: u64 = 13;
    /// What the word of a mutex holds while it has waiters, in glibc and in Rust.
    pub const CONTENDED: u32 = 2;
    /// The word of a robust or a priority-inheriting mutex has this bit, and its owner's tid.
    pub const WAITERS: u32 = 0x8000_0000;
    pub const TID_BITS: u32 = 0x3fff_ffff;

    /// Whether a call with this operation and value surely waits for a mutex.
    ///
    /// Condition variables wait with a bitset, and on a count that can be 2 by chance.
    #[inline(always)]
    pub fn is_for_mutex(operation: u64, value: u32) -> bool {
        match operation & OPERATION_BITS {
            WAIT => value == CONTENDED || value & !TID_BITS == WAITERS,
            LOCK_PI | LOCK_PI2 => true,
            _ => false,
        }
    }
}
