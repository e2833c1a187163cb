//! Entry points that feed arbitrary bytes to each parser, for `cargo fuzz`.

use std::fs::File;
use std::hint::black_box;
use std::io::Write;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::analysis::waits::Rules;
use crate::capture::{self, Capture};
use crate::cli::why;
use crate::input::Input;
use crate::model::{Field, Pid, Selection};
use crate::perf::Reader;
use crate::perf::bytes::ByteOrder;
use crate::perf::format::Format;
use crate::perf::maps::Maps;
use crate::perf::record::Record;
use crate::perf::tasks::Tasks;
use crate::render;
use crate::render::events::{Encoder, Json, Perfetto, Text};
use crate::source::recorded::ledger;
use crate::text::grid::Screen;

/// Parses the bytes before the first NUL as a tracepoint's format, and decodes the rest with it.
pub fn tracepoint_format(data: &[u8]) {
    let (text, record) = data.split_at(
        data.iter()
            .position(|&byte| byte == 0)
            .unwrap_or(data.len()),
    );
    for (order, long_size) in [(ByteOrder::Little, 8), (ByteOrder::Big, 4)] {
        if let Ok(format) = Format::parse("fuzz", &String::from_utf8_lossy(text), order, long_size)
        {
            decode(&format, record);
        }
    }
}

fn decode(format: &Format, record: &[u8]) {
    for field in format.fields() {
        black_box(field.read(record).map(|value| value.to_string()));
    }
}

fn input(data: &[u8]) -> Option<Input> {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).expect("a file in memory"));
    file.write_all(data).expect("room in memory");
    Input::new(file).ok()
}

fn open(data: &[u8]) -> Option<Reader> {
    Reader::of(input(data)?, "-".as_ref()).ok()
}

/// Replays the bytes as a capture, and as the records of one.
pub fn capture(data: &[u8]) {
    for file in [data, &capture::of_records(data)] {
        let replay = |it| why::replay(it, &Selection::default(), Rules::default(), 2);
        if let Some(Ok(explanation)) = input(file).map(|it| Capture::read(it).and_then(replay)) {
            let screen = Screen {
                width: 100,
                has_color: false,
            };
            black_box(render::why::table(&explanation, screen));
            black_box(render::why::json(&explanation));
            black_box(render::html::why::render(&explanation).ok());
        }
    }
}

/// Reads the bytes as a recording, in each way that a command would.
pub fn perf_data(data: &[u8]) {
    let Some(mut reader) = open(data) else { return };
    let (mut maps, mut tasks, mut out) =
        (Maps::new(reader.metadata()), Tasks::default(), Vec::new());
    let mut encoders: [Box<dyn Encoder>; 3] = [
        Box::new(Text),
        Box::new(Json::default()),
        Box::new(Perfetto::new(&reader.metadata().catalog)),
    ];
    let _ = reader.try_for_each(|record| {
        maps.apply(&record);
        tasks.apply(&record);
        if let Record::Sample(sample) = record {
            black_box(sample.branches().count());
            for encoder in &mut encoders {
                out.clear();
                encoder.event(&mut out, &sample, &tasks, &mut |_| true);
            }
        }
        Ok(())
    });
    black_box(reader.warnings());

    let selection = Selection {
        threads: true,
        tree: Some(Pid(1)),
        ..Selection::default()
    };
    if let Some(Ok(interval)) = open(data).map(|mut reader| ledger::import(&mut reader, &selection))
    {
        for figures in interval.threads.iter().map(|thread| &thread.figures) {
            let states: u64 = Field::STATES
                .map(|field| figures.or_zero(field))
                .iter()
                .sum();
            assert!(figures.get(Field::Run).is_none() || Some(states) == figures.get(Field::Alive));
        }
    }

    let rules = Rules {
        is_blind: true,
        ..Rules::default()
    };
    let explain = |mut reader| why::explain(&mut reader, &Selection::default(), &rules, 1);
    if let Some(Ok(explanation)) = open(data).map(explain) {
        let paths_ns: u64 = explanation.paths.iter().map(|path| path.ns).sum();
        assert_eq!(paths_ns, explanation.episode_ns);
    }
}

/// Takes the bytes as damage to a JVM's memory and to a stack in it.
pub fn jvm_memory(data: &[u8]) {
    crate::stack::runtime::fuzz_jvm(data);
}

/// Parses the bytes as lines of `perf script`.
pub fn perf_script(data: &[u8]) {
    for line in String::from_utf8_lossy(data).lines() {
        black_box(crate::disasm::script_line::Line::parse(line));
    }
}

/// Reads the bytes as V8's heap.
pub fn v8_heap(data: &[u8]) {
    crate::stack::runtime::fuzz_v8(data);
}
