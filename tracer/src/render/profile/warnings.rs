//! What a profile's reader should know of what it lacks.

use crate::model::Profile;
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
    // Nearly every system library has some frames with no name, and only JSON lists those.
    let files = profile.legend.unnamed_files.iter();
    let mut files: Vec<_> = files.filter(|(_, file)| !file.has_some_names).collect();
    files.sort_by_key(|(_, file)| std::cmp::Reverse(file.frames));
    let others = files.split_off(MAX_FILES.min(files.len())).len() as u64;
    warnings.extend(
        files
            .iter()
            .map(|(path, file)| format!("{path} gave no names: {}", file.reason)),
    );
    warnings.extend((others > 0).then(|| {
        format!(
            "nor did {}: the JSON has them in `unnamed_files`",
            counted(others, "other file")
        )
    }));
    warnings
}
