//! The names that this machine knows: for listing them, and for correcting a typo.

use super::Error;
use super::error::nearest;
use super::modifiers::Modifiers;
use super::pmu::Pmus;
use crate::host::tracefs::Tracefs;
use crate::perf::generic;
use crate::sys::pfm::Pfm;

/// A name that this machine knows, whether or not its event opens.
#[cfg_attr(feature = "cli", derive(serde::Serialize))]
pub(crate) struct Known {
    pub name: String,
    /// `generic`, `sysfs` or `libpfm4`.
    pub source: &'static str,
    pub aliases: Vec<String>,
    pub description: String,
}

pub(super) fn known(pmus: &Pmus) -> Vec<Known> {
    let entry = |source, name| Known {
        name,
        source,
        aliases: Vec::new(),
        description: String::new(),
    };
    let generic = generic::spellings().into_iter();
    let mut known: Vec<_> = generic
        .map(|(name, aliases)| Known {
            aliases,
            ..entry("generic", name)
        })
        .collect();
    for pmu in &pmus.all {
        known.extend(
            pmu.event_names()
                .iter()
                .map(|name| entry("sysfs", format!("{}/{name}/", pmu.name))),
        );
    }
    if let Some(pfm) = Pfm::lock() {
        for pmu in pfm.pmus() {
            known.extend(
                pfm.events(&pmu)
                    .into_iter()
                    .map(|(name, description)| Known {
                        description,
                        ..entry("libpfm4", format!("{}::{name}", pmu.name))
                    }),
            );
        }
    }
    known
}

pub(super) fn unknown(text: &str, pmus: &Pmus) -> Error {
    let libpfm_missing = Pfm::lock().is_none();
    // What follows the colon of `SYSTEM:NAME` is neither modifiers nor libpfm4's second colon.
    let may_be_tracepoint = text.split_once(':').is_some_and(|(_, name)| {
        !name.starts_with(':') && Modifiers::default().with(name).is_err()
    });
    Error::Unknown {
        name: text.to_owned(),
        nearest: nearest_event(text, pmus),
        libpfm_missing,
        tracefs_missing: may_be_tracepoint
            && (Tracefs::mounted().and_then(|tracefs| tracefs.open_list())).is_err(),
    }
}

pub(super) fn nearest_event(text: &str, pmus: &Pmus) -> Option<String> {
    let spellings = known(pmus).into_iter().flat_map(|known| {
        // A PMU's name may be left out.
        let short = known.name.split_once("::").or(known.name.split_once('/'));
        let short = short.map(|(_, name)| name.trim_end_matches('/').to_owned());
        [known.name].into_iter().chain(known.aliases).chain(short)
    });
    let modifiers = text
        .rfind(':')
        .filter(|&at| Modifiers::default().with(&text[at..]).is_ok());
    let (name, letters) = text.split_at(modifiers.unwrap_or(text.len()));
    Some(nearest(name, spellings)? + letters)
}
