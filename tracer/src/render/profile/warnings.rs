//! What a profile's reader should know of what it lacks.

use crate::model::{Profile, UnnamedFile};
use crate::text::units::counted;

const MAX_FILES: usize = 5;

pub fn of(profile: &Profile) -> Vec<String> {
    let (lost, mut warnings) = (profile.health.lost, Vec::new());
    if lost.stacks + lost.call_sites > 0 {
        warnings.push(format!(
            "there was no room for {}, so their time is under other stacks or under none: select fewer threads",
            counted(lost.stacks + lost.call_sites, "stack")
        ));
    }
    if lost.threads > 0 {
        warnings.push(format!(
            "there was no room for {}, so their time is missing",
            counted(lost.threads, "thread")
        ));
    }
    warnings.extend(profile.health.unavailable.values().cloned());
    let files = UnnamedFile::among(profile.frames());
    let mut files: Vec<_> = files.iter().filter_map(UnnamedFile::warning).collect();
    let others = files.split_off(MAX_FILES.min(files.len())).len() as u64;
    warnings.extend(files);
    warnings.extend((others > 0).then(|| {
        format!(
            "nor did {}: the JSON has them in `unnamed_files`",
            counted(others, "other file")
        )
    }));
    warnings
}
