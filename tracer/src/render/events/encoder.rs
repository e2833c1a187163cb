//! What the encoders of events share.

use crate::perf::bytes::ByteOrder;
use crate::perf::format::{Array, Value};
use crate::perf::record::{Loss, Sample, TaskId};
use crate::perf::tasks::Tasks;

/// Appends events to a buffer, which the caller empties as it sees fit.
pub(crate) trait Encoder: Send {
    /// `is_selected` tells whether a thread that the event names was asked for.
    fn event(
        &mut self,
        out: &mut Vec<u8>,
        sample: &Sample,
        tasks: &Tasks,
        is_selected: &mut dyn FnMut(u32) -> bool,
    );

    fn loss(&mut self, out: &mut Vec<u8>, loss: Loss);

    /// Appends anything that it holds back.
    fn flush(&mut self, _out: &mut Vec<u8>) {}
}

/// A tracepoint's own fields. Any other sample has its address, its weight and its raw bytes.
#[inline]
pub(super) fn for_each_field<'a, E>(
    sample: &Sample<'a>,
    mut visit: impl FnMut(&'a str, Value<'a>) -> Result<(), E>,
) -> Result<(), E> {
    if let Some(format) = &sample.event.format {
        let mut fields = format.fields().iter();
        return fields.try_for_each(|field| {
            field
                .read(sample.raw)
                .map_or(Ok(()), |value| visit(&field.name, value))
        });
    }
    // The kernel pads an empty payload to four bytes.
    let raw = (sample.raw.len() > 4)
        .then(|| Value::Array(Array::of_bytes(ByteOrder::NATIVE.bytes(sample.raw))));
    let fields = [
        ("ip", sample.ip.map(Value::Address)),
        ("addr", sample.addr.map(Value::Address)),
        ("period", sample.period.map(Value::Unsigned)),
        ("raw", raw),
    ];
    fields
        .into_iter()
        .try_for_each(|(name, value)| value.map_or(Ok(()), |value| visit(name, value)))
}

/// The pid, tid and name of the thread that was running, as far as they are known.
#[inline]
pub(super) fn running<'a>(
    sample: &Sample,
    tasks: &'a Tasks,
) -> (Option<u32>, Option<u32>, Option<&'a str>) {
    let known = |id: &u32| *id != TaskId::NONE;
    let (pid, tid) = sample.task.map(|task| (task.pid, task.tid)).unzip();
    let comm = match tid {
        Some(0) if !tasks.is_namespaced() => Some("swapper"),
        _ => tid.and_then(|tid| tasks.get(tid)?.comm.as_deref()),
    };
    (pid.filter(known), tid.filter(known), comm)
}
