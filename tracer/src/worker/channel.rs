//! Messages between tracer and a worker: a length, the descriptors that go with it, and a value.

use std::cell::RefCell;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::PathFd;

const MAX_DESCRIPTORS: usize = 32;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));
/// A worker that has begun a message, or is idle, waits for nothing but this channel.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

thread_local! {
    /// Those of the message that is being written or read. Its value holds their places in this list.
    static DESCRIPTORS: RefCell<Vec<PathFd>> = RefCell::default();
}

impl Serialize for PathFd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let place = DESCRIPTORS.with_borrow_mut(|all| {
            all.push(self.clone());
            all.len() - 1
        });
        place.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PathFd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let place = usize::deserialize(deserializer)?;
        let found = DESCRIPTORS.with_borrow(|all| all.get(place).cloned());
        found.ok_or(D::Error::custom("a descriptor was not passed"))
    }
}

/// For `#[serde(with)]`: sends a value that is shared with the hooks as its bytes.
pub mod pod {
    use bytemuck::Pod;
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Pod, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(bytemuck::bytes_of(value))
    }

    pub fn deserialize<'de, T: Pod, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        bytemuck::try_pod_read_unaligned(<&[u8]>::deserialize(deserializer)?)
            .map_err(D::Error::custom)
    }
}

pub struct Channel(pub UnixStream);

pub struct Message {
    bytes: Vec<u8>,
    descriptors: Vec<PathFd>,
}

impl Message {
    pub fn read<T>(self, decode: impl FnOnce(&[u8]) -> postcard::Result<T>) -> io::Result<T> {
        DESCRIPTORS.set(self.descriptors);
        let value = decode(&self.bytes);
        DESCRIPTORS.take();
        value.map_err(io::Error::other)
    }
}

impl Channel {
    pub fn to_worker(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(LONGEST_PAUSE))?;
        socket.set_write_timeout(Some(LONGEST_PAUSE))?;
        Ok(Self(socket))
    }

    pub fn send(&self, value: &impl Serialize) -> io::Result<()> {
        let (bytes, descriptors) = (postcard::to_stdvec(value), DESCRIPTORS.take());
        let bytes = bytes.map_err(io::Error::other)?;
        let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
            return Err(io::Error::other("a message has too many descriptors"));
        }
        let length = bytes.len().to_ne_bytes();
        let parts = [IoSlice::new(&length), IoSlice::new(&bytes)];
        let sent = rustix::io::retry_on_intr(|| {
            sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL)
        })?;
        let sent = sent.checked_sub(length.len());
        (&self.0).write_all(&bytes[sent.ok_or(io::ErrorKind::WriteZero)?..])
    }

    /// It is also readable once the other side has ended.
    pub fn is_readable_within(&self, pause: Duration) -> bool {
        let mut sockets = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut sockets, Timespec::try_from(pause).ok().as_ref()) == Ok(1)
    }

    pub fn receive(&self) -> io::Result<Message> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let (mut control, mut length) = (RecvAncillaryBuffer::new(&mut space), [0; 8]);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::WAITALL;
        let head = rustix::io::retry_on_intr(|| {
            let mut parts = [IoSliceMut::new(&mut length)];
            recvmsg(&self.0, &mut parts, &mut control, flags)
        })?;
        let descriptors = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
            _ => Vec::<OwnedFd>::new(),
        });
        let descriptors = descriptors.map(PathFd::from).collect();
        if head.bytes < length.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut bytes = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut bytes)?;
        Ok(Message { bytes, descriptors })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_arrives_whole_with_its_descriptors_in_their_places() {
        type Value = (PathFd, Vec<u32>, PathFd);
        let (near, far) = UnixStream::pair().unwrap();
        let [version, root] = ["/proc/version", "/"].map(|path| PathFd::at(path).unwrap());
        let numbers = Vec::from_iter(0..500_000);
        let sent: Value = (version, numbers.clone(), root);
        let sender = std::thread::spawn(move || Channel(near).send(&sent));
        let far = Channel(far);
        let message = far.receive().unwrap();
        let got: Value = message.read(|bytes| postcard::from_bytes(bytes)).unwrap();
        sender.join().unwrap().unwrap();
        assert!(got.0.open().is_ok() && got.1 == numbers && got.2.below("/proc".as_ref()).is_ok());
        assert!(far.receive().is_err());
    }
}
