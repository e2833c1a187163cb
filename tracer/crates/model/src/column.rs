//! Where and when a figure is shown, in tables and in `top`.

/// When a table gives a figure room. It always does for the figure that it is sorted by.
#[derive(Clone, Copy, PartialEq)]
pub enum Shown {
    Always,
    UnlessZero,
    /// If the source could not tell the time on a CPU.
    InPlaceOfRun,
    WhenSorted,
}

#[derive(Clone, Copy)]
pub struct Column {
    /// Columns go from left to right in this order.
    pub place: u8,
    pub shown: Shown,
    /// From 0 to 100. A narrow terminal loses the least important columns first.
    pub importance: u8,
    /// Whether much of it is trouble, and is coloured so.
    pub is_delay: bool,
    /// Its heading in `top`, of at most 7 letters, if it has a column there.
    pub top_heading: Option<&'static str>,
}

impl Column {
    pub const fn at(place: u8) -> Self {
        Self {
            place,
            shown: Shown::WhenSorted,
            importance: 0,
            is_delay: false,
            top_heading: None,
        }
    }

    pub const fn always(self, importance: u8) -> Self {
        self.when(Shown::Always, importance)
    }

    pub const fn unless_zero(self, importance: u8) -> Self {
        self.when(Shown::UnlessZero, importance)
    }

    pub const fn in_place_of_run(self, importance: u8) -> Self {
        self.when(Shown::InPlaceOfRun, importance)
    }

    pub const fn when_sorted(self, importance: u8) -> Self {
        self.when(Shown::WhenSorted, importance)
    }

    pub const fn delay(mut self) -> Self {
        self.is_delay = true;
        self
    }

    pub const fn in_top(mut self, heading: &'static str) -> Self {
        self.top_heading = Some(heading);
        self
    }

    const fn when(mut self, shown: Shown, importance: u8) -> Self {
        (self.shown, self.importance) = (shown, importance);
        self
    }
}
