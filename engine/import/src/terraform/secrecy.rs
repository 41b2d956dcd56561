//! What counts as a secret. It is concealed where it enters, so nothing that is computed from it can be read.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use aho_corasick::{AhoCorasick, MatchKind};

use super::value::{Gap, Value};

/// How the names of secrets end, whatever their case and punctuation.
const ENDINGS: &str =
    "password passwd passphrase secret token credential secretkey accesskey apikey privatekey tlskey keybase pwd";
/// These mark a secret only as a separate last word, so that `bypass` does not count.
const LAST_WORDS: [&str; 2] = ["pass", "pw"];
/// A shorter secret is not searched for in other text, as it is too likely to be a part of ordinary words.
const SHORTEST_SOUGHT: usize = 6;
const MASK: &str = "***";

/// The secrets seen so far. They are masked everywhere, as the same text may also be written out elsewhere.
#[derive(Default)]
pub struct Secrecy {
    secrets: RefCell<BTreeSet<Rc<str>>>,
    /// Finds all of `secrets` in one pass. It is built when text is first masked after a new secret.
    searcher: RefCell<Option<AhoCorasick>>,
}

impl Secrecy {
    /// Conceals all text and numbers in `value`. Its shape stays, so that it can still be taken apart.
    pub fn conceal(&self, value: &Value) -> Value {
        match value {
            Value::List(items) | Value::Set(items) => items.iter().map(|item| self.conceal(item)).collect(),
            Value::Map(map) => map.iter().map(|(key, value)| (key.clone(), self.conceal(value))).collect(),
            Value::Bool(_) | Value::Secret(_) => value.clone(),
            _ if value.is_unset() => value.clone(),
            _ => match value.text() {
                Ok(text) => {
                    self.remember(text.trim());
                    Value::Secret(text)
                }
                Err(Gap::Draft { .. }) => Value::Gap(Gap::secret()),
                Err(gap) => Value::Gap(gap),
            },
        }
    }

    fn remember(&self, secret: &str) {
        if secret.len() >= SHORTEST_SOUGHT && self.secrets.borrow_mut().insert(secret.into()) {
            self.searcher.take();
        }
    }

    /// Like `screen`, for a variable or a local. A name such as `passwords` or `db_secret` conceals its entire value.
    pub fn screen_whole(&self, name: &str, value: &Value) -> Value {
        match is_secrets_name(name) || name.strip_suffix('s').is_some_and(is_secrets_name) {
            true => self.conceal(value),
            false => self.screen(name, value),
        }
    }

    /// Conceals each single value that has a secret's name, at any depth.
    pub fn screen(&self, name: &str, value: &Value) -> Value {
        match value {
            Value::List(items) => items.iter().map(|item| self.screen(name, item)).collect(),
            Value::Map(map) => map.iter().map(|(key, value)| (key.clone(), self.screen(key, value))).collect(),
            _ if is_secrets_name(name) || name == "credentials" => self.conceal(value),
            _ => value.clone(),
        }
    }

    /// Whether `text` holds a secret that was met, or looks as if it held one.
    pub fn is_exposed_by(&self, text: &str) -> bool {
        let has_login = text.split("://").skip(1).any(|url| url.split('/').next().is_some_and(|it| it.contains('@')));
        let mut assignments = text.split([' ', ',', '&', '?', '\n']).filter_map(|word| word.split_once('='));
        has_login
            || text.contains("PRIVATE KEY")
            || assignments.any(|(name, value)| is_secrets_name(name) && !matches!(value, "" | "true" | "false"))
            || self.mask(text) != text
    }

    pub fn mask(&self, text: &str) -> String {
        let mut searcher = self.searcher.borrow_mut();
        if searcher.is_none() {
            // The longest wins: masking a secret inside a longer one would leave the rest of the longer one readable.
            let secrets = self.secrets.borrow();
            let secrets = secrets.iter().map(|secret| secret.as_bytes());
            *searcher = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(secrets).ok();
        }
        let Some(searcher) = &*searcher else { return MASK.to_owned() };
        let mut masked = String::new();
        searcher.replace_all_with(text, &mut masked, |_, _, masked| {
            masked.push_str(MASK);
            true
        });
        masked
    }
}

pub fn is_secrets_name(name: &str) -> bool {
    let name = name.to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).collect();
    let letters = words.concat();
    ENDINGS.split(' ').any(|ending| letters.ends_with(ending)) || words.last().is_some_and(|it| LAST_WORDS.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_that_contains_another_is_masked_whole() {
        let secrecy = Secrecy::default();
        secrecy.remember("hunter22");
        assert_eq!(secrecy.mask("hunter22-more"), "***-more");
        ["admin-hunter22-x", "hunter22-more"].into_iter().for_each(|secret| secrecy.remember(secret));
        assert_eq!(secrecy.mask("admin-hunter22-x hunter22-more hunter22"), "*** *** ***");
    }
}
