//! `--metrics-token`: only a client that knows what a file holds may read the metrics.

use std::fs::File;
use std::hint::black_box;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// A shorter token could be guessed, and a longer file is something else.
const LENGTHS: std::ops::RangeInclusive<usize> = 16..=4096;

/// It is read for each request, so that it can be made or changed while tracer runs.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut bytes, (least, most)) = (Vec::new(), LENGTHS.into_inner());
    let mut read = || {
        ensure!(path.metadata()?.is_file(), "it is not a file");
        (File::open(path)?.take(2 * most as u64)).read_to_end(&mut bytes)?;
        let token = bytes.trim_ascii();
        ensure!(
            LENGTHS.contains(&token.len()),
            "a token has {least} to {most} characters"
        );
        Ok(token.to_vec())
    };
    read().with_context(|| format!("there is no token in {}", path.display()))
}

/// Whether an `Authorization` header has the token. The time that it takes doesn't tell how much was right.
pub fn admits(path: &Path, header: &[u8]) -> bool {
    const SCHEME: &[u8] = b"Bearer ";
    let (Some((scheme, given)), Ok(token)) = (header.split_at_checked(SCHEME.len()), read(path))
    else {
        return false;
    };
    let difference = (given.iter().zip(&token)).fold(0, |sum, (a, b)| black_box(sum | (a ^ b)));
    scheme.eq_ignore_ascii_case(SCHEME) && given.len() == token.len() && difference == 0
}
