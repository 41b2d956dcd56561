//! The forms in which readers accept a value. [`super::survey`] collects them for the JSON Schema.

use std::ops::RangeInclusive;

/// One way to write a value. A reader may take several.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Form {
    /// A value that is passed on to another program, and so may have any shape.
    Anything,
    Text,
    Flag,
    Number(RangeInclusive<i64>),
    /// One of these words, in upper or lower case.
    Choice(Vec<&'static str>),
    List,
    /// Keys of the user's choice.
    Map,
    /// A well-known key of a `Map`, with its description.
    KnownKey(&'static str, String),
    Table {
        keys: Vec<&'static str>,
        required: Vec<&'static str>,
    },
}
