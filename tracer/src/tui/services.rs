//! The services, under the rows. In their place, the calls too.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::app::App;
use crate::analysis;
use crate::model::Service;
use crate::render::services::Table;
use crate::text::grid::Screen;

/// At most `height` lines, already escaped. There are none if the interval has no services to show.
pub fn lines(app: &App, width: u16, height: u16) -> Vec<Line<'static>> {
    let Some(interval) = app.history.present() else {
        return Vec::new();
    };
    let filter = app.filter.to_lowercase();
    let listed = |all: &Option<Vec<Service>>| {
        let mut all = all.clone().unwrap_or_default();
        all.retain(|service| matches(service, &filter));
        analysis::by_listener(&all)
    };
    let services = listed(&interval.services);
    let calls = if app.shows_services {
        listed(&interval.calls)
    } else {
        Vec::new()
    };
    let table = |all, height| table(app, all, interval.length_ns, [width, height]);
    // The calls have up to half of the room, and whatever the services leave.
    let calls_height = (calls.len() + 2).min(usize::from(height / 2)) as u16;
    let mut lines = table(
        &services,
        height - if calls.is_empty() { 0 } else { calls_height },
    );
    lines.extend((!lines.is_empty() && !calls.is_empty()).then(Line::default));
    lines.extend(table(&calls, height.saturating_sub(lines.len() as u16)));
    lines
}

fn table(
    app: &App,
    services: &[Service],
    length_ns: u64,
    [width, height]: [u16; 2],
) -> Vec<Line<'static>> {
    if services.is_empty() {
        return Vec::new();
    }
    let room = usize::from(height).saturating_sub(1);
    // If they don't all fit, the last line says so.
    let shown = if services.len() > room {
        room.saturating_sub(1)
    } else {
        room
    };
    let screen = Screen {
        width: width.into(),
        has_color: false,
    };
    let grid = Table::new(services, length_ns, shown).grid(screen);
    let mut lines: Vec<_> = grid.lines().map(|it| Line::from(it.to_owned())).collect();
    if let Some(headings) = lines.first_mut() {
        *headings = headings.clone().bold();
    }
    if services.len() > shown {
        let keys = if app.shows_services {
            "/ filters"
        } else {
            "v shows more"
        };
        lines.push(
            format!("and {} more · {keys}", services.len() - shown)
                .dim()
                .into(),
        );
    }
    lines
}

fn matches(service: &Service, text: &str) -> bool {
    let places = service.cgroup.iter().flat_map(|it| [&it.path, it.name()]);
    let mut names = [&service.address, &service.comm].into_iter().chain(places);
    names.any(|name| name.to_lowercase().contains(text)) || service.pid.to_string() == text
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use ratatui::crossterm::event::KeyCode;

    use super::*;
    use crate::model::{Interval, Selection};
    use crate::tui::{IntervalHistory, draw};

    fn after(app: &mut App, keys: &str, [width, height]: [u16; 2]) -> String {
        for key in keys.chars() {
            app.press(KeyCode::Char(key).into()).unwrap();
        }
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| draw::draw(frame, app)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn a_few_are_under_the_rows_and_a_key_shows_the_rest() {
        let service = |port| Service {
            address: format!("/run/\x1b{port}").into(),
            ..Service::default()
        };
        let mut history = IntervalHistory::live();
        history.append(Interval {
            services: Some((10..22).map(service).collect()),
            ..Interval::default()
        });
        let mut app = App::new(history, &Selection::default(), |_, span| Ok(span.0));
        let mut shown = |keys| {
            after(&mut app, keys, [9, 3]);
            let screen = after(&mut app, "", [80, 24]);
            (
                screen.matches(r"/run/\u{1b}").count(),
                screen.contains("and 7 more"),
            )
        };
        assert_eq!(
            ["", "v", "/21"].map(&mut shown),
            [(5, true), (12, false), (1, false)]
        );
    }
}
