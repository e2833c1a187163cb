//! Writes `perf.data` files whose contents are known, in a form that perf reads too.

mod off_cpu;

use std::path::{Path, PathBuf};

/// IP, TID, TIME, CPU, PERIOD and IDENTIFIER.
const SAMPLE_TYPE: u64 = 0x10187;
const CALLCHAIN: u64 = 0x20;
const RAW: u64 = 0x400;
const BRANCH_STACK: u64 = 0x800;
const ATTR_SIZE: u64 = 112;
const USER: u16 = 2;

/// The pid of the kernel's own mappings.
pub const KERNEL: u32 = u32::MAX;

/// Appends numbers in one byte order.
#[derive(Clone, Default)]
struct Out {
    bytes: Vec<u8>,
    is_big_endian: bool,
}

impl Out {
    /// Each pair is a size in bytes, and a value.
    fn put(&mut self, numbers: &[(usize, u64)]) -> &mut Self {
        for &(size, value) in numbers {
            match self.is_big_endian {
                true => self.bytes.extend(&value.to_be_bytes()[8 - size..]),
                false => self.bytes.extend(&value.to_le_bytes()[..size]),
            }
        }
        self
    }

    fn words(&mut self, words: &[u64]) -> &mut Self {
        words.iter().fold(self, |out, &word| out.put(&[(8, word)]))
    }

    fn padded(&mut self, bytes: impl AsRef<[u8]>, len: usize) -> &mut Self {
        let end = self.bytes.len() + len;
        self.bytes.extend(bytes.as_ref());
        self.bytes.resize(end, 0);
        self
    }

    fn raw(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.bytes.extend(bytes.as_ref());
        self
    }

    fn path(&mut self, text: &str) -> &mut Self {
        self.padded(text, (text.len() + 1).next_multiple_of(8))
    }

    fn record(&mut self, kind: u64, misc: u16, body: &Self) -> &mut Self {
        self.put(&[
            (4, kind),
            (2, misc.into()),
            (2, body.bytes.len() as u64 + 8),
        ])
        .raw(&body.bytes)
    }

    fn bit_fields(&mut self, bits: u64) -> &mut Self {
        self.words(&[if self.is_big_endian {
            bits.reverse_bits()
        } else {
            bits
        }])
    }
}

/// A recording under construction. Each record gets the time, CPU and thread that are set.
#[derive(Clone, Default)]
pub struct Recording {
    pub time_ns: u64,
    pub cpu: u32,
    pub pid: u32,
    pub tid: u32,
    /// Of the next tracepoint samples, innermost first.
    pub callchain: Vec<u64>,
    /// The scheduler's tracepoints, without `sched_`. With none, it has branch stacks.
    tracepoints: Vec<&'static str>,
    /// The fields that `perf record --off-cpu` adds to the usual ones. Its event comes last.
    off_cpu: Option<u64>,
    data: Out,
    build_ids: Vec<(String, Vec<u8>)>,
}

impl Recording {
    pub fn of_branches() -> Self {
        Self {
            time_ns: 1_000_000_000,
            pid: 100,
            tid: 100,
            ..Self::default()
        }
    }

