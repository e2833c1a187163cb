//! A real program that runs beside a test, with all that it starts.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};

/// It has a process group of its own, which is killed when this is dropped.
pub struct Background(Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
        // Ctrl-C misses its group, and a runner that is killed drops nothing.
        let die_with_test = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
        // SAFETY: that is one system call, which allocates nothing.
        unsafe { quiet.pre_exec(die_with_test) };
        Self(quiet.process_group(0).spawn().unwrap())
    }

    pub fn script(script: &str) -> Self {
        Self::start(Command::new("bash").args(["-c", script]))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}
