//! Runs a program on a pseudo-terminal.

use std::fs::File;
use std::io::Read;
use std::process::Command;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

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
