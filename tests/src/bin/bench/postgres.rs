//! How much each tool slows pgbench down.

use tracer_tests::postgres::Postgres;

use crate::report::{mean_and_margin, state};
use crate::tool::Tool;

const ROUNDS: usize = 12;
const SECONDS: u32 = 2;

pub fn slowdown() {
    let database = Postgres::start();
    let directory = tempfile::tempdir().unwrap();
    let perf = format!(
        "perf sched record -o {}/perf.data",
        directory.path().display()
    );
    let tools = ["tracer run", "runqlat", &perf];
    let mut slowdowns = tools.map(|_| Vec::new());
    let mut bare = database.transactions_per_second(SECONDS);
    for which in (0..tools.len()).cycle().take(ROUNDS * tools.len()) {
        let tool = Tool::start(tools[which]);
        let traced = database.transactions_per_second(SECONDS);
        drop(tool);
        let before = std::mem::replace(&mut bare, database.transactions_per_second(SECONDS));
        slowdowns[which].push(100.0 * (1.0 - 2.0 * traced / (before + bare)));
    }
    let [own, runqlat, perf] = slowdowns.map(|samples| {
        let (mean, margin) = mean_and_margin(&samples);
        format!("{mean:.1} ± {margin:.1}%")
    });
    state(
        "slowdown of `pgbench -S -c 4`",
        &own,
        &format!("runqlat: {runqlat}; perf sched record: {perf}"),
    );
}
