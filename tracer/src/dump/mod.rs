//! The format of a dump: one line of JSON for each interval.

mod blame;
pub mod episode;
mod family;
mod figures;
pub mod frames;
mod latency;
mod limits;
mod list;
mod pod;
mod profile;
mod repeats;
pub mod report;
mod rows;
mod schema_1;
mod selection;
mod service;
pub mod step;
mod text;
pub mod who;

pub use self::family::Family;
pub use self::limits::{Quota, Shortage};
pub use self::pod::PodNames;
pub use self::repeats::take_processes;
pub use self::schema_1::{Dump, Health};
pub use self::selection::Selection;
pub use self::text::Text;

/// The JSON Schema of a dump.
pub fn schema() -> schemars::Schema {
    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    settings.into_generator().into_root_schema_for::<Dump>()
}
