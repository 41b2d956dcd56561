//! One of the model's machines.

use std::collections::BTreeMap;
use std::io::read_to_string;
use std::net::Ipv4Addr;

use flate2::read::GzDecoder;
use serde_yaml::Value;
use tokio::time::Instant;

use super::{BOOT, INSTALL};
use crate::cloud::{Role, UserData};
use crate::node::{Digest, Preparation, PublicKey};

pub struct Machine {
    pub address: Ipv4Addr,
    pub user_data: String,
    pub powered_on: Option<Instant>,
    pub host_key: PublicKey,
    pub offered_key: Option<PublicKey>,
    /// So many more preparations fail.
    pub failures: u32,
    pub files: BTreeMap<String, String>,
    pub firewall: Option<Digest>,
    /// RKE2's role, and when its unit was last started.
    pub unit: Option<(Role, Instant)>,
    pub needs_restart: bool,
    /// Which of the world's clusters it belongs to.
    pub cluster: Option<usize>,
    pub rejection: Option<String>,
    pub(super) made: Instant,
}

impl Machine {
    pub(super) fn boot(address: Ipv4Addr, user_data: &UserData) -> Self {
        let user_data = read_to_string(GzDecoder::new(user_data.0.as_slice())).unwrap();
        let config: Value = serde_yaml::from_str(&user_data).unwrap();
        Self {
            address,
            powered_on: Some(Instant::now()),
            host_key: config["ssh_keys"]["ed25519_public"].as_str().unwrap().parse().unwrap(),
            user_data,
            offered_key: None,
            failures: 0,
            files: BTreeMap::new(),
            firewall: None,
            unit: None,
            needs_restart: false,
            cluster: None,
            rejection: None,
            made: Instant::now(),
        }
    }

    pub fn is_up(&self) -> bool {
        self.powered_on.is_some_and(|since| since.elapsed() >= BOOT)
    }

    pub(super) fn preparation(&self) -> Preparation {
        match self.failures {
            _ if self.user_data.contains("AWAITS_EGRESS=yes") && !self.files.contains_key("/etc/rke2w/egress.conf") => {
                Preparation::Running(crate::render::AWAITING_EGRESS.into())
            }
            _ if self.made.elapsed() < BOOT + INSTALL => Preparation::Running("installing RKE2".into()),
            0 => Preparation::Done,
            _ => Preparation::Failed,
        }
    }

    /// The last value of one of RKE2's keys.
    pub fn setting(&self, key: &str) -> Option<Value> {
        let drop_ins = self.files.iter().filter(|(path, _)| path.starts_with("/etc/rancher/rke2/config.yaml.d/"));
        drop_ins.rev().find_map(|(_, text)| serde_yaml::from_str::<Value>(text).unwrap().get(key).cloned())
    }

    pub fn text_setting(&self, key: &str) -> Option<String> {
        Some(self.setting(key)?.as_str()?.to_owned())
    }
}
