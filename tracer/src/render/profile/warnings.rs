//! What a profile's reader should know of what it lacks.

use crate::model::{Profile, UnnamedFile, first_few};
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
    let files = files.iter().filter_map(UnnamedFile::warning);
    warnings.extend(first_few(files, MAX_FILES, |others| {
        let others = counted(others, "other file");
        format!("nor did {others}: the JSON has them in `unnamed_files`")
    }));
    warnings
}
