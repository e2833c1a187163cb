//! Values by slice of time, of which only those that there are take room.

/// A slice's place on the grid. It holds the intervals that end after the place before it, and by this one.
pub type Place = i64;

pub trait Summable: Default {
    fn add(&mut self, other: &Self);
}

/// In the order of time.
#[derive(Default)]
pub struct Cells<T>(Vec<(Place, T)>);

/// The place that `factor` places have in common, on a grid that much coarser.
pub fn coarser(place: Place, factor: i64) -> Place {
    (place - 1).div_euclid(factor) + 1
}

impl<T: Summable> Cells<T> {
    pub fn at(&mut self, place: Place) -> &mut T {
        let index = match self.0.last() {
            Some(last) if last.0 == place => self.0.len() - 1,
            _ => self.0.partition_point(|cell| cell.0 < place),
        };
        if self.0.get(index).is_none_or(|cell| cell.0 != place) {
            // Most rows of a busy machine only ever have one.
            self.0.reserve_exact(self.0.len().eq(&0).into());
            self.0.insert(index, (place, T::default()));
        }
        &mut self.0[index].1
    }

    pub fn absorb(&mut self, other: &Self) {
        (other.iter()).for_each(|(place, value)| self.at(place).add(value));
    }

    pub fn coarsen(&mut self, factor: i64) {
        (self.0.iter_mut()).for_each(|cell| cell.0 = coarser(cell.0, factor));
        self.0.dedup_by(|later, earlier| {
            (later.0 == earlier.0)
                .then(|| earlier.1.add(&later.1))
                .is_some()
        });
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Place, &T)> + Clone {
        self.0.iter().map(|(place, value)| (*place, value))
    }
}
