//! Borrows a tool's programs, so that they can be attached by turns.

use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use tracer_tests::bpf;

use crate::tool::Tool;

const PROG_LOAD: i32 = 5;
const RAW_TRACEPOINT_OPEN: i32 = 17;
const PROG_TYPE_RAW_TRACEPOINT: u64 = 17;

pub const EMPTY: &str = "two empty hooks";

/// Programs with their tracepoints, and the maps and counters that they need kept open.
pub struct Hooks {
    programs: Vec<(OwnedFd, CString)>,
    _kept: Vec<OwnedFd>,
}

impl Hooks {
    pub fn of(line: &str) -> Self {
        if line == EMPTY {
            return Self::empty(&["sched_switch", "sched_wakeup"]);
        }
        let tool = Tool::start(line);
        let process = pidfd_open(
            Pid::from_raw(tool.pid() as i32).unwrap(),
            PidfdFlags::empty(),
        )
        .unwrap();
        let (mut programs, mut kept) = (Vec::new(), Vec::new());
        for object in bpf::objects_of(tool.pid()) {
            if let Some(name) = object.info.get("tp_name") {
                programs.push((object.open().unwrap(), CString::new(name.as_str()).unwrap()));
            } else if object.info.contains_key("map_id") {
                kept.push(pidfd_getfd(&process, object.fd, PidfdGetfdFlags::empty()).unwrap());
            }
        }
        tool.kill();
        Self {
            programs,
            _kept: kept,
        }
    }

    /// Leaves out the programs that are on other tracepoints than these.
    pub fn only(mut self, tracepoints: &[&str]) -> Self {
        (self.programs).retain(|(_, name)| tracepoints.contains(&name.to_str().unwrap()));
        assert_eq!(
            self.programs.len(),
            tracepoints.len(),
            "the tool lacks a hook"
        );
        self
    }

    pub fn empty(tracepoints: &[&str]) -> Self {
        // r0 = 0; exit
        let code: [u64; 2] = [0xb7, 0x95];
        let load = |&name: &&str| {
            let attributes = [
                PROG_TYPE_RAW_TRACEPOINT | 2 << 32,
                code.as_ptr() as u64,
                c"GPL".as_ptr() as u64,
            ];
            // SAFETY: the code and the licence outlive the call.
            (
                unsafe { bpf::call(PROG_LOAD, &attributes) }.unwrap(),
                CString::new(name).unwrap(),
            )
        };
        let programs = tracepoints.iter().map(load).collect();
        Self {
            programs,
            _kept: Vec::new(),
        }
    }

    pub fn attach(&self) -> Vec<OwnedFd> {
        let attach = |(program, tracepoint): &(OwnedFd, CString)| {
            // SAFETY: the name is null, or outlives the call.
            let open = |name| unsafe {
                bpf::call(RAW_TRACEPOINT_OPEN, &[name, program.as_raw_fd() as u64])
            };
            // A BTF program knows its tracepoint, and refuses to be told.
            open(tracepoint.as_ptr() as u64)
                .or_else(|_| open(0))
                .unwrap()
        };
        self.programs.iter().map(attach).collect()
    }
}
