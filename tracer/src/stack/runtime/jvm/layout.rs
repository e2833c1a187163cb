//! Where one running JVM keeps its code and its methods. Nearly all that differs between versions is settled here.

use std::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use super::memory::{Field, Memory};
use super::vm_structs::{Exports, Missing, VmStructs};

/// The tables give no encodings, and few of a frame's slots, so a later JDK can't be taken on trust.
pub const VERSIONS: RangeInclusive<u64> = 8..=25;
/// There are at most three.
const MAX_HEAPS: u64 = 8;

/// Why a process has no layout.
#[derive(Debug, Serialize, Deserialize)]
pub enum NoLayout {
    /// It has not yet generated its interpreter, or it has exited.
    NotRunning,
    Denied,
    /// What follows "process 123 is".
    Unknown(String),
}

impl From<Missing> for NoLayout {
    fn from(Missing(name): Missing) -> Self {
        Self::Unknown(format!("a JVM that doesn't describe its `{name}`"))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Layout {
    /// The JDK's, such as 17.
    pub version: u64,
    pub heaps: Vec<Heap>,
    /// Where Java code returns to when native code has called it.
    pub call_stub_return: u64,
    pub blob: BlobLayout,
    pub nmethod: NmethodLayout,
    pub method: MethodLayout,
}

/// A `CodeHeap`, which is one part of the code cache.
#[derive(Serialize, Deserialize)]
pub struct Heap {
    pub reserved: Range<u64>,
    /// A byte for each segment, which leads back to the first segment of its block.
    pub segment_map: u64,
    pub segment_bytes: u64,
}

/// How a blob's header gives the address of one of its parts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Address {
    /// Without one, the offsets count from the header.
    pub pointer: Option<Field>,
    pub offsets: Vec<Field>,
}

impl Address {
    pub fn read(&self, memory: &dyn Memory, blob: u64) -> Option<u64> {
        let base = (self.pointer).map_or(Some(blob), |pointer| pointer.read(memory, blob))?;
        let add = |sum: u64, offset: &Field| sum.checked_add(offset.read(memory, blob)?);
        self.offsets.iter().try_fold(base, add)
    }
}

/// Of a `CodeBlob`, and of the `HeapBlock` that comes before it.
#[derive(Serialize, Deserialize)]
pub struct BlobLayout {
    pub block_is_used: Field,
    pub block_bytes: u64,
    pub name: Field,
    pub code: Range<Address>,
    pub frame_words: Field,
    pub frame_complete_offset: Field,
}

/// Of an `nmethod`, which is the blob of a compiled method.
#[derive(Serialize, Deserialize)]
pub struct NmethodLayout {
    pub method: Field,
    pub compile_id: Field,
    pub deopt_handlers: [Address; 2],
    pub original_pc_offset: Field,
    pub pc_descs: Range<Address>,
    pub scopes: Range<Address>,
    pub metadata: Range<Address>,
    pub pc_desc_bytes: u64,
    pub pc_desc_pc_offset: Field,
    pub pc_desc_scope_offset: Field,
}

/// Of a `Method`, and of what leads from it to its names.
#[derive(Serialize, Deserialize)]
pub struct MethodLayout {
    pub access_flags: Field,
    pub const_method: Field,
    /// These are in its `ConstMethod`, whose header is followed by the bytecodes and then by the table of lines.
    pub header_bytes: u64,
    pub total_words: Field,
    pub flags: Field,
    pub bytecode_bytes: Field,
    pub name_index: Field,
    pub pool: Field,
    /// These are in its `ConstantPool`, whose header is followed by the entries.
    pub pool_header_bytes: u64,
    pub pool_class: Field,
    pub class_name: Field,
    pub file_index: FileIndex,
    pub symbol_length: Field,
    pub symbol_text_offset: u64,
}

/// What has the index, in the constant pool, of the source file's name.
#[derive(Serialize, Deserialize)]
pub enum FileIndex {
    InClass(Field),
    InPool(Field),
}

impl Layout {
    pub fn read(memory: &dyn Memory, exports: &Exports) -> Result<Self, NoLayout> {
        let structs = VmStructs::read(memory, exports).ok_or(NoLayout::NotRunning)?;
        let jvm = Jvm { structs, memory };
        let call_stub_return = jvm.variable("StubRoutines::_call_stub_return_address")?;
        let version = jvm.version()?;
        if !VERSIONS.contains(&version) {
            return Err(NoLayout::Unknown(format!("JDK {version}")));
        }
        Ok(Self {
            version,
            heaps: jvm.heaps()?,
            call_stub_return,
            blob: BlobLayout::of(&jvm.structs)?,
            nmethod: NmethodLayout::of(&jvm.structs, version)?,
            method: MethodLayout::of(&jvm.structs)?,
        })
    }

