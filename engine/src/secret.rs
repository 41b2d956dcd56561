//! Text that must never be printed.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Masking anything shorter would garble ordinary words, and so give the secret away.
const SHORTEST_MASKED: usize = 6;

/// Every secret that this process has held. Clouds and journals quote what they were sent, so
/// keeping secrets out of our own messages is not enough.
static KNOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A token, password or private key. It has no `Display`, and [`mask`] hides it from now on.
#[derive(Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        if text.len() >= SHORTEST_MASKED {
            KNOWN.lock().unwrap_or_else(PoisonError::into_inner).insert(text.clone());
        }
        Self(text.into())
    }

    /// A visible stand-in, such as `<agent token>`, for output that is made offline.
    pub fn placeholder(what: &str) -> Self {
        Self(format!("<{what}>").into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

/// Makes somebody else's text safe to print: no known secret, and no terminal escape.
pub fn mask(text: &str) -> String {
    let known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    // In reverse order a secret comes before its own prefixes.
    let masked = known.iter().rev().fold(text.to_owned(), |text, secret| text.replace(secret, "<secret>"));
    console::strip_ansi_codes(&masked).replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// For the state, which is encrypted.
impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose())
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masks_secrets_and_escapes() {
        let _ = (Secret::new("hunter2-a"), Secret::new("hunter2-a-longer"));
        assert_eq!(mask("got \x1b[31mhunter2-a-longer\r\nand hunter2-a\x07"), "got <secret>\nand <secret>");
    }

    #[test]
    fn debug_shows_nothing() {
        assert_eq!(format!("{:?}", Secret::new("abc")), "<secret>");
    }
}
