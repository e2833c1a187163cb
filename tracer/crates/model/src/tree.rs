//! Walks a tree of processes, down or up. Parents come from files too, so they may form a circle.

use std::collections::HashMap;
use std::hash::Hash;

/// No real process has as many ancestors.
const MAX_DEPTH: usize = 1024;

/// `roots`, and those of `others` that descend from them. Each of `others` comes after its parent's id.
pub fn descendants<T, Id: Eq + Hash>(
    roots: impl IntoIterator<Item = T>,
    others: impl IntoIterator<Item = (Id, T)>,
    id: impl Fn(&T) -> Id,
) -> Vec<T> {
    let mut children: HashMap<Id, Vec<T>> = HashMap::new();
    for (parent, child) in others {
        children.entry(parent).or_default().push(child);
    }
    let (mut unvisited, mut found) = (Vec::from_iter(roots), Vec::new());
    while let Some(member) = unvisited.pop() {
        unvisited.extend(children.remove(&id(&member)).unwrap_or_default());
        found.push(member);
    }
    found
}

/// `start`, its parent, and so on.
pub fn ancestors<T>(start: T, parent: impl FnMut(&T) -> Option<T>) -> impl Iterator<Item = T> {
    std::iter::successors(Some(start), parent).take(MAX_DEPTH)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_process_descends_from_just_its_ancestors_even_in_a_circle(parents in prop::collection::vec(0..20_usize, 1..20)) {
            let others = parents.iter().copied().zip(0..).skip(1);
            let mut found = descendants([0], others, |&pid| pid);
            found.sort_unstable();
            let reaches_root = |&pid: &usize| ancestors(pid, |&pid| parents.get(pid).copied()).any(|pid| pid == 0);
            prop_assert_eq!(found, (0..parents.len()).filter(reaches_root).collect::<Vec<_>>());
        }
    }
}