    pub fn heap_of(&self, address: u64) -> Option<&Heap> {
        self.heaps.iter().find(|it| it.reserved.contains(&address))
    }
}

/// Reads values that are 0 only until the JVM has started.
struct Jvm<'a> {
    structs: VmStructs,
    memory: &'a dyn Memory,
}

impl Jvm<'_> {
    fn value(&self, object: u64, name: &str) -> Result<u64, NoLayout> {
        let value = self.structs.field(name)?.read(self.memory, object);
        value.filter(|&it| it != 0).ok_or(NoLayout::NotRunning)
    }

    fn variable(&self, name: &str) -> Result<u64, NoLayout> {
        self.value(0, name)
    }

    /// Up to JDK 8, HotSpot had version numbers of its own, in two parts. 25 was that of JDK 8.
    fn version(&self) -> Result<u64, NoLayout> {
        let major = self.variable("Abstract_VM_Version::_vm_major_version")?;
        let third_part = "Abstract_VM_Version::_vm_security_version";
        match (self.structs.field(third_part), major) {
            (Ok(_), _) => Ok(major),
            (Err(_), 25) => Ok(8),
            (Err(_), _) => Err(NoLayout::Unknown(format!("HotSpot {major}"))),
        }
    }

    fn heaps(&self) -> Result<Vec<Heap>, NoLayout> {
        if self.structs.field("CodeCache::_heap").is_ok() {
            return Ok(vec![self.heap(self.variable("CodeCache::_heap")?)?]);
        }
        let list = self.variable("CodeCache::_heaps")?;
        let count = (self.value(list, "GrowableArrayBase::_len"))
            .or_else(|_| self.value(list, "GenericGrowableArray::_len"))?;
        let items = self.value(list, "GrowableArray<int>::_data")?;
        let heap = |index| {
            let address = self.memory.word(items.wrapping_add(8 * index));
            self.heap(address.ok_or(NoLayout::NotRunning)?)
        };
        (0..count.min(MAX_HEAPS)).map(heap).collect()
    }

    fn heap(&self, heap: u64) -> Result<Heap, NoLayout> {
        let space = |name| self.structs.offset(name).map(|it| heap.wrapping_add(it));
        let (code, map) = (space("CodeHeap::_memory")?, space("CodeHeap::_segmap")?);
        let start = |space| self.value(space, "VirtualSpace::_low_boundary");
        let shift = self.value(heap, "CodeHeap::_log2_segment_size")?;
        Ok(Heap {
            reserved: start(code)?..self.value(code, "VirtualSpace::_high_boundary")?,
            segment_map: start(map)?,
            segment_bytes: 1_u64.wrapping_shl(shift as u32),
        })
    }
}

/// The pointer in a field, plus the offsets in some others.
fn at(structs: &VmStructs, pointer: &str, offsets: &[&str]) -> Result<Address, Missing> {
    Ok(Address {
        pointer: Some(structs.field(pointer)?),
        ..within(structs, offsets)?
    })
}

/// The blob's own address, plus the offsets in some fields.
fn within(structs: &VmStructs, offsets: &[&str]) -> Result<Address, Missing> {
    let offsets = offsets.iter().map(|name| structs.field(name));
    Ok(Address {
        pointer: None,
        offsets: offsets.collect::<Result<_, _>>()?,
    })
}

impl BlobLayout {
    fn of(structs: &VmStructs) -> Result<Self, Missing> {
        let either =
            |pointer, offset| at(structs, pointer, &[]).or_else(|_| within(structs, &[offset]));
        Ok(Self {
            block_is_used: structs.field("HeapBlock::Header::_used")?,
            block_bytes: structs.size_of("HeapBlock")?,
            name: structs.field("CodeBlob::_name")?,
            code: either("CodeBlob::_code_begin", "CodeBlob::_code_offset")?
                ..either("CodeBlob::_code_end", "CodeBlob::_data_offset")?,
            frame_words: structs.field("CodeBlob::_frame_size")?,
            frame_complete_offset: structs.field("CodeBlob::_frame_complete_offset")?,
        })
    }
}

