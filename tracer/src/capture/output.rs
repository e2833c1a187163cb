//! Writes records in blocks, with each text and each frame once.

use std::io::Write;

use anyhow::{Error, Result, anyhow};
use foldhash::HashMap;

use super::blocks;
use super::limits::{MAX_ENTRIES, MAX_STACK_BYTES, MAX_STACK_FRAMES, MAX_TEXT_BYTES};
use super::wire::{self, Record, Text};
use crate::model::{Cgroup, Frame, Lack, Name, PodName, StackId, Symbol};

pub struct Output<W> {
    to: W,
    block: Vec<u8>,
    /// After one, nothing more is written.
    failure: Option<Error>,
    texts: HashMap<Name, Text>,
    frames: HashMap<Frame, u32>,
}

impl<W: Write> Output<W> {
    pub fn new(mut to: W) -> Result<Self> {
        to.write_all(&blocks::header())?;
        Ok(Self {
            to,
            block: Vec::new(),
            failure: None,
            texts: HashMap::default(),
            frames: HashMap::default(),
        })
    }

    pub fn put(&mut self, record: Record) {
        if let Err(error) = postcard::to_io(&record, &mut self.block) {
            self.failure.get_or_insert(error.into());
        }
        if self.block.len() >= blocks::FULL_BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        if self.failure.is_none() {
            let written = blocks::pack(&self.block).and_then(|block| self.to.write_all(&block));
            self.failure = written.err().map(Into::into);
        }
        self.block.clear();
    }

    /// Writes all so far, unless something has failed.
    pub fn flushed(mut self) -> Result<Self> {
        self.flush();
        self.failure.take().map_or(Ok(self), Err)
    }

    pub fn limit(&mut self, count: usize, most: usize, what: &str) {
        if count >= most && self.failure.is_none() {
            self.failure = Some(anyhow!("a capture holds up to {most} {what}"));
        }
    }

    pub fn text(&mut self, text: &str) -> Text {
        if let Some(&known) = self.texts.get(text) {
            return known;
        }
        let place = self.texts.len();
        self.limit(place, MAX_ENTRIES, "names");
        self.texts.insert(text.into(), place as Text);
        let kept = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        self.put(Record::Text(kept.into()));
        place as Text
    }

    pub fn cgroup(&mut self, cgroup: &Cgroup) -> wire::Cgroup {
        wire::Cgroup {
            path: self.text(&cgroup.path),
            pod: PodName::parts(cgroup.pod.as_ref()).map(|part| part.map(|part| self.text(part))),
        }
    }

    pub fn stack(&mut self, stack: StackId, frames: Vec<Frame>) {
        let frames = innermost(frames).into_iter();
        let frames = frames.map(|frame| self.frame(frame)).collect();
        self.put(Record::Stack(stack.0, frames));
    }

    fn frame(&mut self, frame: Frame) -> u32 {
        if let Some(&known) = self.frames.get(&frame) {
            return known;
        }
        let Symbol {
            name,
            source,
            interpreted_function,
            layer,
            is_inlined,
            binary,
            lack,
        } = frame.symbol().clone();
        let stored = wire::Frame {
            name: self.text(&name),
            source: source.map(|source| (self.text(&source.path), source.line)),
            interpreted_function: interpreted_function.map(|name| self.text(&name)),
            layer: layer.into(),
            is_inlined,
            binary: binary.map(|it| (self.text(&it.path), it.build_id.map(|id| self.text(&id)))),
            lack: lack.map(|lack| match lack {
                Lack::Name(reason) => wire::Lack::Name(self.text(&reason)),
                Lack::File(reason) => wire::Lack::File(self.text(&reason)),
                Lack::Line(reason) => wire::Lack::Line(self.text(&reason)),
            }),
        };
        let place = self.frames.len();
        self.limit(place, MAX_ENTRIES, "frames");
        self.frames.insert(frame, place as u32);
        self.put(Record::Frame(stored));
        place as u32
    }
}

/// As much of a stack as a reader takes.
fn innermost(mut frames: Vec<Frame>) -> Vec<Frame> {
    const MARK: &str = "[truncated]";
    let mut bytes = MARK.len();
    let fits = |frame: &&Frame| {
        bytes += frame.len();
        bytes <= MAX_STACK_BYTES
    };
    let kept = frames.iter().rev().take(MAX_STACK_FRAMES - 1);
    if let extra @ 1.. = frames.len() - kept.take_while(fits).count() {
        frames.splice(..extra, [MARK.into()]);
    }
    frames
}
