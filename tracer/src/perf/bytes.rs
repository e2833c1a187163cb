//! Numbers and strings in the byte order of the machine that made a recording.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ByteOrder {
    Little,
    Big,
}

impl ByteOrder {
    pub const NATIVE: Self = if cfg!(target_endian = "big") {
        Self::Big
    } else {
        Self::Little
    };

    pub fn bytes(self, rest: &[u8]) -> Bytes<'_> {
        Bytes { rest, order: self }
    }

    /// Numbers a word of C bit fields from bit 0: big-endian compilers fill it from the other end.
    pub fn bit_fields(self, word: u64) -> u64 {
        match self {
            Self::Little => word,
            Self::Big => word.reverse_bits(),
        }
    }
}

/// A cursor whose every read is `None` past the end.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bytes<'a> {
    pub rest: &'a [u8],
    pub order: ByteOrder,
}

macro_rules! integer_readers {
    ($($int:ident),*) => {$(
        #[inline]
        pub fn $int(&mut self) -> Option<$int> {
            let (head, rest) = self.rest.split_first_chunk()?;
            self.rest = rest;
            Some(match self.order {
                ByteOrder::Little => $int::from_le_bytes(*head),
                ByteOrder::Big => $int::from_be_bytes(*head),
            })
        }
    )*};
}

impl<'a> Bytes<'a> {
    integer_readers!(u8, u16, u32, u64);

    /// An unsigned integer of 1, 2, 4 or 8 bytes.
    #[inline(always)]
    pub fn uint(&mut self, size: usize) -> Option<u64> {
        match size {
            4 => self.u32().map(u64::from),
            8 => self.u64(),
            _ => self.take(size)?.short_uint(),
        }
    }

    /// Apart from the usual sizes, which then need no jump table.
    #[inline(never)]
    fn short_uint(mut self) -> Option<u64> {
        match self.rest.len() {
            1 => self.u8().map(u64::from),
            2 => self.u16().map(u64::from),
            _ => None,
        }
    }

    #[inline]
    pub fn take(&mut self, len: impl TryInto<usize>) -> Option<Self> {
        let (head, rest) = self.rest.split_at_checked(len.try_into().ok()?)?;
        self.rest = rest;
        Some(self.order.bytes(head))
    }

    #[inline]
    pub fn words(&mut self, count: u64) -> Option<Self> {
        self.take(count.checked_mul(8)?)
    }

    /// The same bytes, from `offset` on.
    #[inline]
    pub fn at(self, offset: usize) -> Option<Self> {
        Some(self.order.bytes(self.rest.get(offset..)?))
    }

    #[inline(always)]
    pub fn u64_at(self, offset: u8) -> Option<u64> {
        let offset = usize::from(offset);
        self.order.bytes(self.rest.get(offset..offset + 8)?).u64()
    }

    /// A string that ends with a NUL, which is consumed too.
    pub fn c_string(&mut self) -> Option<&'a [u8]> {
        let text = until_nul(self.rest);
        self.take(text.len() + 1).map(|_| text)
    }

    /// A string in a padded buffer that follows its 32-bit length.
    pub fn counted_string(&mut self) -> Option<&'a [u8]> {
        let len = self.u32()?;
        Some(until_nul(self.take(len)?.rest))
    }

    pub fn u64s(mut self) -> impl Iterator<Item = u64> + 'a {
        std::iter::from_fn(move || self.u64())
    }
}

#[inline]
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    let len = bytes.iter().position(|&byte| byte == 0);
    &bytes[..len.unwrap_or(bytes.len())]
}

/// The name of an event, a host or the like, cut to a length that no real one reaches.
pub(crate) fn bounded_name(name: &[u8]) -> String {
    const MAX_BYTES: usize = 1024;
    String::from_utf8_lossy(name.get(..MAX_BYTES).unwrap_or(name)).into_owned()
}
