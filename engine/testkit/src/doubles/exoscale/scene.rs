//! The double's instances, as the lab boots them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::groups::PROBES;
use super::world::World;
use super::{networks, volumes};
use crate::doubles::lab::{FirstBoot, Machine, Nic, PROBE_SOURCE, Rule, Scene, SharedAddress};
use crate::json::Fields;

impl World {
    pub fn scene(&self) -> Scene {
        let booted = self.all("instance").iter().filter(|instance| self.first_boots.contains_key(instance.id()));
        let shared = |address: &Value| SharedAddress {
            address: address.text("ip").into(),
            probed_port: address["healthcheck"].number("port"),
            members: self.public_ips("elastic-ips", address.id()),
        };
        Scene {
            machines: booted.map(|instance| self.machine(instance)).collect(),
            volumes: self.all(volumes::VOLUME).iter().map(|volume| volume.id().into()).collect(),
            shared_addresses: self.all("elastic-ip").iter().map(shared).collect(),
        }
    }

    fn public_ips(&self, field: &str, id: &str) -> Vec<String> {
        self.instances_with(field, id).map(|instance| instance.text("public-ip").into()).collect()
    }

    fn machine(&self, instance: &Value) -> Machine {
        let groups = instance.list("security-groups").iter().map(|it| self.get("security-group", it.id()).unwrap());
        let rules =
            groups.flat_map(|group| group.list("rules").to_vec()).filter(|it| it["flow-direction"] == "ingress");
        let public = Nic {
            network: "internet".into(),
            mac: instance.text("mac-address").into(),
            address: Some(format!("{}/25", instance.text("public-ip"))),
            rules: Some(rules.map(|rule| self.rule(&rule)).collect()),
        };
        // Security groups do not apply here.
        let private = instance.list("private-networks").iter().map(|link| {
            let network = self.get("private-network", link.id()).unwrap();
            let lease = network.list("leases").iter().find(|lease| lease["instance-id"] == instance["id"]).unwrap();
            let address = Some(format!("{}/{}", lease.text("ip"), networks::subnet(&network).prefix_len()));
            Nic { network: link.id().into(), mac: link.text("mac-address").into(), address, rules: None }
        });
        let volumes = volumes::of_instance(self, instance.id());
        Machine {
            id: instance.id().into(),
            name: instance.text("name").into(),
            powered: instance["state"] == "running",
            first_boot: FirstBoot::UserData(BASE64_STANDARD.decode(instance.text("user-data")).unwrap()),
            has_gpu: self.get("instance-type", instance["instance-type"].id()).unwrap().get("gpus").is_some(),
            volumes: volumes.map(|it| (it.id().into(), it.number("size").unsigned_abs())).collect(),
            nics: [public].into_iter().chain(private).collect(),
        }
    }

    fn rule(&self, rule: &Value) -> Rule {
        let peers = match &rule["security-group"] {
            Value::Null => vec![rule.text("network").into()],
            group if group["name"] == PROBES => vec![PROBE_SOURCE.into()],
            group => self.public_ips("security-groups", group.id()),
        };
        Rule {
            protocol: rule.text("protocol").into(),
            ports: rule["start-port"].as_i64().zip(rule["end-port"].as_i64()),
            peers,
        }
    }
}