impl NmethodLayout {
    fn of(structs: &VmStructs, version: u64) -> Result<Self, Missing> {
        const PC_DESCS: &str = "nmethod::_scopes_pcs_offset";
        const SCOPES: &str = "nmethod::_scopes_data_offset";
        const METADATA: &str = "nmethod::_metadata_offset";
        let inside = |offset| within(structs, &[offset]);
        let pointer = |name| at(structs, name, &[]);
        // From 23 the debug data is outside the code cache, and from 25 the metadata is too.
        let immutable = |offset| at(structs, "nmethod::_immutable_data", &[offset]);
        let mutable = |offset| at(structs, "CodeBlob::_mutable_data", &[offset]);
        let scopes = match version {
            ..=8 => inside(SCOPES)?..inside(PC_DESCS)?,
            9..=22 => pointer("CompiledMethod::_scopes_data_begin")?..inside(PC_DESCS)?,
            23.. => immutable(SCOPES)?..immutable("nmethod::_immutable_data_size")?,
        };
        Ok(Self {
            method: (structs.field("CompiledMethod::_method"))
                .or_else(|_| structs.field("nmethod::_method"))?,
            compile_id: structs.field("nmethod::_compile_id")?,
            deopt_handlers: match version {
                ..=8 => [
                    inside("nmethod::_deoptimize_offset")?,
                    inside("nmethod::_deoptimize_mh_offset")?,
                ],
                9..=22 => [
                    pointer("CompiledMethod::_deopt_handler_begin")?,
                    pointer("CompiledMethod::_deopt_mh_handler_begin")?,
                ],
                23.. => [
                    inside("nmethod::_deopt_handler_offset")?,
                    inside("nmethod::_deopt_mh_handler_offset")?,
                ],
            },
            original_pc_offset: structs.field("nmethod::_orig_pc_offset")?,
            pc_descs: match version {
                ..=22 => inside(PC_DESCS)?..inside("nmethod::_dependencies_offset")?,
                23.. => immutable(PC_DESCS)?..immutable(SCOPES)?,
            },
            metadata: match version {
                ..=22 => inside(METADATA)?..scopes.start.clone(),
                23..=24 => {
                    within(structs, &["CodeBlob::_data_offset", METADATA])?
                        ..inside("CodeBlob::_size")?
                }
                25.. => {
                    mutable("CodeBlob::_relocation_size")?..mutable("CodeBlob::_mutable_data_size")?
                }
            },
            scopes,
            pc_desc_bytes: structs.size_of("PcDesc")?,
            pc_desc_pc_offset: structs.field("PcDesc::_pc_offset")?,
            pc_desc_scope_offset: structs.field("PcDesc::_scope_decode_offset")?,
        })
    }
}

impl MethodLayout {
    fn of(structs: &VmStructs) -> Result<Self, Missing> {
        let field = |name| structs.field(name);
        Ok(Self {
            access_flags: field("Method::_access_flags")?,
            const_method: field("Method::_constMethod")?,
            header_bytes: structs.size_of("ConstMethod")?,
            total_words: field("ConstMethod::_constMethod_size")?,
            flags: field("ConstMethod::_flags._flags").or_else(|_| field("ConstMethod::_flags"))?,
            bytecode_bytes: field("ConstMethod::_code_size")?,
            name_index: field("ConstMethod::_name_index")?,
            pool: field("ConstMethod::_constants")?,
            pool_header_bytes: structs.size_of("ConstantPool")?,
            pool_class: field("ConstantPool::_pool_holder")?,
            class_name: field("Klass::_name")?,
            file_index: match field("InstanceKlass::_source_file_name_index") {
                Ok(index) => FileIndex::InClass(index),
                Err(_) => FileIndex::InPool(field("ConstantPool::_source_file_name_index")?),
            },
            symbol_length: field("Symbol::_length")?,
            symbol_text_offset: structs.offset("Symbol::_body")?,
        })
    }
}
