//! Adds to a step the others that were served while it waited: by a CPU, by a disk, or by a server's worker.

use super::jobs::Parts;
use super::tally::Members;
use super::tree::Node;
use crate::model::event::DiskId;
use crate::waits::timeline::{Line, Owner, ThreadId, Timelines};

/// How many reads and sends are searched back for the request that a worker has in hand.
const MAX_IO: usize = 16;

pub fn of_cpu(timelines: &Timelines, cpu: u32, parts: Parts, node: &mut Node) {
    if let Some(holders) = timelines.cpus.get(cpu as usize) {
        blame(timelines, holders, Owner::Thread, parts, node);
    }
}

pub fn of_disk(timelines: &Timelines, disk: DiskId, parts: Parts, node: &mut Node) {
    if let Some(disk) = timelines.disks.by_id.get(&disk) {
        blame(timelines, &disk.holders, |owner| owner, parts, node);
    }
}

fn blame<T: Copy>(
    timelines: &Timelines,
    holders: &Line<Option<T>>,
    owner: impl Fn(T) -> Owner,
    parts: Parts,
    node: &mut Node,
) {
    let mut cursor = 0;
    for (part, weight) in parts {
        holders.over(part, &mut cursor, |holder, (from_ns, to_ns), _| {
            let ns = (to_ns - from_ns) * weight;
            match holder.map(&owner) {
                Some(Owner::Thread(id)) => {
                    if let Some(holder) = timelines.get(id) {
                        (node.culprits.add(holder.family, ns, Members::default))
                            .credit(&holder.who, ns);
                    }
                }
                Some(Owner::Writeback(cgroup)) => _ = node.writeback.add(cgroup, ns, || ()),
                None => {}
            }
        });
    }
}

/// The local processes whose requests a worker had in hand.
pub fn clients(timelines: &Timelines, worker: ThreadId, parts: &Parts, node: &mut Node) {
    let (Some(worker), exchanges) = (timelines.get(worker), &timelines.exchanges) else {
        return;
    };
    let client_at = |ns: u64| {
        let mut earlier = worker.io.back_from(ns + 1, 0).take(MAX_IO);
        let (io, _) = earlier.find(|(io, _)| io.exchange.endpoint.is_accepted)?;
        let request = exchanges.get(io.exchange).filter(|_| !io.is_send)?;
        timelines.get(
            exchanges
                .connection(exchanges.counterpart(request)?)
                .holder?,
        )
    };
    for &(part, weight) in parts {
        for (_, (from_ns, to_ns)) in worker.io.within(part) {
            if let Some(client) = client_at(from_ns) {
                let ns = (to_ns - from_ns) * weight;
                (node.clients.add(client.family, ns, Members::default)).credit(&client.who, ns);
            }
        }
    }
}
