//! Runs a double as a standalone server, whose machines the lab boots. It publishes a scene, which describes those
//! machines and their networks, for `tests/lab/bridge/scene.py` to read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io, thread};

use serde::Serialize;

/// Where the lab's health checks of a shared address come from.
pub const PROBE_SOURCE: &str = "203.0.113.1";
const PAUSE: Duration = Duration::from_millis(100);

#[derive(Default, Serialize)]
pub struct Scene {
    /// The machines that have been started at least once.
    pub machines: Vec<Machine>,
    /// All volumes that exist. The lab deletes the data of any other volume.
    pub volumes: Vec<String>,
    pub shared_addresses: Vec<SharedAddress>,
}

#[derive(Serialize)]
pub struct Machine {
    /// An ID that is never reused.
    pub id: String,
    pub name: String,
    pub powered: bool,
    pub first_boot: FirstBoot,
    pub has_gpu: bool,
    /// GiB by serial number, without the root disk.
    pub volumes: BTreeMap<String, u64>,
    /// The node has the first as `ens3` and the second as `eth1`.
    pub nics: Vec<Nic>,
}

/// The exact bytes that the cloud was sent.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FirstBoot {
    /// The cloud configures the first interface.
    UserData(#[serde(serialize_with = "in_base64")] Vec<u8>),
    /// A NoCloud image.
    Iso(#[serde(serialize_with = "in_base64")] Vec<u8>),
}

#[derive(Serialize)]
pub struct Nic {
    pub network: String,
    pub mac: String,
    /// The address with its prefix length. If absent, the address in the image's `network-config` applies.
    pub address: Option<String>,
    /// The inbound traffic that is allowed. If absent, nothing is filtered.
    pub rules: Option<Vec<Rule>>,
}

#[derive(Clone, Serialize)]
pub struct Rule {
    pub protocol: String,
    pub ports: Option<(i64, i64)>,
    pub peers: Vec<String>,
}

/// A public address that leads to those of its members that take connections on `probed_port`.
#[derive(Serialize)]
pub struct SharedAddress {
    pub address: String,
    pub probed_port: i64,
    pub members: Vec<String>,
}

fn in_base64<S: serde::Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

/// Publishes the variables to log in with, and then the scene, until standard input ends.
pub fn serve(variables: BTreeMap<String, String>, scene: impl Fn() -> Scene) {
    let folder = PathBuf::from(env::var_os("RKE2W_DOUBLE_DIR").expect("only the lab runs this"));
    publish(&folder.join("login.json"), &variables);
    let input = thread::spawn(|| io::copy(&mut io::stdin(), &mut io::sink()));
    while !input.is_finished() {
        publish(&folder.join("scene.json"), &scene());
        thread::sleep(PAUSE);
    }
    publish(&folder.join("scene.json"), &Scene::default());
}

fn publish(path: &Path, value: &impl Serialize) {
    let json = serde_json::to_vec(value).unwrap();
    if fs::read(path).ok().as_ref() != Some(&json) {
        let draft = path.with_extension("new");
        fs::write(&draft, json).unwrap();
        fs::rename(draft, path).unwrap();
    }
}
