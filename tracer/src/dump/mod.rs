//! The format of a dump: one line of JSON for each interval.

mod blame;
mod family;
mod figures;
pub mod report;
mod schema_1;

pub use self::family::Family;
pub use self::schema_1::{Dump, Health, Quota};

/// The JSON Schema of a dump.
pub fn schema() -> schemars::Schema {
    let settings = schemars::generate::SchemaSettings::draft2020_12().for_serialize();
    settings.into_generator().into_root_schema_for::<Dump>()
}
