//! The top-level keys that are friendlier ways to write a part of `rke2_config`.

use super::rke2_config::{self, Config};
use crate::cloud::Role;
use crate::problem::{Findings, Problem};
use crate::spec::environment::Files;
use crate::spec::networking::network::host;
use crate::spec::reading::reader::{Field, Read, Table, list_of};
use crate::spec::reading::report::Report;
use crate::spec::reading::values::{is_quantity, not_a};
use crate::spec::reading::yaml;
use crate::spec::{MAX_FILE_BYTES, Rke2Value};

const COMPONENTS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "etcd"];

/// Merges all top-level sources of RKE2's configuration. `rke2_config` itself comes last, and so wins.
pub fn shared_config(table: &mut Table, files: &Files) -> Config {
    let each_file = files.follow(|field, files| Ok(field.list(|item| config_file(item, files))));
    let mut parts = table.or_default("rke2_config_files", each_file);
    parts.push(lists([("tls-san", table.or_default("additional_san", list_of(host)))]));
    parts.push(table.or_default("control_plane_resources", resources));
    parts.push(table.or_default("rke2_config", |field| rke2_config::read(field, Role::Server)));
    parts.into_iter().fold(Config::new(), |config, part| rke2_config::fold(&config, part, Role::Server))
}

/// A file of RKE2's keys, checked as if they stood under `rke2_config`.
fn config_file(field: &Field, files: &Files) -> Read<Config> {
    let path = files.resolve(field.text()?.as_ref())?;
    let text = files.read(&path, MAX_FILE_BYTES)?;
    let stream = yaml::parse(&text, yaml::MAX_IN_SETTINGS).map_err(|mistake| yaml::in_file(mistake, &path))?;
    files.count(stream.documents.iter().map(|root| root.bytes()).sum())?;
    let (report, mut findings) = (Report::default(), Findings::default());
    stream
        .mistakes
        .iter()
        .for_each(|mistake| report.error(mistake.at, Problem::new(&mistake.cause).hint(&mistake.hint)));
    let read = |root: &yaml::Node| Field::root(root, &report).read(|field| rke2_config::read(field, Role::Server));
    let documents = stream.documents.iter().filter_map(|root| read(root));
    let config = documents.fold(Config::new(), |config, part| rke2_config::fold(&config, part, Role::Server));

    report.finish(&path, &text, &stream.scalars, &mut findings);
    findings.errors.into_iter().for_each(|problem| field.refuse(problem));
    findings.warnings.into_iter().for_each(|problem| field.warn(problem));
    Ok(config)
}

fn resources(field: &Field) -> Read<Config> {
    let (mut requests, mut limits) = (Vec::new(), Vec::new());
    field.table(|table| {
        for component in COMPONENTS {
            table.optional(component, |field| {
                field.table(|table| {
                    requests.extend(table.or_default("requests", |field| amounts(field, component)));
                    limits.extend(table.or_default("limits", |field| amounts(field, component)));
                })
            });
        }
    })?;
    Ok(lists([("control-plane-resource-requests", requests), ("control-plane-resource-limits", limits)]))
}

/// Reads a component's requests or limits into RKE2's form, such as `etcd-memory=1Gi`.
fn amounts(field: &Field, component: &str) -> Read<Vec<String>> {
    field.table(|table| {
        let amount = |resource| Some(format!("{component}-{resource}={}", table.optional(resource, quantity)?));
        ["cpu", "memory"].into_iter().filter_map(amount).collect()
    })
}

fn quantity(field: &Field) -> Read<String> {
    let text = field.text()?;
    is_quantity(text)
        .then(|| text.to_owned())
        .ok_or_else(|| not_a("a quantity", text).hint("write it as `500m`, `2` or `1Gi`"))
}

fn lists<const N: usize>(lists: [(&str, Vec<String>); N]) -> Config {
    let given = lists.into_iter().filter(|(_, items)| !items.is_empty());
    given.map(|(key, items)| (key.to_owned(), Rke2Value::List(items))).collect()
}
