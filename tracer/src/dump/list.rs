//! Reads a list of rows in one pass. Serde's own `flatten` would first copy each row into a tree.

use std::fmt;
use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::figures::{Figures, FiguresReader};
use super::text::Text;

/// More than fit in the longest dump, if each has the figures that tracer writes.
pub const MAX_ROWS: usize = 650_000;

/// Reads nested lists of objects, which are counted first, since an empty one takes much memory too.
pub fn nested<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<T, D::Error> {
    let text = <&RawValue>::deserialize(from)?.get();
    if text.matches('{').count() > MAX_ROWS {
        return Err(too_many());
    }
    serde_json::from_str(text).map_err(D::Error::custom)
}

fn too_many<E: Error>() -> E {
    E::custom(format!("over the limit of {MAX_ROWS} rows"))
}

/// A row whose own `Deserialize` skips its figures.
pub trait Row<'a> {
    fn figures_mut(&mut self) -> &mut Figures<'a>;
}

#[derive(Serialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct RowList<T>(pub Vec<T>);

impl<T> FromIterator<T> for RowList<T> {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        Self(rows.into_iter().collect())
    }
}

impl<'de, 'a, T: Row<'a> + Deserialize<'de>> Deserialize<'de> for RowList<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de, 'a, T: Row<'a> + Deserialize<'de>> Visitor<'de> for RowList<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut rows: A) -> Result<Self, A::Error> {
        while let Some(Single(row)) = rows.next_element()? {
            // Empty rows take little room in a file and much in memory, so they are counted.
            if self.0.len() == MAX_ROWS {
                return Err(too_many());
            }
            self.0.push(row);
        }
        Ok(self)
    }
}

/// One row, with its figures.
pub struct Single<T>(pub T);

impl<'de, 'a, T: Row<'a> + Deserialize<'de>> Deserialize<'de> for Single<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(OneRow(PhantomData)).map(Self)
    }
}

struct OneRow<T>(PhantomData<T>);

impl<'de, 'a, T: Row<'a> + Deserialize<'de>> Visitor<'de> for OneRow<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        let mut rest = WithoutFigures {
            map,
            figures: FiguresReader::default(),
        };
        let mut row = T::deserialize(MapAccessDeserializer::new(&mut rest))?;
        *row.figures_mut() = rest.figures.finish();
        Ok(row)
    }
}

/// A row's entries, of which the figures are taken out on the way.
struct WithoutFigures<A> {
    map: A,
    figures: FiguresReader,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for WithoutFigures<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key::<Text>()? {
            if !self.figures.read(&key, &mut self.map)? {
                return seed.deserialize((&*key).into_deserializer()).map(Some);
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
