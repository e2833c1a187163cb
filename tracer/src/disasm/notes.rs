//! What the user is told after the ranges: the files that were missing, and what was left out.

use super::code::Code;
use super::span::RecordingStats;
use crate::text::units::counted;

/// Spans that could not be shown.
#[derive(Default)]
pub(super) struct Omissions {
    pub unmapped: u64,
    pub broken: u64,
    pub undecodable: u64,
}

pub(super) fn of(
    code: &Code,
    omissions: &Omissions,
    stats: &RecordingStats,
    shown: u64,
    is_aux_trace: bool,
) -> Vec<String> {
    let mut notes = Vec::new();
    for file in &code.files {
        let (path, ranges) = (file.mapped.path().display(), file.ranges);
        let build_id = file.mapped.build_id_hex();
        match &file.binary {
            Ok(_) if build_id.is_some() => {}
            Ok(binary) => notes.push(format!(
                "{path} has no build id in the recording: matched {} by name",
                binary.path.display()
            )),
            Err(reason) => {
                let build_id = build_id.map_or("no build id".into(), |id| format!("build id {id}"));
                let cost = match is_aux_trace {
                    true => {
                        format!("the trace can't be followed through it ({ranges} ranges seen)")
                    }
                    false => format!("{} without instructions", counted(ranges, "range")),
                };
                notes.push(format!("missing {path} ({build_id}): {cost}; {reason}"));
            }
        }
    }
    if code.files.iter().any(|file| file.binary.is_err()) {
        let mapped = code.files.iter().map(|file| &*file.mapped);
        for path in code.locator().misfits(mapped) {
            notes.push(format!(
                "{} was not used: its build id does not match a missing file's, nor does its name",
                path.display()
            ));
        }
    }
    let left_out = [
        (
            omissions.unmapped,
            "ranges left out, in no recorded mapping",
        ),
        (
            omissions.broken,
            "ranges left out, not one straight run (a branch went unrecorded, or the code was patched)",
        ),
        (
            omissions.undecodable,
            "ranges left out, not decodable (try --objdump)",
        ),
        (
            stats.decoding_errors,
            "places where the decoder lost the trace",
        ),
    ];
    notes.extend(
        left_out
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{what}: {count}")),
    );
    let RecordingStats {
        samples,
        entries,
        non_empty_entries,
        decoded_branches,
        ..
    } = stats;
    let source = match is_aux_trace {
        true => format!("{decoded_branches} decoded branches"),
        false => format!(
            "{samples} samples with {entries} branch entries, {non_empty_entries} not empty"
        ),
    };
    notes.push(format!("{shown} ranges from {source}"));
    notes
}
