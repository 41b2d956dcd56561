//! Short ways to read JSON.

use serde_json::Value;

pub trait Fields {
    /// Empty when the field is missing or null.
    fn text(&self, key: &str) -> &str;
    /// Empty when the field is missing or null.
    fn list(&self, key: &str) -> &[Value];
    fn number(&self, key: &str) -> i64;

    fn id(&self) -> &str {
        self.text("id")
    }
}

impl Fields for Value {
    fn text(&self, key: &str) -> &str {
        self[key].as_str().unwrap_or_default()
    }

    fn list(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }

    fn number(&self, key: &str) -> i64 {
        self[key].as_i64().unwrap_or_else(|| panic!("`{key}` is not a number in {self}"))
    }
}

/// `base`, with the fields of `over` in place of its own.
pub fn merged(mut base: Value, over: &Value) -> Value {
    base.as_object_mut().unwrap().extend(over.as_object().cloned().unwrap_or_default());
    base
}
