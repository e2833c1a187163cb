//! Makes untrusted text inert on a terminal, in a shell or in markup, and fits it to a width.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Spells out every character that doesn't simply print: controls, direction marks and the like.
pub fn inert(text: &str) -> Cow<'_, str> {
    let is_plain = |c: char| matches!(c, ' '..='~');
    if text.chars().all(is_plain) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_plain(c) {
            safe.push(c);
        } else {
            safe.extend(c.escape_debug());
        }
    }
    safe.into()
}

/// Cuts the middle out of text that is wider than `width` columns. Both ends of a path matter.
pub fn shorten(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let fitting = |chars: &mut dyn Iterator<Item = char>, mut room: usize| -> usize {
        let fits = |c: &char| {
            let rest = room.checked_sub(c.width().unwrap_or(0));
            rest.inspect(|&rest| room = rest).is_some()
        };
        chars.take_while(fits).map(char::len_utf8).sum()
    };
    let room = width.saturating_sub(1);
    let head = fitting(&mut text.chars(), room - room / 2);
    let tail = fitting(&mut text.chars().rev(), room / 2);
    format!("{}…{}", &text[..head], &text[text.len() - tail..]).into()
}

/// A word that a shell takes as it is.
pub fn quoted(word: &str) -> String {
    match word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// Text that is safe in an element or a quoted attribute.
pub fn escaped(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ];
    entities
        .into_iter()
        .fold(inert(text).into_owned(), |text, (c, entity)| {
            text.replace(c, entity)
        })
}

#[cfg(test)]
mod tests {
    use crate::text::*;

    #[test]
    fn controls_and_direction_marks_are_spelled_out() {
        assert_eq!(
            inert("a\x1b[2J\n\u{9b}\u{202e}é\""),
            r#"a\u{1b}[2J\n\u{9b}\u{202e}é""#
        );
    }

    #[test]
    fn wide_characters_are_cut_by_their_width() {
        assert_eq!(shorten("日本語のプロセス", 9), "日本…セス");
        assert_eq!(shorten("short", 5), "short");
    }
}
