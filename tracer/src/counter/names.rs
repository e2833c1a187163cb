//! Finds what a name means: in the generic tables, then in sysfs and tracefs, and last in libpfm4.

use perf_event_open_sys::bindings::{
    PERF_TYPE_RAW, PERF_TYPE_SOFTWARE, PERF_TYPE_TRACEPOINT, perf_event_attr,
};

use super::catalog::{nearest_event, unknown};
use super::error::did_you_mean;
use super::event::{Encoding, Event, Reach};
use super::modifiers::Modifiers;
use super::pmu::{self, Pmu, Pmus};
use super::{Error, Unavailable};
use crate::host::tracefs::Tracefs;
use crate::perf::generic::Generic;
use crate::sys::pfm::Pfm;

/// Looks up one event, with its modifiers.
pub(super) fn resolve(text: &str, pmus: &Pmus) -> Result<Event, Error> {
    let found = match text.split_once('/') {
        Some((pmu, rest)) => with_terms(pmu.trim(), rest, pmus).map(Some),
        None => by_name(text, pmus),
    };
    let mut event = found
        .map_err(|problem| Error::invalid(text, problem))?
        .ok_or_else(|| unknown(text, pmus))?;
    if event.name.is_empty() {
        text.clone_into(&mut event.name);
    }
    Ok(event)
}

fn by_name(text: &str, pmus: &Pmus) -> Result<Option<Event>, String> {
    // Colons also occur inside names, so the longest name wins and the rest are modifiers.
    let shorter = text.rmatch_indices(':').map(|(at, _)| text.split_at(at));
    let splits: Vec<_> = [(text, "")].into_iter().chain(shorter).collect();
    let modified = |event: Event, letters| {
        Ok(Some(Event {
            modifiers: event.modifiers.with(letters)?,
            ..event
        }))
    };
    let mut complaint = None;
    if let Some((event, letters)) = splits
        .iter()
        .find_map(|&(name, letters)| Some((native(name, pmus)?, letters)))
    {
        // sysfs and libpfm4 share some names, and only libpfm4 takes a unit mask after one.
        match modified(event, letters) {
            Err(problem) => complaint = Some(problem),
            found => return found,
        }
    }
    let mut refusal = None;
    if let Some(pfm) = Pfm::lock() {
        for &(name, letters) in splits
            .iter()
            .filter(|(_, letters)| Modifiers::default().with(letters).is_ok())
        {
            match from_libpfm(&pfm, name, pmus) {
                Ok(Some(event)) => return modified(event, letters),
                Ok(None) => {}
                Err(problem) => refusal = Some(problem),
            }
        }
    }
    let refusal =
        || refusal.map(|problem| problem + &did_you_mean(nearest_event(text, pmus).as_deref()));
    complaint.or_else(refusal).map_or(Ok(None), Err)
}

/// The names that need no libpfm4.
fn native(name: &str, pmus: &Pmus) -> Option<Event> {
    let on_cores = |encode: &dyn Fn(&Pmu) -> Encoding| Event {
        encodings: pmus.cores.iter().map(encode).collect(),
        ..Event::default()
    };
    // Without sysfs no PMU is in sight, so the kernel has the last word.
    let alone = |kind, config| Event {
        encodings: vec![Encoding::new(kind, config)],
        missing: (!matches!(kind, PERF_TYPE_SOFTWARE | PERF_TYPE_TRACEPOINT))
            .then_some(Unavailable::NoHardware),
        ..Event::default()
    };
    if let Some(generic) = Generic::named(name) {
        let event = if generic.kind == PERF_TYPE_SOFTWARE || pmus.cores.is_empty() {
            alone(generic.kind, generic.config)
        } else {
            on_cores(&|pmu| pmu.generic(generic))
        };
        return Some(Event {
            generic: Some(generic),
            ..event
        });
    }
    if let Some(code) = pmu::raw_code(name) {
        return Some(if pmus.cores.is_empty() {
            alone(PERF_TYPE_RAW, code)
        } else {
            on_cores(&|pmu| pmu.raw(code))
        });
    }
    if name.contains(':') {
        let tracefs = Tracefs::mounted().ok()?;
        let id = tracefs.read(&name.to_ascii_lowercase(), "id").ok()?;
        return Some(alone(PERF_TYPE_TRACEPOINT, id.trim().parse().ok()?));
    }
    // A core's `cpu_cycles` must not be added to a memory controller's.
    [&pmus.cores, &pmus.all].into_iter().find_map(|candidates| {
        let owners: Vec<_> = candidates
            .iter()
            .filter(|pmu| pmu.event_named(name).is_some())
            .collect();
        on_pmus(&owners, &[name], pmus)
            .ok()
            .filter(|_| !owners.is_empty())
    })
}

