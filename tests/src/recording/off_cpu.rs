//! What `perf record --off-cpu` adds to a recording, as `tools/perf/util/bpf_off_cpu.c` lays it out.

use super::{ATTR_SIZE, CALLCHAIN, Out, RAW, Recording, USER};

const USER_CONTEXT: u64 = -512_i64 as u64;

impl Recording {
    /// The time of the first sum.
    pub const DUMMY_TIME: u64 = !0 << 32;

    /// `is_packed`: as newer versions of perf write it, with the sleeper and its stack in the raw bytes.
    pub fn with_off_cpu(mut self, is_packed: bool) -> Self {
        self.off_cpu = Some(if is_packed { RAW } else { CALLCHAIN });
        self
    }

    /// The thread was off the CPU for this long, under the call chain.
    pub fn off_cpu(&mut self, ns: u64) -> &mut Self {
        let (mut body, mut chain) = (self.out(), self.out());
        (chain.words(&[self.callchain.len() as u64 + 1, USER_CONTEXT])).words(&self.callchain);
        body.words(&[self.event_count()]);
        if self.off_cpu == Some(RAW) {
            // The head is of the thread that had the CPU before.
            body.words(&[0, 0, self.time_ns, self.cpu.into(), 1]);
            let len = 16 + chain.bytes.len() as u64 + 12;
            body.put(&[
                (4, len),
                (4, self.pid.into()),
                (4, self.tid.into()),
                (8, ns),
            ]);
            body.raw(chain.bytes).padded([], 12);
        } else {
            body.words(&self.callchain[..1]).put(&self.place());
            body.words(&[ns]).raw(chain.bytes);
        }
        self.data.record(9, USER, &body);
        self
    }

    pub(super) fn event_names(&self) -> Out {
        let mut out = self.out();
        out.put(&[(4, self.event_count()), (4, ATTR_SIZE)]);
        for index in 0..self.event_count() {
            let name = match self.tracepoints.get(index as usize) {
                Some(name) => format!("sched:sched_{name}"),
                None if index + 1 == self.event_count() => "offcpu-time".into(),
                None => "cycles".into(),
            };
            out.raw(self.attr(index).bytes).put(&[(4, 1), (4, 64)]);
            out.padded(name, 64).words(&[index + 1]);
        }
        out
    }
}
