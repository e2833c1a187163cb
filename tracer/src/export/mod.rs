//! `--listen`: running totals, served to Prometheus.

mod page;
mod roster;
mod server;
mod services;
mod token;
mod totals;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hyper::body::Bytes;

use self::server::Served;
use self::totals::MetricSums;
use crate::model::{By, Interval};
use crate::sink::Output;
use crate::store::Progress;

/// Slow clients hold on to the page that they began with. While they hold this many, no other is made.
const MAX_PAGES: usize = 4;

pub struct Options {
    /// [`By::Cgroup`] or [`By::Comm`].
    pub by: By,
    pub max_groups: usize,
    pub interval: Duration,
    pub store: Option<Arc<Progress>>,
    /// The file with the token that `/metrics` asks for.
    pub token: Option<PathBuf>,
}

struct State {
    totals: MetricSums,
    store: Option<Arc<Progress>>,
    /// Those that clients are still being sent, and last the newest.
    pages: Vec<Bytes>,
    is_page_stale: bool,
    updated: Instant,
    /// Sampling has stalled if no interval comes for this long.
    patience: Duration,
}

/// Takes intervals on one thread, and serves their sum on another.
#[derive(Clone)]
pub struct Exporter(Arc<Mutex<State>>);

impl Exporter {
    /// Returns the address too, since the kernel chooses the port for port 0.
    pub fn start(address: SocketAddr, options: Options) -> Result<(Self, SocketAddr)> {
        let listener = bind(address).with_context(|| format!("can't listen on {address}"))?;
        let address = listener.local_addr()?;
        let exporter = Self(Arc::new(Mutex::new(State {
            totals: MetricSums::new(options.by, options.max_groups),
            store: options.store,
            pages: Vec::new(),
            is_page_stale: true,
            updated: Instant::now(),
            patience: 3 * options.interval + Duration::from_secs(5),
        })));
        if let Some(Err(error)) = options.token.as_deref().map(token::read) {
            crate::text::say(format_args!("tracer: /metrics is closed while {error:#}"));
        }
        server::start(listener, exporter.clone(), options.token.map(Arc::from))
            .context("can't start the server")?;
        Ok((exporter, address))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Served for Exporter {
    /// It is made at most once an interval, however many ask.
    fn page(&self) -> Bytes {
        let state = &mut *self.lock();
        let newest = state.pages.pop();
        state.pages.retain(|page| !page.is_unique());
        state.pages.extend(newest);
        if state.is_page_stale && state.pages.len() < MAX_PAGES {
            state.is_page_stale = false;
            state
                .pages
                .push(page::render(&state.totals, state.store.as_deref()).into());
        }
        state.pages.last().cloned().unwrap_or_default()
    }

    fn is_sampling(&self) -> bool {
        let state = self.lock();
        state.updated.elapsed() < state.patience
    }
}

/// `[::]` takes IPv4 too, and is IPv4 alone on a kernel without IPv6.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    TcpListener::bind(address).or_else(|error| match error.raw_os_error() {
        Some(libc::EAFNOSUPPORT) if address.ip().is_unspecified() => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()))
        }
        _ => Err(error),
    })
}

impl Output for Exporter {
    fn write(&mut self, interval: Interval) -> Result<()> {
        let mut state = self.lock();
        state.totals.add(interval);
        (state.is_page_stale, state.updated) = (true, Instant::now());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exporter() -> Exporter {
        let options = Options {
            by: By::Comm,
            max_groups: 1,
            interval: Duration::from_secs(1),
            store: None,
            token: None,
        };
        Exporter::start(([127, 0, 0, 1], 0).into(), options)
            .unwrap()
            .0
    }

    #[test]
    fn it_is_unhealthy_until_an_overdue_interval_comes() {
        let mut exporter = exporter();
        exporter.lock().updated -= Duration::from_secs(9);
        assert!(!exporter.is_sampling());
        exporter.write(Interval::default()).unwrap();
        assert!(exporter.is_sampling());
    }

    #[test]
    fn pages_that_clients_hold_are_few_and_go_when_they_do() {
        let mut exporter = exporter();
        let mut next_page = || {
            exporter
                .write(Interval {
                    length_ns: 1,
                    ..Interval::default()
                })
                .unwrap();
            exporter.page()
        };
        let mut held: Vec<_> = (0..10).map(|_| next_page()).collect();
        held.dedup();
        assert_eq!(held.len(), MAX_PAGES);
        let last = held.pop().unwrap();
        held.clear();
        assert_ne!(next_page(), last);
    }
}
