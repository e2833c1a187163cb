//! Reads a capture twice: first to check it and to learn its names, which come last, and then to play its events.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;

use super::blocks;
use super::check::Checker;
use super::limits::{MAX_ENTRIES, MAX_NAMESAKES};
use super::names::Names;
use super::wire::{Record, Start};
use crate::input::Input;
use crate::model::event::{Hold, Listener, Namer, Who};
use crate::model::{Exit, Health, Lost, Pid, Tid};
use crate::text::units::duration;

pub struct Capture {
    input: Input,
    pub start: Start,
    /// The end of its last whole interval, and their number.
    pub end_ns: u64,
    intervals: u64,
    pub names: Names,
    pub holds: Vec<Hold>,
    pub health: Health,
    /// The threads that were selected, as they were last named.
    pub selected: BTreeMap<(Pid, Tid), Who>,
    /// Each process, after its parent.
    pub children: BTreeSet<(Pid, Pid)>,
}

impl Capture {
    pub fn read(input: Input) -> Result<Self> {
        // Two layers would multiply what a small file can grow to.
        ensure!(
            !input.is_compressed(),
            "it is a capture that was compressed again: decompress it first"
        );
        let mut input = input.into_seekable()?;
        let (mut names, mut holds, mut health) = (Names::default(), Vec::new(), Health::default());
        let (mut selected, mut children) = (BTreeMap::new(), BTreeSet::new());
        let (mut begun, mut intervals, mut has_ended) = (None, 0, false);
        blocks::read(&mut input, |record, bytes| {
            ensure!(!has_ended, "it goes on after its end");
            let Some((_, checker)) = &mut begun else {
                let Record::Start(start) = record else {
                    bail!("it doesn't begin with its start");
                };
                begun = Some((start, Checker::new(start)?));
                return Ok(());
            };
            match record {
                Record::Start(_) => bail!("it starts twice"),
                Record::Event(step_ns, event) => _ = checker.event(step_ns, event, bytes)?,
                Record::Thread(thread, earlier) => {
                    ensure!(
                        (earlier as usize) < MAX_NAMESAKES,
                        "over {MAX_NAMESAKES} threads have one tid at a time"
                    );
                    let who = names.who(thread)?;
                    children.insert((who.ppid, who.pid));
                    if who.is_selected {
                        selected.insert((who.pid, who.tid), who);
                    }
                }
                Record::Cut(end_ns) => {
                    checker.cut(end_ns, bytes)?;
                    intervals += 1;
                }
                Record::Hold {
                    waiter,
                    owner,
                    key,
                    is_certain,
                } => {
                    ensure!(
                        holds.len() < MAX_ENTRIES,
                        "it has over {MAX_ENTRIES} locks' owners"
                    );
                    holds.push(Hold {
                        waiter: Tid(waiter),
                        owner: Tid(owner),
                        key: key.into(),
                        is_certain,
                    });
                }
                Record::Unavailable(figure, reason) => {
                    const MAX_FIGURES: usize = 256;
                    let (figure, reason) = (names.text(figure)?, names.text(reason)?);
                    (health.unavailable).insert(figure.to_string(), reason.to_string());
                    ensure!(
                        health.unavailable.len() <= MAX_FIGURES,
                        "it lacks over {MAX_FIGURES} figures"
                    );
                }
                Record::Exit { .. } => {}
                Record::LostRequests(count) => health.lost.requests = count,
                Record::End(counts) => {
                    (health.lost, has_ended) = (lost(counts, health.lost.requests)?, true)
                }
                name => names.add(name)?,
            }
            Ok(())
        })?;
        let (start, checker) = (begun.filter(|_| intervals > 0))
            .context("it is cut short or damaged within its first interval")?;
        if !has_ended {
            let reason = format!(
                "the capture is cut short or damaged after {}. The names of frames, the owners of locks and the counts of \
                 losses come at its end, so waits may be misjudged, and alarms missed",
                duration(checker.cut_ns - start.start_ns)
            );
            health.unavailable.insert(Health::CAPTURE.into(), reason);
        }
        Ok(Self {
            input,
            start,
            end_ns: checker.cut_ns,
            intervals,
            names,
            holds,
            health,
            selected,
            children,
        })
    }

    /// Tells each whole interval as the live source did, and then calls `at_cut`. A thread stays selected only if `keeps` it.
    pub fn play<L: Listener>(
        &mut self,
        listener: &mut L,
        keeps: impl Fn(&Who) -> bool,
        mut at_cut: impl FnMut(&mut L, &dyn Namer),
    ) -> Result<()> {
        let (mut checker, mut left) = (Checker::new(self.start)?, self.intervals);
        let mut exit = None;
        blocks::read(&mut self.input, |record, bytes| {
            match record {
                _ if left == 0 => {}
                Record::Event(step_ns, event) => {
                    let (time_ns, event) = checker.event(step_ns, event, bytes)?;
                    listener.add(time_ns, event);
                }
                Record::Thread(thread, earlier) => {
                    let mut who = self.names.who(thread)?;
                    who.is_selected = who.is_selected && keeps(&who);
                    who.exit = exit.take();
                    listener.name(who, earlier as usize);
                }
                Record::Exit {
                    fate,
                    unix_ns,
                    age_ns,
                    peak_bytes,
                } => {
                    let time = unix_ns.and_then(|ns| Timestamp::from_nanosecond(ns.into()).ok());
                    exit = Some((
                        Exit {
                            fate: fate.into(),
                            time,
                            age_ns,
                        },
                        peak_bytes,
                    ));
                }
                Record::Cut(_) => {
                    left -= 1;
                    at_cut(listener, &self.names);
                }
                _ => {}
            }
            Ok(())
        })?;
        ensure!(left == 0, "it changed while it was being read");
        Ok(())
    }
}

fn lost(counts: [u64; 7], requests: u64) -> Result<Lost> {
    ensure!(
        counts
            .iter()
            .chain([&requests])
            .all(|&count| count < u64::MAX / 8),
        "a count of losses is out of range"
    );
    let [
        threads,
        new_threads,
        exits,
        transitions,
        recursion_misses,
        stacks,
        call_sites,
    ] = counts;
    Ok(Lost {
        threads,
        new_threads,
        exits,
        transitions,
        recursion_misses,
        stacks,
        call_sites,
        requests,
    })
}
