//! Counters on the calling thread.

use super::{Counts, Error, EventList, EventSet, Inherit, Start, Target};

/// A list of events, open on the thread that opened it. Any thread may control and read it.
///
/// The counts add up over every span from [`start`](Self::start) to [`stop`](Self::stop).
#[derive(Debug)]
pub struct Counters {
    event_set: EventSet,
}

impl Counters {
    /// Opens `cycles`, stopped.
    ///
    /// # Errors
    ///
    /// As for [`Builder::open`].
    pub fn new() -> Result<Counters, Error> {
        Counters::builder().open()
    }

    /// Opens a [list of events](super#event-names), stopped.
    ///
    /// # Errors
    ///
    /// As for [`Builder::open`].
    pub fn open(events: &str) -> Result<Counters, Error> {
        Counters::builder().events(events).open()
    }

    /// Offers more choices than [`open`](Self::open).
    pub fn builder() -> Builder {
        Builder {
            events: "cycles".into(),
            inherit: Inherit::Nothing,
        }
    }

    /// Starts or resumes counting.
    pub fn start(&self) -> Result<(), Error> {
        self.event_set.start()
    }

    /// Stops counting, and keeps the counts.
    pub fn stop(&self) -> Result<(), Error> {
        self.event_set.stop()
    }

    /// Counts until the guard is dropped, whichever way its block is left.
    ///
    /// ```
    /// let mut counters = tracer::counter::Counters::open("{task-clock,page-faults}")?;
    /// for size in [1 << 20, 1 << 22] {
    ///     let _counting = counters.scope()?;
    ///     std::hint::black_box(vec![1u8; size]);
    /// }
    /// assert!(counters.read()?.value("page-faults") > Some(0));
    /// # Ok::<(), tracer::counter::Error>(())
    /// ```
    pub fn scope(&mut self) -> Result<Scope<'_>, Error> {
        self.start()?;
        Ok(Scope { counters: self })
    }

    /// Reads the counts, started or not. It makes one system call for each group or lone event,
    /// and allocates nothing: clone the result to keep it.
    #[inline]
    pub fn read(&mut self) -> Result<&Counts, Error> {
        self.event_set.read()
    }

    /// Sets the counts and their times back to zero.
    pub fn reset(&mut self) -> Result<(), Error> {
        self.event_set.reset()
    }
}

/// Chooses what [`Counters`] count.
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    events: String,
    inherit: Inherit,
}

impl Builder {
    /// Sets the [list of events](super#event-names). The default is `cycles`.
    pub fn events(mut self, events: &str) -> Builder {
        events.clone_into(&mut self.events);
        self
    }

    /// Also counts the threads and processes that this thread starts from now on, and theirs.
    ///
    /// ```
    /// use tracer::counter::Counters;
    ///
    /// let mut counters = Counters::builder().events("page-faults").inherit(true).open()?;
    /// counters.start()?;
    /// std::process::Command::new("true").status()?;
    /// assert!(counters.read()?.value("page-faults") > Some(10));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn inherit(mut self, inherit: bool) -> Builder {
        self.inherit = if inherit {
            Inherit::Descendants
        } else {
            Inherit::Nothing
        };
        self
    }

    /// Opens the events on the calling thread, stopped.
    ///
    /// # Errors
    ///
    /// A malformed list, an unknown name, or a lack of descriptors or memory. An event that
    /// this machine can't count is no error: see [`Count::value`](super::Count::value).
    pub fn open(&self) -> Result<Counters, Error> {
        let target = Target::Thread {
            tid: 0,
            inherit: self.inherit,
        };
        let event_set = EventSet::open(&EventList::parse(&self.events)?, target, Start::Later)?;
        Ok(Counters { event_set })
    }
}

/// Stops its [`Counters`] when it is dropped.
#[derive(Debug)]
#[must_use = "counting stops as soon as this is dropped"]
pub struct Scope<'a> {
    counters: &'a Counters,
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        // Stopping makes the same checks as starting, which succeeded.
        let _ = self.counters.stop();
    }
}
