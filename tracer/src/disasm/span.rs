//! The straight run of addresses between one branch's target and the next branch.

/// Where and when a branch was taken, as far as the recording says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    pub time_ns: Option<u64>,
}

/// Whether the instruction at a span's last address ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Ending {
    Ran,
    /// An interrupt or a fault came first.
    DidNotRun,
    /// Branch stacks may record an interrupt like a branch, so it ran only if it is one.
    RanIfBranch,
    /// From user code into the kernel, which only a system call does by itself.
    RanIfSystemCall,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub origin: Origin,
    pub first: u64,
    pub last: u64,
    pub ending: Ending,
    /// Of the branch that ends it.
    pub mispredicted: Option<bool>,
}

/// What a recording held.
#[derive(Debug, Default)]
pub(super) struct RecordingStats {
    pub samples: u64,
    pub entries: u64,
    pub non_empty_entries: u64,
    /// From a hardware trace.
    pub decoded_branches: u64,
    pub decoding_errors: u64,
}
