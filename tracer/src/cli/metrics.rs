//! `--listen`, and the flags that go with it.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use crate::export::{self, Exporter};
use crate::model::{By, Selection};
use crate::sink::queue::Queue;
use crate::store::Store;

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Grouping {
    Cgroup,
    Comm,
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Prometheus")]
pub struct Metrics {
    /// Serve /metrics and /healthz on HOST:PORT. A bare port is on loopback
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Serve /metrics only to clients that give the bearer token in FILE, and to none while there is no such file
    #[arg(long, value_name = "FILE", requires = "listen")]
    metrics_token: Option<PathBuf>,
    /// What a series stands for [default: comm under `--by comm`, and otherwise cgroup]
    #[arg(long, value_name = "BY", requires = "listen", ignore_case = true)]
    metrics_by: Option<Grouping>,
    /// Series for at most N groups, and as many services. The rest are summed under `other`
    #[arg(long, value_name = "N", requires = "listen", default_value_t = 200)]
    #[arg(value_parser = value_parser!(u16).range(..=10_000))]
    max_groups: u16,
}

impl Metrics {
    /// Starts the server, if one was asked for, and returns the way to its totals.
    pub fn serve(
        &self,
        selection: &Selection,
        interval: Duration,
        store: Option<&Store>,
    ) -> Result<Option<Queue>> {
        let Some(address) = self.listen else {
            return Ok(None);
        };
        let options = export::Options {
            by: match (self.metrics_by, selection.by) {
                (Some(Grouping::Comm), _) | (None, Some(By::Comm)) => By::Comm,
                _ => By::Cgroup,
            },
            max_groups: self.max_groups.into(),
            interval,
            store: store.map(|store| store.progress.clone()),
            token: self.metrics_token.clone(),
        };
        let (exporter, address) = Exporter::start(address, options)?;
        crate::text::say(format_args!("Serving http://{address}/metrics"));
        Queue::start(Box::new(exporter)).map(Some)
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim();
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let first = text.to_socket_addrs().ok().and_then(|found| found.min());
    first.ok_or("give a port up to 65535, or an address such as 0.0.0.0:9464 or [::1]:9464")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_an_address_that_is_spelled_out_leaves_loopback(port: u16, lead in " ?:?") {
            prop_assert_eq!(address(&format!("{lead}{port}")), Ok(([127, 0, 0, 1], port).into()));
            prop_assert_eq!(address(&format!("0.0.0.0:{port}")), Ok(([0; 4], port).into()));
        }
    }
}
