//! `kubelet_config`: the fields of a KubeletConfiguration.

use std::sync::LazyLock;

use crate::problem::Problem;
use crate::spec::Pool;
use crate::spec::reading::fields::Fields;
use crate::spec::reading::reader::{Field, Read};
use crate::spec::reading::tree::{Tree, tree, value_at};
use crate::spec::reading::values::not_a;

pub const KUBELET_HEAD: [(&str, &str); 2] =
    [("apiVersion", "kubelet.config.k8s.io/v1beta1"), ("kind", "KubeletConfiguration")];

pub static FIELDS: LazyLock<Fields> = LazyLock::new(|| Fields::parse(include_str!("kubelet-fields.txt")));

pub fn kubelet_config(field: &Field) -> Read<Tree> {
    let mut config = tree(field)?;
    // Users often paste a complete KubeletConfiguration here, with its `apiVersion` and `kind`.
    for (key, ours) in KUBELET_HEAD {
        if config.remove(key).is_some_and(|written| written != ours) {
            return Err(Problem::new(format!("the kubelet reads only `{key}: {ours}`")).hint(format!("remove `{key}`")));
        }
    }
    if config.contains_key("providerID") {
        return Err(Problem::new("`providerID` is managed by rke2w").hint("remove it: each node gets its machine's ID"));
    }
    // The kubelet skips a key that it does not know, and its own are all in camel case.
    if let Some(key) = config.keys().find(|key| key.contains(['-', '_'])) {
        return Err(not_a("a key of a KubeletConfiguration", key)
            .hint("write `maxPods: 200`; the kubelet's flags go under `rke2_config.kubelet-arg`"));
    }
    FIELDS.conform(&mut config);
    Ok(config)
}

impl Pool {
    /// Whether the kubelet refuses to start unless the kernel already has the settings that it would otherwise make.
    pub fn protects_kernel_defaults(&self) -> bool {
        self.rke2_text("profile") == Some("cis")
            || self.rke2_flag("protect-kernel-defaults") == Some(true)
            || self.argument("kubelet-arg", "protect-kernel-defaults").is_some_and(|value| value != "false")
            || self.kubelet_config.as_ref().is_some_and(|config| *value_at(config, "protectKernelDefaults") == true)
    }
}
