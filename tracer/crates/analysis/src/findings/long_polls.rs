//! A long poll is told by what ends it. If that event was lost, only its server's other long polls tell.

use foldhash::HashMap;

use crate::model::Name;
use crate::model::explanation::{End, Episode, OnKind, Path};
use crate::model::slow::Program;
use crate::thresholds::findings::{MOST, part};

/// The longest of each program, on each host.
pub struct LongPolls(HashMap<(Option<Name>, Program), u64>);

fn server(episode: &Episode) -> (Option<Name>, Program) {
    (episode.host.clone(), episode.group.program())
}

fn has_no_cause(path: &Path) -> bool {
    let cause = path.cause();
    let is_in_runtime = cause
        .on
        .as_ref()
        .is_some_and(|on| on.kind == OnKind::Runtime);
    matches!(
        cause.end,
        Some(End::WakerIdle | End::Missed | End::Forgotten)
    ) || (is_in_runtime && cause.task.is_none())
}

impl LongPolls {
    pub fn among<'a>(episodes: impl Iterator<Item = &'a Episode>) -> Self {
        let mut longest = HashMap::default();
        for poll in episodes.filter(|it| it.is_request && it.is_background && !it.is_ongoing) {
            let ns: &mut u64 = longest.entry(server(poll)).or_default();
            *ns = poll.ns.max(*ns);
        }
        Self(longest)
    }

    /// Whether a request has no cause, and took no longer than its server's long polls do.
    pub fn may_include(&self, episode: &Episode) -> bool {
        let unexplained = episode.paths.iter().filter(|path| has_no_cause(path));
        episode.is_request
            && !episode.is_ongoing
            && self
                .0
                .get(&server(episode))
                .is_some_and(|&ns| episode.ns <= ns)
            && unexplained.map(|path| path.ns).fold(0, u64::saturating_add) > part(episode.ns, MOST)
    }
}
