//! Runs a program on a pseudo-terminal.

use std::fs::File;
use std::io::Read;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::machine::binary;

/// What a program that succeeds writes to a terminal of this width, on both its streams.
pub fn output_of(mut command: Command, width: u16) -> String {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags).unwrap();
    unlockpt(&master).unwrap();
    let size = Winsize {
        ws_row: 24,
        ws_col: width,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    tcsetwinsize(&master, size).unwrap();
    let terminal = || ioctl_tiocgptpeer(&master, flags).unwrap();
    command
        .env("TERM", "xterm")
        .stdout(terminal())
        .stderr(terminal());
    let mut child = command.spawn().unwrap();
    drop(command);

    let mut bytes = Vec::new();
    // A terminal whose last writer has gone answers with an error.
    let _ = File::from(master).read_to_end(&mut bytes);
    let text = String::from_utf8(bytes).unwrap().replace("\r\n", "\n");
    assert!(child.wait().unwrap().success(), "{text}");
    text
}

/// A tmux server of the test's own, with one window of 80 by 24.
pub struct Tmux(tempfile::TempDir);

impl Tmux {
    pub fn top(args: &str) -> Self {
        let tmux = Self(tempfile::tempdir().unwrap());
        let script = format!(
            r#"was=$(stty -g); TZ=UTC {} top {args}; echo "status $?"; [ "$was" = "$(stty -g)" ] && echo restored; read _"#,
            binary("tracer").display()
        );
        tmux.run(&[
            "new-session",
            "-d",
            "-x",
            "80",
            "-y",
            "24",
            "sh",
            "-c",
            &script,
        ]);
        tmux
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"));
        command
    }

    pub fn run(&self, args: &[&str]) -> String {
        crate::tools::output_of(self.command().args(args))
    }

    /// Presses keys, and returns the screen once it has these words.
    #[track_caller]
    pub fn after(&self, keys: &str, words: &str) -> String {
        keys.split_whitespace()
            .for_each(|key| drop(self.run(&["send-keys", key])));
        let start = Instant::now();
        loop {
            let screen = self.run(&["capture-pane", "-p"]);
            if screen.contains(words) {
                return screen;
            }
            assert!(
                start.elapsed() < Duration::from_secs(30),
                "no `{words}` in\n{screen}"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").status();
    }
}
