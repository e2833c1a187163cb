//! Links requests to disks with the threads that made them, and with those threads' sleeps.

use super::activity::ThreadId;
use super::disks::Owner;
use super::timelines::Timelines;
use crate::model::event::{DiskId, Maker, NO_DISK, Object, Stage, Wait};

impl Timelines {
    pub(super) fn request(
        &mut self,
        now: u64,
        disk: DiskId,
        (id, stage, bytes): (u64, Stage, u32),
        is_read: bool,
        maker: Option<Maker>,
    ) {
        let owner = maker.and_then(|maker| match maker {
            Maker::Thread(tid) => self.living(tid).map(Owner::Thread),
            Maker::Writeback(cgroup) => Some(Owner::Writeback(cgroup)),
        });
        let requests = self.disks.by_id.entry(disk).or_default();
        if requests.add(now, id, stage, bytes, owner)
            && let Some(Owner::Thread(id)) = owner
            && let Some(thread) = self.get_mut(id)
        {
            thread.recent.requested[usize::from(is_read)] = disk;
        }
    }

    /// Tells a thread's new sleep, in state D, which disk it is for.
    #[cold]
    pub(super) fn find_disk(
        &mut self,
        id: ThreadId,
        Wait {
            key, call, object, ..
        }: Wait,
    ) {
        let Some(thread) = self.threads[id as usize].as_deref_mut() else {
            return;
        };
        let recent = &mut thread.recent;
        // One that copies from file to file has requests on the other's disk too.
        let own = match std::mem::take(&mut recent.requested) {
            requested if object == Object::FILE => requested[usize::from(call.reads())],
            [written, NO_DISK] => written,
            [_, read] => read,
        };
        // One call may wait several times, for requests that other threads make on its behalf.
        recent.last_io = match own {
            NO_DISK if key != 0 && key == recent.last_io.0 => recent.last_io,
            disk => (key, disk),
        };
        let disk = self.disks.awaited(key, recent.last_io.1);
        thread
            .open_sleep()
            .into_iter()
            .for_each(|sleep| sleep.disk = disk);
    }
}
