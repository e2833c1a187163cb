//! Stands for another host: namespaces of its own for the network, pids, mounts and its name.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::Command;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::background::Background;
use crate::machine::wait_until;
use crate::tools::output_of;

/// All that runs on it ends when this is dropped.
pub struct Host {
    /// The parent of its first process.
    keeper: Background,
    directory: Box<Path>,
}

impl Host {
    /// Its commands run in `directory`.
    pub fn start(name: &str, directory: &Path) -> Self {
        let script = format!("hostname {name}; ip link set lo up; touch {name}.up; exec sleep 600");
        let mut unshare = Command::new("unshare");
        unshare
            .args([
                "--net",
                "--pid",
                "--uts",
                "--mount-proc",
                "--fork",
                "--kill-child",
            ])
            .args(["sh", "-ec", &script]);
        let keeper = Background::start(unshare.current_dir(directory));
        wait_until("a host is up", || {
            fs::exists(directory.join(format!("{name}.up"))).unwrap()
        });
        Self {
            keeper,
            directory: directory.into(),
        }
    }

    fn namespace(&self, kind: &str) -> String {
        format!("/proc/{}/ns/{kind}", self.keeper.pid())
    }

    pub fn shell(&self, script: &str) -> Command {
        let kinds = [
            ("net", "net"),
            ("uts", "uts"),
            ("mount", "mnt"),
            ("pid", "pid_for_children"),
        ];
        let mut nsenter = Command::new("nsenter");
        nsenter
            .args(kinds.map(|(flag, kind)| format!("--{flag}={}", self.namespace(kind))))
            .args(["bash", "-ec", &format!("cd \"$0\"; {script}")])
            .arg(&*self.directory);
        nsenter
    }

    pub fn run(&self, script: &str) -> String {
        output_of(&mut self.shell(script))
    }

    /// Starts a server, and waits until it listens at `port`.
    pub fn serve(&self, port: u16, line: &str) {
        self.spawn(line);
        wait_until("a server listens", || {
            !self.run(&format!("ss -Hltn 'sport = :{port}'")).is_empty()
        });
    }

    pub fn spawn(&self, line: &str) {
        self.run(&format!("{line} </dev/null >>log 2>&1 &"));
    }

    /// Does something in its network, such as opening a socket.
    pub fn within<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = File::open(self.namespace("net")).unwrap();
        let there = || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(there).join().unwrap())
    }

    /// Joins it to another by veth, as `10.NUMBER.0.1` to the other's `10.NUMBER.0.2`.
    pub fn wire(&self, other: &Self, number: u8) {
        let ([own, others], name) = (
            [self, other].map(|it| it.keeper.pid()),
            format!("wire{number}"),
        );
        let add = format!("link add {name} netns {own} type veth peer name {name} netns {others}");
        output_of(Command::new("ip").args(add.split(' ')));
        for (host, end) in [(self, 1), (other, 2)] {
            host.run(&format!(
                "ip addr add 10.{number}.0.{end}/24 dev {name}; ip link set {name} up"
            ));
        }
    }
}
