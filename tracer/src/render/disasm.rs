//! Executed ranges and their instructions, as a listing or as JSON Lines.

use std::io::{self, Write};

use serde::Serialize;

use crate::disasm::{Block, Instruction, Range};
use crate::text::bytes::push_time;
use crate::text::escaped;
use crate::text::json::write_line;

/// A range's heading, and then its instructions. `is_summary` puts the counts first.
pub(crate) fn push_text(out: &mut Vec<u8>, range: &Range, is_summary: bool) -> io::Result<()> {
    let origin = range.origin;
    if is_summary {
        write!(out, "{}× ", range.count)?;
        if let Some(mispredicted) = range.mispredicted {
            write!(out, "({mispredicted} mispredicted) ")?;
        }
    }
    if let Some(time_ns) = origin.time_ns {
        push_time(out, time_ns, 0);
        out.push(b' ');
    }
    for (label, id) in [("CPU ", origin.cpu), ("tid ", origin.tid)] {
        if let Some(id) = id {
            out.extend(
                [label, itoa::Buffer::new().format(id), " "]
                    .iter()
                    .flat_map(|part| part.bytes()),
            );
        }
    }
    out.extend_from_slice(rendered(range.block, listing)?);
    if !is_summary && range.mispredicted == Some(1) {
        out.extend_from_slice(b"  # mispredicted");
    }
    out.push(b'\n');
    Ok(())
}

fn listing(block: &Block, out: &mut Vec<u8>) -> io::Result<()> {
    write!(out, "{}", escaped(&block.file.path().to_string_lossy()))?;
    if let Some((name, offset)) = &block.symbol {
        write!(out, " {}+{offset:#x}", escaped(name))?;
    }
    if block.instructions.is_empty() {
        write!(
            out,
            " offsets {:#x}-{:#x} (file missing)",
            block.offsets[0], block.offsets[1]
        )?;
    }
    let mut last_source = None;
    for Instruction {
        address,
        text,
        source,
        ..
    } in &block.instructions
    {
        if let Some(source) = source
            .as_ref()
            .filter(|&source| last_source.replace(source) != Some(source))
        {
            write!(out, "\n  {}:{}", escaped(&source.file), source.line)?;
            source
                .text
                .iter()
                .try_for_each(|text| write!(out, "  {}", escaped(&text.replace('\t', " "))))?;
        }
        write!(out, "\n    {address:8x}:  {}", escaped(text))?;
    }
    Ok(())
}

/// What differs each time that a block runs.
#[derive(Serialize)]
struct RunJson {
    time_ns: Option<u64>,
    cpu: Option<u32>,
    pid: Option<u32>,
    tid: Option<u32>,
    count: u64,
    mispredicted: Option<u64>,
}

#[derive(Serialize)]
struct BlockJson<'a> {
    file: &'a str,
    build_id: Option<String>,
    symbol: Option<&'a str>,
    start: Option<String>,
    end: Option<String>,
    start_offset: String,
    end_offset: String,
    instructions: Vec<InstructionJson<'a>>,
}

#[derive(Serialize)]
struct InstructionJson<'a> {
    address: String,
    text: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<SourceJson<'a>>,
}

#[derive(Serialize)]
struct SourceJson<'a> {
    file: &'a str,
    line: u32,
    text: Option<&'a str>,
}

pub(crate) fn push_json(out: &mut Vec<u8>, range: &Range) -> io::Result<()> {
    let Range {
        origin,
        count,
        mispredicted,
        ..
    } = *range;
    let run = RunJson {
        time_ns: origin.time_ns,
        cpu: origin.cpu,
        pid: origin.pid,
        tid: origin.tid,
        count,
        mispredicted,
    };
    serde_json::to_writer(&mut *out, &run)?;
    // The two objects become one: a comma takes the place of the braces where they meet.
    out.pop();
    out.push(b',');
    out.extend_from_slice(&rendered(range.block, block_json)?[1..]);
    Ok(())
}

fn block_json(block: &Block, out: &mut Vec<u8>) -> io::Result<()> {
    let hex = |number: u64| format!("{number:#x}");
    let instructions = block
        .instructions
        .iter()
        .map(|instruction| InstructionJson {
            address: hex(instruction.address),
            text: &instruction.text,
            source: (instruction.source.as_ref()).map(|source| SourceJson {
                file: &source.file,
                line: source.line,
                text: source.text.as_deref(),
            }),
        });
    let json = BlockJson {
        file: &block.file.path().to_string_lossy(),
        build_id: block.file.build_id_hex(),
        symbol: block.symbol.as_ref().map(|(name, _)| name.as_str()),
        start: block
            .instructions
            .first()
            .map(|instruction| hex(instruction.address)),
        end: block
            .instructions
            .last()
            .map(|instruction| hex(instruction.address)),
        start_offset: hex(block.offsets[0]),
        end_offset: hex(block.offsets[1]),
        instructions: instructions.collect(),
    };
    write_line(out, &json)
}

/// A hot block runs millions of times, and is rendered once.
fn rendered(
    block: &Block,
    render: fn(&Block, &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<&[u8]> {
    let mut bytes = Vec::new();
    if block.rendered.get().is_none() {
        render(block, &mut bytes)?;
    }
    Ok(block.rendered.get_or_init(|| bytes))
}
