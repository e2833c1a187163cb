//! Works out which of a process's calls were made for which of its requests.
//! A call belongs to one request at most.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::trail::{Origin, Trail};
use crate::model::{CallKind, Delay};
use crate::thresholds::findings::TAIL_NS;
use crate::thresholds::waits::{CHORE_NS, SOON_NS};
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
    let mut claims = from_answers(engine, &requests, &calls);
    let claimed = HashSet::from_iter(claims.values().flatten().map(|call| call.id));
    let unclaimed = calls.into_iter().filter(|call| !claimed.contains(&call.id));
    let mut unclaimed = BTreeMap::from_iter(unclaimed.map(|call| (call.id, call)));
    for (id, request) in BTreeMap::from_iter(requests.into_iter().map(|it| (it.id, it))) {
        let next = claims.get(&id).and_then(|calls| calls.last().copied());
        if !unclaimed.is_empty()
            && let Some(earlier) = from_read(engine, request, next, &mut unclaimed)
        {
            claims.entry(id).or_default().extend(earlier);
        }
    }
    claims
}

/// A request takes the last reply that was read on the way to its answer, then the last on the way to that call, and so on.
/// All requests take one call before any takes a second, the quickest first.
fn from_answers<'a>(
    engine: (&Timelines, &Classifier),
    requests: &[&Exchange],
    calls: &[&'a Exchange],
) -> Claims<'a> {
    let mut replies: BTreeMap<_, _> = (calls.iter())
        .filter_map(|&call| Some(((call.answer()?.ns, call.id), call)))
        .collect();
    let mut fronts: Vec<_> = (requests.iter().filter(|_| !replies.is_empty()))
        .filter_map(|request| Some((request.id, read_ns(request)?, request.answer()?)))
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
            let Some(call) = call else {
                return false;
            };
            replies.remove(&(call.ended_ns().unwrap_or(0), call.id));
            claims.entry(*request).or_default().push(call);
            // One that was sent before the watch is the first that can be known.
            call.sends.map(|[sent, _]| *front = sent).is_some()
        });
    }

    claims
}

/// When a request was first read. The kernel's ticks date one from before the watch, so that is the earliest it can be.
fn read_ns(request: &Exchange) -> Option<u64> {
    let unseen_ns = request.id.began_ns.saturating_sub(SOON_NS);
    (request.reads.map(|[first, _]| first.ns)).or(request.was_read_unseen.then_some(unseen_ns))
}

/// A slow request to whose end no reply led, as in a timeout or a hang, takes the call that began just after it was read, and so on.
/// The last of those must have no reply, and must not outlive an answer. Any other may not have been waited for.
/// If the request has calls already, as after a retry, the same goes for its time before the first, which is `next`.
fn from_read<'a>(
    engine: (&Timelines, &Classifier),
    request: &Exchange,
    next: Option<&Exchange>,
    unclaimed: &mut BTreeMap<ExchangeId, &'a Exchange>,
) -> Option<Vec<&'a Exchange>> {
    let (end, end_ns) = match next {
        Some(call) => (Some(call.sends?[0]), Some(call.id.began_ns)),
        None => (
            request.answer(),
            request.ended_ns().or(request.is_open().then_some(u64::MAX)),
        ),
    };
    let end_ns = end_ns.filter(|end_ns| end_ns.saturating_sub(request.id.began_ns) >= TAIL_NS)?;
    let mut soon = match request.reads {
        Some([read, _]) => {
            // A thread that kept it all along has its own calls in its timeline.
            let last = end.unwrap_or(Touch { ns: end_ns, ..read });
            let is_kept = Trail::before(engine, last, read.ns, |_| false).origin == Origin::Reached;
            (!is_kept).then_some((read.ns, read.ns))?
        }
        None => (read_ns(request)?, request.id.began_ns),
    };
    // TCP dates a call from before the watch by its last retransmission.
    let is_misdated = |call: &Exchange| {
        request.reads.is_none() && call.sends.is_none() && call.stall == Some(Delay::Retransmission)
    };
    // A process may call itself, and then a request is the other end of one of its own calls.
    let is_itself =
        |call| (engine.0.exchanges.counterpart(call)).is_some_and(|it| it.id == request.id);
    let mut calls = Vec::new();
    while calls.len() < MAX_CALLS
        && let Some((&id, &call)) = unclaimed.range(ExchangeId::first_at(soon.0)..).next()
        && id.began_ns < end_ns
        && !is_itself(call)
        && (id.began_ns < soon.1 + SOON_NS || is_misdated(call))
    {
        unclaimed.remove(&id);
        calls.insert(0, call);
        match call.ended_ns() {
            Some(ns) => soon = (ns, ns),
            None => break,
        }
    }
    let last = calls.first().filter(|call| call.answer().is_none())?;
    // No hook sees a lookup's socket close, and nothing waits for a late reply to one.
    let was_given_up = last.kind == CallKind::Lookup
        || (last.closed_ns).is_some_and(|ns| ns <= end_ns.saturating_add(SOON_NS));
    (was_given_up || end.is_none()).then_some(calls)
}
