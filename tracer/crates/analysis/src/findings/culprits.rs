//! Whom a finding blames.

use super::Evidence;
use super::contention::{Behind, Contention};
use super::suspect::Suspect;
use crate::ProcessRef;

const LISTED: usize = 4;

impl Evidence {
    /// Each with its time, and whether they are a guess.
    pub fn culprits(&self) -> (Vec<(&ProcessRef, u64)>, bool) {
        match self {
            Self::Contention(Contention {
                behind: Behind::Guessed(guesses),
                ..
            }) => (
                guesses
                    .iter()
                    .map(|guess| (&guess.group, guess.times.run_ns))
                    .collect(),
                true,
            ),
            Self::Contention(contention) => (
                holders(contention)
                    .map(|holder| (&holder.group, holder.held_ns))
                    .collect(),
                false,
            ),
            Self::IoStall(stall) => {
                let guesses = stall
                    .culprits
                    .iter()
                    .map(|guess| (&guess.group, guess.times.iowait_ns));
                (guesses.collect(), !stall.culprits.is_empty())
            }
            Self::Slow(slow) => (
                slow.culprits
                    .iter()
                    .take(LISTED)
                    .map(|(group, ns)| (group, *ns))
                    .collect(),
                false,
            ),
            _ => (Vec::new(), false),
        }
    }
}

fn holders(contention: &Contention) -> impl Iterator<Item = &Suspect> {
    let named: &[_] = match &contention.behind {
        Behind::Known(culprits) | Behind::Partly(culprits) => culprits,
        _ => &[],
    };
    let holders = contention.holders.iter().flatten();
    let others = holders.filter(|holder| !named.iter().any(|culprit| culprit.meets(holder)));
    // A newcomer is worth listing however small its share.
    let is_new =
        |holder: &Suspect| (contention.behind.culprits().iter()).any(|new| new.meets(holder));
    (named.iter().chain(others).enumerate())
        .filter(move |&(at, one)| at < LISTED || is_new(one))
        .map(|(_, one)| one)
}
