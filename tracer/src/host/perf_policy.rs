//! What it takes to be allowed `perf_event_open` here.

/// At 3, Debian's default, and at Ubuntu's 4, `CAP_PERFMON` is not enough.
pub fn remedy() -> String {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    match level.trim().parse::<i32>() {
        Ok(level @ 3..) => format!(
            "kernel.perf_event_paranoid is {level}, at which it takes CAP_SYS_ADMIN: use sudo, or set that to 2"
        ),
        _ => "run as root, grant CAP_PERFMON, or lower kernel.perf_event_paranoid".into(),
    }
}
