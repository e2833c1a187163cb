//! Fields of a line, appended to a buffer without `fmt`, for output of millions of lines.

/// Seconds with nine decimals, as `perf script --ns` gives them, at least `width` wide.
pub fn push_time(out: &mut Vec<u8>, time_ns: u64, width: usize) {
    push_padded(
        out,
        itoa::Buffer::new().format(time_ns / 1_000_000_000),
        width.saturating_sub(10),
        b' ',
    );
    out.push(b'.');
    push_padded(
        out,
        itoa::Buffer::new().format(time_ns % 1_000_000_000),
        9,
        b'0',
    );
}

pub fn push_padded(out: &mut Vec<u8>, text: &str, width: usize, padding: u8) {
    out.resize(out.len() + width.saturating_sub(text.len()), padding);
    out.extend_from_slice(text.as_bytes());
}
