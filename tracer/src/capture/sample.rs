//! What the tests write captures from.

use std::fs::File;
use std::io::Write;

use anyhow::Result;
use rustix::fs::{MemfdFlags, memfd_create};

use super::{Capture, Start, Writer};
use crate::input::Input;
use crate::model::event::{Event, Hold, Listener, Namer, Who};
use crate::model::{Binary, Cgroup, Frame, Health, Lack, Layer, Name, SourceLine, StackId, Symbol};

pub const START: Start = Start {
    start_ns: 1_000_000_000_000,
    wall_clock_offset_ns: 1_700_000_000_000_000_000,
    timeline_bytes: 1 << 30,
};

#[derive(Clone, Debug)]
pub enum Told {
    Event(u64, Event),
    Thread(Who, usize),
    Cut(u64),
}

#[derive(Default)]
pub struct Transcript(pub Vec<Told>);

impl Listener for Transcript {
    fn add(&mut self, time_ns: u64, event: Event) {
        self.0.push(Told::Event(time_ns, event));
    }

    fn name(&mut self, who: Who, earlier: usize) {
        self.0.push(Told::Thread(who, earlier));
    }
}

/// A stack has as many frames as its id, and a key is named by its low byte.
pub struct SampleNames;

impl Namer for SampleNames {
    fn frames(&self, stack: StackId) -> Vec<Frame> {
        let frame = |depth: u32| {
            let (kind, name) = (depth as usize % 4, Name::from(format!("f{}", depth % 4)));
            let build_id = (kind == 1).then(|| "beef".into());
            Frame::from(Symbol {
                source: (kind > 1).then(|| SourceLine {
                    path: "a.c".into(),
                    line: 7,
                }),
                interpreted_function: (kind == 3).then(|| name.clone()),
                layer: [Layer::Kernel, Layer::System, Layer::Package, Layer::Program][kind],
                is_inlined: kind == 2,
                binary: (kind > 0).then(|| Binary {
                    path: "/a".into(),
                    build_id,
                }),
                lack: [
                    Lack::Name("stripped".into()),
                    Lack::Line("too large".into()),
                    Lack::File("gone".into()),
                ]
                .get(kind)
                .cloned(),
                name,
            })
        };
        (0..stack.0).map(frame).collect()
    }

    fn object(&self, key: u64) -> Option<Name> {
        let is_futex = (1 << 20..1 << 60).contains(&key);
        (key != 0 && !is_futex).then(|| format!("object {}", key as u8).into())
    }

    fn cgroup(&self, key: u64) -> Option<Cgroup> {
        (key != 0).then(|| format!("/cgroup{}", key as u8).into())
    }
}

pub fn write(start: Start, told: &[Told], holds: &[Hold], health: &Health) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, start)?;
    for told in told.iter().cloned() {
        match told {
            Told::Event(time_ns, event) => writer.add(time_ns, event),
            Told::Thread(who, earlier) => writer.name(who, earlier),
            Told::Cut(end_ns) => writer = writer.cut(end_ns, &SampleNames)?,
        }
    }
    writer.finish(holds, health, &SampleNames)?;
    Ok(bytes)
}

pub fn read(bytes: &[u8]) -> Result<Capture> {
    let mut file = File::from(memfd_create("capture", MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    Capture::read(Input::new(file)?)
}
