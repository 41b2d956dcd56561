//! The machinery that turns YAML into checked values, and reports each mistake with its position.

pub mod blank;
pub mod fields;
pub mod form;
pub mod json_schema;
pub mod origin;
pub mod reader;
pub mod report;
pub mod survey;
pub mod tree;
pub mod values;
pub mod yaml;
