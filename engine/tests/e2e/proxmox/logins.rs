//! Tokens, passwords and certificates.

use itertools::Itertools;
use rke2w_testkit::doubles::openstack::Fault;
use rke2w_testkit::doubles::proxmox::{CSRF_TOKEN, Double, PASSWORD, SECRET, TOKEN, USER};

use super::Scene;
use crate::input::leaks::Search;

#[test]
fn a_password_arrives_whole_and_its_ticket_is_renewed() {
    let mut scene = Scene::new(1);
    scene.user.unset("PROXMOX_VE_API_TOKEN");
    scene.user.set("PROXMOX_VE_USERNAME", USER);
    scene.user.plan().fails().says("set PROXMOX_VE_PASSWORD");
    scene.user.set("PROXMOX_VE_PASSWORD", "a wrong one");
    scene.user.plan().fails().says("authentication failure").never_says("a wrong one");
    assert_eq!(scene.cloud.take_requests().len(), 1);

    scene.user.set("PROXMOX_VE_PASSWORD", PASSWORD);
    scene.cloud.inject(Fault::expire_tokens("PUT", "/config"));
    scene.user.run("apply --machines-only --yes --verbose").succeeds().never_says("pa$s").never_says("PVE:");
    scene.cloud.heal();
    scene.destroy_leaves_nothing();
}

#[test]
fn a_ticket_does_until_it_ends() {
    let Scene { cloud, mut user, .. } = Scene::new(1);
    let ticket = format!("PVE:{USER}:6AB13B80::c2ln+/==");
    cloud.operate(|world| world.tickets.insert(ticket.clone()));
    user.unset("PROXMOX_VE_API_TOKEN");
    user.set("PROXMOX_VE_AUTH_TICKET", &ticket);
    user.set("PROXMOX_VE_CSRF_PREVENTION_TOKEN", CSRF_TOKEN);
    user.plan().succeeds();
    cloud.operate(|world| world.tickets.clear());
    user.plan().fails().says("401").never_says(&ticket);
}

#[test]
fn a_login_must_be_valid_and_see_the_right_cluster() {
    let Scene { cloud, mut user, .. } = Scene::new(1);
    user.run("plan --machines-only --verbose").succeeds().never_says(SECRET);
    user.edit(|cluster| cluster["region"] = "other".into());
    user.plan().fails().says("leads to the Proxmox cluster lab");
    cloud.operate(|world| world.revoked.push(("/", "VM.Audit")));
    user.plan().fails().says("lacks VM.Audit");
    user.set("PROXMOX_VE_API_TOKEN", format!("{TOKEN}=another"));
    user.plan().fails().says("401").says("check the token");
}

#[test]
fn a_certificate_is_trusted_by_its_authority_or_its_fingerprint() {
    let Scene { cloud, mut user, .. } = Scene::on(Double::start_with_tls(), 1);
    user.plan().fails().says("is not trusted").says("PROXMOX_VE_CA_FILE").never_says("OS_CACERT");
    user.set("PROXMOX_VE_FINGERPRINT", Double::start_with_tls().fingerprint.clone().unwrap());
    user.plan().fails().says("is not trusted");
    user.set("PROXMOX_VE_FINGERPRINT", "AB:CD");
    user.plan().fails().says("not a SHA-256");
    assert!(cloud.take_requests().is_empty(), "the token went to an unverified host");

    let digits = cloud.fingerprint.clone().unwrap().to_uppercase();
    user.set("PROXMOX_VE_FINGERPRINT", digits.as_bytes().chunks(2).map(String::from_utf8_lossy).join(":"));
    user.plan().succeeds();
    user.write("pve-root-ca.pem", cloud.authority.as_ref().unwrap());
    user.set("PROXMOX_VE_CA_FILE", "pve-root-ca.pem");
    user.plan().fails().says("either the fingerprint or the other");
    user.unset("PROXMOX_VE_FINGERPRINT");
    user.plan().succeeds();
    user.unset("PROXMOX_VE_CA_FILE");
    user.set("PROXMOX_VE_INSECURE", "true");
    user.plan().succeeds();
}

#[test]
fn no_secret_leaks() {
    let Scene { cloud, user, .. } = Scene::new(1);
    let mut search = Search::plant(user, SECRET);
    cloud.inject(Fault::refuse("POST", "/qemu", 400));
    search.build();
    search.destroy();
    for request in cloud.take_requests() {
        search.look_in_request(&request);
    }
    search.meet_an_echo("PROXMOX_VE_ENDPOINT", &[]);
    search.finds_nothing();
}
