//! Walks a copy of a stack with `.eh_frame`, which needs no frame pointers.

use framehop::{
    CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind,
    UnwindRegsNative, Unwinder as _, UnwinderNative,
};
use object::{Object, ObjectSection};
use tracer_common::stacks::Registers;

/// Every process shares one unwinder, in which each file has this much room to itself.
const ROOM: u64 = 1 << 36;

/// Bytes of a stack, from `start` up.
pub struct StackMemory<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackMemory<'_> {
    fn word(&self, address: u64) -> Option<u64> {
        let rest = self
            .bytes
            .get(address.checked_sub(self.start)? as usize..)?;
        Some(u64::from_ne_bytes(*rest.first_chunk()?))
    }
}

#[derive(Default)]
pub struct Unwinder {
    tables: UnwinderNative<Vec<u8>, MayAllocateDuringUnwind>,
    cache: CacheNative<MayAllocateDuringUnwind>,
}

impl Unwinder {
    pub fn add<'a>(&mut self, index: u64, elf: &impl Object<'a>) {
        let range = |name| {
            elf.section_by_name(name)
                .map(|s| s.address()..s.address().saturating_add(s.size()))
        };
        let data = |name| Some(elf.section_by_name(name)?.data().ok()?.to_vec());
        let sections = ExplicitModuleSectionInfo {
            text_svma: range(".text"),
            got_svma: range(".got"),
            eh_frame_svma: range(".eh_frame"),
            eh_frame: data(".eh_frame"),
            eh_frame_hdr_svma: range(".eh_frame_hdr"),
            eh_frame_hdr: data(".eh_frame_hdr"),
            ..ExplicitModuleSectionInfo::default()
        };
        let base = index * ROOM;
        self.tables.add_module(framehop::Module::new(
            String::new(),
            base..base + ROOM,
            base,
            sections,
        ));
    }

    pub fn start(registers: &Registers) -> UnwindRegsNative {
        #[cfg(target_arch = "x86_64")]
        return UnwindRegsNative::new(registers.ip, registers.sp, registers.fp);
        #[cfg(target_arch = "aarch64")]
        return UnwindRegsNative::new_with_ptr_auth_mask(
            framehop::aarch64::PtrAuthMask(u64::MAX >> 16),
            registers.link,
            registers.sp,
            registers.fp,
        );
    }

    /// The caller's return address, or `None` at the outermost frame.
    ///
    /// `place` is a file's index and an address in it. Code in no file is taken to have a frame pointer.
    pub fn step(
        &mut self,
        place: Option<(u64, u64)>,
        is_innermost: bool,
        registers: &mut UnwindRegsNative,
        memory: &StackMemory,
    ) -> Result<Option<u64>, framehop::Error> {
        let address = place.map_or(1, |(index, address)| index * ROOM + address % ROOM);
        let frame = match FrameAddress::from_return_address(address + 1) {
            Some(frame) if !is_innermost => frame,
            _ => FrameAddress::from_instruction_pointer(address),
        };
        let mut read = |address| memory.word(address).ok_or(());
        self.tables
            .unwind_frame(frame, registers, &mut self.cache, &mut read)
    }
}
