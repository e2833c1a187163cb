//! Which host, boot and run the intervals come from.

use anyhow::{Context, Result};

use crate::model::Origin;

pub fn origin(host: Option<&str>) -> Result<Origin> {
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let mut run_id = [0; 16];
    rustix::rand::getrandom(&mut run_id, rustix::rand::GetRandomFlags::INSECURE)?;
    Ok(Origin {
        host: host
            .map_or(
                rustix::system::uname().nodename().to_string_lossy(),
                Into::into,
            )
            .into(),
        boot_id: boot_id
            .context("can't read the boot id: mount /proc")?
            .trim()
            .into(),
        run_id: format!("{:032x}", u128::from_ne_bytes(run_id)).into(),
    })
}