    pub fn of_tracepoints(names: &[&'static str], is_big_endian: bool) -> Self {
        Self {
            tracepoints: names.into(),
            data: Out {
                is_big_endian,
                ..Out::default()
            },
            ..Self::default()
        }
    }

    /// Moves to a time and a CPU, where a single-threaded process runs.
    pub fn at(&mut self, time_ns: u64, cpu: u32, tid: u32) -> &mut Self {
        (self.time_ns, self.cpu, self.pid, self.tid) = (time_ns, cpu, tid, tid);
        self
    }

    /// `state` has the bits of Linux 4.14 and later. Thread N is named `taskN`.
    pub fn switch(&mut self, state: u64, next: u32) -> &mut Self {
        let mut fields = self.group(self.tid);
        fields.words(&[state]).raw(self.group(next).bytes);
        self.tracepoint("switch", &fields)
    }

    /// Any other tracepoint. `value` is its `runtime` or its `delay`.
    pub fn event(&mut self, name: &str, tid: u32, value: u64) -> &mut Self {
        let mut fields = self.group(tid);
        self.tracepoint(name, fields.words(&[value]))
    }

    /// A sample with these branches, oldest first: source, target, and whether it was mispredicted.
    pub fn branches(&mut self, branches: &[(u64, u64, bool)]) -> &mut Self {
        let mut body = self.sample(0);
        body.words(&[branches.len() as u64]);
        for &(from, to, mispredicted) in branches.iter().rev() {
            body.words(&[from, to])
                .bit_fields(if mispredicted { 1 } else { 2 });
        }
        self.data.record(9, USER, &body);
        self.time_ns += 1000;
        self
    }

    pub fn mmap(&mut self, pid: u32, [start, len, offset]: [u64; 3], path: &str) -> &mut Self {
        let mut body = self.out();
        body.put(&[(4, pid.into()), (4, pid.into())])
            .words(&[start, len, offset])
            .path(path);
        self.sideband(1, if pid == KERNEL { 1 } else { USER }, body)
    }

    pub fn comm(&mut self, name: &str, is_exec: bool) -> &mut Self {
        let mut body = self.out();
        body.put(&[(4, self.pid.into()), (4, self.tid.into())])
            .path(name);
        self.sideband(3, u16::from(is_exec) << 13, body)
    }

    pub fn fork(&mut self, pid: u32, tid: u32) -> &mut Self {
        let mut body = self.out();
        body.put(&[pid, self.pid, tid, self.tid].map(|id| (4, id.into())))
            .words(&[self.time_ns]);
        self.sideband(7, 0, body)
    }

    pub fn lost(&mut self, count: u64) -> &mut Self {
        let mut body = self.out();
        body.words(&[1, count]);
        self.sideband(2, 0, body)
    }

    /// The user part of the call chains that ended in this cookie.
    pub fn deferred_chain(&mut self, cookie: u64, chain: &[u64]) -> &mut Self {
        let mut body = self.out();
        body.words(&[cookie, chain.len() as u64]).words(chain);
        self.sideband(22, USER, body)
    }

    /// Says that every CPU's buffer has been emptied once more.
    pub fn end_round(&mut self) -> &mut Self {
        self.data.record(68, 0, &self.out());
        self
    }

    /// Appends bytes that need not be a record.
    pub fn garbage(&mut self, bytes: &[u8]) -> &mut Self {
        self.data.raw(bytes);
        self
    }

    pub fn build_id(&mut self, path: &str, id: &[u8]) -> &mut Self {
        self.build_ids.push((path.into(), id.into()));
        self
    }

    /// Saves it in file mode, as `perf.data` in `directory`.
    pub fn save(&self, directory: &Path) -> PathBuf {
        let path = directory.join("perf.data");
        std::fs::write(&path, self.in_file_mode()).unwrap();
        path
    }

    pub fn in_pipe_mode(&self) -> Vec<u8> {
        let mut out = self.magic();
        out.words(&[16]);
        for index in 0..self.event_count() {
            out.record(64, 0, self.attr(index).words(&[index + 1]));
        }
        let formats = self.tracing_data().bytes;
        let len = formats.len().next_multiple_of(8);
        out.record(66, 0, self.out().put(&[(4, len as u64), (4, 0)]))
            .padded(formats, len)
            .raw(&self.data.bytes);
        out.bytes
    }

    pub fn in_file_mode(&self) -> Vec<u8> {
        let mut build_ids = self.out();
        for (path, id) in &self.build_ids {
            let mut body = self.out();
            body.put(&[(4, KERNEL.into())])
                .padded(id, 20)
                .padded([id.len() as u8], 4)
                .path(path);
            build_ids.record(
                0,
                1 << 15 | if path.starts_with("[kernel") { 1 } else { USER },
                &body,
            );
        }
        let mut arch = self.out();
        arch.put(&[(4, 64)]).padded(std::env::consts::ARCH, 64);
        let tracing_data = (!self.tracepoints.is_empty()).then(|| (1, self.tracing_data()));
        let features: Vec<_> = tracing_data
            .into_iter()
            .chain([(2, build_ids), (6, arch)])
            .chain(self.off_cpu.map(|_| (12, self.event_names())))
            .collect();

        let count = self.event_count();
        let (attrs_at, attrs_len) = (104 + 8 * count, count * (ATTR_SIZE + 16));
        let (data_at, data_len) = (attrs_at + attrs_len, self.data.bytes.len() as u64);
        let mut out = self.magic();
        out.words(&[
            104,
            ATTR_SIZE + 16,
            attrs_at,
            attrs_len,
            data_at,
            data_len,
            0,
            0,
        ]);
        out.words(&[features.iter().map(|(bit, _)| 1 << bit).sum(), 0, 0, 0])
            .words(&Vec::from_iter(1..=count));
        for index in 0..count {
            out.raw(self.attr(index).bytes).words(&[104 + 8 * index, 8]);
        }
        out.raw(&self.data.bytes);
        let mut offset = data_at + data_len + 16 * features.len() as u64;
        for (_, section) in &features {
            out.words(&[offset, section.bytes.len() as u64]);
            offset += section.bytes.len() as u64;
        }
        features
            .iter()
            .fold(&mut out, |out, (_, section)| out.raw(&section.bytes));
        out.bytes
    }

    fn out(&self) -> Out {
        Out {
            bytes: Vec::new(),
            is_big_endian: self.data.is_big_endian,
        }
    }

    fn magic(&self) -> Out {
        let mut out = self.out();
        out.words(&[u64::from_le_bytes(*b"PERFILE2")]);
        out
    }

    fn event_count(&self) -> u64 {
        self.tracepoints.len().max(1) as u64 + u64::from(self.off_cpu.is_some())
    }

    /// Event N has the sample id and the tracepoint id N + 1.
    fn attr(&self, index: u64) -> Out {
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        const ANY_BRANCH: u64 = 8;
        let (pmu, config, fields, branches) = match self.tracepoints.is_empty() {
            true => (0, 0, BRANCH_STACK, ANY_BRANCH),
            false => (2, index + 1, CALLCHAIN | RAW, 0),
        };
        let (pmu, config, fields, branches) = match self.off_cpu {
            Some(fields) if index + 1 == self.event_count() => (1, 10, fields, 0),
            _ => (pmu, config, fields, branches),
        };
        let mut attr = self.out();
        attr.put(&[(4, pmu), (4, ATTR_SIZE)])
            .words(&[config, 1, SAMPLE_TYPE | fields, 0])
            .bit_fields(SAMPLE_ID_ALL);
        attr.words(&[0, 0, 0, branches, 0, 0, 0, 0]);
        attr
    }

    fn group(&self, tid: u32) -> Out {
        let mut out = self.out();
        out.padded(format!("task{tid}"), 16)
            .put(&[(4, tid.into()), (4, 120)]);
        out
    }

    fn place(&self) -> [(usize, u64); 5] {
        [
            (4, self.pid.into()),
            (4, self.tid.into()),
            (8, self.time_ns),
            (4, self.cpu.into()),
            (4, 0),
        ]
    }

    fn sample(&self, index: u64) -> Out {
        let mut body = self.out();
        body.words(&[index + 1, 0]).put(&self.place()).words(&[1]);
        body
    }

    fn tracepoint(&mut self, name: &str, fields: &Out) -> &mut Self {
        let index = self
            .tracepoints
            .iter()
            .position(|&known| known == name)
            .unwrap() as u64;
        let mut body = self.sample(index);
        body.words(&[self.callchain.len() as u64])
            .words(&self.callchain);
        body.put(&[
            (4, fields.bytes.len() as u64 + 12),
            (2, index + 1),
            (2, 0),
            (4, self.tid.into()),
        ]);
        self.data
            .record(9, 1, body.raw(&fields.bytes).put(&[(4, 0)]));
        self
    }

    fn sideband(&mut self, kind: u64, misc: u16, mut body: Out) -> &mut Self {
        self.data
            .record(kind, misc, body.put(&self.place()).words(&[1]));
        self
    }

    fn tracing_data(&self) -> Out {
        let mut out = self.out();
        out.raw(b"\x17\x08Dtracing0.5\0")
            .raw([self.data.is_big_endian.into(), 8])
            .put(&[(4, 4096)]);
        out.raw("header_page\0")
            .words(&[0])
            .raw("header_event\0")
            .words(&[0]);
        out.put(&[(4, 0), (4, 1)])
            .raw("sched\0")
            .put(&[(4, self.tracepoints.len() as u64)]);
        for (name, id) in self.tracepoints.iter().zip(1..) {
            let text = format_file(name, id);
            out.words(&[text.len() as u64]).raw(text);
        }
        out.put(&[(4, 0), (4, 0)]);
        out
    }
}

fn format_file(name: &str, id: u32) -> String {
    let group = |prefix| {
        [
            (format!("char {prefix}comm[16]"), 16),
            (format!("pid_t {prefix}pid"), 4),
            (format!("int {prefix}prio"), 4),
        ]
    };
    let mut fields = vec![
        ("unsigned short common_type".into(), 2),
        ("short common_flags".into(), 2),
        ("int common_pid".into(), 4),
    ];
    let mut print = String::from(r#""pid=%d", REC->pid"#);
    if name == "switch" {
        fields.extend(
            group("prev_")
                .into_iter()
                .chain([("long prev_state".into(), 8)])
                .chain(group("next_")),
        );
        let states: String = "SDTtXZPI"
            .chars()
            .zip(0..)
            .map(|(letter, bit)| format!(r#", {{ {:#x}, "{letter}" }}"#, 1 << bit))
            .collect();
        print = format!(r#""prev_state=%s", __print_flags(REC->prev_state & 0xff, "|"{states})"#);
    } else {
        fields.extend(group("").into_iter().chain([(
            format!(
                "u64 {}",
                if name == "stat_runtime" {
                    "runtime"
                } else {
                    "delay"
                }
            ),
            8,
        )]));
    }
    let (mut text, mut offset) = (format!("name: sched_{name}\nID: {id}\nformat:\n"), 0);
    for (declaration, size) in fields {
        let gap = if offset == 4 { "\n" } else { "" };
        text += &format!(
            "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{};\n{gap}",
            u8::from(size == 4)
        );
        offset += size;
    }
    format!("{text}\nprint fmt: {print}\n")
}
