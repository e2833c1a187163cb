//! What goes wrong gets a message that says what to do, and what is not needed is not required.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{self as process, CapabilitySet, CapabilitySets, Uid};
use tracer_tests::tracer::{Finished, finished};
use tracer_tests::*;

/// Runs a copy of tracer as the user `nobody`, with only these capabilities.
fn as_nobody(capabilities: CapabilitySet, args: &str) -> Finished {
    let directory = tempfile::tempdir().unwrap();
    let everyone = std::os::unix::fs::PermissionsExt::from_mode(0o755);
    std::fs::set_permissions(&directory, everyone).unwrap();
    let copy = directory.path().join("tracer");
    std::fs::copy(machine::binary("tracer"), &copy).unwrap();
    let drop_privileges = move || {
        process::set_keep_capabilities(true)?;
        process::set_thread_uid(Uid::from_raw(65534))?;
        let sets = CapabilitySets {
            effective: capabilities,
            permitted: capabilities,
            inheritable: capabilities,
        };
        process::set_capabilities(None, sets)?;
        Ok(capabilities
            .iter()
            .try_for_each(|one| process::configure_capability_in_ambient_set(one, true))?)
    };
    let mut command = Command::new(copy);
    // SAFETY: the closure only makes system calls.
    Finished::of(unsafe { command.args(args.split(' ')).pre_exec(drop_privileges) })
}

/// Runs a script in a private mount namespace, with tracer as `$0`.
fn with_private_mounts(script: &str) -> Finished {
    let mut unshare = Command::new("unshare");
    Finished::of(
        unshare
            .args(["--mount", "sh", "-ec", script])
            .arg(machine::binary("tracer")),
    )
}

#[test]
fn cap_bpf_and_cap_perfmon_are_enough_and_a_missing_one_is_named() {
    let _alone = exclusive();
    let dumps = as_nobody(
        CapabilitySet::BPF | CapabilitySet::PERFMON,
        "run --count 1 --interval 50ms",
    )
    .dumps();
    assert!(rows_of(&dumps, std::process::id())[0]["cgroup"].is_string());
    as_nobody(CapabilitySet::BPF, "run").assert_refused(1, "lacks CAP_PERFMON: use sudo");
    let check = as_nobody(CapabilitySet::empty(), "check");
    assert!(
        check.code == Some(1) && check.stdout.contains("setcap"),
        "{check:?}"
    );
}

#[test]
fn check_passes_here() {
    let _alone = exclusive();
    let check = finished("check");
    assert!(
        check.code == Some(0) && check.stdout.contains("the hooks attach"),
        "{check:?}"
    );
}

#[test]
fn tracefs_is_not_needed_and_btf_is() {
    let _alone = exclusive();
    let hide = "for d in tracing debug; do [ ! -d /sys/kernel/$d ] || mount -t tmpfs none /sys/kernel/$d; done";
    let dumps = with_private_mounts(&format!("{hide}; $0 run --count 1 --interval 50ms")).dumps();
    assert!(total(dumps[0].rows("cpus"), "switches") > 0);
    with_private_mounts("mount -t tmpfs none /sys/kernel/btf; $0 run")
        .assert_refused(1, "CONFIG_DEBUG_INFO_BTF");
}

#[test]
fn an_old_kernel_is_named() {
    let mut command = tracer::command("run");
    // SAFETY: the closure makes one system call, after which uname says 2.6.
    unsafe { command.pre_exec(|| Ok(_ = libc::personality(libc::UNAME26 as _))) };
    Finished::of(&mut command).assert_refused(1, "too old: boot 5.15 or later");
}

#[test]
fn a_full_disk_is_named_and_leaves_only_whole_lines() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let disk = directory.path().display();
    let record = format!("$0 run --top 9 --interval 10ms -o {disk}/dump");
    let run = with_private_mounts(&format!(
        "mount -t tmpfs -o size=32k none {disk}; {record} || s=$?; cat {disk}/dump; exit $s"
    ));
    run.assert_refused(1, "Free some space");
    assert!(tracer::parse(&run.stdout).len() > 1);
}

#[test]
fn what_does_not_exist_is_named() {
    let _alone = exclusive();
    finished("run -p 4194305").assert_refused(1, "there is no process 4194305");
    finished("run -G no/such").assert_refused(1, "there is no cgroup /no/such");
    finished("run -- /no/such").assert_refused(1, "can't start /no/such");
    finished("run -o /no/such/file").assert_refused(1, "can't create /no/such/file");
}

#[test]
fn a_bad_flag_is_wrong_usage() {
    for (flags, words) in [
        ("--intreval 1", "--interval"),
        ("--interval soon", "500ms"),
        ("--interval 1ms", "shortest"),
        ("--count 0", "--count"),
        ("-p nginx", "--comm"),
        ("--comm (", "--comm"),
        ("--sort size", "runqueue"),
        ("-o x.svg", "--format"),
    ] {
        finished(&format!("run {flags}")).assert_refused(2, words);
    }
}
