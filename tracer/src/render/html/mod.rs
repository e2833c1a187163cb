//! Pages that need nothing else: the frame that they share, and their limit.

mod chains;
pub mod report;
pub mod why;

use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use crate::model::Field;
use crate::text::{escaped_markup, shorten};

/// Ticket systems take an attachment of this size. It holds for flame graphs too.
pub const MAX_BYTES: usize = 5_000_000;

/// What each state means, in the order of the charts from the bottom up.
pub const STATES: [(Field, &str); 7] = [
    (Field::Run, "on a CPU"),
    (Field::Runqueue, "ready to run, and waiting for a CPU"),
    (
        Field::Blocked,
        "held in the kernel, as by a lock or a lack of memory",
    ),
    (Field::Iowait, "waiting for a disk"),
    (
        Field::Stopped,
        "stopped by a signal, a debugger or a freezer",
    ),
    (
        Field::Unknown,
        "an event was missed, so the state can't be told",
    ),
    (
        Field::Sleep,
        "waiting for work, a reply, a timer or a lock in the program",
    ),
];

/// Words that may have untrusted names in them.
struct Text<'a>(&'a str);

impl Render for Text<'_> {
    fn render_to(&self, page: &mut String) {
        const MAX_WIDTH: usize = 2000;
        page.push_str(&escaped_markup(&shorten(self.0, MAX_WIDTH)));
    }
}

fn page(title: &str, style: &str, body: &Markup, scripts: &[&str]) -> String {
    const POLICY: &str =
        "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (Text(title)) }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(style)) }
            }
            body {
                h1 { (Text(title)) }
                (body)
                script type="module" { @for script in scripts { (PreEscaped(script)) } }
            }
        }
    };
    page.into_string()
}

fn key_to_states() -> Markup {
    html! {
        dl #states {
            @for (state, meaning) in STATES {
                div { dt class={ "key " (state.word()) } { (state.word()) } dd { (meaning) } }
            }
        }
    }
}
