//! Turns the names that the hooks send for files, pipes, sockets and disks into text.

use std::net::{IpAddr, SocketAddr};

use tracer_common::event_log::{ObjectName, PIPE_KEY, form};

/// The name of a pipe that has none, if the key is of one.
pub fn pipe(key: u64) -> Option<String> {
    let inode = u32::try_from((key ^ PIPE_KEY) >> 8).ok()?;
    Some(format!("pipe:[{inode}]"))
}

pub fn text(name: &ObjectName) -> String {
    let bytes = &name.bytes[..name.bytes.len().min(name.length as usize)];
    let socket = |address: IpAddr| SocketAddr::new(address.to_canonical(), name.number as u16);
    let address: [u8; 16] = std::array::from_fn(|at| name.bytes[at]);
    let [a, b, c, d, ..] = address;
    match name.form {
        form::IPV4 => socket([a, b, c, d].into()).to_string(),
        form::IPV6 => socket(address.into()).to_string(),
        form::DISK => disk(String::from_utf8_lossy(bytes).trim_end_matches('\0')),
        form::UNIX => match bytes {
            [] => "a socket pair".into(),
            [0, abstract_name @ ..] => format!("@{}", String::from_utf8_lossy(abstract_name)),
            path => String::from_utf8_lossy(path).trim_end_matches('\0').into(),
        },
        _ => {
            let components = bytes.rsplit(|&byte| byte == 0).skip(1);
            let components: Vec<_> = components.map(String::from_utf8_lossy).collect();
            let cut = if name.form == form::PATH { "" } else { "…" };
            format!("{cut}/{}", components.join("/"))
        }
    }
}

/// A hidden path to an NVMe disk, such as `nvme0c1n2`, stands for the disk that users see: `nvme0n2`.
fn disk(name: &str) -> String {
    let path = name.strip_prefix("nvme").and_then(|rest| {
        let (subsystem, rest) = rest.split_once('c')?;
        Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
    });
    path.unwrap_or(name.into())
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn named(form: u32, number: u64, bytes: &[u8]) -> String {
        let mut name = ObjectName::zeroed();
        (name.form, name.number, name.length) = (form, number, bytes.len() as u32);
        name.bytes[..bytes.len()].copy_from_slice(bytes);
        text(&name)
    }

    #[test]
    fn addresses_are_written_as_ss_writes_them() {
        let mapped = "::ffff:10.0.0.7".parse::<std::net::Ipv6Addr>().unwrap();
        assert_eq!(named(form::IPV4, 80, &[127, 0, 0, 1]), "127.0.0.1:80");
        assert_eq!(named(form::IPV6, 80, &mapped.octets()), "10.0.0.7:80");
        assert_eq!(named(form::IPV6, 80, &1_u128.to_be_bytes()), "[::1]:80");
        assert_eq!(named(form::UNIX, 0, b"/run/a\0"), "/run/a");
        assert_eq!(named(form::UNIX, 0, b"\0bus"), "@bus");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_path_comes_back_in_order(components in prop::collection::vec("[^/\0]{1,12}", 0..10)) {
            let bytes: String = components.iter().rev().map(|part| format!("{part}\0")).collect();
            let path = format!("/{}", components.join("/"));
            prop_assert_eq!(named(form::PATH_END, 0, bytes.as_bytes()), format!("…{path}"));
            prop_assert_eq!(named(form::PATH, 0, bytes.as_bytes()), path);
        }
    }
}
