//! Finds a time in a large plain file without reading what comes before it.

use anyhow::Result;

use super::head::Head;
use super::records::Records;
use crate::model::TimeFilter;

/// Reading this much costs less than searching it.
const NEAR_BYTES: u64 = 1 << 20;
/// A file is taken to be one run in order if it seems so at this many places.
const SAMPLES: u64 = 16;

/// The first dump that starts after `offset`, and where.
fn probe(records: &mut Records, offset: u64) -> Result<Option<(u64, Head)>> {
    records.seek(offset)?;
    while records.advance()? {
        if let Ok(head) = Head::parse(&records.text) {
            return Ok(Some((records.offset, head)));
        }
    }
    Ok(None)
}

fn last(records: &mut Records, len: u64) -> Result<Option<Head>> {
    let mut tail = NEAR_BYTES;
    loop {
        records.seek(len.saturating_sub(tail))?;
        let mut last = None;
        while records.advance()? {
            last = Head::parse(&records.text).ok().or(last);
        }
        if last.is_some() || tail >= len {
            return Ok(last);
        }
        tail *= 4;
    }
}

/// The length and the last dump of a file that can be searched. Such a file is plain, and holds one run in order.
pub fn survey(records: &mut Records) -> Result<Option<(u64, Head)>> {
    let len = records.input.progress().map_or(0, |(_, len)| len);
    if !records.input.is_plain_file() || len < NEAR_BYTES {
        return Ok(None);
    }
    let mut heads = Vec::new();
    for sample in 0..SAMPLES {
        heads.extend(probe(records, len / SAMPLES * sample)?.map(|found| found.1));
    }
    heads.extend(last(records, len)?);
    records.seek(0)?;
    let is_in_order = heads.is_sorted_by(|earlier, later| later.follows(earlier));
    Ok(heads.pop().filter(|_| is_in_order).map(|last| (len, last)))
}

/// Moves to a dump shortly before the window, in a file of which [`survey`] gave the length.
pub fn skip_to(records: &mut Records, len: u64, window: TimeFilter) -> Result<()> {
    let (mut low, mut high) = (0, len);
    while high.saturating_sub(low) > NEAR_BYTES {
        let middle = low.midpoint(high);
        match probe(records, middle)? {
            Some((offset, head)) if window.starts_after(head.end) => low = offset,
            _ => high = middle,
        }
    }
    records.seek(low)
}
