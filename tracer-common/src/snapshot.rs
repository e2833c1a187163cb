//! The snapshot protocol, both sides: how the reader gets every ledger as of one instant, the *cut*,
//! while the hooks go on writing and never wait. `ARCHITECTURE.md` lists each shared word.
//!
//! 1. The reader publishes the cut ahead of time, with [`publish_cut`].
//! 2. A ledger's first event after the cut calls [`roll_over`], which saves a copy as of the cut
//!    **before** it changes the live ledger.
//! 3. Once the cut has passed, and the hooks from before it have ended, the reader calls [`read_at`].
//!
//! `tests/interleavings.rs` checks 2 and 3 with loom, one load and one store at a time.

use bytemuck::{Pod, Zeroable};

/// A cut is published at least this far ahead.
pub const NOTICE_NS: u64 = 250_000;
/// The end of a window that has none yet.
pub const OPEN_END_NS: u64 = u64::MAX;

/// The last cut and the next one, on the monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Window {
    /// The latest cut that `now` has passed.
    #[inline(always)]
    pub fn last_cut(self, now: u64) -> u64 {
        if now >= self.end_ns {
            self.end_ns
        } else {
            self.start_ns
        }
    }
}

/// The hooks' side of the copy of one ledger.
pub trait Writer<T>: Copy {
    /// Lends out the place for the copy.
    fn with_copy(self, change: impl FnOnce(&mut T));
    /// Stamps the copy with `cut_ns`. This is a full barrier: the stamp is seen after all of the copy,
    /// and before any later store. Its partners are the acquires in [`Reader`].
    ///
    /// `live` is only for a model checker, which must see what had been stored in it by now.
    fn stamp(self, cut_ns: u64, live: &T);
}

/// Takes a ledger past the cut at `cut_ns`. `book` brings a ledger up to that instant.
#[inline(always)]
pub fn roll_over<T: Pod>(
    live: &mut T,
    writer: impl Writer<T>,
    window: Window,
    cut_ns: u64,
    book: impl Fn(&mut T),
) {
    // The reader is done with any earlier cut.
    if cut_ns != window.end_ns {
        return book(live);
    }
    writer.with_copy(|copy| {
        copy_words(copy, live);
        book(copy);
    });
    writer.stamp(cut_ns, live);
    writer.with_copy(|copy| copy_words(live, copy));
}

/// The compiler would make a plain copy a byte at a time.
#[inline(always)]
fn copy_words<T: Pod>(to: &mut T, from: &T) {
    let to: &mut [u64] = bytemuck::must_cast_slice_mut(core::slice::from_mut(to));
    let from: &[u64] = bytemuck::must_cast_slice(core::slice::from_ref(from));
    for (to, from) in to.iter_mut().zip(from) {
        // SAFETY: a reference is valid to write.
        unsafe { core::ptr::write_volatile(to, *from) };
    }
}

/// The reader's side of one ledger. Each read is followed by an acquire fence, and none is atomic as a whole.
pub trait Reader<T> {
    fn live(&self) -> T;
    fn stamp_ns(&self) -> u64;
    fn copy(&self) -> T;
}

/// A ledger as of the cut at `end_ns`, or as of its last event before that.
///
/// If any word of the live ledger was from after the cut, the stamp was stored before it, and is seen.
/// So with no stamp, the live ledger was read whole and unchanged.
pub fn read_at<T>(reader: &impl Reader<T>, end_ns: u64) -> T {
    let live = reader.live();
    if reader.stamp_ns() == end_ns {
        reader.copy()
    } else {
        live
    }
}

/// The reader's side of the window.
pub trait Publisher {
    type Error;

    fn now_ns(&mut self) -> u64;
    /// Stores the window's end, with a full barrier after it.
    fn set_end(&mut self, end_ns: u64);
    /// The end has been taken back. Waits out the hooks that saw it, and collects what they set aside.
    fn recover(&mut self) -> Result<(), Self::Error>;
}

/// Publishes the cut that `choose` picks, given the soonest that it may be, and returns it.
///
/// The reader can be held up between reading the clock and storing the cut. Events would then pass the
/// cut without a copy. So a cut counts only if it is still ahead after the store, and else is taken back.
pub fn publish_cut<P: Publisher>(
    publisher: &mut P,
    choose: impl Fn(u64) -> u64,
) -> Result<u64, P::Error> {
    let mut notice_ns = NOTICE_NS;
    loop {
        let end_ns = choose(publisher.now_ns() + notice_ns);
        publisher.set_end(end_ns);
        if publisher.now_ns() < end_ns {
            return Ok(end_ns);
        }
        publisher.set_end(OPEN_END_NS);
        publisher.recover()?;
        notice_ns *= 2;
    }
}
