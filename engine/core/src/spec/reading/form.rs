//! What readers ask of a value. [`super::survey`] collects it.

use std::ops::RangeInclusive;

/// One way to write a value. A reader may take several.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Form {
    /// Another program's, so of any shape.
    Anything,
    Text,
    Flag,
    Number(RangeInclusive<i64>),
    /// In upper or lower case.
    Choice(Vec<&'static str>),
    List,
    /// Keys of the user's choice.
    Map,
    /// A key of such a map that is known, with its description.
    KnownKey(&'static str, String),
    Table {
        keys: Vec<&'static str>,
        required: Vec<&'static str>,
    },
}
