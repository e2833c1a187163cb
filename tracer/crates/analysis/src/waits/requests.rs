//! Makes episodes of the selected servers' requests, and tells a hang from requests that may be waiting by design.

use foldhash::HashMap;

use super::critical_path::{Chains, Leg};
use super::segment::{Episode, Times, Trigger};
use super::timeline::{Exchange, Timelines};
use crate::thresholds::findings::TAIL_NS;
use crate::thresholds::waits::{LEAST_FOR_HANG, STUCK_NS};

fn episode(timelines: &Timelines, request: &Exchange, end_ns: u64) -> Option<Episode> {
    let (thread, server) = timelines.server_of(request)?;
    let (began_ns, ended_ns) = (
        request.id.began_ns,
        request.ended_ns().filter(|&ns| ns <= end_ns),
    );
    let episode = Episode {
        thread,
        request: Some(request.id),
        from_ns: began_ns.max(timelines.start_ns),
        to_ns: ended_ns.unwrap_or(end_ns),
        trigger: match began_ns < timelines.start_ns {
            true => Trigger::Unseen,
            false => Trigger::Client,
        },
        is_open: ended_ns.is_none(),
        times: Times::default(),
    };
    (server.who.is_selected && episode.from_ns < episode.to_ns).then_some(episode)
}

fn sorted(mut episodes: Vec<Episode>) -> Vec<Episode> {
    episodes.sort_unstable_by_key(|episode| episode.request);
    episodes
}

/// Whether anything shows that a request is owed an answer. Some protocols only send one way.
fn expects_answer(timelines: &Timelines, request: &Exchange) -> bool {
    let service = timelines.exchanges.services.get(&request.address);
    service.is_some_and(|service| service.answered_ns.is_some())
}

/// The requests that have ended since the last call.
#[derive(Default)]
pub struct Ended {
    pub episodes: Vec<Episode>,
    /// By address: the exchanges on connections that don't take turns.
    pub untimed: HashMap<u64, u64>,
}

/// An answer that was sent after `quiet_ns` may go on, so its request is left for later, unless the next has come.
/// The second time is the same for an answer that TCP is behind with.
pub fn take_ended(timelines: &mut Timelines, quiet_ns: [u64; 2], end_ns: u64) -> Ended {
    let (mut ended, mut taken, exchanges) = (Ended::default(), Vec::new(), &timelines.exchanges);
    for (connection, request) in exchanges
        .all()
        .filter(|(_, it)| it.is_request() && !it.is_told)
    {
        let is_over = |ns| {
            ns <= quiet_ns[usize::from(request.is_backed_up())]
                || (ns <= end_ns && (request.closed_ns.is_some() || exchanges.is_followed(request)))
        };
        if connection.takes_turns && !request.ended_ns().is_some_and(is_over) {
            continue;
        }
        taken.push(request.id);
        let Some(episode) = episode(timelines, request, end_ns) else {
            continue;
        };
        // Many a client says goodbye before it closes, and wants no answer to that.
        let is_abandoned = || {
            episode.ns() >= TAIL_NS
                && expects_answer(timelines, request)
                && request.pauses.is_empty()
        };
        if !connection.takes_turns {
            *ended.untimed.entry(request.address).or_default() += 1;
        } else if request.answer().is_some() || is_abandoned() {
            ended.episodes.push(episode);
        }
    }
    for id in taken {
        (timelines.exchanges.get_mut(id).into_iter()).for_each(|request| request.is_told = true);
    }
    ended.episodes = sorted(ended.episodes);
    ended
}

/// The requests that have no answer at `end_ns`, the oldest first.
pub fn open(timelines: &Timelines, end_ns: u64) -> Vec<Episode> {
    let all = timelines.exchanges.all();
    let open =
        all.filter(|(connection, it)| it.is_request() && it.is_open() && connection.takes_turns);
    sorted(
        open.filter_map(|(_, request)| episode(timelines, request, end_ns))
            .collect(),
    )
}

/// Requests that have been open for long.
#[derive(Default)]
pub struct Overdue {
    pub hung: Vec<Episode>,
    /// Those that can't be told from long polls, or from messages that want no answer.
    pub in_doubt: Vec<Episode>,
}

/// A request hangs if nobody reads it, or if it is with a thread or another service. One that a runtime
/// has set aside hangs only if it is behind a lock or a pool, or if several are set aside and their service has stopped answering.
pub fn overdue(timelines: &Timelines, chains: &Chains, open: &[Episode], least_ns: u64) -> Overdue {
    let (mut overdue, mut set_aside) = (Overdue::default(), HashMap::<_, Vec<_>>::default());
    for &episode in open.iter().filter(|it| it.age_ns() >= least_ns) {
        let Some(request) = episode.request.and_then(|id| timelines.exchanges.get(id)) else {
            continue;
        };
        let awaits_client = |id| {
            let sleep = timelines.get(id).and_then(|thread| thread.unended_sleep());
            sleep.is_some_and(|(sleep, _)| sleep.object.is_served())
        };
        match chains.legs(request).last() {
            _ if request.pauses.len() > 1 => overdue.in_doubt.push(episode),
            Some(&(Leg::Thread(id), _)) if awaits_client(id) => overdue.in_doubt.push(episode),
            Some((Leg::Runtime { .. }, _)) if !request.is_seen_held_up() => {
                set_aside.entry(request.address).or_default().push(episode)
            }
            _ => overdue.hung.push(episode),
        }
    }
    for (address, episodes) in set_aside {
        let answered_ns = timelines.exchanges.services[&address].answered_ns;
        let has_stopped = answered_ns.is_none_or(|ns| ns + STUCK_NS <= episodes[0].to_ns);
        match has_stopped && episodes.len() >= LEAST_FOR_HANG {
            true => overdue.hung.extend(episodes),
            false => overdue.in_doubt.extend(episodes),
        }
    }
    Overdue {
        hung: sorted(overdue.hung),
        in_doubt: sorted(overdue.in_doubt),
    }
}
