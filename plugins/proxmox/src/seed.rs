//! A machine's seed: its NoCloud image for cloud-init. Proxmox's own cloud-init support takes user-data only from a
//! snippet, which its API cannot upload.

use rke2w_sdk::http::Request;
use rke2w_sdk::resources::MachineSpec;
use rke2w_sdk::{Error, Result};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::api::Api;
use crate::config::{Config, Drive};
use crate::datacenter::{Datacenter, Storage};
use crate::marks::{self, Name, hex};
use crate::{iso, task};

/// Disables cloud-init, in its last stage. Otherwise, once the image is gone, cloud-init could treat the machine as
/// new, and give it other host keys and DHCP.
const VENDOR_DATA: &str = "#!/bin/sh\ntouch /etc/cloud/cloud-init.disabled\n";

pub struct Seed {
    pub key: String,
    pub volid: String,
    /// When the seed was uploaded.
    pub since: u64,
    /// The only host that can read the seed. `None` on a shared storage.
    pub host: Option<String>,
    pub path: String,
}

pub fn list(api: &Api, datacenter: &Datacenter, cluster: &str) -> Result<Vec<Seed>> {
    let seeds = datacenter.items(api, "iso", "")?.into_iter().filter_map(|(storage, item)| {
        let key = name_in(&item.volid).filter(|name| name.cluster == cluster)?.key.to_owned();
        let path = storage.item_path(&item.volid);
        Some(Seed { key, volid: item.volid, since: item.ctime, host: storage.zone(), path })
    });
    Ok(seeds.collect())
}

pub fn name_in(volid: &str) -> Option<Name<'_>> {
    Name::of_id(volid.split_once(":iso/")?.1.strip_prefix(marks::PREFIX)?.strip_suffix(".iso")?)
}

/// The drive in which a VM has its seed.
pub fn drive(config: &Config) -> Option<Drive<'_>> {
    config.drives().find(|drive| name_in(drive.volid()).is_some())
}

/// A node keeps its MAC address on a new machine, as it does its IP address, so no neighbour has to learn a new one.
pub fn mac_address(name: Name) -> String {
    // The prefix `02` marks a locally administered address.
    format!("02:{}", hex(&name.digest()[8..13], ":"))
}

pub fn upload(api: &Api, storage: &Storage, name: Name, spec: &MachineSpec) -> Result<()> {
    let image = image(name, spec)?;
    // No image contains its own hash, so the hash is a safe multipart boundary.
    let checksum = hex(&Sha256::digest(&image), "");
    let part = format!("--{checksum}\r\nContent-Disposition: form-data; name=");
    // Proxmox reads the fields only in this order.
    let head = format!(
        "{part}\"content\"\r\n\r\niso\r\n\
         {part}\"checksum-algorithm\"\r\n\r\nsha256\r\n\
         {part}\"checksum\"\r\n\r\n{checksum}\r\n\
         {part}\"filename\"; filename=\"{}{}.iso\"\r\nContent-Type: application/octet-stream\r\n\r\n",
        marks::PREFIX,
        name.id(),
    );
    let body = [head.as_bytes(), &image, format!("\r\n--{checksum}--\r\n").as_bytes()].concat();
    let request = api.request("POST", &format!("{}/upload", storage.path()));
    let request = request.with_header("content-type", &format!("multipart/form-data; boundary={checksum}"));
    task::watch(api, &api.exchange::<String>(Request { body: Some(body), ..request })?).map(drop)
}

/// The files are written as JSON, which is valid YAML and keeps the user's strings as strings.
fn image(name: Name, spec: &MachineSpec) -> Result<Vec<u8>> {
    let address = spec.attachments.first().and_then(|attachment| attachment.address.as_ref());
    let (address, addressing) =
        address.zip(spec.addressing.as_ref()).ok_or_else(|| Error::unsupported("machines with no static address"))?;
    let meta_data = json!({ "instance-id": name.id(), "local-hostname": name.key });
    let network = json!({ "version": 2, "ethernets": { "lan": {
        "match": { "macaddress": mac_address(name) },
        "addresses": [format!("{address}/{}", addressing.prefix_length)],
        "routes": [{ "to": "0.0.0.0/0", "via": addressing.gateway }],
        "nameservers": { "addresses": addressing.dns_servers, "search": addressing.search_domains },
    } } });
    let [meta_data, network] = [meta_data, network].map(|document| format!("{document:#}\n"));
    let files = [
        ("meta-data", meta_data.as_bytes()),
        ("network-config", network.as_bytes()),
        ("user-data", &spec.user_data),
        ("vendor-data", VENDOR_DATA.as_bytes()),
    ];
    Ok(iso::write("cidata", &files))
}
