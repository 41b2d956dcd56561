//! The fields of `kubelet_config`. The kubelet skips a field that it does not know, and does not start with a value
//! that it cannot use.

use jiff::SignedDuration;
use serde_json::Value as Json;

use super::Review;
use crate::problem::nearest;
use crate::spec::reading::fields::Flaw;
use crate::spec::reading::report::Report;
use crate::spec::reading::tree::value_at;
use crate::spec::reading::values::is_quantity;
use crate::spec::rke2::kubelet::FIELDS;
use crate::spec::{Cluster, Pool, Tree};

/// The fields that must keep their value, each with that value and the hint for another.
const FIXED: [(&str, &str, &str); 5] = [
    ("port", "10250", "remove it: the firewall admits the kubelet at 10250"),
    ("staticPodPath", "\"/var/lib/rancher/rke2/agent/pod-manifests\"", "remove it: RKE2 puts its own pods there"),
    ("registerNode", "true", "remove it: nothing else makes the Node"),
    ("enableServer", "true", "remove it: logs, `kubectl exec` and metrics need the kubelet's server"),
    ("registerWithTaints", "[]", "use the pool's `taints`"),
];
/// The kubelet's defaults for the use of the disk at which it stops, and starts, deleting images.
const IMAGE_GC_PERCENT: (i64, i64) = (80, 85);
const EVICTION_SIGNALS: [&str; 9] = [
    "memory.available",
    "allocatableMemory.available",
    "nodefs.available",
    "nodefs.inodesFree",
    "imagefs.available",
    "imagefs.inodesFree",
    "containerfs.available",
    "containerfs.inodesFree",
    "pid.available",
];
/// The addresses in the /24 that a node gets for its pods by default.
const POD_ADDRESSES: i64 = 254;

fn setting(field: &str) -> String {
    format!("kubelet_config.{field}")
}

pub(super) fn check(cluster: &Cluster, pool: &Pool, review: &mut Review) {
    let Some(config) = &pool.kubelet_config else { return };
    for (field, flaw) in FIELDS.flaws(config) {
        match flaw {
            Flaw::WrongType(problem) => review.tell(Report::refuse, &setting(&field), problem),
            Flaw::Misspelt(meant) => {
                review.refuse(&setting(&field), "the kubelet has no such field", format!("did you mean `{meant}`?"));
            }
            Flaw::Unknown => review.warn(
                &setting(&field),
                "rke2w does not know this field, and passes it on unchecked",
                "check it against the reference of KubeletConfiguration",
            ),
        }
    }
    for (field, usual, hint) in FIXED {
        if config.get(field).is_some_and(|value| !value.is_null() && value.to_string().as_str() != usual) {
            review.refuse(&setting(field), "this field is managed by rke2w", hint);
        }
    }
    check_companions(pool, config, review);
    check_order(pool, config, review);
    check_eviction(config, review);
    check_counts(cluster, config, review);
    if *value_at(config, "serverTLSBootstrap") == true {
        let cause = "the kubelet then asks for a certificate that nothing approves, and RKE2 gives it one anyway";
        review.warn(&setting("serverTLSBootstrap"), cause, "remove it");
    }
    if value_at(config, "readOnlyPort").as_i64().is_some_and(|port| port != 0) {
        let hint = "set `read-only-port` under `rke2_config.kubelet-arg`, and admit that port under `access.rules`";
        review.warn(&setting("readOnlyPort"), "RKE2 overrides this field with a flag", hint);
    }
}

/// A flag can supply what the fields lack, and wins over them.
fn has_flag(pool: &Pool, flags: &[&str]) -> bool {
    flags.iter().any(|flag| pool.argument("kubelet-arg", flag).is_some())
}

/// The fields that need another field.
fn check_companions(pool: &Pool, config: &Tree, review: &mut Review) {
    let mut need = |field: &str, others: &[&str], flags: &[&str]| {
        if others.iter().all(|other| value_at(config, other).is_null()) && !has_flag(pool, flags) {
            let hint = format!("add `{}`", others.join("` or `"));
            review.refuse(&setting(field), "the kubelet does not start with this field alone", hint);
        }
    };
    if *value_at(config, "cpuManagerPolicy") == "static" {
        let reservations = ["reservedSystemCPUs", "kubeReserved.cpu", "systemReserved.cpu"];
        need("cpuManagerPolicy", &reservations, &["reserved-cpus", "kube-reserved", "system-reserved"]);
    }
    if *value_at(config, "memoryManagerPolicy") == "Static" {
        need("memoryManagerPolicy", &["reservedMemory"], &["reserved-memory"]);
    }
    let enforced = value_at(config, "enforceNodeAllocatable").as_array().into_iter().flatten().filter_map(Json::as_str);
    for part in enforced.filter_map(|name| ["system", "kube"].into_iter().find(|part| name.starts_with(part))) {
        need("enforceNodeAllocatable", &[&format!("{part}ReservedCgroup")], &[&format!("{part}-reserved-cgroup")]);
    }

    let mut signals = value_at(config, "evictionSoft").as_object().into_iter().flat_map(Tree::keys);
    let lacks_period = |signal: &&String| value_at(config, "evictionSoftGracePeriod").get(signal).is_none();
    if let Some(signal) = signals.find(lacks_period).filter(|_| !has_flag(pool, &["eviction-soft-grace-period"])) {
        let cause = format!("the kubelet does not start without a grace period for `{signal}`");
        review.refuse(&setting("evictionSoft"), cause, "add one under `evictionSoftGracePeriod`");
    }
}

