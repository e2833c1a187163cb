//! Events one by one: as lines of text, as JSON Lines, or as a timeline for Perfetto.

mod encoder;
mod json;
mod perfetto;
mod protos;
mod text;

pub(crate) use encoder::Encoder;
pub(crate) use json::Json;
pub(crate) use perfetto::Perfetto;
pub(crate) use text::Text;
