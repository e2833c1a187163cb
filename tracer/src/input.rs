//! The bytes of a recording: from a file or a pipe, plain or compressed.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

/// The most that one piece of metadata may take. Tracing data with all of kallsyms is under 20 MiB.
pub(super) const MAX_SECTION_BYTES: u64 = 64 << 20;

/// Room for several records of the largest size, 64 KiB.
pub(super) const WINDOW_BYTES: usize = 256 << 10;

/// A buffered reader that can show a whole record before it is consumed.
pub(super) struct ReadBuffer<R> {
    pub source: R,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    was_cut: bool,
}

impl<R: Read> ReadBuffer<R> {
    pub fn new(source: R) -> Self {
        Self {
            source,
            buffer: vec![0; WINDOW_BYTES].into(),
            start: 0,
            end: 0,
            was_cut: false,
        }
    }

    /// The next `len` bytes, or fewer if the source has no more.
    #[inline]
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        if self.end - self.start < len {
            self.refill(len)?;
        }
        Ok(&self.buffer[self.start..self.end.min(self.start + len)])
    }

    /// What can be consumed without reading.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    fn refill(&mut self, len: usize) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < len {
            let room = &mut self.buffer[self.end..];
            match read_once(&mut self.source, room, &mut self.was_cut)? {
                0 => break,
                read => self.end += read,
            }
        }
        Ok(())
    }

    fn read_into(
        &mut self,
        window: &mut [u8],
        take: impl FnOnce(&[u8]) -> usize,
    ) -> io::Result<usize> {
        let (held, room) = window.split_at_mut(self.end - self.start);
        held.copy_from_slice(self.buffered());
        let len = held.len() + read_once(&mut self.source, room, &mut self.was_cut)?;
        let taken = take(&window[..len]);
        (self.start, self.end) = (0, len - taken);
        self.buffer[..self.end].copy_from_slice(&window[taken..len]);
        Ok(taken)
    }
}

/// Reads nothing only at the end.
fn read_once(source: &mut impl Read, room: &mut [u8], was_cut: &mut bool) -> io::Result<usize> {
    loop {
        match source.read(room) {
            // How decompressors say that their input was cut short.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                *was_cut = true;
                return Ok(0);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// Makes a damaged frame end the stream as a torn one does. A power cut can leave zeros in place of the last.
struct UpToDamage<R>(Option<R>);

impl<R: Read> Read for UpToDamage<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map(|decoder| decoder.read(out)) {
            Some(Ok(read)) => return Ok(read),
            Some(Err(error)) if error.raw_os_error().is_some() => return Err(error),
            _ => self.0 = None,
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// A recording's bytes, after any compression of the whole file is undone.
pub struct Input {
    file: Arc<File>,
    /// The size on disk, unless it is a pipe.
    file_len: Option<u64>,
    compressed: bool,
    window: ReadBuffer<Box<dyn Read + Send>>,
    position: u64,
}

impl Input {
    pub fn new(file: impl Into<Arc<File>>) -> io::Result<Self> {
        let mut file = file.into();
        let metadata = file.metadata()?;
        let file_len = metadata.is_file().then_some(metadata.len());
        if file_len.is_some() {
            file.rewind()?;
        }
        let mut magic = Vec::new();
        file.clone().take(4).read_to_end(&mut magic)?;
        let raw = Cursor::new(magic.clone()).chain(file.clone());
        let (source, compressed): (Box<dyn Read + Send>, _) = match magic[..] {
            [0x1f, 0x8b, ..] => (Box::new(flate2::read::MultiGzDecoder::new(raw)), true),
            [0x28, 0xb5, 0x2f, 0xfd] => {
                (Box::new(UpToDamage(Some(zstd::Decoder::new(raw)?))), true)
            }
            _ => (Box::new(raw), false),
        };
        Ok(Self {
            file,
            file_len,
            compressed,
            window: ReadBuffer::new(source),
            position: 0,
        })
    }

    /// Copies a pipe to an unnamed temporary file: file mode puts its metadata last.
    pub fn into_seekable(mut self) -> Result<Self> {
        if self.file_len.is_some() {
            return Ok(self);
        }
        let mut copy = || {
            let mut file = tempfile::tempfile()?;
            self.copy_to(u64::MAX, &mut file)?;
            Self::new(file)
        };
        copy().context("cannot copy the piped recording to a temporary file (see TMPDIR)")
    }

    /// Whether another program could open the same path and find the same bytes.
    pub fn is_plain_file(&self) -> bool {
        self.file_len.is_some() && !self.compressed
    }

    pub fn is_compressed(&self) -> bool {
        self.compressed
    }

    /// Whether a compressed stream has turned out to end within a frame.
    pub fn was_cut(&self) -> bool {
        self.window.was_cut
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Bytes read from disk so far, and in all. `None` for a pipe.
    pub fn progress(&self) -> Option<(u64, u64)> {
        Some(((&*self.file).stream_position().ok()?, self.file_len?))
    }

    #[inline]
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        self.window.peek(len)
    }

    /// As many bytes as are at hand. It is empty only at the end.
    pub fn available(&mut self) -> io::Result<&[u8]> {
        self.window
            .peek((self.window.end - self.window.start).max(1))
    }

    pub fn buffered(&self) -> &[u8] {
        self.window.buffered()
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.window.consume(len);
        self.position += len as u64;
    }

    /// Puts what is buffered, and one more read, in the caller's `window` of [`WINDOW_BYTES`], which spares it a copy.
    /// Consumes as many of those bytes as `take` says, and returns that.
    pub fn read_into(
        &mut self,
        window: &mut [u8],
        take: impl FnOnce(&[u8]) -> usize,
    ) -> io::Result<usize> {
        let taken = self.window.read_into(window, take)?;
        self.position += taken as u64;
        Ok(taken)
    }

    /// Moves to `offset`, or to the end if that comes first. In a compressed file, going back
    /// means decompressing again from the start.
    pub fn seek(&mut self, offset: u64) -> io::Result<()> {
        let is_near = offset
            .checked_sub(self.position)
            .is_some_and(|gap| gap < WINDOW_BYTES as u64);
        if let (Some(len), false, false) = (self.file_len, self.compressed, is_near) {
            self.position = self.file.seek(SeekFrom::Start(offset.min(len)))?;
            self.window = ReadBuffer::new(Box::new(self.file.clone()));
            return Ok(());
        }
        if offset < self.position {
            *self = Self::new(self.file.clone())?;
        }
        self.copy_to(offset - self.position, &mut io::sink())
    }

    /// The next `len` bytes, or `None` if they aren't all there. Memory grows only as they arrive.
    pub fn read_section(&mut self, len: u64) -> Result<Option<Vec<u8>>> {
        ensure!(
            len <= MAX_SECTION_BYTES,
            "a section claims {len} bytes, and the limit is {} MiB",
            MAX_SECTION_BYTES >> 20
        );
        let mut section = Vec::new();
        self.copy_to(len, &mut section)?;
        Ok((section.len() as u64 == len).then_some(section))
    }

    fn copy_to(&mut self, mut len: u64, out: &mut impl io::Write) -> io::Result<()> {
        loop {
            let chunk = self.peek(len.min(WINDOW_BYTES as u64) as usize)?;
            let copied = chunk.len();
            if copied == 0 {
                return Ok(());
            }
            out.write_all(chunk)?;
            self.consume(copied);
            len -= copied as u64;
        }
    }
}
