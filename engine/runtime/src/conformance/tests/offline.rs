use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering};

use rke2w_core::cloud::*;
use rke2w_core::problem::Problem;
use rke2w_testkit::sim::INFOMANIAK;

use super::failures;
use crate::conformance::{Verdict, offline};

/// Infomaniak's profile with one flavor, and with its answers altered. Each fault is given a
/// number that no other call gets.
struct Faulty {
    description: fn(&mut Description, u32),
    offer: fn(&mut Option<Offer>, u32),
    finding: fn(&CheckRequest, u32) -> Option<Severity>,
    addons: fn(&mut Addons, u32),
}

const SOUND: Faulty = Faulty { description: |_, _| {}, offer: |_, _| {}, finding: |_, _| None, addons: |_, _| {} };

fn serial() -> u32 {
    static CALLS: AtomicU32 = AtomicU32::new(1);
    CALLS.fetch_add(1, Ordering::Relaxed)
}

impl Profile for Faulty {
    fn describe(&self, region: Option<&str>) -> Result<Description, Problem> {
        let mut description = Description { flavors: vec!["a2-ram4-disk0".into()], ..INFOMANIAK.describe(region)? };
        (self.description)(&mut description, serial());
        Ok(description)
    }

    fn find_offer(&self, region: Option<&str>, flavor: &str) -> Result<Option<Offer>, Problem> {
        let mut offer = INFOMANIAK.find_offer(region, flavor)?;
        (self.offer)(&mut offer, serial());
        Ok(offer)
    }

    fn check(&self, request: &CheckRequest) -> Result<Vec<Finding>, Problem> {
        let number = serial();
        let finding =
            |severity| Finding { severity, subject: Subject::Cluster, message: format!("no {number}"), hint: None };
        Ok(Vec::from_iter((self.finding)(request, number).map(finding)))
    }

    fn check_tags(
        &self,
        tags: &BTreeSet<String>,
        metadata: &BTreeMap<String, String>,
    ) -> Result<Result<(), Problem>, Problem> {
        INFOMANIAK.check_tags(tags, metadata)
    }

    fn supply_addons(&self, context: &AddonContext) -> Result<Addons, Problem> {
        let mut addons = INFOMANIAK.supply_addons(context)?;
        (self.addons)(&mut addons, serial());
        Ok(addons)
    }
}

#[track_caller]
fn assert_fails(provider: Faulty, check: &str, words: &str) {
    let failures = failures(&offline(&provider, None).unwrap());
    assert!(failures.iter().any(|it| it.starts_with(check) && it.contains(words)), "{failures:#?}");
}

fn describing(description: fn(&mut Description, u32)) -> Faulty {
    Faulty { description, ..SOUND }
}

#[test]
fn a_sound_profile_passes_every_check() {
    let checks = offline(&SOUND, None).unwrap();
    assert!(checks.iter().all(|check| matches!(check.verdict, Verdict::Passed)), "{checks:#?}");
}

#[test]
fn an_answer_that_changes_between_calls_fails() {
    let check = "the same question";
    assert_fails(describing(|it, serial| it.title = serial.to_string()), check, "`describe`");
    let offer: fn(&mut Option<Offer>, u32) =
        |it, serial| it.as_mut().unwrap().price = Some(MonthlyPrice(serial.into()));
    assert_fails(Faulty { offer, ..SOUND }, check, "`find-offer`");
    assert_fails(Faulty { finding: |_, _| Some(Severity::Warning), ..SOUND }, check, "`check`");
    let addons: fn(&mut Addons, u32) = |it, serial| it.charts[0].version = serial.to_string();
    assert_fails(Faulty { addons, ..SOUND }, check, "`supply-addons`");
}

#[test]
fn contradictory_capabilities_fail() {
    let check = "its capabilities";
    assert_fails(describing(|it, _| it.capabilities.networks = false), check, "`routers` and no `networks`");
    assert_fails(describing(|it, _| it.capabilities.interfaces = false), check, "no `interfaces`");
    assert_fails(describing(|it, _| it.capabilities.volumes = false), check, "`volume-type` and no `volumes`");
}

#[test]
fn malformed_flavors_prices_and_urls_fail() {
    let check = "its flavors";
    assert_fails(describing(|it, _| it.flavors.push("tiny".into())), check, "`tiny` is listed, and `find-offer`");
    assert_fails(describing(|it, _| it.flavors.extend(it.flavors.clone())), check, "listed twice");
    assert_fails(describing(|it, _| it.prices = None), check, "no `prices` give its currency");
    assert_fails(describing(|it, _| it.prices.as_mut().unwrap().currency = "€".into()), check, "not a code");
    assert_fails(describing(|it, _| it.prices.as_mut().unwrap().date = "2026-02-30".into()), check, "YYYY-MM-DD");
    assert_fails(describing(|it, _| it.defaults.endpoint = Some("cloud.example:5000".into())), check, "not an HTTP");
    assert_fails(Faulty { offer: |it, _| it.as_mut().unwrap().flavor.cores = 0, ..SOUND }, check, "no cores");
}

#[test]
fn defaults_that_the_profiles_own_check_rejects_fail() {
    assert_fails(Faulty { finding: |_, _| Some(Severity::Unconfirmed), ..SOUND }, "its defaults pass", "no ");
}

#[test]
fn a_shape_that_cannot_be_planned_fails() {
    assert_fails(describing(|it, _| it.limits.user_data_bytes = 1000), "it plans one server", "the cloud allows 1000");
    let finding: fn(&CheckRequest, u32) -> _ = |request, _| (!request.firewalls).then_some(Severity::Error);
    assert_fails(Faulty { finding, ..SOUND }, "it plans a cluster with no security groups", "no ");
}

#[test]
fn a_shape_that_the_cloud_lacks_is_skipped() {
    let checks = offline(&describing(|it, _| it.capabilities.load_balancers = false), None).unwrap();
    let others = checks.iter().filter(|check| !matches!(check.verdict, Verdict::Passed));
    let others = others.map(|check| (check.name.as_str(), check.has_failed())).collect::<Vec<_>>();
    assert_eq!(others, [("it plans load balancers", false)]);
}
