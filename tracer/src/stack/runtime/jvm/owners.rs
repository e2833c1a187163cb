//! Finds who has the monitors and the `java.util.concurrent` locks that a JVM's threads are waiting for.

use foldhash::HashMap;

use super::heap::{FieldName, Heap};
use super::layout::Layout;
use super::memory::Memory;
use super::vm_structs::VmStructs;
use crate::stack::runtime::interface::LockOwner;

const MAX_THREADS: usize = 1 << 16;
const MAX_LOCK_STACK_BYTES: u64 = 64 * 8;
/// A monitor has this for its owner if that took it before anyone waited, and has yet to notice.
const ANONYMOUS: u64 = 1;

const BLOCKER: FieldName = ["java/lang/Thread", "parkBlocker"];
const OWNER: FieldName = [
    "java/util/concurrent/locks/AbstractOwnableSynchronizer",
    "exclusiveOwnerThread",
];

struct Jvm<'a> {
    memory: &'a dyn Memory,
    structs: &'a VmStructs,
}

pub fn read(memory: &dyn Memory, structs: &VmStructs, layout: &Layout) -> Option<Vec<LockOwner>> {
    let (jvm, heap) = (Jvm { memory, structs }, Heap::new(memory, structs, layout));
    let threads = jvm.threads()?;
    let by_object: HashMap<_, _> = (threads.iter())
        .filter_map(|&thread| Some((jvm.object_of(thread)?, thread)))
        .collect();
    let of_lock = |thread| {
        let heap = heap.as_ref()?;
        let blocker = heap.reference(jvm.object_of(thread)?, BLOCKER)?;
        by_object.get(&heap.reference(blocker, OWNER)?).copied()
    };
    let mut of_monitors = HashMap::default();
    let hold = |&thread: &u64| {
        let monitor = jvm.of_thread(thread, "_current_pending_monitor");
        let owner = match monitor {
            Some(it) => *(of_monitors.entry(it)).or_insert_with(|| jvm.owner_of(it, &threads)),
            None => of_lock(thread),
        };
        // A thread that has just been given its lock still names it for a moment.
        Some(LockOwner {
            owner: jvm.tid(owner.filter(|&owner| owner != thread)?)?,
            waiter: jvm.tid(thread)?,
            is_untimed: monitor.is_some(),
        })
    };
    Some(threads.iter().filter_map(hold).collect())
}

impl Jvm<'_> {
    /// `None` for 0 too.
    fn member(&self, object: u64, name: &str) -> Option<u64> {
        let value = self.structs.field(name).ok()?.read(self.memory, object);
        value.filter(|&it| it != 0)
    }

    /// For a member whose type the tables don't give.
    fn word(&self, object: u64, name: &str) -> Option<u64> {
        let address = object.checked_add(self.structs.offset(name).ok()?)?;
        self.memory.word(address).filter(|&it| it != 0)
    }

    /// Members have moved between these two classes.
    fn of_thread(&self, thread: u64, name: &str) -> Option<u64> {
        let of = |class| self.member(thread, &format!("{class}::{name}"));
        of("JavaThread").or_else(|| of("Thread"))
    }

    /// The address of each `JavaThread`.
    fn threads(&self) -> Option<Vec<u64>> {
        if let Some(first) = self.member(0, "Threads::_thread_list") {
            let all = std::iter::successors(Some(first), |&it| self.of_thread(it, "_next"));
            return Some(all.take(MAX_THREADS).collect());
        }
        let list = self.member(0, "ThreadsSMRSupport::_java_thread_list")?;
        let length = list.checked_add(self.structs.offset("ThreadsList::_length").ok()?)?;
        let items = self.word(list, "ThreadsList::_threads")?;
        let places = (0..self.memory.number(length, 4)?).take(MAX_THREADS);
        places
            .map(|at| self.memory.word(items.wrapping_add(8 * at)))
            .collect()
    }

    fn tid(&self, thread: u64) -> Option<u32> {
        let offset = self.structs.offset("OSThread::_thread_id").ok()?;
        let address = self.of_thread(thread, "_osthread")?.checked_add(offset)?;
        Some(self.memory.number(address, 4)? as u32)
    }

    /// Its `java.lang.Thread`.
    fn object_of(&self, thread: u64) -> Option<u64> {
        const NAME: &str = "JavaThread::_threadObj";
        let word = self.word(thread, NAME)?;
        match self.structs.is_of_type(NAME, "OopHandle") {
            true => self.memory.word(word),
            false => Some(word),
        }
    }

    /// A monitor names its owner by an address or an id, by an address in its stack, or not at all.
    fn owner_of(&self, monitor: u64, threads: &[u64]) -> Option<u64> {
        let owner = self.word(monitor, "ObjectMonitor::_owner")?;
        let in_stack = self.word(monitor, "ObjectMonitor::_stack_locker");
        let object = self.word(monitor, "ObjectMonitor::_object");
        let object = object.and_then(|handle| self.memory.word(handle));
        let has_on_stack = |thread, address: u64| {
            let [top, size] = ["_stack_base", "_stack_size"].map(|it| self.of_thread(thread, it));
            top.and_then(|top| top.checked_sub(address))
                .is_some_and(|it| Some(it) < size)
        };
        let is_owner = |&thread: &u64| match (owner, in_stack) {
            (ANONYMOUS, Some(address)) => has_on_stack(thread, address),
            (ANONYMOUS, None) => self
                .lock_stack(thread)
                .is_some_and(|mut it| it.any(|it| Some(it) == object)),
            _ => {
                thread == owner
                    || self.of_thread(thread, "_monitor_owner_id") == Some(owner)
                    || has_on_stack(thread, owner)
            }
        };
        threads.iter().copied().find(is_owner)
    }

    /// The objects that a thread has locked with no monitor, from JDK 21.
    fn lock_stack(&self, thread: u64) -> Option<impl Iterator<Item = u64>> {
        let offset = |name| self.structs.offset(name).ok();
        let stack = thread.checked_add(offset("JavaThread::_lock_stack")?)?;
        let first = stack.checked_add(offset("LockStack::_base[0]")?)?;
        let end = thread.checked_add(self.member(stack, "LockStack::_top")?)?;
        let slots = (first..end.min(first.saturating_add(MAX_LOCK_STACK_BYTES))).step_by(8);
        Some(slots.filter_map(|slot| self.memory.word(slot)))
    }
}
