//! Which URLs a driver may send to.

use std::fmt::{self, Display};
use std::net::Ipv6Addr;

use serde::Deserialize;
use url::{Host, Url};

/// An entry of a manifest's `hosts` or of the user's `allow_hosts`. It matches every port.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum HostPattern {
    Exactly(Host),
    /// `*.example.com`: every subdomain of this name.
    Below(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a host, such as api.example.com, *.example.com or 192.0.2.7")]
pub struct NotAHost(String);

impl TryFrom<String> for HostPattern {
    type Error = NotAHost;

    fn try_from(text: String) -> Result<Self, NotAHost> {
        if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Ok(Self::Exactly(Host::Ipv6(address)));
        }
        let below = text.strip_prefix("*.");
        let name = below.unwrap_or(&text);
        match Host::parse(name).map(without_root) {
            Ok(_) if name.contains('*') => Err(NotAHost(text)),
            Ok(host) if below.is_none() => Ok(Self::Exactly(host)),
            Ok(Host::Domain(domain)) => Ok(Self::Below(domain)),
            _ => Err(NotAHost(text)),
        }
    }
}

impl Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exactly(host) => host.fmt(f),
            Self::Below(parent) => write!(f, "*.{parent}"),
        }
    }
}

impl HostPattern {
    /// Whether the pattern covers a public suffix, as `*.com` does.
    pub fn spans_owners(&self) -> bool {
        matches!(self, Self::Below(parent) if psl::domain_str(parent).is_none())
    }

    fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Exactly(exact), _) => exact == host,
            (Self::Below(parent), Host::Domain(name)) => {
                name.strip_suffix(parent).is_some_and(|sub| sub.ends_with('.'))
            }
            (Self::Below(_), _) => false,
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the host {0} is not one that the provider may reach; if you trust it, add it to `allow_hosts`")]
    Host(Host),
    #[error("a URL must not hold a user name or a password")]
    UserInfo,
    #[error("{0} is reached by plain HTTP, but the login is made over HTTPS")]
    PlainHttp(Host),
    #[error("a URL must begin with https:// or http://")]
    Scheme,
}

#[derive(Debug)]
pub struct Policy {
    hosts: Vec<HostPattern>,
    https_only: bool,
}

impl Policy {
    /// The policy for a login at `endpoint`. The driver chose that URL, so its host and domain are allowed only if one
    /// of `trusted_texts`, such as the user's login files, names the host too.
    pub fn new<'a>(
        endpoint: &Url,
        trusted_texts: impl IntoIterator<Item = &'a str>,
        mut hosts: Vec<HostPattern>,
    ) -> Result<Self, Refusal> {
        let home = host_of(endpoint)?;
        if trusted_texts.into_iter().any(|text| names(text, &home)) {
            if let Host::Domain(name) = &home
                && let Some(domain) = psl::domain_str(name)
            {
                hosts.extend([HostPattern::Exactly(Host::Domain(domain.into())), HostPattern::Below(domain.into())]);
            }
            hosts.push(HostPattern::Exactly(home));
        }
        let policy = Self { hosts, https_only: endpoint.scheme() == "https" };
        policy.admit(endpoint)?;
        Ok(policy)
    }

    pub fn admit(&self, url: &Url) -> Result<(), Refusal> {
        let host = host_of(url)?;
        if !url.username().is_empty() || url.password().is_some() {
            Err(Refusal::UserInfo)
        } else if !self.hosts.iter().any(|pattern| pattern.matches(&host)) {
            Err(Refusal::Host(host))
        } else if self.https_only && url.scheme() == "http" {
            Err(Refusal::PlainHttp(host))
        } else {
            Ok(())
        }
    }
}

fn host_of(url: &Url) -> Result<Host, Refusal> {
    let host = url.host().filter(|_| matches!(url.scheme(), "http" | "https")).ok_or(Refusal::Scheme)?;
    Ok(without_root(host.to_owned()))
}

/// Strips the trailing dot, so that `example.com.` equals `example.com`.
fn without_root(host: Host) -> Host {
    match host {
        Host::Domain(name) => Host::Domain(name.trim_end_matches('.').into()),
        address => address,
    }
}

