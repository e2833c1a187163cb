//! The PMUs that sysfs describes, and the encoding of their `term=value` lists.

use std::fs;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::{PERF_PMU_TYPE_SHIFT, PERF_TYPE_SOFTWARE};

use super::error::{did_you_mean, nearest};
use super::event::{Encoding, Reach, Unit};
use crate::host::cpus::CpuList;
use crate::perf::generic::Generic;

/// A performance monitoring unit: a source of events.
#[derive(Clone, Debug)]
pub(super) struct Pmu {
    pub name: String,
    /// Its `perf_event_attr::type`.
    pub kind: u32,
    pub reach: Reach,
    directory: PathBuf,
}

/// Every PMU of a machine, by name.
#[derive(Debug)]
pub(super) struct Pmus {
    pub all: Vec<Pmu>,
    /// The processor's own: none in most virtual machines, and several in a hybrid processor.
    pub cores: Vec<Pmu>,
}

impl Pmus {
    pub(super) fn of_this_machine() -> Pmus {
        Pmus::at(Path::new("/sys/bus/event_source/devices"))
    }

    pub(super) fn at(root: &Path) -> Pmus {
        let names = file_names(root);
        let is_core = |name: &str| name == "cpu" || root.join(name).join("cpus").exists();
        let is_hybrid = names.iter().filter(|name| is_core(name)).count() > 1;
        let describe = |name: String| {
            let directory = root.join(&name);
            let cpus = |file| read(&directory.join(file))?.parse().ok();
            let reach = match (cpus("cpus"), cpus("cpumask")) {
                (Some(cpus), _) if is_hybrid => Reach::CoreKind(cpus),
                (None, Some(cpus)) => Reach::Package(cpus),
                _ => Reach::Anywhere,
            };
            Some(Pmu {
                name,
                kind: read(&directory.join("type"))?.parse().ok()?,
                reach,
                directory,
            })
        };
        let all: Vec<_> = names.into_iter().filter_map(describe).collect();
        let cores = all
            .iter()
            .filter(|pmu| is_core(&pmu.name))
            .cloned()
            .collect();
        Pmus { all, cores }
    }

    /// `cpu` means the processor's PMUs whatever their names, and `uncore_imc` means `uncore_imc_0` and its like.
    pub(super) fn named(&self, name: &str) -> Vec<&Pmu> {
        if name.eq_ignore_ascii_case("cpu") {
            return self.cores.iter().collect();
        }
        let matches = |pmu: &&Pmu| {
            let numbered = pmu
                .name
                .rsplit_once('_')
                .filter(|(_, number)| number.parse::<u32>().is_ok());
            pmu.name.eq_ignore_ascii_case(name)
                || numbered.is_some_and(|(family, _)| family.eq_ignore_ascii_case(name))
        };
        self.all.iter().filter(matches).collect()
    }
}

impl Pmu {
    /// The events that it knows by name.
    pub(super) fn event_names(&self) -> Vec<String> {
        let mut names = file_names(&self.directory.join("events"));
        // `NAME.scale` and the like describe `NAME`.
        names.retain(|name| !name.contains('.'));
        names
    }

    pub(super) fn event_named(&self, name: &str) -> Option<String> {
        self.event_names()
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(name))
    }

    fn term_names(&self) -> Vec<String> {
        file_names(&self.directory.join("format"))
    }

    /// What one count of a named event is worth, if sysfs says.
    pub(super) fn unit(&self, event: &str) -> Option<Unit> {
        let event = self.event_named(event)?;
        let property = |name| read(&self.directory.join(format!("events/{event}.{name}")));
        Some(Unit {
            scale: property("scale")?.parse().ok()?,
            name: property("unit")?,
        })
    }

    pub(super) fn raw(&self, config: u64) -> Encoding {
        Encoding {
            reach: self.reach.clone(),
            ..Encoding::new(self.kind, config)
        }
    }

    /// A generic hardware event on this PMU. Only a hybrid processor needs to be told which PMU is meant.
    pub(super) fn generic(&self, event: Generic) -> Encoding {
        let pmu = match self.reach {
            Reach::CoreKind(_) => u64::from(self.kind) << PERF_PMU_TYPE_SHIFT,
            _ => 0,
        };
        Encoding {
            kind: event.kind,
            ..self.raw(event.config | pmu)
        }
    }

    /// Encodes what stands between the slashes of `cpu/event=0x3c,inv/`.
    pub(super) fn encode(&self, terms: &[&str], is_core: bool) -> Result<Encoding, String> {
        if let [name] = terms
            && let Some(event) = Generic::named(name)
            && is_core
            && event.kind != PERF_TYPE_SOFTWARE
        {
            return Ok(self.generic(event));
        }
        let mut encoding = self.raw(0);
        for &term in terms {
            let Some(event) = self.event_named(term) else {
                self.set(&mut encoding, term)?;
                continue;
            };
            let definition = read(&self.directory.join("events").join(&event)).unwrap_or_default();
            for part in definition.split(',') {
                // `term=?` leaves the value to the user.
                match part.strip_suffix('?') {
                    None => self.set(&mut encoding, part)?,
                    Some(start)
                        if terms
                            .iter()
                            .any(|term| term.to_lowercase().starts_with(start)) => {}
                    Some(start) => return Err(format!("{event} needs a value for {start}")),
                }
            }
        }
        Ok(encoding)
    }

    fn set(&self, encoding: &mut Encoding, term: &str) -> Result<(), String> {
        if let Some(config) = raw_code(term) {
            encoding.config[0] = config;
            return Ok(());
        }
        let term = term.to_ascii_lowercase();
        let (key, value) = term.split_once('=').unwrap_or((&term, "1"));
        let (key, value) = (key.trim(), value.trim());
        let number = match value.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => value.parse(),
        };
        let number = number.map_err(|_| format!("{value:?} is not a 64-bit number"))?;
        let known = self.term_names();
        let format = match key {
            // A sampling period changes no count.
            "period" | "freq" => return Ok(()),
            "config" | "config1" | "config2" | "config3" => Some(format!("{key}:0-63")),
            _ => (known.iter().find(|name| name.eq_ignore_ascii_case(key)))
                .and_then(|name| read(&self.directory.join("format").join(name))),
        };
        let format = format.ok_or_else(|| {
            let names = known.into_iter().chain(self.event_names());
            let advice = did_you_mean(nearest(key, names).as_deref());
            format!("{} has no term or event {key:?}{advice}", self.name)
        })?;
        deposit(&mut encoding.config, &format, number)
            .ok_or_else(|| format!("{value} does not fit in {key}, which is {format}"))
    }
}

/// Spreads `value` over the bits that a format such as `config:0-7,32-35` lists, lowest first.
fn deposit(config: &mut [u64; 4], format: &str, mut value: u64) -> Option<()> {
    let (field, bits) = format.split_once(':')?;
    let field = ["config", "config1", "config2", "config3"]
        .iter()
        .position(|&name| name == field)?;
    // Bits are listed just as CPUs are.
    for bit in bits.parse::<CpuList>().ok()?.0 {
        config[field] = config[field] & !1u64.checked_shl(bit)? | (value & 1) << bit;
        value >>= 1;
    }
    (value == 0).then_some(())
}

/// The number in `r1a8` or `r0x1a8`.
pub(super) fn raw_code(name: &str) -> Option<u64> {
    let name = name.to_ascii_lowercase();
    let digits = name.strip_prefix("r0x").or(name.strip_prefix('r'))?;
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|_| !digits.starts_with('+'))
}

pub(super) fn read(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn file_names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort_unstable();
    names
}
