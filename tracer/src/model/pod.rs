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
    /// A Deployment's or a StatefulSet's name matches its pods, which go on from it with a dash.
    pub fn matches(&self, name: &PodName) -> bool {
        let [namespace, pod, container] = PodName::parts(Some(name)).map(Option::unwrap_or_default);
        let is = |wanted: &str, part: &str| wanted.is_empty() || wanted.eq_ignore_ascii_case(part);
        let mut stems = pod
            .match_indices('-')
            .map(|(at, _)| &pod[..at])
            .chain([pod]);
        is(&self.0[0], namespace)
            && stems.any(|stem| is(&self.0[1], stem))
            && is(&self.0[2], container)
    }
}

impl FromStr for PodPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "give POD, NAMESPACE/, NAMESPACE/POD or NAMESPACE/POD/CONTAINER. \
                             POD may end before any dash in the name, and takes no wildcard";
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
