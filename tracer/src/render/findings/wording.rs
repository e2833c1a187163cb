//! What the sentences of several kinds of finding share.

use crate::analysis::findings::share;
use crate::text::units::{duration, percent};

pub type Sentences = (String, Vec<String>);

/// `how` is such as `waiting`.
pub fn loss(lost_ns: u64, how: &str, run_ns: u64, usual_share: Option<f64>) -> String {
    let running = match run_ns {
        0 => "no running".into(),
        ns => format!("{} running", duration(ns)),
    };
    let usual = match usual_share.filter(|&usual| usual < share(lost_ns, run_ns)) {
        Some(..0.01) => ", against under 1% at calmer times".into(),
        Some(usual) => format!(", against {} at calmer times", percent(usual)),
        None => String::new(),
    };
    format!(
        "It lost {} of its working time{usual}: {} {how} and {running}, summed over threads.",
        percent(share(lost_ns, run_ns)),
        duration(lost_ns)
    )
}
