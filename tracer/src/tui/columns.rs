//! Chooses the figures that the screen has room for.

use std::cmp::Reverse;

use super::rows::Row;
use crate::model::{Shown, SortKey, Unit};

/// The id, with the spaces between all columns.
const FIXED_WIDTH: usize = 10;
/// What the name, the bar and the history should have together, and what they must.
const USUAL_SPARE: usize = 29;
const LEAST_SPARE: usize = 12;
const LEAST_COLUMNS: usize = 5;

#[derive(Clone, Copy)]
pub struct Column {
    pub key: SortKey,
    pub heading: &'static str,
    pub width: usize,
}

/// The columns from left to right, and the width that they leave. Those with only zeros go first.
pub fn fitting(width: usize, sort: SortKey, rows: &[Row]) -> (Vec<Column>, usize) {
    let column = |(key, heading)| {
        let is_bytes = matches!(key, SortKey::Field(field) if field.unit() == Unit::Bytes);
        Column {
            key,
            heading,
            width: 8 + usize::from(is_bytes),
        }
    };
    let rank = |&Column { key, .. }: &Column| {
        let has_any = rows.iter().any(|row| key.figure(&row.figures) > Some(0));
        let of_table = key
            .column()
            .map(|it| (it.shown != Shown::UnlessZero || has_any, it.importance));
        (key == sort, of_table)
    };
    let spare = |columns: &[Column]| {
        width.saturating_sub(FIXED_WIDTH + columns.iter().map(|it| it.width).sum::<usize>())
    };
    let mut columns: Vec<_> = SortKey::top_columns().into_iter().map(column).collect();
    while columns.len() > LEAST_COLUMNS && spare(&columns) < USUAL_SPARE {
        let least = (0..columns.len()).min_by_key(|&at| (rank(&columns[at]), Reverse(at)));
        columns.remove(least.unwrap_or(0));
    }
    let spare = spare(&columns).max(LEAST_SPARE);
    (columns, spare)
}
