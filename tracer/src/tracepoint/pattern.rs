//! Choosing events by name.

use glob::{MatchOptions, Pattern};

use super::Error;

/// A list such as `sched:sched_wak*, irq:*`. Letter case is ignored, and the system may be left out.
#[derive(Clone, Debug)]
pub(crate) struct Patterns(Vec<String>);

impl Patterns {
    pub fn new(list: &str) -> Self {
        let patterns = list
            .split(',')
            .map(str::trim)
            .filter(|pattern| !pattern.is_empty());
        let patterns: Vec<_> = patterns.map(String::from).collect();
        Self(if patterns.is_empty() {
            vec![list.into()]
        } else {
            patterns
        })
    }

    /// Those of `names` that match, once each. It is an error if a pattern matches none.
    pub fn select<'a>(&self, names: &[&'a str]) -> Result<Vec<&'a str>, Error> {
        let mut chosen = vec![false; names.len()];
        for pattern in &self.0 {
            let glob = Pattern::new(pattern).ok();
            let options = MatchOptions {
                case_sensitive: false,
                ..MatchOptions::new()
            };
            let matches = |name: &str| {
                glob.as_ref()
                    .is_some_and(|glob| glob.matches_with(name, options))
            };
            let mut found = false;
            for (name, chosen) in names.iter().zip(&mut chosen) {
                // Either half will do alone: `sched`, `sched_switch`, or `cycles` for `cycles:u`.
                if matches(name)
                    || matches(&name.replacen(':', "/", 1))
                    || name.splitn(2, ':').any(matches)
                {
                    (*chosen, found) = (true, true);
                }
            }
            if !found {
                return Err(Error::NotFound {
                    pattern: pattern.clone(),
                    nearest: nearest(pattern, names),
                });
            }
        }
        Ok(names
            .iter()
            .zip(chosen)
            .filter_map(|(&name, chosen)| chosen.then_some(name))
            .collect())
    }
}

fn nearest(pattern: &str, names: &[&str]) -> Option<String> {
    const MAX_EDITS: usize = 3;
    let without_system = |name: &str| name.rsplit(':').next().unwrap_or(name).to_ascii_lowercase();
    let wanted = without_system(pattern);
    let candidates = names.iter().map(|&name| (without_system(name), name));
    let candidates =
        candidates.filter(|(short, _)| short.len().abs_diff(wanted.len()) <= MAX_EDITS);
    let (edits, name) = candidates
        .map(|(short, name)| (strsim::osa_distance(&short, &wanted), name))
        .min()?;
    (edits <= MAX_EDITS.min(wanted.len() / 3)).then(|| name.to_owned())
}
