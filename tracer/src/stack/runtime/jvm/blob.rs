//! Finds and reads the *blob* at an address in the code cache: the interpreter, a compiled method or a stub.

use std::cell::RefCell;
use std::ops::Range;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::compressed::Stream;
use super::layout::{Address, Layout};
use super::memory::Memory;

const FREE_SEGMENT: u64 = 0xff;
/// Each hop goes back by up to 254 segments, or by fewer where free blocks were joined.
const MAX_HOPS: usize = 1 << 14;
/// The JIT compilers give up on a method long before one of its parts is this large.
const MAX_PART_BYTES: u64 = 4 << 20;
/// The compilers inline 15 calls deep, and further only through method handles.
const MAX_INLINED: usize = 256;
/// A stub with no fixed frame has 0 or -1 for its size.
const MAX_FRAME_WORDS: u64 = 1 << 17;

/// Tells a blob from any that takes its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlobId {
    header: u64,
    pub code: Range<u64>,
    name: String,
    /// 0 unless it is a compiled method.
    compile_id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Blob {
    pub id: BlobId,
    /// With the return address, or 0 if it has no fixed frame.
    pub frame_bytes: u64,
    /// The address at which its prologue ends.
    pub frame_complete: u64,
    pub kind: Kind,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Kind {
    Interpreter,
    Compiled(Nmethod),
    Stub,
}

/// A compiled method, or the wrapper through which compiled code calls a native one.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Nmethod {
    pub method: u64,
    #[serde(with = "serde_bytes")]
    pub instructions: Vec<u8>,
    /// A frame that is to be deoptimised returns to one of these, and keeps its true return address at this offset.
    pub deopt_handlers: [u64; 2],
    pub original_pc_offset: u64,
    /// Offsets in the code, in order, each with its place in `scopes`. There is one after each call of Java code, and at each safepoint.
    pub points: Vec<(u32, u32)>,
    pub scopes: Vec<Scope>,
    /// The points that have been found to stand for other offsets.
    #[serde(skip)]
    pub known_points: RefCell<HashMap<u32, Option<u32>>>,
}

/// A place in a method's bytecodes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub method: u64,
    pub bytecode_index: u32,
    /// The place in `scopes` of the call that it was inlined at. That is an earlier one.
    pub caller: Option<u32>,
}

impl BlobId {
    pub fn at(memory: &dyn Memory, layout: &Layout, address: u64) -> Option<Self> {
        let (header, fields) = (header_of(memory, layout, address)?, &layout.blob);
        let mut id = Self {
            header,
            code: range(memory, header, &fields.code).filter(|it| it.contains(&address))?,
            name: memory.c_string(fields.name.read(memory, header)?)?,
            compile_id: 0,
        };
        if id.is_compiled() {
            id.compile_id = layout.nmethod.compile_id.read(memory, header)?;
        }
        Some(id)
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    fn is_compiled(&self) -> bool {
        matches!(&*self.name, "nmethod" | "native nmethod")
    }
}

fn header_of(memory: &dyn Memory, layout: &Layout, address: u64) -> Option<u64> {
    let heap = layout.heap_of(address)?;
    let mut segment = (address - heap.reserved.start) / heap.segment_bytes;
    for _ in 0..MAX_HOPS {
        match memory.number(heap.segment_map.checked_add(segment)?, 1)? {
            FREE_SEGMENT => return None,
            0 => {
                let block = heap.reserved.start + segment * heap.segment_bytes;
                let is_used = layout.blob.block_is_used.read(memory, block)? != 0;
                return (block.checked_add(layout.blob.block_bytes)).filter(|_| is_used);
            }
            back => segment = segment.checked_sub(back)?,
        }
    }
    None
}

fn range(memory: &dyn Memory, header: u64, part: &Range<Address>) -> Option<Range<u64>> {
    Some(part.start.read(memory, header)?..part.end.read(memory, header)?)
}

fn length_of(part: &Range<u64>) -> Option<u64> {
    (part.end.checked_sub(part.start)).filter(|&length| length <= MAX_PART_BYTES)
}

impl Blob {
    pub fn read(memory: &dyn Memory, layout: &Layout, id: BlobId) -> Option<Self> {
        let words = layout.blob.frame_words.read(memory, id.header)?;
        let prologue_bytes = layout.blob.frame_complete_offset.read(memory, id.header)?;
        Some(Self {
            frame_bytes: if words < MAX_FRAME_WORDS {
                8 * words
            } else {
                0
            },
            frame_complete: id.code.start.saturating_add(prologue_bytes),
            kind: match id.name() {
                "Interpreter" => Kind::Interpreter,
                _ if id.is_compiled() => Kind::Compiled(Nmethod::read(memory, layout, &id)?),
                _ => Kind::Stub,
            },
            id,
        })
    }

