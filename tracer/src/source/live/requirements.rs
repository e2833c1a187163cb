//! What the ledger needs of a machine, and what to do when it is missing.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use rustix::thread::{CapabilitySet, capabilities};

use super::layout::BTF_PATH;

const LOCKDOWN_PATH: &str = "/sys/kernel/security/lockdown";

/// A check that answers with what it found, or with what to do.
pub type Requirement = fn() -> Result<String>;

/// Each requirement, under a name for `tracer check`.
pub const REQUIREMENTS: [(&str, Requirement); 3] =
    [("kernel", kernel), ("BTF", btf), ("privileges", privileges)];

/// A version says little: RHEL 9 calls itself 5.14 for life, with much newer BPF.
fn kernel() -> Result<String> {
    Ok(format!(
        "Linux {}",
        rustix::system::uname().release().to_string_lossy()
    ))
}

/// Adds to a failure to load what most likely caused it, and what to do.
pub fn explain(error: anyhow::Error) -> anyhow::Error {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    let errno = causes.find_map(io::Error::raw_os_error);
    let lockdown = std::fs::read_to_string(LOCKDOWN_PATH).unwrap_or_default();
    error.context(match errno {
        _ if lockdown.contains("[confidentiality]") => {
            "the kernel is locked down in confidentiality mode, in which BPF may not read its memory: boot with lockdown=integrity"
        }
        Some(libc::ENOMEM) => {
            "there is no memory for the kernel maps: raise the cgroup's memory limit (MemoryMax= in a unit, \
             resources.limits.memory in a pod), or lower --max-threads"
        }
        Some(libc::EPERM) => {
            "BPF is not permitted: a seccomp filter or a security module may forbid it, \
             or before Linux 5.11 `ulimit -l` may be too low (LimitMEMLOCK= in a unit)"
        }
        _ => "tracer's BPF doesn't load here. It needs that of Linux 5.10, and a kernel that is not locked down",
    })
}

fn btf() -> Result<String> {
    ensure!(
        Path::new(BTF_PATH).exists(),
        "{BTF_PATH} is missing: boot a kernel built with CONFIG_DEBUG_INFO_BTF=y, \
         or in a container, mount the host's /sys/kernel/btf"
    );
    Ok(BTF_PATH.into())
}

fn privileges() -> Result<String> {
    // The kernel gives its first user namespace this number.
    let namespace = std::fs::metadata("/proc/self/ns/user").map(|file| file.ino());
    ensure!(
        !namespace.is_ok_and(|number| number != 0xEFFF_FFFD),
        "this process is in a user namespace, whose capabilities don't count for BPF: \
         run it on the host, or in a container that is not rootless"
    );
    let held = capabilities(None)?.effective;
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    let missing: Vec<_> = (needed.into_iter())
        .filter(|&(capability, _)| !held.intersects(capability | CapabilitySet::SYS_ADMIN))
        .map(|(_, name)| name)
        .collect();
    let program = std::env::current_exe().unwrap_or("tracer".into());
    ensure!(
        missing.is_empty(),
        "this process lacks {}: use sudo, or `sudo setcap cap_bpf,cap_perfmon+ep {}`",
        missing.join(" and "),
        program.display()
    );
    Ok("CAP_BPF and CAP_PERFMON".into())
}
