//! RKE2's own configuration, which the modules take as text. Some of its keys are settings of rke2w's.

use rke2w_core::cloud::Role;
use rke2w_core::spec::{self, blank};
use serde_json::{Value as Json, json};

use super::add;
use crate::draft::BLANK_KEY;
use crate::input::{Input, Table};

/// Adds the keys of `config` to `pool`, or to `cluster` where they apply to the whole cluster.
pub fn translate(config: Input, role: Role, pool: &mut Json, cluster: &mut Json) {
    pool["rke2_config"] = config.yaml().table(|config| {
        config.fold_appendices();
        if pool["labels"].is_string() {
            pool["labels"] = json!({ format!("{BLANK_KEY}_0"): pool["labels"].take() });
        }
        for (label, number) in config.take("node-label").items().into_iter().zip(1..) {
            let text = label.value.text();
            let entry = match text.as_deref().map(|text| text.split_once('=').unwrap_or((text, ""))) {
                Ok((key, value)) => json!({ key: value }),
                Err(gap) => json!({ format!("{BLANK_KEY}_{number}"): label.blank(gap) }),
            };
            add(&mut pool["labels"], entry);
        }
        let taints = config.take("node-taint").items().into_iter().map(Input::json);
        pool["taints"] = pool["taints"].as_array().into_iter().flatten().cloned().chain(taints).collect();
        if role == Role::Server {
            share(config, cluster);
        }
        let kept = config.rest().into_iter().filter_map(|(key, input)| match spec::refusal_of_rke2_key(&key, role) {
            Some(refusal) => {
                input.skip(refusal);
                None
            }
            None => {
                let value = file_placeholder(&key, &input, role).unwrap_or_else(|| input.json());
                Some((key, value))
            }
        });
        kept.collect()
    });
}

/// The module put a file on the nodes for this key, or its user did. In the new cluster nothing does.
fn file_placeholder(key: &str, input: &Input, role: Role) -> Option<Json> {
    let path = input.value.text().ok().filter(|path| spec::needs_users_file(key, path, role))?;
    Some(input.blank(format!("add {path} under `cloud_config.write_files`, and then put its absolute path here")))
}

fn share(config: &mut Table, cluster: &mut Json) {
    let settings = shared_settings(config);
    let paths = "network.pod_cidr network.service_cidr kube_proxy etcd_snapshots.schedule etcd_snapshots.retention";
    for path in paths.split(' ') {
        let of = |json: &Json| path.split('.').fold(json, |json, key| &json[key]).clone();
        let (old, new) = (of(cluster), of(&settings));
        if !old.is_null() && !new.is_null() && old != new {
            config.whole.note(format!("it makes `{path}` {new} for the whole cluster, in place of {old}"));
        }
    }
    add(cluster, settings);
    if cluster["etcd_snapshots"]["s3"].is_object() {
        cluster["etcd_snapshots"]["object_store"] = Json::Null;
    }
}

fn shared_settings(config: &mut Table) -> Json {
    let mut settings = json!({
        "network": { "pod_cidr": config.take("cluster-cidr").json(), "service_cidr": config.take("service-cidr").json() },
        "kube_proxy": config.take("disable-kube-proxy").flag(|is_off| (!is_off).into()),
        "etcd_snapshots": {
            "schedule": config.take("etcd-snapshot-schedule-cron").json(),
            "retention": config.take("etcd-snapshot-retention").json(),
        },
    });
    if config.has("etcd-s3-bucket") && config.take("etcd-s3").value.flag() != Ok(false) {
        config
            .take("etcd-s3-folder")
            .skip("two clusters in one folder prune each other's snapshots, so rke2w picks a new one");
        settings["etcd_snapshots"]["s3"] = json!({
            "endpoint": s3_endpoint(config.take("etcd-s3-endpoint").or("s3.amazonaws.com")),
            "bucket": config.take("etcd-s3-bucket").json(),
            "region": config.take("etcd-s3-region").json(),
            "access_key": config.take("etcd-s3-access-key").required().secret("S3_ACCESS_KEY"),
            "access_secret": config.take("etcd-s3-secret-key").required().secret("S3_ACCESS_SECRET"),
        });
    }
    settings
}

/// Adds `https://` to an endpoint with no scheme, as RKE2 takes a bare host.
pub fn s3_endpoint(endpoint: Input) -> Json {
    endpoint.text(|host| if host.contains("://") { host.into() } else { format!("https://{host}").into() })
}

/// Whether a taint of the pool's keeps ordinary pods away.
pub fn repels_workloads(pool: &Json) -> bool {
    let mut taints = pool["taints"].as_array().into_iter().flatten().filter_map(Json::as_str);
    taints.any(|taint| {
        blank::reason(taint).is_none() && (taint.ends_with(":NoSchedule") || taint.ends_with(":NoExecute"))
    })
}
