//! Checks that what the flags name exists on this machine.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::host::cgroup::{hierarchy, subtree};
use crate::model::{Cgroup, Pid, Process, Selection, Tid};
use crate::source::live::pods::{LINKS, Pods};

/// `living` has every thread, with its process.
pub fn check_ids(selection: &Selection, living: &HashMap<Tid, Pid>) -> Result<()> {
    for &pid in selection.pids.iter().chain(&selection.tree) {
        if living.values().any(|&process| process == pid) {
            continue;
        }
        match living.get(&Tid(pid.0)) {
            Some(process) => {
                bail!("{pid} is a thread of process {process}: use -t {pid} or -p {process}")
            }
            None => bail!("there is no process {pid}: look its pid up with ps, or use --comm"),
        }
    }
    for tid in &selection.tids {
        ensure!(
            living.contains_key(tid),
            "there is no thread {tid}: look its tid up with `ps -eL`"
        );
    }
    Ok(())
}

/// A cgroup may be empty, or not be mounted here, but one that is neither there nor in use is a typo.
pub fn check_cgroups(selection: &Selection, processes: &[Process]) -> Result<()> {
    for cgroup in &selection.cgroups {
        let alone = Selection {
            cgroups: vec![cgroup.clone()],
            ..Selection::default()
        };
        let is_in_use = processes
            .iter()
            .any(|p| alone.admits(&p.comm, p.cgroup.as_ref()));
        ensure!(
            is_in_use || cgroup_directory(cgroup).is_some_and(|directory| directory.is_dir()),
            "there is no cgroup {cgroup} in the hierarchy that has the cpu controller: \
             `tracer run --by cgroup` shows those in use"
        );
    }
    check_pods(selection).map(drop)
}

fn check_pods(selection: &Selection) -> Result<Pods> {
    let pods = Pods::default();
    for pattern in &selection.pods {
        fs::read_dir(LINKS).with_context(|| format!("--pod needs the kubelet's {LINKS}"))?;
        ensure!(
            pods.known().any(|name| pattern.matches(name)),
            "no pod on this node matches {pattern}: `tracer run --by cgroup` shows those that are here"
        );
    }
    Ok(pods)
}

/// Turns `--pod` into the cgroups that it has now.
pub fn pods_as_cgroups(selection: Selection) -> Result<Selection> {
    if selection.pods.is_empty() {
        return Ok(selection);
    }
    let mount = hierarchy("cpu").context("--pod needs a mounted cgroup hierarchy")?;
    let path = |directory: PathBuf| Some(Cgroup::from(directory.to_str()?.strip_prefix(&mount)?));
    let mut cgroups: Vec<_> = subtree(mount.as_ref()).filter_map(path).collect();
    check_pods(&selection)?.name(&mut cgroups);
    let by_place = Selection {
        comm: None,
        ..selection.clone()
    };
    cgroups.retain(|cgroup| by_place.admits("", Some(cgroup)));
    ensure!(
        !cgroups.is_empty(),
        "the pods that --pod selects have no cgroup"
    );
    Ok(Selection {
        cgroups: cgroups.iter().map(ToString::to_string).collect(),
        pods: Vec::new(),
        ..selection
    })
}

/// Where a cgroup's directory would be.
pub fn cgroup_directory(cgroup: &str) -> Option<PathBuf> {
    Some(format!("{}{cgroup}", hierarchy("cpu")?).into())
}

/// A cgroup's path, given either that or its directory.
pub fn strip_cgroup_mount(text: &str) -> String {
    let real = fs::canonicalize(text).unwrap_or(text.into());
    let mut mounts = ["cpu", "perf_event"].into_iter().filter_map(hierarchy);
    let inside = mounts.find_map(|mount| real.strip_prefix(mount).ok());
    inside.map_or(text.into(), |path| path.to_string_lossy().into())
}
