//! Turns an error response into an `Error`. Each service has its own form of body, and its own status for the same
//! failure.

use rke2w_sdk::{Error, ErrorKind};
use serde_json::Value;

use super::{COMPUTE_MICROVERSION, Reply, Service};

const HIDDEN: &str = "[hidden]";
const NO_ROUTER: &str = "ExternalGatewayForFloatingIPNotFound";
const MAX_MESSAGE_CHARS: usize = 600;
/// No ID or name is longer than this. A longer word is a piece of the request, and is hidden.
const MAX_WORD_BYTES: usize = 128;

impl Reply<'_> {
    pub(super) fn failure(&self) -> Error {
        let (service, status) = (self.call.service, self.response.status);
        if let Some(error) = self.second_factor() {
            return error;
        }
        let (code, words) = self.fault();
        let kind = self.classify(code, &words.to_ascii_lowercase());

        let mut message = format!("{}: {} answered {status}", self.call.attempt, service.title());
        // Keystone quotes a malformed login with Python's escapes, so a search for the secret could miss it.
        let quotes_login = (service, status) == (Service::Identity, 400) && !self.call.secret.is_empty();
        let words = self.scrub(&words);
        if !words.is_empty() && !quotes_login {
            message = format!("{message}: {words}");
        }
        let hint = match (kind, service, status) {
            (ErrorKind::OverQuota, ..) => Some("free some of the quota, or ask the cloud for more"),
            (ErrorKind::Forbidden, Service::LoadBalancer, _) => {
                Some("check the login's roles: before OpenStack 2025.1, Octavia asks for `load-balancer_member`")
            }
            (ErrorKind::Forbidden, Service::ObjectStore, _) => {
                Some("check the login's roles: the object store may ask for one of its own, such as `SwiftOperator`")
            }
            (ErrorKind::Forbidden, ..) => Some("check the roles that the login has in the project"),
            (_, Service::Network, 404) if code == NO_ROUTER => Some(
                "a floating IP needs a router between the subnet and the external network: attach one and apply again, or do without floating IPs",
            ),
            (_, Service::Compute, 406) if self.call.microversion == Some(COMPUTE_MICROVERSION) => {
                Some("rke2w needs OpenStack Stein (Nova 2.67) or newer")
            }
            (_, Service::Compute | Service::Volume, 406) => Some("this needs a newer OpenStack than the cloud runs"),
            (_, Service::LoadBalancer, 400)
                if words.contains("Unknown attribute") && words.contains("allowed_cidrs") =>
            {
                Some("to admit only some addresses, a load balancer needs Octavia's API 2.12 (Train) or newer")
            }
            _ => None,
        };
        Error {
            kind,
            message,
            hint: hint.map(str::to_owned),
            request_id: self.request_id(),
            retry_after_seconds: self.response.retry_after_seconds(),
        }
    }

    /// Keystone answers a right secret that is not enough with a receipt, and with the user's rules. Each rule is a set
    /// of methods that would do together.
    fn second_factor(&self) -> Option<Error> {
        let given = self.body["receipt"]["methods"].as_array()?;
        let rules = self.body["required_auth_methods"].as_array()?.iter().filter_map(Value::as_array);
        let lacking = |rule: &Vec<Value>| {
            rule.iter().filter(|method| !given.contains(method)).map(text).collect::<Vec<_>>().join(" and ")
        };
        let factors = self.scrub(&rules.map(lacking).collect::<Vec<_>>().join(", or "));
        let message = format!("{}: this account needs a second factor ({factors})", self.call.attempt);
        Some(Error { request_id: self.request_id(), ..Error::invalid(message) }.with_hint(
            "make an unrestricted application credential in the cloud's dashboard, and log in with that; \
             the account's MFA rules must let the method `application_credential` stand alone",
        ))
    }

    /// Neutron's name for the fault, if any, and the cloud's message.
    fn fault(&self) -> (&str, String) {
        if let Some(words) = self.body["faultstring"].as_str() {
            return ("", words.to_owned());
        }
        // The fault is the body's one member, whatever that is called, or the body itself.
        let members = self.body.as_object().into_iter().flat_map(|it| it.values());
        let mut candidates = members.chain([&self.body]);
        let Some(fault) = candidates.find(|fault| fault["message"].is_string()) else {
            return ("", without_tags(&String::from_utf8_lossy(&self.response.body)));
        };
        // Glance leaves HTML's line breaks in its JSON.
        (text(&fault["type"]), text(&fault["message"]).replace("<br />", " "))
    }

    fn classify(&self, code: &str, words: &str) -> ErrorKind {
        use Service::{Compute, LoadBalancer, Network, ObjectStore, Volume};
        let says = |phrase| words.contains(phrase);
        match (self.call.service, self.response.status) {
            // Ceph's gateway answers so to a login that has none of the roles that it accepts. Any service does to a
            // credential whose access rules leave it out.
            (ObjectStore | LoadBalancer, 401) if self.call.api.has_valid_token() => ErrorKind::Forbidden,
            (_, 401) => ErrorKind::Unauthorized,
            (_, 429) | (ObjectStore, 498) => ErrorKind::Throttled,
            (Compute, 403) if says("quota") || says("exceeded") => ErrorKind::OverQuota,
            (Compute, 403) if says("zero disk") => ErrorKind::Invalid,
            (LoadBalancer, 403) if says("quota") => ErrorKind::OverQuota,
            (_, 403) => ErrorKind::Forbidden,
            // The engine asks for an address only once its own router is attached, so waiting for a router would not
            // help.
            (Network, 404) if code == NO_ROUTER => ErrorKind::Invalid,
            (_, 404) => ErrorKind::NotFound,
            (Network, 409) => match code {
                "OverQuota" => ErrorKind::OverQuota,
                "IpAddressGenerationFailure" | "AddressPairAndPortSecurityRequired" => ErrorKind::Invalid,
                _ => ErrorKind::InUse,
            },
            (_, 409) => ErrorKind::InUse,
            // A busy or attached volume is a 400, in Nova too.
            (Compute | Volume, 400) if says("status must be") || says("already attached") => ErrorKind::InUse,
            // Infomaniak's Octavia sometimes refuses a monitor that it accepts on the next attempt.
            (LoadBalancer, 400) if says("tcp is not a valid option for type") => ErrorKind::Transient,
            // Cinder sends `Retry-After: 0` for an exceeded quota. A longer wait comes from a proxy's rate limit.
            (_, 413) if self.response.retry_after_seconds().is_some() => ErrorKind::Throttled,
            (Volume | Service::Image, 413) => ErrorKind::OverQuota,
            (_, 501) => ErrorKind::Invalid,
            (_, 408 | 500..) => self.repeat.when_in_doubt(),
            _ => ErrorKind::Invalid,
        }
    }

    /// Shortens the cloud's message to one line, and removes the request's secrets from it.
    pub(super) fn scrub(&self, words: &str) -> String {
        let mut words = words.to_owned();
        for secret in [self.call.secret, &self.call.api.session.token] {
            if !secret.is_empty() {
                words = words.replace(secret, HIDDEN);
            }
        }
        // Nova's schema errors go on to quote the value, which may be the whole request.
        if !self.call.secret.is_empty()
            && let Some(start) = words.find(" Value: ")
        {
            words.truncate(start);
        }
        let words: Vec<&str> = words
            .split(|it: char| it.is_ascii_whitespace() || it.is_control())
            .filter(|word| !word.is_empty())
            .map(|word| if word.len() > MAX_WORD_BYTES { HIDDEN } else { word })
            .collect();
        words.join(" ").chars().take(MAX_MESSAGE_CHARS).collect()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Glance and proxies answer in HTML.
fn without_tags(page: &str) -> String {
    if !page.trim_start().starts_with('<') {
        return page.to_owned();
    }
    let texts = page.split('<').filter_map(|tag| Some(tag.split_once('>')?.1));
    texts.collect::<Vec<_>>().join(" ")
}