    /// The methods at a point in compiled code, innermost first, each with the index of its bytecode. With no point, only the outermost is known.
    pub fn methods_at(&self, point: Option<u32>) -> Vec<(u64, Option<u32>)> {
        let Kind::Compiled(nmethod) = &self.kind else {
            return Vec::new();
        };
        let scope = |place: u32| nmethod.scopes.get(place as usize);
        let place =
            point.and_then(|point| nmethod.points.binary_search_by_key(&point, |it| it.0).ok());
        let Some(innermost) = place.and_then(|place| scope(nmethod.points[place].1)) else {
            return vec![(nmethod.method, None)];
        };
        let scopes = std::iter::successors(Some(innermost), |inner| scope(inner.caller?));
        Vec::from_iter(
            scopes
                .take(MAX_INLINED)
                .map(|it| (it.method, Some(it.bytecode_index))),
        )
    }

    pub fn size(&self) -> usize {
        let tables = match &self.kind {
            Kind::Compiled(it) => {
                it.instructions.len() + size_of_val(&*it.points) + size_of_val(&*it.scopes)
            }
            Kind::Interpreter | Kind::Stub => 0,
        };
        size_of::<Self>() + self.id.name.len() + tables
    }
}

impl Nmethod {
    fn read(memory: &dyn Memory, layout: &Layout, id: &BlobId) -> Option<Self> {
        let (fields, header) = (&layout.nmethod, id.header);
        let copy = |part: &Range<u64>| memory.bytes(part.start, length_of(part)? as usize);
        let mut nmethod = Self {
            method: fields.method.read(memory, header)?,
            instructions: copy(&id.code)?,
            ..Self::default()
        };
        if id.name == "native nmethod" {
            return Some(nmethod);
        }
        let [plain, method_handle] =
            (fields.deopt_handlers.each_ref()).map(|it| it.read(memory, header));
        nmethod.deopt_handlers = [plain?, method_handle?];
        nmethod.original_pc_offset = fields.original_pc_offset.read(memory, header)?;
        let mut scopes = Scopes {
            version: layout.version,
            stream: copy(&range(memory, header, &fields.scopes)?)?,
            metadata: copy(&range(memory, header, &fields.metadata)?)?,
            decoded: Vec::new(),
            by_offset: HashMap::default(),
        };
        let table = range(memory, header, &fields.pc_descs)?;
        for index in 0..length_of(&table)?.checked_div(fields.pc_desc_bytes)? {
            let entry = table.start + index * fields.pc_desc_bytes;
            let pc_offset = fields.pc_desc_pc_offset.read(memory, entry)? as u32;
            // The first and the last entries only mark the table's ends.
            if let scope @ 1.. = fields.pc_desc_scope_offset.read(memory, entry)? as u32 {
                nmethod.points.push((pc_offset, scopes.decode(scope)?));
            }
        }
        nmethod.scopes = scopes.decoded;
        Some(nmethod)
    }

    /// The offset of the first point from an offset on.
    pub fn point_from(&self, offset: u32) -> Option<u32> {
        let next = self.points.partition_point(|it| it.0 < offset);
        self.points.get(next).map(|it| it.0)
    }
}

/// Decodes each of a method's scopes once, though many points share it.
struct Scopes {
    version: u64,
    stream: Vec<u8>,
    /// The pointers that the stream refers to, counted from 1.
    metadata: Vec<u8>,
    decoded: Vec<Scope>,
    by_offset: HashMap<u32, u32>,
}

impl Scopes {
    /// The place in `decoded` of the scope at an offset in the stream.
    fn decode(&mut self, mut offset: u32) -> Option<u32> {
        let mut new = Vec::new();
        while offset != 0 && !self.by_offset.contains_key(&offset) {
            let mut stream = Stream::new(self.stream.get(offset as usize..)?, self.version);
            let (caller, method, index) =
                (stream.unsigned()?, stream.unsigned()?, stream.unsigned()?);
            let (pointers, _) = self.metadata.as_chunks();
            let method = u64::from_ne_bytes(*pointers.get(method.checked_sub(1)? as usize)?);
            // The indexes count from -1, which is the taking of a synchronized method's lock.
            new.push((offset, method, index.saturating_sub(1)));
            // A caller is written before its callee, so this ends.
            offset = Some(caller).filter(|&caller| caller < offset)?;
        }
        let mut caller = self.by_offset.get(&offset).copied();
        for (offset, method, bytecode_index) in new.into_iter().rev() {
            let place = self.decoded.len() as u32;
            self.decoded.push(Scope {
                method,
                bytecode_index,
                caller,
            });
            self.by_offset.insert(offset, place);
            caller = Some(place);
        }
        caller
    }
}
