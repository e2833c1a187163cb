//! What a cgroup's path says of a process: its systemd unit, its container and its pod.

/// The kinds of unit that have processes of their own.
const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];
/// What runtimes put before a container's id. Monitors such as `crio-conmon-` are outside the container.
const RUNTIME_PREFIXES: [&str; 7] = [
    "",
    "docker-",
    "cri-containerd-",
    "nerdctl-",
    "crio-",
    "libpod-",
    "libpod-payload-",
];

/// Where they nest, each is the innermost.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Placement<'a> {
    pub unit: Option<&'a str>,
    pub container_id: Option<&'a str>,
    pub pod_uid: Option<String>,
}

impl<'a> Placement<'a> {
    pub const NAMES: [&'static str; 3] = ["unit", "container_id", "pod_uid"];

    pub fn of(cgroup: Option<&'a str>) -> Self {
        let steps = cgroup.unwrap_or_default().rsplit('/');
        // A runtime that is given systemd's `slice:prefix:id` may use it as one directory's name.
        let mut parts = steps.clone().flat_map(|step| step.rsplit(':'));
        Self {
            unit: steps.clone().find_map(unit),
            container_id: parts.clone().find_map(container_id),
            pod_uid: parts.find_map(pod_uid),
        }
    }

    /// In the order of [`Self::NAMES`].
    pub fn values(&self) -> [Option<&str>; 3] {
        [self.unit, self.container_id, self.pod_uid.as_deref()]
    }
}

fn unit(step: &str) -> Option<&str> {
    // systemd puts `_` before a name that could be one of the kernel's files, such as `cpu.service`.
    let name = step.strip_prefix('_').unwrap_or(step);
    UNIT_SUFFIXES
        .iter()
        .any(|suffix| name.ends_with(suffix))
        .then_some(name)
}

fn container_id(step: &str) -> Option<&str> {
    let name = step.strip_suffix(".scope").unwrap_or(step);
    let (prefix, id) = name.split_at_checked(name.len().checked_sub(64)?)?;
    (RUNTIME_PREFIXES.contains(&prefix) && is_hex(id)).then_some(id)
}

/// In a slice's name the UID has `_` for `-`. A static pod's has neither.
fn pod_uid(step: &str) -> Option<String> {
    let uid = match step.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1.replace('_', "-"),
        None => step.strip_prefix("pod")?.to_owned(),
    };
    let digits = uid.replace('-', "");
    (digits.len() == 32 && is_hex(&digits)).then_some(uid)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// A path, its unit, and whether it is in the container and in the pod.
    const PATHS: [(&str, &str, bool, bool); 21] = [
        ("/", "", false, false),
        (
            "/system.slice/postgresql@15-main.service",
            "postgresql@15-main.service",
            false,
            false,
        ),
        (
            "/system.slice/_cpu.service/worker",
            "cpu.service",
            false,
            false,
        ),
        (
            "/user.slice/user-1000.slice/user@1000.service/app.slice/a.service",
            "a.service",
            false,
            false,
        ),
        ("/docker/ID", "", true, false),
        (
            "/system.slice/docker-ID.scope",
            "docker-ID.scope",
            true,
            false,
        ),
        ("/default/ID", "", true, false),
        (
            "/system.slice/nerdctl-ID.scope",
            "nerdctl-ID.scope",
            true,
            false,
        ),
        ("/kubepods/burstable/podUID/ID", "", true, true),
        ("/kubepods/podUID/crio-ID", "", true, true),
        (
            "/kubepods.slice/kubepods-podU_D.slice/cri-containerd-ID.scope",
            "cri-containerd-ID.scope",
            true,
            true,
        ),
        (
            "/system.slice/containerd.service/kubepods-burstable-podU_D.slice:cri-containerd:ID",
            "containerd.service",
            true,
            true,
        ),
        (
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podU_D.slice/crio-ID.scope/container",
            "crio-ID.scope",
            true,
            true,
        ),
        (
            "/kubepods.slice/kubepods-podU_D.slice/crio-conmon-ID.scope",
            "crio-conmon-ID.scope",
            false,
            true,
        ),
        (
            "/docker/OUTER/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_D.slice/cri-containerd-ID.scope",
            "cri-containerd-ID.scope",
            true,
            true,
        ),
        (
            "/machine.slice/libpod-ID.scope/container",
            "libpod-ID.scope",
            true,
            false,
        ),
        (
            "/machine.slice/libpod-conmon-ID.scope",
            "libpod-conmon-ID.scope",
            false,
            false,
        ),
        (
            "/machine.slice/machine-libpod_pod_OUTER.slice/libpod-ID.scope",
            "libpod-ID.scope",
            true,
            false,
        ),
        ("/libpod_parent/libpod-ID", "", true, false),
        (
            "/system.slice/web.service/libpod-payload-ID",
            "web.service",
            true,
            false,
        ),
        ("/podcast/build-ID", "", false, false),
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_runtimes_paths_give_their_ids(
            id in "[0-9a-f]{64}",
            outer in "[0-9a-f]{64}",
            uid in "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}",
        ) {
            let fill = |text: &str| {
                let text = text.replace("UID", &uid).replace("U_D", &uid.replace('-', "_"));
                text.replace("ID", &id).replace("OUTER", &outer)
            };
            for (path, unit, is_in_container, is_in_pod) in PATHS {
                let (path, unit) = (fill(path), fill(unit));
                let expected = Placement {
                    unit: Some(unit.as_str()).filter(|unit| !unit.is_empty()),
                    container_id: is_in_container.then_some(id.as_str()),
                    pod_uid: is_in_pod.then(|| uid.clone()),
                };
                prop_assert_eq!(Placement::of(Some(&path)), expected, "{}", path);
            }
        }

        #[test]
        fn other_paths_give_no_id(path in "(/(pod|docker-|é)?[g-zé:_-]{0,70}(.slice)?){0,4}") {
            prop_assert_eq!(Placement::of(Some(&path)), Placement::default());
        }
    }
}
