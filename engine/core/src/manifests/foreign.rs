//! Recognises a document that is input for another tool, and so means nothing, or something else, to the API.

use std::path::Path;

use rke2w_yaml::{MAX_IN_MANIFEST, Mistake, Node};

use super::document::{node_at, text_at};

const MOVE_OUT: &str = "move the file out of `manifests`, or start its name with a dot";
const ON_NODES: &str = "put it on the nodes with `cloud_config.write_files`, and name its path under `rke2_config`";
/// The API groups that only a tool reads, each with that tool and the way on.
const GROUPS: [(&str, &str, &str); 11] = [
    ("audit.k8s.io", "the API server's own configuration", ON_NODES),
    ("apiserver.config.k8s.io", "the API server's own configuration", ON_NODES),
    ("kubescheduler.config.k8s.io", "the scheduler's own configuration", ON_NODES),
    ("kubeproxy.config.k8s.io", "kube-proxy's own configuration", ON_NODES),
    ("kubelet.config.k8s.io", "the kubelet's own configuration", "put a KubeletConfiguration under `kubelet_config`"),
    ("kubeadm.k8s.io", "input for kubeadm", MOVE_OUT),
    ("kind.x-k8s.io", "input for kind", MOVE_OUT),
    ("k3d.io", "input for k3d", MOVE_OUT),
    ("skaffold", "input for Skaffold", "list what `skaffold render` prints instead"),
    ("kpt.dev", "input for kpt", "list what `kpt fn render --output unwrap` prints instead"),
    ("viaduct.ai", "input for Kustomize's plugin KSOPS", MOVE_OUT),
];

/// The error for a document of the file at `path`, if it is for another tool.
pub(crate) fn mistake(path: &Path, document: &Node) -> Option<Mistake> {
    let (what, hint) =
        project(path, document).or_else(|| single(path, document).map(|(what, hint)| (what, hint.into())))?;
    Some(Mistake::new(document.at, format!("this is {what}, and no object that the API can take"), &hint))
}

/// Whether the file makes its whole folder the input of another tool.
pub(crate) fn claims_folder(path: &Path, contents: &str) -> bool {
    let documents = || rke2w_yaml::parse(contents, MAX_IN_MANIFEST).unwrap_or_default().documents;
    matches!(stem(path), "kustomization" | "Chart") && documents().iter().any(|it| project(path, it).is_some())
}

fn stem(path: &Path) -> &str {
    path.file_stem().and_then(|stem| stem.to_str()).unwrap_or_default()
}

fn group(document: &Node) -> Option<&str> {
    Some(text_at(document, &["apiVersion"])?.split_once('/')?.0)
}

fn project(path: &Path, document: &Node) -> Option<(&'static str, String)> {
    let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let name = folder.file_name().map_or("app".into(), |name| name.to_string_lossy());
    let folder = folder.display();
    // Kustomize's own file needs no `apiVersion`. Flux's Kustomization has one, and is an object like any other.
    let is_bare = node_at(document, &["apiVersion"]).is_none() && stem(path).eq_ignore_ascii_case("kustomization");
    if is_bare || group(document) == Some("kustomize.config.k8s.io") {
        let hint = format!("run `kubectl kustomize {folder} > {name}.yaml`, and list that file instead");
        return Some(("input for Kustomize", hint));
    }
    (stem(path) == "Chart" && node_at(document, &["kind"]).is_none()).then(|| {
        let hint = format!("list a HelmChart instead, or the file from `helm template {name} {folder} > {name}.yaml`");
        ("a Helm chart", hint)
    })
}

fn single(path: &Path, document: &Node) -> Option<(&'static str, &'static str)> {
    let (has, kind) = (|path: &[&str]| node_at(document, path).is_some(), text_at(document, &["kind"]));
    if let Some((_, what, hint)) = GROUPS.into_iter().find(|(known, ..)| group(document) == Some(known)) {
        return Some((what, hint));
    }
    let is_local = text_at(document, &["metadata", "annotations", "config.kubernetes.io/local-config"]) == Some("true");
    Some(match kind {
        // The operator of that kind decrypts it in the cluster.
        _ if has(&["sops", "mac"]) && kind != Some("SopsSecret") => (
            "a document that SOPS has encrypted",
            "write `${NAME}` for each secret, and give it under the entry's `values` as `{ env: NAME }`, which \
             `sops exec-env` can set",
        ),
        _ if is_local => ("input for Kustomize or kpt", MOVE_OUT),
        Some("Config") if has(&["clusters"]) && group(document).is_none() => ("a kubeconfig", MOVE_OUT),
        Some(_) => return None,
        None if has(&["services"]) && stem(path).contains("compose") => {
            ("a Compose file", "write its services as Deployments, or have `kompose convert` do that")
        }
        None if has(&["releases"]) => ("input for Helmfile", "list a HelmChart for each release instead"),
        None if stem(path).contains("values") => ("a chart's values", "put them in a HelmChart's `spec.valuesContent`"),
        None if stem(path) == "fleet" => ("input for Fleet", MOVE_OUT),
        None => return None,
    })
}
