//! `cloud.conf`, which the add-ons read with Go's gcfg.

use rke2w_sdk::driver::AddonContext;
use rke2w_sdk::{Error, Result};

use crate::resources::{NetworkId, OVN};

/// Where both charts mount their settings.
pub const FOLDER: &str = "/etc/config";
pub const FILE: &str = "cloud.conf";
pub const CA_FILE: &str = "ca.pem";

/// Among the load balancers' settings: the interface of the catalog that both add-ons use.
pub const ENDPOINT_TYPE: &str = "os-endpoint-type";
/// Among those too: `lb-provider: ovn` brings the settings that it needs. A cluster that was created without this keeps
/// the settings that it has.
pub const OVN_DEFAULTS: &str = "ovn-defaults";

/// The keys of `[LoadBalancer]`. The controller would silently ignore any other key.
const BALANCER_KEYS: &str = "availability-zone cascade-delete container-store create-monitor \
    default-tls-container-ref enable-ingress-hostname enabled flavor-id floating-network-id floating-subnet \
    floating-subnet-id floating-subnet-tags ingress-hostname-suffix internal-lb lb-method lb-provider lb-version \
    manage-security-groups max-shared-lb member-subnet-id monitor-delay monitor-max-retries \
    monitor-max-retries-down monitor-timeout network-id node-selector provider-requires-serial-api-calls subnet-id";

/// The `[Global]` section, which holds the credential. Only servers may get it.
pub fn login(context: &AddonContext) -> Result<String> {
    let credential =
        (context.credential.as_ref()).ok_or_else(|| Error::invalid("OpenStack's add-ons need a credential"))?;
    let ca_file = format!("{FOLDER}/{CA_FILE}");
    let endpoint_type = setting(context, ENDPOINT_TYPE);
    if endpoint_type.is_some_and(|it| !["public", "internal", "admin"].contains(&it)) {
        return Err(Error::invalid(format!("load_balancer_settings: `{ENDPOINT_TYPE}` is not an interface"))
            .with_hint("use public, internal or admin"));
    }
    section(
        "Global",
        &[
            ("auth-url", Some(&context.endpoint)),
            ("region", Some(&context.region)),
            (ENDPOINT_TYPE, endpoint_type),
            ("application-credential-id", Some(&credential.id)),
            ("application-credential-secret", Some(&credential.secret)),
            ("ca-file", context.ca_certificates.as_ref().map(|_| &*ca_file)),
            ("tls-insecure", context.insecure.then_some("true")),
        ],
    )
}

pub fn metadata() -> Result<String> {
    section("Metadata", &[("search-order", Some("configDrive,metadataService"))])
}

/// Without load balancers, the section must disable them, because the controller exits when it finds no Octavia.
pub fn load_balancer(context: &AddonContext) -> Result<String> {
    // Only an offline plan's placeholder, and a public network, have no subnet.
    let network = context.network.as_deref().map(NetworkId::parse).and_then(|id| {
        let placeholder = id.network.starts_with('<').then_some("<subnet>");
        Some((id.network, id.subnet.or(placeholder)?))
    });
    let (true, Some((network, subnet))) = (context.services.load_balancers, network) else {
        return section("LoadBalancer", &[("enabled", Some("false"))]);
    };
    let is_ovn = setting(context, "lb-provider") == Some(OVN) && setting(context, OVN_DEFAULTS) == Some("true");
    let mut settings = vec![
        ("network-id", Some(network)),
        ("subnet-id", Some(subnet)),
        ("floating-network-id", context.external_network.as_deref()),
        // Otherwise the controller would look for an external network by itself.
        ("internal-lb", context.external_network.is_none().then_some("true")),
        // Without a monitor, a balancer keeps sending to a node that is down.
        ("create-monitor", Some("true")),
        // The cluster's own rules allow traffic from load balancers in the subnet. But OVN keeps the client's address,
        // so the controller must admit each Service's clients to its node ports.
        ("manage-security-groups", Some(if is_ovn { "true" } else { "false" })),
        // OVN refuses the controller's default, round robin.
        ("lb-method", is_ovn.then_some("SOURCE_IP_PORT")),
    ];
    let given = context.load_balancer_settings.iter();
    for (key, value) in given.filter(|(key, _)| key != ENDPOINT_TYPE && key != OVN_DEFAULTS) {
        if !BALANCER_KEYS.split(' ').any(|known| known == key) {
            return Err(Error::invalid(format!("load_balancer_settings: the cloud controller has no setting `{key}`"))
                .with_hint(format!("it has: {}", BALANCER_KEYS.replace(' ', ", "))));
        }
        settings.retain(|(ours, _)| ours != key);
        settings.push((key, Some(value)));
    }
    section("LoadBalancer", &settings)
}

pub fn block_storage(context: &AddonContext) -> Result<String> {
    section(
        "BlockStorage",
        &[("ignore-volume-az", (!context.zonal_volumes).then_some("true")), ("rescan-on-resize", Some("true"))],
    )
}

fn setting<'a>(context: &'a AddonContext, key: &str) -> Option<&'a str> {
    context.load_balancer_settings.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
}

fn section(name: &str, settings: &[(&str, Option<&str>)]) -> Result<String> {
    let mut text = format!("[{name}]\n");
    for (key, value) in settings {
        if let Some(value) = value {
            let value = quote(value).ok_or_else(|| {
                Error::invalid(format!("{FILE} cannot hold a carriage return or a NUL in {key}"))
                    .with_hint("remove it: it may have come with a line end from Windows")
            })?;
            text += &format!("{key} = {value}\n");
        }
    }
    Ok(text)
}

/// gcfg knows four escapes and panics at others. It drops a CR, even in quotes, and refuses a NUL.
fn quote(value: &str) -> Option<String> {
    let mut quoted = String::from('"');
    for character in value.chars() {
        match character {
            '\\' => quoted += r"\\",
            '"' => quoted += r#"\""#,
            '\n' => quoted += r"\n",
            '\t' => quoted += r"\t",
            '\r' | '\0' => return None,
            other => quoted.push(other),
        }
    }
    Some(quoted + "\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_gcfg_unescapes_is_escaped() {
        assert_eq!(quote(" $#;'`é ").unwrap(), "\" $#;'`é \"");
        assert_eq!(quote("a\\b\"c\nd\te").unwrap(), r#""a\\b\"c\nd\te""#);
        assert_eq!(quote("a\rb"), None);
    }
}
