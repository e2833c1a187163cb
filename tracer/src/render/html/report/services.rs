//! Each service's latency by slice, for the script's charts.

use serde::Serialize;

use super::directory::Directory;
use super::series::{Grid, Series};
use crate::analysis::History;
use crate::render::process_group::named;
use crate::text::{escaped, shorten};

const MAX_NAME_WIDTH: usize = 200;

#[derive(Default, Serialize)]
pub struct Service {
    name: String,
    host: usize,
    rows: Vec<usize>,
    count: Series,
    ns: Series,
    queued: Series,
    p50: Series,
    p99: Series,
    /// The age of the oldest request that had no answer.
    oldest: Series,
}

pub fn of(history: &History, directory: &Directory, grid: &Grid) -> Vec<Service> {
    let mut all = Vec::new();
    for (host, history) in history.hosts.values().enumerate() {
        for latency in history.latencies.0.values() {
            let name = format!("{} at {}", named(&latency.group), latency.address);
            let mut service = Service {
                name: shorten(&escaped(&name), MAX_NAME_WIDTH).into(),
                host,
                rows: directory.rows_of(host, &latency.group),
                ..Service::default()
            };
            for (place, requests) in latency.cells.iter() {
                let figures = [
                    (&mut service.count, requests.count),
                    (&mut service.ns, requests.ns),
                    (&mut service.queued, requests.queued_ns),
                    (&mut service.p50, requests.percentile_ns(50).unwrap_or(0)),
                    (&mut service.p99, requests.percentile_ns(99).unwrap_or(0)),
                    (&mut service.oldest, requests.oldest_open_ns),
                ];
                for (series, value) in figures {
                    series.add(grid.index(place), Some(value));
                }
            }
            all.push(service);
        }
    }
    all
}
