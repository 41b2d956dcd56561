//! The permissions that a plugin asks for, and that its user accepts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use rke2w_core::cloud::Description;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::manifest::Manifest;

/// Limits on the number of resolvers and the length of a value. More would push other permissions off the screen.
const MOST_RESOLVERS: usize = 16;
const LONGEST: usize = 255;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    Driver,
    Variables,
    Files,
    Hosts,
    Endpoints,
    S3,
    Images,
    Resolvers,
}

impl Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Driver => "use the driver",
            Self::Variables => "read the variable",
            Self::Files => "read the file",
            Self::Hosts => "let the driver reach",
            Self::Endpoints => "send your login to",
            Self::S3 => "send snapshots and keys to",
            Self::Images => "boot nodes from",
            Self::Resolvers => "resolve the nodes' names at",
        })
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims(BTreeMap<Claim, BTreeSet<String>>);

impl Claims {
    pub fn of_manifest(manifest: &Manifest) -> Self {
        let mut claims = Self::default();
        claims.add(Claim::Driver, &manifest.driver);
        claims.add(Claim::Variables, &manifest.login.variables);
        claims.add(Claim::Files, manifest.login.locations());
        claims.add(Claim::Hosts, &manifest.hosts);
        claims
    }

    /// The hosts and images that a profile names for one region.
    pub fn of_profile(Description { defaults, .. }: &Description) -> Self {
        let mut claims = Self::default();
        claims.add(Claim::Endpoints, defaults.endpoint.as_deref().map(as_resolved));
        claims.add(Claim::S3, defaults.s3.iter().map(|s3| as_resolved(&s3.endpoint)));
        claims.add(Claim::Images, &defaults.image);
        claims.add(Claim::Resolvers, &defaults.dns_servers);
        claims
    }

    /// Why the permissions are too many or too long to review, if they are.
    pub fn clutter(&self) -> Option<String> {
        if self.0.get(&Claim::Resolvers).is_some_and(|resolvers| resolvers.len() > MOST_RESOLVERS) {
            return Some(format!("it names more than {MOST_RESOLVERS} resolvers"));
        }
        let (claim, _) = self.iter().find(|(_, value)| value.len() > LONGEST)?;
        Some(format!("it wants to {claim} a name of more than {LONGEST} bytes"))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Claim, &str)> {
        self.0.iter().flat_map(|(claim, values)| values.iter().map(|value| (*claim, value.as_str())))
    }

    pub fn has(&self, claim: Claim, value: &str) -> bool {
        self.0.get(&claim).is_some_and(|values| values.contains(value))
    }

    pub fn names_a_driver(&self) -> bool {
        self.0.contains_key(&Claim::Driver)
    }

    pub fn first_beyond(&self, accepted: &Self) -> Option<(Claim, &str)> {
        self.iter().find(|(claim, value)| !accepted.has(*claim, value))
    }

    pub fn include(&mut self, other: &Self) {
        other.iter().for_each(|(claim, value)| self.add(claim, [value]));
    }

    pub fn narrow_to(&mut self, other: &Self) {
        self.0.iter_mut().for_each(|(claim, values)| values.retain(|value| other.has(*claim, value)));
    }

    fn add(&mut self, claim: Claim, values: impl IntoIterator<Item = impl Display>) {
        for value in values {
            self.0.entry(claim).or_default().insert(value.to_string());
        }
    }
}

/// Normalizes a URL so that it shows where it leads: look-alike letters become Punycode, and a user name that could
/// pose as the host is removed.
fn as_resolved(text: &str) -> String {
    let Ok(mut url) = Url::parse(text) else { return format!("{text:?}, which is not a URL") };
    _ = (url.set_username(""), url.set_password(None));
    url.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_as_where_it_leads() {
        assert_eq!(as_resolved("https://cloud.example.com@other.example/v3"), "https://other.example/v3");
        assert_eq!(
            as_resolved(r"https://other.example\.cloud.example.com"),
            "https://other.example/.cloud.example.com"
        );
        assert!(as_resolved("https://cl\u{43e}ud.example/").starts_with("https://xn--"));
    }
}
