//! An event as a line of JSON.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::encoder::{Encoder, for_each_field, running};
use crate::perf::format::Value;
use crate::perf::record::{Loss, Sample};
use crate::perf::tasks::Tasks;
use crate::text::json::write_line;

#[derive(Default)]
pub(crate) struct Json {
    lost: u64,
}

#[derive(serde::Serialize)]
struct Line<'a> {
    time_ns: Option<u64>,
    cpu: Option<u32>,
    event: &'a str,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<&'a str>,
    fields: Fields<'a>,
    /// A loss goes on the event that follows it, so that every line is an event.
    #[serde(skip_serializing_if = "Option::is_none")]
    lost_before: Option<u64>,
}

impl Encoder for Json {
    fn event(
        &mut self,
        out: &mut Vec<u8>,
        sample: &Sample,
        tasks: &Tasks,
        _: &mut dyn FnMut(u32) -> bool,
    ) {
        let (pid, tid, comm) = running(sample, tasks);
        let lost_before = Some(std::mem::take(&mut self.lost)).filter(|&lost| lost > 0);
        let (time_ns, cpu, event) = (sample.time_ns, sample.cpu, sample.event.name.as_str());
        let line = Line {
            time_ns,
            cpu,
            event,
            pid,
            tid,
            comm,
            fields: Fields(sample),
            lost_before,
        };
        write_line(out, &line).expect("memory takes any write");
    }

    fn loss(&mut self, _: &mut Vec<u8>, loss: Loss) {
        self.lost = self.lost.saturating_add(loss.count);
    }
}

struct Fields<'a>(&'a Sample<'a>);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for_each_field(self.0, |name, value| {
            map.serialize_entry(name, &FieldValue(value))
        })?;
        map.end()
    }
}

struct FieldValue<'a>(Value<'a>);

impl Serialize for FieldValue<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Signed(number) => serializer.serialize_i64(number),
            Value::Unsigned(number) => serializer.serialize_u64(number),
            Value::Bool(flag) => serializer.serialize_bool(flag),
            Value::Text(text) => serializer.serialize_str(&String::from_utf8_lossy(text)),
            Value::Array(array) => serializer.collect_seq(array.iter().map(FieldValue)),
            Value::Address(_) | Value::State(_) => serializer.collect_str(&self.0),
        }
    }
}
