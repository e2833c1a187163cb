//! The table, and the statistics behind its cells.

pub fn heading() {
    println!("| Measure | tracer | Peer | Ratio |\n|---|---|---|---|");
}

/// A row that sets tracer's figure beside a peer's.
pub fn compare(measure: &str, unit: &str, own: f64, peer: &str, peers: f64) {
    let (ratio, [own, peers]) = (digits(own / peers), [own, peers].map(digits));
    println!("| {measure} | {own} {unit} | {peer}: {peers} {unit} | {ratio} |");
}

/// A row that has no ratio.
pub fn state(measure: &str, own: &str, peer: &str) {
    println!("| {measure} | {own} | {peer} | |");
}

/// Three significant digits, or all those before the point.
pub fn digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 7.0) as usize;
    format!("{value:.decimals$}")
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The mean, and half the width of its 95% confidence interval. It needs ten samples or more.
pub fn mean_and_margin(samples: &[f64]) -> (f64, f64) {
    let n = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / n;
    let variance = samples.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / (n - 1.0);
    // Student's t, to within 0.01 from 9 degrees of freedom up.
    let t = 1.96 + 2.7 / (n - 1.0);
    (mean, t * (variance / n).sqrt())
}
