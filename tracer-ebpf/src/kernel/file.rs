//! Finds the file behind a descriptor, and its path.

use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use tracer_common::abi::ABSENT;
use tracer_common::event_log::{COMPONENT_BYTES, ObjectName, PATH_BYTES, form};

use super::read::{Typed, probe_read};
use super::socket::Socket;
use super::task::Task;
use crate::config::layout;

/// A path with more components and mounts than this loses its start.
const MAX_STEPS: usize = 24;

/// A `struct file`, or 0, all of whose fields read as 0.
#[derive(Clone, Copy)]
pub struct File(pub u64);

#[derive(Clone, Copy)]
pub struct Inode(pub u64);

impl Inode {
    /// The top bits of its mode.
    #[inline(always)]
    pub fn format(self) -> u16 {
        probe_read::<u16>(self.0, layout!(files.inode_mode)) >> 12
    }

    #[inline(always)]
    pub fn number(self) -> u64 {
        probe_read(self.0, layout!(files.inode_number))
    }

    /// Tells it from an earlier inode with its number.
    #[inline(always)]
    pub fn generation(self) -> u32 {
        probe_read(self.0, layout!(files.inode_generation))
    }

    /// The `struct gendisk` that its file system is on, or 0.
    #[inline(always)]
    pub fn disk(self) -> u64 {
        if layout!(block.device_disk) == ABSENT {
            return 0;
        }
        let super_block = probe_read(self.0, layout!(block.inode_super_block));
        let device = probe_read(super_block, layout!(block.super_block_device));
        probe_read(device, layout!(block.device_disk))
    }
}

/// Values of [`Inode::format`].
pub mod format {
    pub const FIFO: u16 = 0o01;
    pub const REGULAR: u16 = 0o10;
    pub const SOCKET: u16 = 0o14;
    /// An eventfd, a timerfd and their like.
    pub const ANONYMOUS: u16 = 0;
}

impl File {
    #[inline(always)]
    pub fn of(task: Task, descriptor: u32) -> Self {
        let table: Typed = task.files().load(layout!(files.files_table));
        if descriptor >= table.load(layout!(files.table_size)) {
            return Self(0);
        }
        let files: u64 = table.load(layout!(files.table_files));
        Self(probe_read(files + 8 * u64::from(descriptor), 0))
    }

    /// A file through which some process has mapped a `struct address_space`.
    #[inline(always)]
    pub fn of_mapping(mapping: u64) -> Self {
        if layout!(files.area_node) == ABSENT {
            return Self(0);
        }
        let node: u64 = probe_read(mapping, layout!(files.mapping_areas));
        let area = node.wrapping_sub(layout!(files.area_node).into());
        Self(probe_read(area, layout!(files.area_file)))
    }

    #[inline(always)]
    pub fn inode(self) -> Inode {
        Inode(probe_read(self.0, layout!(files.file_inode)))
    }

    #[inline(always)]
    fn dentry(self) -> u64 {
        probe_read(self.0, layout!(files.file_dentry))
    }

    /// It is 0 for a pipe with no name.
    #[inline(always)]
    pub fn name_hash(self) -> u64 {
        probe_read(self.dentry(), layout!(files.dentry_name_hash))
    }

    /// Only for [`format::SOCKET`].
    #[inline(always)]
    pub fn as_socket(self) -> Socket {
        let socket = probe_read(self.0, layout!(files.file_private_data));
        Socket(probe_read(socket, layout!(sockets.socket_sock)))
    }

    /// Gives `name` the path from the root of the file's mount namespace.
    #[inline(always)]
    pub fn write_path(self, name: &mut ObjectName) {
        let vfsmount: u64 = probe_read(self.0, layout!(files.file_vfsmount));
        let mut mount = vfsmount - u64::from(layout!(files.mount_vfsmount));
        let mut dentry = self.dentry();
        (name.form, name.length) = (form::PATH_END, 0);
        for _ in 0..MAX_STEPS {
            let root_at = layout!(files.mount_vfsmount) + layout!(files.vfsmount_root);
            let is_root = dentry == probe_read(mount, root_at);
            // SAFETY: a reference is valid to read. Read from memory, the length is the same to the verifier on every path.
            let length = unsafe { core::ptr::read_volatile(&name.length) } as usize;
            if is_root {
                let above = probe_read(mount, layout!(files.mount_parent));
                if above == mount {
                    name.form = form::PATH;
                    break;
                }
                (dentry, mount) = (probe_read(mount, layout!(files.mount_point)), above);
                continue;
            }
            let to = name.bytes.as_mut_ptr().wrapping_add(length % PATH_BYTES);
            let from: u64 = probe_read(dentry, layout!(files.dentry_name));
            // SAFETY: the helper accepts any source address, and there is room for a whole component.
            let copied = unsafe {
                bpf_probe_read_kernel_str(to.cast(), COMPONENT_BYTES as u32, from as *const _)
            };
            name.length = (length as u32).wrapping_add(copied as u32);
            let parent = probe_read(dentry, layout!(files.dentry_parent));
            if parent == dentry || name.length as usize >= PATH_BYTES {
                break;
            }
            dentry = parent;
        }
    }
}
