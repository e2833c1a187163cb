//! The names of pods and their containers, and what `--pod` selects.

use std::fmt;
use std::str::FromStr;

use super::Name;

/// `NAMESPACE/POD/CONTAINER`. A pod's sandbox and its containers' monitors lack the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodName(Name);

impl PodName {
    pub const PARTS: [&str; 3] = ["namespace", "pod", "container"];

    /// `None` without the first two.
    pub fn of_parts([namespace, pod, container]: [Option<&str>; 3]) -> Option<Self> {
        let parts: Vec<_> = [namespace?, pod?].into_iter().chain(container).collect();
        Some(Self(parts.join("/").into()))
    }

    /// In the order of [`Self::PARTS`].
    pub fn parts(name: Option<&Self>) -> [Option<&str>; 3] {
        let mut parts = name.into_iter().flat_map(|name| name.0.splitn(3, '/'));
        [(); 3].map(|()| parts.next())
    }

    pub fn whole(&self) -> &Name {
        &self.0
    }

    pub fn without_container(&self) -> Self {
        let [namespace, pod, _] = Self::parts(Some(self));
        Self::of_parts([namespace, pod, None]).unwrap_or_else(|| self.clone())
    }

    pub fn title(&self) -> String {
        match Self::parts(Some(self)) {
            [.., Some(_)] => format!("container {}", self.0),
            _ => format!("pod {}", self.0),
        }
    }
}

/// `POD`, `NAMESPACE/`, `NAMESPACE/POD` or `NAMESPACE/POD/CONTAINER`. An empty part matches anything.
#[derive(Clone, Debug)]
pub struct PodPattern([String; 3]);

impl PodPattern {
    pub fn matches(&self, name: &PodName) -> bool {
        let [namespace, pod, container] = PodName::parts(Some(name)).map(Option::unwrap_or_default);
        let is = |wanted: &str, part: &str| wanted.is_empty() || wanted.eq_ignore_ascii_case(part);
        is(&self.0[0], namespace)
            && (is(&self.0[1], pod) || is_of_workload(pod, &self.0[1]))
            && is(&self.0[2], container)
    }
}

/// Whether Kubernetes could have made this pod's name from that of a workload.
fn is_of_workload(pod: &str, workload: &str) -> bool {
    /// A generated name is a stem, cut to this length, and five random characters.
    const MAX_STEM: usize = 58;
    const RANDOM: &str = "bcdfghjklmnpqrstvwxz2456789";
    /// The hash of a Deployment's template is a 32-bit number, with one of these for each digit.
    const HASH: &str = "456789bcdf";
    const DIGITS: &str = "0123456789";
    let is_of = |text: &str, letters: &str| text.chars().all(|c| letters.contains(c));
    let is_number = |text: &str| !text.is_empty() && is_of(text, DIGITS);
    let lead = format!("{workload}-");
    // A StatefulSet's.
    if pod.strip_prefix(&lead).is_some_and(is_number) {
        return true;
    }
    let parts = pod.split_at_checked(pod.len().saturating_sub(5));
    let Some((stem, _)) = parts.filter(|(_, random)| is_of(random, RANDOM)) else {
        return false;
    };
    let is_cut = stem.len() == MAX_STEM;
    let Some(middle) = stem.strip_prefix(&lead) else {
        return is_cut && lead.starts_with(stem);
    };
    match middle.strip_suffix('-') {
        // A Deployment's. Or a CronJob's time, a Job's index, or both.
        Some(middle) => {
            ((5..=10).contains(&middle.len()) && is_of(middle, HASH))
                || middle.splitn(2, '-').all(is_number)
        }
        None if is_cut => middle.len() <= 10 && (is_of(middle, HASH) || is_of(middle, DIGITS)),
        // A DaemonSet's, a Job's or a ReplicaSet's.
        None => middle.is_empty(),
    }
}

impl FromStr for PodPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "give POD, NAMESPACE/, NAMESPACE/POD or NAMESPACE/POD/CONTAINER. \
                             POD is a pod's or a workload's whole name, and takes no wildcard";
        let text = text.trim();
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "/.-".contains(c);
        if !text.chars().all(is_allowed) || text.trim_matches(['/', '-']).is_empty() {
            return Err(FORMS);
        }
        let [namespace, pod, container] = match text.split('/').collect::<Vec<_>>()[..] {
            [pod] => ["", pod, ""],
            [namespace, pod] => [namespace, pod, ""],
            [namespace, pod, container] => [namespace, pod, container],
            _ => return Err(FORMS),
        };
        Ok(Self(
            [namespace, pod.trim_end_matches('-'), container].map(str::to_lowercase),
        ))
    }
}

impl fmt::Display for PodPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.0.each_ref().map(String::as_str) {
            ["", pod, ""] => f.write_str(pod),
            [namespace, pod, ""] => write!(f, "{namespace}/{pod}"),
            parts => f.write_str(&parts.join("/")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_pattern_takes_a_workloads_pods_and_no_longer_name() {
        let name = PodName("shop/web-10-x2x9k/nginx".into());
        let matches = |text: &str| text.parse::<PodPattern>().unwrap().matches(&name);
        for text in [
            "web",
            " Web-10 ",
            "web-",
            "web-10-x2x9k",
            "shop/",
            "shop/web",
            "shop/web/nginx",
            "//nginx",
        ] {
            assert!(matches(text), "{text}");
        }
        for text in [
            "web-1",
            "we",
            "x2x9k",
            "shop",
            "sho/",
            "web/",
            "shop/web/ngin",
            "nginx",
        ] {
            assert!(!matches(text), "{text}");
        }
        for text in ["", "/", "web*", "^web", "a/b/c/d", "-"] {
            assert!(text.parse::<PodPattern>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_workload_has_its_own_pods_and_none_of_one_with_a_longer_name() {
        let takes = |workload: &str, pod: &str| {
            let name = PodName(format!("shop/{pod}").into());
            workload.parse::<PodPattern>().unwrap().matches(&name)
        };
        for suffix in [
            "",
            "-0",
            "-12",
            "-x2x9k",
            "-7d9f8c6b54-x2x9k",
            "-3-x2x9k",
            "-29979360-x2x9k",
            "-29979360-3-x2x9k",
        ] {
            assert!(takes("cart", &format!("cart{suffix}")), "{suffix}");
            for other in ["cart-db", "cart-redis", "cart-v2", "cart-grpc", "carts"] {
                let pod = format!("{other}{suffix}");
                assert!(takes(other, &pod) && !takes("cart", &pod), "{pod}");
            }
        }
        for length in 45..=63 {
            let workload = "a".repeat(length);
            let pod = format!("{:.58}x2x9k", format!("{workload}-7d9f8c6b54-"));
            assert!(
                takes(&workload, &pod) && !takes(&workload[..44], &pod),
                "{pod}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_pattern_reads_back_as_it_is_written(text in "[aB1/. é-]{0,8}") {
            if let Ok(pattern) = text.parse::<PodPattern>() {
                prop_assert_eq!(&pattern.to_string().parse::<PodPattern>().unwrap().0, &pattern.0);
            }
        }
    }
}
