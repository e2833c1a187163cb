//! Reads a request to a block device.

use tracer_common::abi::ABSENT;

use super::read::probe_read;
use crate::config::layout;

/// A `struct request`.
#[derive(Clone, Copy)]
pub struct Request(pub u64);

impl Request {
    /// Its `struct gendisk`, or 0.
    #[inline(always)]
    pub fn disk(self) -> u64 {
        match layout!(block.queue_disk) {
            ABSENT => probe_read(self.0, layout!(block.request_disk)),
            disk => probe_read(probe_read(self.0, layout!(block.request_queue)), disk),
        }
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        probe_read(self.0, layout!(block.request_flags))
    }

    #[inline(always)]
    pub fn bytes(self) -> u32 {
        probe_read(self.0, layout!(block.request_bytes))
    }

    /// The `struct cgroup` that it is charged to, or 0 for the root or if that can't be told.
    #[inline(always)]
    pub fn cgroup(self) -> u64 {
        if layout!(block.bio_group) == ABSENT {
            return 0;
        }
        let bio = probe_read(self.0, layout!(block.request_bio));
        let group = probe_read(bio, layout!(block.bio_group));
        let css = probe_read(group, layout!(block.group_css));
        let cgroup = probe_read(css, layout!(css_cgroup));
        match probe_read(cgroup, layout!(cgroup_parent)) {
            0_u64 => 0,
            _ => cgroup,
        }
    }
}
