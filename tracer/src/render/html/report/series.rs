//! Values by slice, as the script reads them.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::{History, Place};

/// The index of a slice, and then the values from that one on. All others are 0. A null could not be measured.
#[derive(Default, Serialize)]
pub struct Series(Vec<Option<u64>>);

impl Series {
    /// No slice may come before an earlier call's.
    pub fn add(&mut self, slice: usize, value: Option<u64>) {
        if value == Some(0) {
            return;
        }
        if self.0.is_empty() {
            self.0.push(Some(slice as u64));
        }
        let length = 2 + slice - self.0[0].unwrap_or(0) as usize;
        self.0.resize(length, Some(0));
        let sum = &mut self.0[length - 1];
        *sum = sum.zip(value).map(|(a, b)| a.saturating_add(b));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// A series for each of the things that a figure is divided among.
#[derive(Default, Serialize)]
pub struct Parts(BTreeMap<u64, Series>);

impl Parts {
    pub fn add(&mut self, key: u64, slice: usize, value: u64) {
        if value > 0 {
            self.0.entry(key).or_default().add(slice, Some(value));
        }
    }
}

/// Tells a slice's index from its place.
pub struct Grid(Vec<Place>);

impl Grid {
    pub fn of(history: &History) -> Self {
        Self(history.slices.iter().map(|(place, _)| place).collect())
    }

    pub fn index(&self, place: Place) -> usize {
        self.0.partition_point(|&other| other < place)
    }
}
