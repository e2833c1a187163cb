//! Fits text to a width.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wide_characters_are_cut_by_their_width() {
        assert_eq!(shorten("日本語のプロセス", 9), "日本…セス");
        assert_eq!(shorten("short", 5), "short");
    }
}