/// The pairs of fields of which one may not exceed the other.
fn check_order(pool: &Pool, config: &Tree, review: &mut Review) {
    let percent = |field, default| value_at(config, field).as_i64().unwrap_or(default);
    let low = percent("imageGCLowThresholdPercent", IMAGE_GC_PERCENT.0);
    let high = percent("imageGCHighThresholdPercent", IMAGE_GC_PERCENT.1);
    if low >= high && !has_flag(pool, &["image-gc-low-threshold", "image-gc-high-threshold"]) {
        let cause = format!("the kubelet needs a low threshold below the high one, and they are {low} and {high}");
        review.refuse("kubelet_config", cause, "set `imageGCLowThresholdPercent` below `imageGCHighThresholdPercent`");
    }

    let period = |field| match value_at(config, field).as_str() {
        None | Some("0") => Some(SignedDuration::ZERO),
        Some(text) => text.parse().ok(),
    };
    let Some((whole, critical)) = period("shutdownGracePeriod").zip(period("shutdownGracePeriodCriticalPods")) else {
        return;
    };
    let by_priority = value_at(config, "shutdownGracePeriodByPodPriority").as_array();
    if critical > whole {
        let cause = "this is a part of `shutdownGracePeriod`, and cannot be longer";
        review.refuse(&setting("shutdownGracePeriodCriticalPods"), cause, "set `shutdownGracePeriod` to at least this");
    } else if !whole.is_zero() && by_priority.is_some_and(|periods| !periods.is_empty()) {
        let cause = "the kubelet does not take this beside `shutdownGracePeriod`";
        review.refuse(&setting("shutdownGracePeriodByPodPriority"), cause, "keep one of the two");
    }
}

fn check_eviction(config: &Tree, review: &mut Review) {
    let is_threshold = |text: &str| match text.strip_suffix('%') {
        Some(percent) => percent.parse().is_ok_and(|percent: f64| (0.0..=100.0).contains(&percent)),
        None => is_quantity(text),
    };
    for field in ["evictionHard", "evictionSoft", "evictionMinimumReclaim", "evictionSoftGracePeriod"] {
        for (signal, value) in value_at(config, field).as_object().into_iter().flatten() {
            if !EVICTION_SIGNALS.contains(&signal.as_str()) {
                let hint = match nearest(signal, EVICTION_SIGNALS) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => format!("use one of: {}", EVICTION_SIGNALS.join(", ")),
                };
                review.refuse(&setting(field), format!("the kubelet has no eviction signal `{signal}`"), hint);
            } else if field != "evictionSoftGracePeriod" && value.as_str().is_some_and(|it| !is_threshold(it)) {
                let cause = format!("`{signal}` is neither a quantity nor a percentage");
                review.refuse(&setting(field), cause, "write it as `500Mi` or `10%`");
            }
        }
    }
}

fn check_counts(cluster: &Cluster, config: &Tree, review: &mut Review) {
    if value_at(config, "containerLogMaxFiles").as_i64().is_some_and(|files| files < 2) {
        review.refuse(&setting("containerLogMaxFiles"), "the kubelet does not start with fewer than 2", "raise it");
    }
    let sizes_ranges = |pool: &Pool| {
        let flags = ["node-cidr-mask-size", "node-cidr-mask-size-ipv4"];
        flags.iter().any(|flag| pool.argument("kube-controller-manager-arg", flag).is_some())
    };
    let has_own_ranges = cluster.pools.iter().any(sizes_ranges) || cluster.addons.cilium_values.contains_key("ipam");
    if value_at(config, "maxPods").as_i64().is_some_and(|pods| pods > POD_ADDRESSES) && !has_own_ranges {
        review.warn(
            &setting("maxPods"),
            format!("a node has at most {POD_ADDRESSES} addresses for pods, and further pods would never start"),
            "lower it, or give a new cluster `node-cidr-mask-size=23` under `rke2_config.kube-controller-manager-arg`",
        );
    }
}
