//! The screen of `tracer top`.

mod app;
mod columns;
mod detail;
mod draw;
mod history;
mod rows;
mod services;

use std::{io, thread};

use anyhow::{Context, Result};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEvent};
use tokio::sync::mpsc::{self, Receiver};

pub use self::app::App;
pub use self::history::IntervalHistory;

/// The terminal, which is put back as it was when this is dropped. After a panic, ratatui's hook does that first.
pub struct Console {
    terminal: DefaultTerminal,
    events: Receiver<io::Result<Event>>,
}

impl Console {
    pub fn open() -> Result<Self> {
        let (sender, events) = mpsc::channel(64);
        let terminal = ratatui::try_init().inspect_err(|_| ratatui::restore());
        let console = Self {
            terminal: terminal.context("can't take over the terminal")?,
            events,
        };
        thread::Builder::new()
            .name("tracer-keys".into())
            .spawn(move || while sender.blocking_send(event::read()).is_ok() {})?;
        Ok(console)
    }

    pub fn draw(&mut self, app: &App) -> Result<()> {
        self.terminal.draw(|frame| draw::draw(frame, app))?;
        Ok(())
    }

    /// The next key, or `None` for another reason to draw, such as a resize. It is safe to cancel.
    pub async fn key(&mut self) -> Result<Option<KeyEvent>> {
        match self.events.recv().await.context("the keyboard is gone")?? {
            Event::Key(key) => Ok(Some(key)),
            _ => Ok(None),
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// It runs itself again, on a terminal that `script` makes.
    #[test]
    fn a_panic_restores_the_terminal_before_its_message() {
        if std::env::var_os("TRACER_PANIC").is_some() {
            // Forgotten, so that only the hook can restore it.
            std::mem::forget(Console::open().unwrap());
            panic!("on purpose");
        }
        let line = format!(
            r#"was=$(stty -g); '{}' --nocapture a_panic_restores; [ "$was" = "$(stty -g)" ] && echo same modes"#,
            std::env::current_exe().unwrap().display()
        );
        let mut script = Command::new("script");
        script
            .args(["-qc", &line, "/dev/null"])
            .env("TRACER_PANIC", "1");
        let shown = String::from_utf8(script.output().unwrap().stdout).unwrap();
        let order =
            ["\x1b[?1049h", "\x1b[?1049l", "on purpose", "same modes"].map(|text| shown.find(text));
        assert!(order[0].is_some() && order.is_sorted(), "{shown:?}");
    }
}
