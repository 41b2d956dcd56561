//! Reads what the scripts print: a fact a line, named by its first word. Other lines, such as a
//! login shell's greeting, are passed over. A fact that makes no sense gives `None`.

use std::collections::BTreeMap;

use crate::node::{ClusterFacts, Digest, KubeNode, NodeFacts, Preparation, PublicKey, Unit};
use crate::secret::mask;

pub fn node(output: &str) -> Option<NodeFacts> {
    let optional_digest = |name| fact(output, name).map_or(Some(None), |text| digest(text).map(Some));
    let file = |text: &str| Some((text.split_once("  ")?.1.to_owned(), digest(text)?));
    Some(NodeFacts {
        preparation: preparation(fact(output, "preparation")?)?,
        rke2_version: fact(output, "version").map(mask),
        unit: unit(fact(output, "unit")?)?,
        needs_restart: fact(output, "needs-restart").is_some(),
        files: facts(output, "file").map(file).collect::<Option<_>>()?,
        firewall: optional_digest("firewall")?,
        ca: optional_digest("ca")?,
        etcd_healthy: fact(output, "etcd-healthy").is_some(),
    })
}

/// The inner `None` says that the API did not answer.
pub fn cluster(output: &str) -> Option<Option<ClusterFacts>> {
    if fact(output, "api").is_none() {
        return Some(None);
    }
    let nodes: BTreeMap<_, _> = facts(output, "node").map(kube_node).collect::<Option<_>>()?;
    let applied = |(name, checksum): (&str, &str)| Some((name.to_owned(), digest(checksum)?));
    let manifests = facts(output, "manifest").map(first_word).filter_map(applied).collect();
    Some(Some(ClusterFacts { nodes, manifests, endpoint_ca: fact(output, "vip-ca").and_then(digest) }))
}

pub fn host_key(output: &str) -> Option<PublicKey> {
    fact(output, "key")?.parse().ok()
}

fn preparation(text: &str) -> Option<Preparation> {
    match first_word(text) {
        ("done", _) => Some(Preparation::Done),
        ("failed", _) => Some(Preparation::Failed),
        ("running", stage) => Some(Preparation::Running(mask(stage))),
        _ => None,
    }
}

fn unit(text: &str) -> Option<Unit> {
    match first_word(text) {
        ("stopped", _) => Some(Unit::Stopped),
        ("active", _) => Some(Unit::Active),
        ("starting", rest) => {
            let (restarts, line) = first_word(rest);
            Some(Unit::Starting { restarts: restarts.parse().ok()?, rejection: (!line.is_empty()).then(|| mask(line)) })
        }
        _ => None,
    }
}

fn kube_node(text: &str) -> Option<(String, KubeNode)> {
    let (name, columns) = first_word(text);
    let [ready, voter, taint] = columns.split(',').collect::<Vec<_>>()[..] else { return None };
    Some((name.to_owned(), KubeNode { ready: ready == "True", initialized: taint.is_empty(), voter: voter == "True" }))
}

/// From a line of `sha256sum`.
fn digest(text: &str) -> Option<Digest> {
    let (hex, _) = first_word(text);
    (hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| Digest(hex.to_owned()))
}

fn facts<'a>(output: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    output.lines().map(first_word).filter(move |(word, _)| *word == name).map(|(_, rest)| rest)
}

fn fact<'a>(output: &'a str, name: &'a str) -> Option<&'a str> {
    facts(output, name).last()
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::secret::Secret;

    #[test]
    fn reads_a_running_server() {
        let [a, b, c] = ["a", "b", "c"].map(Digest::of);
        let output = format!(
            "Welcome!\npreparation done\nversion v1.37.1+rke2r1\nneeds-restart\nunit active\n\
             file {}  /etc/two  spaces\nfirewall {}  -\nca {}  -\netcd-healthy\n",
            a.0, b.0, c.0
        );
        let expected = NodeFacts {
            preparation: Preparation::Done,
            rke2_version: Some("v1.37.1+rke2r1".into()),
            unit: Unit::Active,
            needs_restart: true,
            files: [("/etc/two  spaces".into(), a)].into(),
            firewall: Some(b),
            ca: Some(c),
            etcd_healthy: true,
        };
        assert_eq!(node(&output), Some(expected));
    }

    #[test]
    fn reads_a_node_on_its_way() {
        let facts = node("preparation running installing RKE2\nunit starting 0 \n").unwrap();
        assert_eq!(facts.preparation, Preparation::Running("installing RKE2".into()));
        assert_eq!(facts.unit, Unit::Starting { restarts: 0, rejection: None });
        assert_eq!((facts.ca, facts.firewall, facts.etcd_healthy, facts.needs_restart), (None, None, false, false));
    }

    #[test]
    fn a_rejection_shows_no_secret() {
        let _token = Secret::new("token-in-a-journal");
        let facts = node("preparation done\nunit starting 3 token-in-a-journal: not authorized\n").unwrap();
        assert_eq!(facts.unit, Unit::Starting { restarts: 3, rejection: Some("<secret>: not authorized".into()) });
    }

    #[test]
    fn nonsense_is_not_taken_for_absence() {
        for output in ["", "preparation done\n", "preparation done\nunit stopped\nca \n"] {
            assert_eq!(node(output), None, "{output:?}");
        }
        assert_eq!(cluster("api\nnode a True\n"), None);
    }

    #[test]
    fn reads_a_cluster() {
        let ca = Digest::of("ca");
        let facts = cluster(&format!(
            "api\nnode a True,True,\nnode b ,,NoSchedule\nmanifest m {0}\nmanifest bad \nvip-ca {0}  -\n",
            ca.0
        ));
        let nodes = [
            ("a".into(), KubeNode { ready: true, initialized: true, voter: true }),
            ("b".into(), KubeNode { ready: false, initialized: false, voter: false }),
        ];
        let manifests = [("m".to_owned(), ca.clone())].into();
        assert_eq!(facts, Some(Some(ClusterFacts { nodes: nodes.into(), manifests, endpoint_ca: Some(ca) })));
        assert_eq!(cluster("api\n\n"), Some(Some(ClusterFacts::default())));
        assert_eq!(cluster(""), Some(None));
    }
}
