//! Reading and changing a VM's configuration.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::call::{Refusal, die, property};
use super::world::{GIB, Vm, World, is_drive, owner, place};

/// The keys whose values are numbers. All others are strings, even `memory`.
const NUMBERS: [&str; 6] = ["balloon", "cores", "onboot", "protection", "sockets", "template"];

pub fn read(vm: &Vm) -> Value {
    let typed = |(key, text): (&String, &String)| match NUMBERS.contains(&key.as_str()) {
        true => (key.clone(), Value::from(text.parse::<u64>().unwrap())),
        false => (key.clone(), text.as_str().into()),
    };
    vm.config.iter().map(typed).chain([("digest".into(), digest(vm).into())]).collect()
}

fn digest(vm: &Vm) -> String {
    hex::encode(&Sha256::digest(format!("{:?}", vm.config))[..20])
}

pub fn size_text(bytes: u64) -> String {
    if bytes.is_multiple_of(GIB) { format!("size={}G", bytes / GIB) } else { format!("size={}K", bytes >> 10) }
}

fn privilege(key: &str, value: &str) -> Result<&'static str, Refusal> {
    Ok(match key.trim_end_matches(char::is_numeric) {
        "cores" | "cpu" | "sockets" | "vcpus" => "VM.Config.CPU",
        "balloon" | "memory" => "VM.Config.Memory",
        "hostpci" | "machine" | "scsihw" | "serial" => "VM.Config.HWType",
        "description" | "name" | "onboot" | "ostype" | "protection" | "tags" => "VM.Config.Options",
        "net" => "VM.Config.Network",
        _ if is_drive(key) && value.contains("media=cdrom") => "VM.Config.CDROM",
        _ if is_drive(key) || key == "boot" => "VM.Config.Disk",
        _ => return Err(Refusal::parameter(key, "property is not defined in schema")),
    })
}

pub fn change(world: &mut World, id: u32, mut settings: BTreeMap<String, String>) -> Result<(), Refusal> {
    let mut vm = world.vms[&id].clone();
    if settings.remove("digest").is_some_and(|sent| sent != digest(&vm)) {
        return die("checksum mismatch (file change by other user?)");
    }
    for key in settings.remove("delete").iter().flat_map(|keys| keys.split(',')) {
        if settings.contains_key(key) {
            return Err(Refusal::parameter(
                "delete",
                &format!("you can't use '-{key}' and '-delete {key}' at the same time"),
            ));
        }
        if vm.get("protection") == "1" && is_drive(key) {
            return die(format!("can't remove drive '{key}' - protection mode enabled"));
        }
        let volid = vm.config.remove(key).unwrap_or_default().split(',').next().unwrap().to_owned();
        if volid.contains("cloudinit") && owner(&volid) == Some(id) {
            world.check(&format!("/vms/{id}"), "VM.Config.Cloudinit")?;
            world.items.remove(&place(&vm.host, &volid));
        }
    }
    for (key, value) in settings {
        world.check(&format!("/vms/{id}"), privilege(&key, &value)?)?;
        let is_live = ["description", "tags"].contains(&key.as_str()) || vm.get(&key).contains("media=cdrom");
        assert!(!vm.is_running || is_live, "`{key}` would stay pending on the running VM {id}");
        let value = match key.as_str() {
            "tags" => tags(&value)?,
            "net0" => {
                world.check(&format!("/sdn/zones/localnetwork/{}", property(&value, "bridge").unwrap()), "SDN.Use")?;
                value
            }
            _ if is_drive(&key) && !value.starts_with("none,") => drive(world, &vm.host, id, &value)?,
            _ => value,
        };
        vm.config.insert(key, value);
    }
    let mut order = property(vm.get("boot"), "order").into_iter().flat_map(|order| order.split(';'));
    if let Some(device) = order.find(|device| vm.get(device).is_empty()) {
        return die(format!("invalid bootorder: device '{device}' does not exist'"));
    }
    world.vms.insert(id, vm);
    Ok(())
}

fn tags(list: &str) -> Result<String, Refusal> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    match list.split(';').all(|tag| tag.starts_with(is_plain) && tag.chars().all(|c| is_plain(c) || "+.-".contains(c)))
    {
        true => Ok(list.to_lowercase().split(';').sorted().dedup().join(";")),
        false => Err(Refusal::parameter("tags", "invalid format - invalid characters in tag")),
    }
}

/// Attaches a volume, or imports one.
fn drive(world: &mut World, host: &str, id: u32, setting: &str) -> Result<String, Refusal> {
    let (file, import) = (setting.split(',').next().unwrap(), property(setting, "import-from"));
    let source = import.unwrap_or(file);
    let Some(item) = world.items.get_mut(&place(host, source)) else {
        return die(format!("volume {source} does not exist"));
    };
    item.serial = property(setting, "serial").map(Into::into);
    let size = item.size;
    let volid = match (import, file.strip_suffix(":0")) {
        (Some(_), Some(storage)) => world.own_disk(host, storage, id, "disk-0", size)?,
        (Some(_), None) => {
            return die("'import-from' requires special syntax - use <storage ID>:0,import-from=<source>");
        }
        (None, _) => file.to_owned(),
    };
    let others = setting.split(',').skip(1).filter(|pair| !pair.starts_with("import-from=")).map(str::to_owned);
    Ok([volid].into_iter().chain(others).chain([size_text(size)]).join(","))
}
