//! Escapes untrusted text for a terminal, a shell or markup.

use std::borrow::Cow;

/// Spells out every character that doesn't simply print: controls, direction marks and the like.
pub fn escaped(text: &str) -> Cow<'_, str> {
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
pub fn escaped_markup(text: &str) -> String {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ];
    entities
        .into_iter()
        .fold(escaped(text).into_owned(), |text, (c, entity)| {
            text.replace(c, entity)
        })
}

#[cfg(test)]
mod tests {
    use crate::text::*;

    #[test]
    fn controls_and_direction_marks_are_spelled_out() {
        assert_eq!(
            escaped("a\x1b[2J\n\u{9b}\u{202e}é\""),
            r#"a\u{1b}[2J\n\u{9b}\u{202e}é""#
        );
    }
}
