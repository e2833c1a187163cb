//! Formats for a recording that has lost its own.
//!
//! perf writes them last, so a truncated file has none. Tracepoint ids and layouts differ between
//! kernels, so the running kernel's will do only if it is the one that was recorded.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use super::catalog::{Catalog, NO_FORMATS};
use super::format::Format;
use super::maps::KERNEL;
use super::queue::ReorderQueue;
use super::record::{Record, TaskId};
use crate::host::tracefs::Tracefs;

/// Fills in what it can, and returns a warning that says how it went.
pub(super) fn borrow_formats(catalog: &mut Catalog, first_records: &ReorderQueue) -> &'static str {
    if first_records
        .held(catalog)
        .any(|record| maps_running_kernel(&record))
        && let Ok(tracefs) = Tracefs::open()
    {
        for name in tracefs.names().unwrap_or_default() {
            if let Ok(text) = tracefs.read(&name, "format")
                && let Ok(format) = Format::native(&name, &text)
            {
                catalog.add_format(Arc::new(format));
            }
        }
    }
    if catalog.lacks_formats() {
        NO_FORMATS
    } else {
        "it lacks tracepoint formats: using those of the running kernel, which is the one that was recorded"
    }
}

pub fn maps_running_kernel(record: &Record) -> bool {
    let Record::Mmap(map) = record else {
        return false;
    };
    map.pid == TaskId::NONE
        && map.path.starts_with(KERNEL)
        && is_running_kernel([map.start, map.start.wrapping_add(map.len)])
}

/// Whether the running kernel's image starts and ends at these addresses. They differ with each
/// build and, under KASLR, with each boot.
fn is_running_kernel([start, end]: [u64; 2]) -> bool {
    let Ok(kallsyms) = File::open("/proc/kallsyms") else {
        return false;
    };
    let (mut starts, mut ends) = (false, false);
    for line in BufReader::new(kallsyms).lines().map_while(Result::ok) {
        let address = || {
            u64::from_str_radix(line.split(' ').next()?, 16)
                .ok()
                .filter(|&address| address != 0)
        };
        match line.rsplit(' ').next() {
            // These come early in a long file, and close together.
            Some("_text" | "_stext")
                if address().is_none_or(|text| text.abs_diff(start) > 1 << 20) =>
            {
                return false;
            }
            Some("_text" | "_stext") => starts |= address() == Some(start),
            Some("_etext" | "_edata") => ends |= address() == Some(end),
            _ => {}
        }
    }
    starts && ends
}
