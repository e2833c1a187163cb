//! Takes each thread's share of an interval out of its slot.

use std::ffi::CStr;

use anyhow::Result;
use tracer_common::abi::{Identity, mark, status};
use tracer_common::{Cursor, Ledger, Window};

use super::cgroups::Cgroups;

use super::extras::Extras;
use super::slots::{Slots, is_final};
use crate::model::{Name, Pid, ProcessKey, ThreadState, Tid};
use crate::source::rows::{Rows, Share};

/// What the reader remembers of a slot's thread.
struct Known {
    cursor: Cursor,
    raw_comm: [u8; 16],
    comm: Name,
    cgroup_id: u64,
    cgroup: Option<Name>,
}

pub struct Threads {
    pub slots: Slots,
    pub extras: Extras,
    cgroups: Cgroups,
    known: Vec<Option<Known>>,
    /// When the first interval began. Of a state that began earlier, the start may not have been seen.
    pub began_ns: u64,
}

impl Threads {
    pub fn new(slots: Slots, extras: Extras, cgroups: Cgroups) -> Self {
        Self {
            slots,
            extras,
            cgroups,
            known: Vec::new(),
            began_ns: 0,
        }
    }

    /// Between cuts: adds the threads that have died to `rows`, and frees their slots.
    pub fn reap(&mut self, window: Window, rows: &mut Rows) -> Result<()> {
        for slot in self.slots.used() {
            if self.slots.status(slot) == status::DEAD {
                let ledger = self.slots.ledger(slot, window.end_ns);
                if is_final(&ledger, window.end_ns) {
                    self.take(slot, &ledger, 0, window, rows)?;
                }
            }
        }
        Ok(())
    }

    /// After a cut: adds every thread to `rows`. `throttled_ns` is asked about each open wait.
    pub fn collect(
        &mut self,
        window: Window,
        rows: &mut Rows,
        mut throttled_ns: impl FnMut(&Ledger) -> Result<u64>,
    ) -> Result<()> {
        for slot in self.slots.used() {
            if self.slots.status(slot) != status::FREE {
                let ledger = self.slots.ledger(slot, window.end_ns);
                let open_throttled_ns = match ledger.has_open_wait(window.end_ns) {
                    true => throttled_ns(&ledger)?,
                    false => 0,
                };
                self.take(slot, &ledger, open_throttled_ns, window, rows)?;
            }
        }
        self.cgroups.sweep();
        Ok(())
    }

    fn take(
        &mut self,
        slot: usize,
        ledger: &Ledger,
        open_throttled_ns: u64,
        window: Window,
        rows: &mut Rows,
    ) -> Result<()> {
        if slot >= self.known.len() {
            self.known.resize_with(slot + 1, || None);
        }
        let identity = self.slots.identity(slot);
        let known = self.known[slot].get_or_insert_with(|| Known::new(&identity));
        known.refresh(&identity, &mut self.cgroups);
        if identity.opened_ns >= window.end_ns {
            return Ok(());
        }
        let totals = known
            .cursor
            .advance(ledger, window.end_ns, open_throttled_ns);
        let extras = self.extras.read(slot, ledger, &totals, window);
        if identity.tid != 0 {
            let is_first_state = ledger.entered_ns <= identity.opened_ns;
            rows.add(&Share {
                tid: Tid(identity.tid),
                start_us: identity.start_ns / 1000,
                process: ProcessKey {
                    pid: Pid(identity.pid),
                    start_us: identity.process_start_ns / 1000,
                    boot: 0,
                },
                ppid: Pid(identity.ppid),
                comm: &known.comm,
                cgroup: known.cgroup.as_ref(),
                in_tree: identity.mark == mark::MEMBER,
                is_forked: Some(identity.is_forked != 0),
                is_new: identity.opened_ns >= window.start_ns,
                state: ThreadState {
                    state: ledger.state,
                    ns: window.end_ns.saturating_sub(ledger.entered_ns),
                    is_estimate: is_first_state && identity.opened_ns < self.began_ns,
                },
                totals: &totals,
                extras,
            });
        }
        if is_final(ledger, window.end_ns) {
            self.known[slot] = None;
            self.extras.free(slot);
            self.slots.free(slot)?;
        }
        Ok(())
    }
}

pub fn comm_name(comm: &[u8; 16]) -> Name {
    CStr::from_bytes_until_nul(comm)
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

impl Known {
    fn new(identity: &Identity) -> Self {
        Self {
            cursor: Cursor::new(identity.opened_ns, identity.opened_usage),
            raw_comm: [0; 16],
            comm: Name::default(),
            cgroup_id: 0,
            cgroup: None,
        }
    }

    fn refresh(&mut self, identity: &Identity, cgroups: &mut Cgroups) {
        if self.raw_comm != identity.comm {
            self.raw_comm = identity.comm;
            self.comm = comm_name(&identity.comm);
        }
        if self.cgroup_id != identity.cgroup {
            self.cgroup = cgroups.path(identity.cgroup);
            // A name that is still being recorded will be there next time.
            self.cgroup_id = self.cgroup.as_ref().map_or(0, |_| identity.cgroup);
        }
    }
}
