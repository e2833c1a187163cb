//! A row's figures and their headings, as people read them.

use crate::model::{Field, SortKey, Unit};
use crate::text::units::{bytes, count, duration};

/// A row's figure in its own unit, with a dash for 0.
pub fn figure(key: SortKey, value: Option<u64>) -> String {
    match (key, value) {
        (SortKey::Rss, None) => String::new(),
        (_, None) => "n/a".into(),
        (_, Some(0)) => "-".into(),
        (SortKey::Switches, Some(n)) => count(n),
        (SortKey::Rss, Some(n)) => bytes(n),
        (SortKey::Field(field), Some(n)) if field.unit() == Unit::Count => count(n),
        (SortKey::Field(field), Some(n)) if field.unit() == Unit::Bytes => bytes(n),
        (_, Some(ns)) => duration(ns),
    }
}

/// What a column of a figure is called.
pub fn heading(key: SortKey) -> String {
    match key {
        SortKey::Rss => "RSS".into(),
        SortKey::MaxWait => "max CPU wait".into(),
        SortKey::P99Wait => "p99 CPU wait".into(),
        SortKey::Field(Field::ReadBytes) => "read".into(),
        SortKey::Field(Field::WriteBytes) => "written".into(),
        _ => key.word().replace('_', " "),
    }
}
