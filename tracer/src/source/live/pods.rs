//! Names containers' cgroups, from the names of the links that the kubelet makes to their logs.

use std::fs;
use std::path::PathBuf;

use foldhash::HashMap;

use crate::model::{Cgroup, Placement, PodName};

pub const LINKS: &str = "/var/log/containers";
/// The kubelet cuts a longer name short, and the container's id with it.
const LONGEST_STEM: usize = 251;
/// As many digits as runtimes show of an id.
const SHORT_ID: usize = 12;
/// Past this many, the half that has been out of sight for longest is forgotten.
const MAX_NAMES: usize = 1 << 14;

pub struct Pods {
    directory: PathBuf,
    /// By a container's short id or a pod's UID, each with the last round in which it had a link or a process.
    names: HashMap<String, (PodName, u64)>,
    round: u64,
}

impl Default for Pods {
    fn default() -> Self {
        Self::at(LINKS.into())
    }
}

impl Pods {
    fn at(directory: PathBuf) -> Self {
        let mut pods = Self {
            directory,
            names: HashMap::default(),
            round: 0,
        };
        pods.read();
        pods
    }

    pub fn known(&self) -> impl Iterator<Item = &PodName> {
        self.names.values().map(|entry| &entry.0)
    }

    /// Takes in the links that are there now. A container gets its link a moment after it starts.
    pub fn read(&mut self) {
        self.round += 1;
        if self.names.len() > MAX_NAMES {
            let mut rounds: Vec<_> = self.names.values().map(|entry| entry.1).collect();
            let median = *rounds.select_nth_unstable(MAX_NAMES / 2).1;
            self.names.retain(|_, entry| entry.1 > median);
        }
        let entries = fs::read_dir(&self.directory).into_iter().flatten();
        for entry in entries.flatten().take(MAX_NAMES) {
            if let Some((id, name)) = entry.file_name().to_str().and_then(parse) {
                self.names.insert(id.into(), (name, self.round));
            }
        }
    }

    /// What has no link of its own, as a sandbox hasn't, is named after another container of its pod.
    pub fn name<'a>(&mut self, cgroups: impl IntoIterator<Item = &'a mut Cgroup>) {
        if self.names.is_empty() {
            return;
        }
        let mut unlinked = Vec::new();
        for cgroup in cgroups {
            let Placement {
                container_id,
                pod_uid,
                ..
            } = Placement::of(Some(&cgroup.path));
            match (
                container_id.and_then(|id| self.recall(&id[..SHORT_ID])),
                pod_uid,
            ) {
                (Some(name), uid) => {
                    if let Some(uid) = uid.filter(|uid| self.recall(uid).is_none()) {
                        self.names
                            .insert(uid, (name.without_container(), self.round));
                    }
                    cgroup.pod = Some(name);
                }
                (None, uid) => unlinked.extend(uid.map(|uid| (uid, cgroup))),
            }
        }
        for (uid, cgroup) in unlinked {
            cgroup.pod = self.recall(&uid);
        }
    }

    fn recall(&mut self, key: &str) -> Option<PodName> {
        let (name, round) = self.names.get_mut(key)?;
        *round = self.round;
        Some(name.clone())
    }
}

/// Reads `POD_NAMESPACE_CONTAINER-ID.log`, and returns the short id too.
fn parse(link: &str) -> Option<(&str, PodName)> {
    let stem = link.strip_suffix(".log")?;
    let (names, id) = stem.rsplit_once('-')?;
    let is_whole = id.len() == 64 || stem.len() == LONGEST_STEM;
    let [pod, namespace, container] = names.split('_').collect::<Vec<_>>()[..] else {
        return None;
    };
    let name = PodName::of_parts(
        [namespace, pod, container].map(|part| Some(part).filter(|part| !part.is_empty())),
    )?;
    let is_id = is_whole && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    Some((id.get(..SHORT_ID).filter(|_| is_id)?, name))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn id(number: usize) -> String {
        format!("{number:012x}{}", "0".repeat(52))
    }

    fn names(pods: &mut Pods, containers: &[usize]) -> Vec<String> {
        let path = |&number: &usize| format!("/kubepods/pod{:032x}/{}", number / 10, id(number));
        let mut cgroups: Vec<Cgroup> = containers.iter().map(path).map(Cgroup::from).collect();
        pods.read();
        pods.name(&mut cgroups);
        let title = |cgroup: &Cgroup| cgroup.pod.as_ref().map(PodName::title).unwrap_or_default();
        cgroups.iter().map(title).collect()
    }

    #[test]
    fn a_name_may_come_late_and_outlasts_its_link_while_it_is_in_use() {
        let directory = tempfile::tempdir().unwrap();
        let link = |number| {
            directory
                .path()
                .join(format!("cart-0_shop_side-car-{}.log", id(number)))
        };
        let mut pods = Pods::at(directory.path().into());
        assert_eq!(names(&mut pods, &[10, 11]), ["", ""]);
        std::os::unix::fs::symlink("/nowhere", link(11)).unwrap();
        let expected = ["pod shop/cart-0", "container shop/cart-0/side-car", ""];
        assert_eq!(names(&mut pods, &[10, 11, 20]), expected);
        fs::remove_file(link(11)).unwrap();
        for batch in 1..=40 {
            let name = pods.known().next().unwrap().clone();
            let passing = (batch * 1000..).take(1000);
            (pods.names).extend(passing.map(|number| (id(number), (name.clone(), pods.round))));
            assert_eq!(names(&mut pods, &[10, 11, 20]), expected);
            assert!(pods.names.len() <= MAX_NAMES);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_link_gives_its_names_while_enough_of_its_id_is_left(
            pod in "[a-z0-9][a-z0-9.-]{0,200}",
            namespace in "[a-z0-9][a-z0-9-]{0,40}",
            container in "[g-z][g-z-]{0,40}",
            id in "[0-9a-f]{64}",
        ) {
            let names = format!("{pod}_{namespace}_{container}-");
            let link = format!("{:.LONGEST_STEM$}.log", format!("{names}{id}"));
            let name = PodName::of_parts([Some(&namespace), Some(&pod), Some(&container)]).unwrap();
            let fits = names.len() + SHORT_ID <= LONGEST_STEM;
            prop_assert_eq!(parse(&link), fits.then_some((&id[..SHORT_ID], name)));
        }

        #[test]
        fn other_files_give_nothing(link in "[a-fé_-]{0,63}(.log)?") {
            prop_assert_eq!(parse(&link), None);
        }
    }
}