/// `pmu/terms/modifiers`, from after the first slash.
fn with_terms(pmu: &str, rest: &str, pmus: &Pmus) -> Result<Event, String> {
    let (terms, letters) = rest
        .split_once('/')
        .ok_or("a PMU's terms end with a slash, as in cpu/event=0x3c/")?;
    let modifiers = Modifiers::default().with(letters)?;
    let mut label = "";
    let mut terms: Vec<_> = terms
        .split(',')
        .map(str::trim)
        .filter(|term| !term.is_empty())
        .collect();
    terms.retain(|term| match term.split_once('=') {
        Some((key, value)) if key.eq_ignore_ascii_case("name") => {
            label = value.trim_matches(['\'', '"']);
            false
        }
        _ => true,
    });
    if pmu.is_empty() || terms.is_empty() || label.contains('#') {
        return Err("write PMU/TERM,…/ as in cpu/event=0x3c,name=my-label/".into());
    }
    let owners = pmus.named(pmu);
    let absent = |reason| Event {
        missing: Some(reason),
        ..Event::default()
    };
    let event = if !owners.is_empty() {
        on_pmus(&owners, &terms, pmus)?
    } else if pmu.eq_ignore_ascii_case("cpu") {
        absent(Unavailable::NoHardware)
    } else {
        absent(Unavailable::NoSuchPmu(pmu.to_owned()))
    };
    Ok(Event {
        name: label.to_owned(),
        modifiers,
        ..event
    })
}

fn on_pmus(owners: &[&Pmu], terms: &[&str], pmus: &Pmus) -> Result<Event, String> {
    let encode =
        |pmu: &&Pmu| pmu.encode(terms, pmus.cores.iter().any(|core| core.kind == pmu.kind));
    Ok(Event {
        encodings: owners.iter().map(encode).collect::<Result<_, _>>()?,
        unit: owners
            .iter()
            .find_map(|pmu| terms.iter().find_map(|term| pmu.unit(term))),
        ..Event::default()
    })
}

fn from_libpfm(pfm: &Pfm, name: &str, pmus: &Pmus) -> Result<Option<Event>, String> {
    let Some(attr) = pfm.encode(name)? else {
        return Ok(None);
    };
    let encoding = |attr: &perf_event_attr| Encoding {
        kind: attr.type_,
        config: [attr.config, attr.config1, attr.config2, 0],
        reach: pmus
            .all
            .iter()
            .find(|pmu| pmu.kind == attr.type_)
            .map_or(Reach::Anywhere, |pmu| pmu.reach.clone()),
    };
    let mut encodings = vec![encoding(&attr)];
    // libpfm4 answers for the first kind of core that has the name, so ask about the others.
    if matches!(encodings[0].reach, Reach::CoreKind(_)) && !name.contains("::") {
        for core in pfm.pmus().iter().filter(|pmu| pmu.is_core) {
            if let Ok(Some(other)) = pfm.encode(&format!("{}::{name}", core.name))
                && encodings.iter().all(|known| known.kind != other.type_)
            {
                encodings.push(encoding(&other));
            }
        }
    }
    let privilege = match (attr.exclude_user(), attr.exclude_kernel()) {
        (0, 0) => "",
        (0, _) => "u",
        (_, 0) => "k",
        _ => "h",
    };
    Ok(Some(Event {
        encodings,
        modifiers: Modifiers::default().with(privilege)?,
        missing: (pmus.cores.is_empty() && attr.type_ != PERF_TYPE_SOFTWARE)
            .then_some(Unavailable::NoHardware),
        ..Event::default()
    }))
}