/// Whether `host` is a whole word of `text`: `cloud.example.com` does not name `example.co`.
fn names(text: &str, host: &Host) -> bool {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !matches!(c, '.' | '-' | '_'));
    match host {
        Host::Domain(_) => words.any(|word| Host::parse(word).map(without_root).as_ref() == Ok(host)),
        // Parse as a dotted address only, because the URL parser takes any number for an IPv4 address.
        Host::Ipv4(address) => words.any(|word| word.parse() == Ok(*address)),
        Host::Ipv6(address) => text.split(['[', ']']).any(|word| word.parse() == Ok(*address)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(endpoint: &str, input: &str, hosts: &[&str]) -> Result<Policy, Refusal> {
        let hosts = hosts.iter().map(|host| host.to_string().try_into().unwrap()).collect();
        Policy::new(&endpoint.parse().unwrap(), [input], hosts)
    }

    fn admits(endpoint: &str, hosts: &[&str], url: &str) -> bool {
        policy(endpoint, endpoint, hosts).unwrap().admit(&url.parse().unwrap()).is_ok()
    }

    #[test]
    fn admits_the_registrable_domain_and_no_more() {
        for (endpoint, url, admitted) in [
            ("https://auth.cloud.example.com/v3", "https://nova.r1.example.com:8774/", true),
            ("https://auth.cloud.example.com/v3", "https://EXAMPLE.com./", true),
            ("https://auth.cloud.example.com/v3", "https://badexample.com/", false),
            ("https://auth.cloud.example.com/v3", "https://example.com.example.net/", false),
            ("https://auth.example.co.uk", "https://other.co.uk/", false),
            ("https://mine.github.io", "https://theirs.github.io/", false),
            ("http://controller:5000", "http://controller:8774/", true),
            ("http://controller:5000", "http://nova.controller/", false),
            ("http://192.0.2.7:5000", "https://192.0.2.7:9696/", true),
            ("http://192.0.2.7:5000", "http://198.51.2.7/", false),
            ("http://[2001:DB8:0::1]:5000", "http://[2001:db8::1]:9696/", true),
        ] {
            assert_eq!(admits(endpoint, &[], url), admitted, "{url} after {endpoint}");
        }
    }

    #[test]
    fn admits_listed_hosts() {
        let hosts = ["Images.example.net", "*.example.org", "2001:db8::2"];
        for (url, admitted) in [
            ("https://images.example.net:9292", true),
            ("https://a.images.example.net", false),
            ("https://a.b.example.org", true),
            ("https://example.org", false),
            ("https://[2001:db8::2]", true),
        ] {
            assert_eq!(admits("https://example.com", &hosts, url), admitted, "{url}");
        }
    }

    #[test]
    fn the_endpoint_must_be_named_by_the_user() {
        let input = "auth_url: \"https://Auth.example.com:5000/v3\"\r\nretries: 0\r\nproxy: 192.0.2.77";
        assert!(policy("https://auth.example.com", input, &[]).is_ok());
        for endpoint in ["https://auth.example.co", "https://example.com", "http://0.0.0.0", "http://192.0.2.7"] {
            assert!(matches!(policy(endpoint, input, &[]), Err(Refusal::Host(_))), "{endpoint}");
        }
        let listed = policy("https://a.example.net", input, &["a.example.net"]).unwrap();
        assert!(listed.admit(&"https://b.example.net".parse().unwrap()).is_err());
    }

    #[test]
    fn says_why_it_refuses() {
        let policy = policy("https://example.com", "example.com", &[]).unwrap();
        let refusal = |url: &str| policy.admit(&url.parse().unwrap()).unwrap_err();
        assert_eq!(refusal("https://me:pw@example.com"), Refusal::UserInfo);
        assert_eq!(refusal("ftp://example.com"), Refusal::Scheme);
        assert!(matches!(refusal("http://example.com"), Refusal::PlainHttp(_)));
        assert_eq!(
            refusal("https://example.net/x").to_string(),
            "the host example.net is not one that the provider may reach; if you trust it, add it to `allow_hosts`"
        );
    }

    #[test]
    fn a_pattern_is_only_a_host() {
        for text in ["", "*", "a.*.com", "https://example.com", "example.com:443", "*.192.0.2.7", "192.0.2.0/24"] {
            assert!(HostPattern::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
