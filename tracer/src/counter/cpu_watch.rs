//! Counts on CPUs, for everything or for cgroups, through hotplug.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Result, bail};

use super::{Counts, Error, EventList, EventSet, Start, Target};
use crate::host::cpus::{self, CpuList, incarnation};

pub(crate) struct CpuWatch {
    events: EventList,
    /// By default, every CPU that is or comes online.
    chosen: Option<CpuList>,
    cgroup: Option<File>,
    open: BTreeMap<u32, OpenCpu>,
    /// What CPUs had counted when they went offline.
    retired: Counts,
}

struct OpenCpu {
    event_set: EventSet,
    incarnation: Option<u64>,
}

impl CpuWatch {
    pub(crate) fn open(
        events: &EventList,
        chosen: Option<CpuList>,
        cgroup: Option<File>,
    ) -> Result<CpuWatch> {
        let present = cpus::present()?;
        if let Some(cpu) = chosen
            .as_ref()
            .and_then(|chosen| chosen.0.difference(&present).next())
        {
            bail!("this machine has no CPU {cpu}");
        }
        let retired = Counts::empty(&events.events);
        let mut watch = CpuWatch {
            events: events.clone(),
            chosen,
            cgroup,
            open: BTreeMap::new(),
            retired,
        };
        watch.follow_hotplug()?;
        if watch.open.is_empty() {
            bail!("none of the chosen CPUs is online");
        }
        Ok(watch)
    }

    /// Retires the counters of CPUs that have been offline, and opens those of CPUs that have come online.
    /// Returns whether it opened any.
    pub(crate) fn follow_hotplug(&mut self) -> Result<bool> {
        let online = cpus::online()?;
        let is_over = |cpu: &u32, open: &mut OpenCpu| {
            !online.contains(cpu) || incarnation(*cpu) != open.incarnation
        };
        for (_, mut ended) in self.open.extract_if(.., is_over) {
            self.retired.merge(ended.event_set.read()?);
        }
        let kept = self.open.len();
        for cpu in online {
            if self.open.contains_key(&cpu)
                || self
                    .chosen
                    .as_ref()
                    .is_some_and(|chosen| !chosen.0.contains(&cpu))
            {
                continue;
            }
            // Taken first, so that a hotplug in between shows at the next look.
            let incarnation = incarnation(cpu);
            let target = Target::Cpu {
                cpu,
                cgroup: self.cgroup.as_ref().map(File::as_fd),
            };
            let event_set = match EventSet::open(&self.events, target, Start::Now) {
                Err(Error::System { source, .. })
                    if source.raw_os_error() == Some(libc::ENODEV) =>
                {
                    continue;
                }
                result => result?,
            };

            self.open.insert(
                cpu,
                OpenCpu {
                    event_set,
                    incarnation,
                },
            );
        }
        Ok(self.open.len() > kept)
    }

    pub(crate) fn event_sets(&self) -> impl Iterator<Item = (u32, &EventSet)> {
        self.open.iter().map(|(&cpu, open)| (cpu, &open.event_set))
    }

    pub(crate) fn total(&mut self) -> Result<Counts> {
        let mut total = self.retired.clone();
        for cpu in self.open.values_mut() {
            total.merge(cpu.event_set.read()?);
        }
        Ok(total)
    }
}
