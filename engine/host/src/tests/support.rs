//! The manual's table of what each built-in provider supports.

use std::path::Path;

use itertools::Itertools;
use rke2w_core::cloud::{Description, Profile};

use crate::Provider;
use crate::package::built_in_names;

const START: &str = "<!-- Generated from the providers' capabilities: UPDATE_EXPECT=1 cargo test reference -->\n";
const END: &str = "<!-- End of what is generated -->\n";

type Feature = (&'static str, fn(&Description) -> &'static str);

const FEATURES: [Feature; 14] = [
    ("A private network of the cluster's own", |it| yes_if(it.capabilities.networks)),
    ("A public address for the API", |it| match it.capabilities {
        has if has.shared_addresses => "shared, health-checked",
        has if has.floating_addresses => "floating",
        _ => "no",
    }),
    ("A public address for a node", |it| match it.capabilities {
        has if has.public_machines => "always",
        has => yes_if(has.floating_addresses),
    }),
    ("Security groups", |it| match it.capabilities {
        has if has.firewalls && has.public_machines => "on the public side",
        has => yes_if(has.firewalls),
    }),
    ("`load_balancers.api`, `LoadBalancer` Services", |it| yes_if(it.capabilities.load_balancers)),
    ("`load_balancers.ingress`", |it| match it.capabilities {
        has if has.shared_addresses => "a shared address",
        has => yes_if(has.load_balancers),
    }),
    ("Volumes that outlive a machine", |it| yes_if(it.capabilities.volumes)),
    ("Disks that grow in place", |it| yes_if(!it.capabilities.fixed_disks)),
    ("`placement`", |it| match it.capabilities {
        has if has.placement_groups && !has.affinity => "apart only",
        has => yes_if(has.placement_groups),
    }),
    ("A bucket for snapshots", |it| yes_if(it.capabilities.buckets)),
    ("Add-ons that log in to the cloud", |it| yes_if(it.capabilities.credentials)),
    ("`key_pair`", |it| yes_if(it.capabilities.key_pairs)),
    ("A default image", |it| yes_if(it.defaults.image.is_some())),
    ("Prices", |it| yes_if(it.prices.is_some())),
];

fn yes_if(is_so: bool) -> &'static str {
    if is_so { "yes" } else { "no" }
}

/// What stood for the provider's API in the tests, and whether real nodes were booted through it.
fn tested_on(provider: &str) -> [&'static str; 2] {
    match provider {
        "openstack" | "infomaniak" => ["a double, and OpenStack 2024.1", "yes"],
        "ovh" => ["a double, and OpenStack 2024.1", "no"],
        "exoscale" | "proxmox" => ["a double, checked against the vendor's description", "yes"],
        other => panic!("say how {other} is tested"),
    }
}

fn table() -> String {
    let describe = |name| Provider::load(name).unwrap().describe(None).unwrap();
    let profiles = built_in_names().map(describe).collect_vec();
    let row = |label: &str, cells: Vec<&str>| format!("| {label} | {} |\n", cells.join(" | "));
    let links = built_in_names().map(|name| format!("[{name}](../guides/clouds/{name}.md)")).collect_vec();
    let mut table = row("", links.iter().map(String::as_str).collect()) + &"|---".repeat(links.len() + 1) + "|\n";
    table.extend(FEATURES.map(|(label, cell)| row(label, profiles.iter().map(cell).collect())));
    for (index, label) in ["Tested against", "Tested with booted nodes"].into_iter().enumerate() {
        table += &row(label, built_in_names().map(|name| tested_on(name)[index]).collect());
    }
    table
}

#[test]
fn the_reference_of_what_is_supported_is_that_of_the_capabilities() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/reference/providers.md");
    let page = std::fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    let (before, rest) = page.split_once(START).unwrap();
    let (_, after) = rest.split_once(END).unwrap();
    expect_test::expect_file![path].assert_eq(&[before, START, &table(), END, after].concat());
}
