//! Gives each file, pipe, socket and disk in the event log a key, and sends its name to the reader once.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use tracer_common::event_log::{Object, ObjectName, PIPE_KEY, form};
use tracer_common::stacks::kind;

use super::sample::QUIETLY;
use crate::config::{layout, mode};
use crate::kernel::file::{File, format};
use crate::kernel::site::mix;
use crate::kernel::socket::Socket;
use crate::maps::{SAMPLES, control};

/// The keys whose names have been sent. If two collide, a name is sent again.
static mut SENT: [u64; SENT_COUNT] = [0; SENT_COUNT];
const SENT_COUNT: usize = 1 << 10;

#[inline(always)]
fn sent(key: u64) -> *mut u64 {
    (&raw mut SENT)
        .cast::<u64>()
        .wrapping_add((key >> 8) as usize % SENT_COUNT)
}

#[inline(always)]
fn stamp(key: u64) -> u64 {
    key ^ control().map_or(0, |control| control.names_epoch)
}

/// Whether the reader has been sent a key's name.
#[inline(always)]
pub fn is_announced(key: u64) -> bool {
    // SAFETY: the index is in bounds, and a race only sends a name twice.
    unsafe { sent(key).read_volatile() == stamp(key) }
}

/// A key, with its `Object` in the low byte.
#[derive(Clone, Copy)]
pub struct Keyed(pub u64);

impl Keyed {
    const NONE: Self = Self(0);

    #[inline(always)]
    fn new(key: u64, object: Object) -> Self {
        Self(key & !0xff | u64::from(object.0))
    }

    #[inline(always)]
    pub fn key(self) -> u64 {
        self.0 & !0xff
    }

    #[inline(always)]
    pub fn object(self) -> Object {
        Object(self.0 as u8)
    }

    #[inline(always)]
    fn announce(self, write: impl FnOnce(&mut ObjectName)) -> Self {
        let key = self.key();
        if !is_announced(key)
            && let Some(mut record) = SAMPLES.reserve_bytes(size_of::<ObjectName>(), 0)
        {
            // SAFETY: the record is aligned and large enough, and any bytes are a valid name.
            let name = unsafe { &mut *record.as_mut_ptr().cast::<ObjectName>() };
            (name.kind, name.key) = (kind::OBJECT_NAME, key);
            write(name);
            record.submit(QUIETLY);
            // SAFETY: as in `is_announced`.
            unsafe { sent(key).write_volatile(stamp(key)) };
        }
        self
    }
}

/// What a thread that sleeps in a call on this file waits on.
#[inline(always)]
fn of_file(file: u64) -> Keyed {
    let file = File(file);
    let inode = file.inode();
    let object = match inode.format() {
        format::ANONYMOUS => return Keyed::NONE,
        format::FIFO => Object::PIPE,
        format::SOCKET => {
            let socket = file.as_socket();
            let keyed = Keyed(key_of_socket(socket.0));
            return match keyed.object() == Object::SERVER && !socket.awaits_reply() {
                true => Keyed::new(keyed.key(), Object::SOCKET),
                false => keyed,
            };
        }
        _ => Object::FILE,
    };
    let (number, name_hash) = (inode.number(), file.name_hash());
    if object == Object::PIPE && name_hash == 0 {
        return Keyed::new(PIPE_KEY | u64::from(number as u32) << 8, object);
    }
    // A file system soon gives a deleted file's number to another, and the kernel its address.
    let key = mix(
        mix(mix(inode.generation().into(), number), inode.0),
        name_hash,
    );
    let disk = key_of_disk(inode.disk());
    Keyed::new(key, object).announce(|name| {
        name.number = disk;
        file.write_path(name);
    })
}

#[inline(always)]
fn of_socket(socket: u64) -> Keyed {
    let (object, address) = Socket(socket).role();
    Keyed::new(address.key(), object).announce(|name| address.write(name))
}

#[inline(always)]
fn of_disk(disk: u64) -> Keyed {
    const NAME_BYTES: u32 = 32;
    Keyed::new(mix(2, disk), Object::NONE).announce(|name| {
        let from = disk + u64::from(layout!(block.disk_name));
        // SAFETY: the helper accepts any source address, and there is room for the name.
        let length = unsafe {
            bpf_probe_read_kernel_str(name.bytes.as_mut_ptr().cast(), NAME_BYTES, from as *const _)
        };
        (name.form, name.length) = (form::DISK, length as u32);
    })
}

/// Returns a [`Keyed`]. It is exported, as the next ones are, so that the verifier walks it once.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn key_of_file(file: u64) -> u64 {
    // Before 6.8 the verifier walks an exported function even if nothing calls it.
    if mode().has_log() { of_file(file).0 } else { 0 }
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn key_of_socket(socket: u64) -> u64 {
    if mode().has_log() {
        of_socket(socket).0
    } else {
        0
    }
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn key_of_disk(disk: u64) -> u64 {
    if mode().has_log() && disk != 0 {
        of_disk(disk).0
    } else {
        0
    }
}
