//! Works out which of a process's calls were made for which of its requests.
//!
//! A request takes the last reply that was read on the way to its answer, then the last on the way to that call, and so on.
//! A call belongs to one request at most. So all requests take one call before any takes a second, the quickest first.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::trail::Trail;
use crate::thresholds::waits::{CHORE_NS, CLOCK_SLACK_NS};
use crate::waits::classify::Classifier;
use crate::waits::timeline::{Exchange, ExchangeId, Timelines, Touch};

/// A request's earlier calls are left to its threads' own waits.
const MAX_CALLS: usize = 256;
/// How many replies are tried for one claim.
const MAX_TRIES: usize = 64;

/// Each request's calls, the latest first.
pub type Claims<'a> = HashMap<ExchangeId, Vec<&'a Exchange>>;

/// `exchanges` are all of one process.
pub fn of<'a>(engine: (&Timelines, &Classifier), exchanges: &[&'a Exchange]) -> Claims<'a> {
    let (requests, calls): (Vec<&Exchange>, Vec<_>) =
        exchanges.iter().partition(|it| it.is_request());
    let replied = calls.iter().filter(|call| call.sends.is_some());
    let mut replies: BTreeMap<_, _> = replied
        .filter_map(|&call| Some(((call.answer()?.ns, call.id), call)))
        .collect();
    let mut fronts: Vec<_> = (requests.iter().filter(|_| !replies.is_empty()))
        .filter_map(|request| Some((request.id, request.reads?[0].ns, request.answer()?)))
        .collect();
    fronts.sort_unstable_by_key(|&(id, read_ns, answer)| (answer.ns.saturating_sub(read_ns), id));

    let mut claims = Claims::default();
    for _ in 0..MAX_CALLS {
        fronts.retain_mut(|(request, read_ns, front)| {
            let trail = Trail::before(engine, *front, *read_ns, |_| false);
            let is_on_trail = |read: Touch| {
                (trail.stretches.iter()).any(|&(thread, (from_ns, to_ns))| {
                    thread == read.thread && (from_ns..=to_ns).contains(&read.ns)
                })
            };
            let first = |ns| (ns, ExchangeId::first_at(0));
            let read =
                replies.range(first(trail.start().ns)..first(trail.start().ns.max(front.ns + 1)));
            let later = read.rev().take(MAX_TRIES).map(|(_, &call)| call);
            let mut later = later.filter(|call| (*read_ns..front.ns).contains(&call.id.began_ns));
            // A runtime's thread may take work from another without a wakeup.
            let call = (later
                .clone()
                .find(|call| call.answer().is_some_and(is_on_trail)))
            .or_else(|| {
                later
                    .next()
                    .filter(|call| call.ended_ns() > Some(front.ns.saturating_sub(CHORE_NS)))
            });
            let Some((call, [sent, _])) = call.and_then(|call| Some((call, call.sends?))) else {
                return false;
            };
            replies.remove(&(call.ended_ns().unwrap_or(0), call.id));
            claims.entry(*request).or_default().push(call);
            *front = sent;
            true
        });
    }

    // One that is not answered takes the first call that began after it and has no reply.
    let unanswered = |it: &&Exchange| it.answer().is_none() && it.is_open();
    let mut calls: BTreeMap<_, _> = calls
        .into_iter()
        .filter(unanswered)
        .map(|it| (it.id, it))
        .collect();
    let mut requests: Vec<_> = requests.into_iter().filter(unanswered).collect();
    requests.sort_unstable_by_key(|request| request.id);
    for request in requests {
        let began_ns = match request.reads {
            Some([read, _]) => read.ns,
            None if request.was_read_unseen => request.id.began_ns.saturating_sub(CLOCK_SLACK_NS),
            None => continue,
        };
        let first = calls.range(ExchangeId::first_at(began_ns)..).next();
        if let Some(call) = first.map(|(&id, _)| id).and_then(|id| calls.remove(&id)) {
            claims.insert(request.id, vec![call]);
        }
    }
    claims
}
