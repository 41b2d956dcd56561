//! Decodes JSON that Perl wrote. Perl has one type for numbers, strings and booleans, and writes a value the way it was
//! last used. So each value is converted to the type that its field asks for, and a null field counts as absent.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::{Error, Value};

/// `T` must not use `flatten` or a tagged enum, because serde reads those without saying which types it wants.
pub fn decode<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    T::deserialize(Loose { name: "data", value })
}

struct Loose<'a> {
    /// The name of the field that holds the value.
    name: &'a str,
    value: &'a Value,
}

impl Loose<'_> {
    fn scalar(&self) -> Option<String> {
        match self.value {
            Value::String(text) => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            Value::Bool(flag) => Some(u8::from(*flag).to_string()),
            _ => None,
        }
    }

    fn is_not(&self, wanted: &str) -> Error {
        Error::custom(format!("`{}` is not {wanted}", self.name))
    }
}

impl<'a> Deserializer<'a> for Loose<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(|value| Loose { name: self.name, value })))
            }
            Value::Object(fields) => {
                let present = fields.iter().filter(|(_, value)| !value.is_null());
                visitor.visit_map(MapDeserializer::new(present.map(|(name, value)| (&**name, Loose { name, value }))))
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.scalar().ok_or_else(|| self.is_not("a boolean"))?;
        visitor.visit_bool(!text.is_empty() && text.parse() != Ok(0.0))
    }

    /// A fraction is cut off, and an empty string is 0, as in Perl.
    fn deserialize_u64<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let whole = |text: String| match text.trim() {
            "" => Some(0),
            text => text.parse().ok().or_else(|| text.parse::<f64>().ok().filter(|it| *it >= 0.0).map(|it| it as u64)),
        };
        visitor.visit_u64(self.scalar().and_then(whole).ok_or_else(|| self.is_not("a number of 0 or more"))?)
    }

    fn deserialize_u32<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_u64(visitor)
    }

    fn deserialize_string<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(self.scalar().ok_or_else(|| self.is_not("text"))?)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    /// A handler that is meant to return nothing may return the value of its last statement.
    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 f32 f64 char str bytes byte_buf unit_struct newtype_struct seq tuple tuple_struct map
        struct enum identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, Error> for Loose<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_scalar_becomes_what_is_asked_for() {
        let numbers = json!([7, "1767225600", 4.0, "1.5e+15", "", "18446744073709551615"]);
        assert_eq!(decode::<Vec<u64>>(&numbers).unwrap(), [7, 1767225600, 4, 1_500_000_000_000_000, 0, u64::MAX]);
        assert_eq!(decode::<Vec<String>>(&json!([123, "007", 8.4])).unwrap(), ["123", "007", "8.4"]);
        assert_eq!(decode::<Vec<bool>>(&json!([1, "1", true])).unwrap(), [true; 3]);
        assert_eq!(decode::<Vec<bool>>(&json!([0, "0", "", false])).unwrap(), [false; 4]);
        assert!(decode::<()>(&json!(1)).is_ok());
    }

    #[test]
    fn null_is_absent_and_nonsense_is_named() {
        #[derive(Debug, Deserialize)]
        struct Disk {
            #[serde(default)]
            size: u64,
            vmid: Option<u32>,
        }
        let Disk { size, vmid } = decode(&json!({ "size": null, "vmid": "100", "other": [null, {}] })).unwrap();
        assert_eq!((size, vmid), (0, Some(100)));
        let error = decode::<Disk>(&json!({ "size": "large" })).unwrap_err();
        assert_eq!(error.to_string(), "`size` is not a number of 0 or more");
    }
}
