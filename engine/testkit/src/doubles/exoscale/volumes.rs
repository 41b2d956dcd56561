//! Block storage.

use serde_json::{Value, json};

use super::refusal::{Answer, Refusal, ensure, ensure_free};
use super::world::{Call, World};
use crate::json::{Fields, merged};

pub const VOLUME: &str = "block-storage";
const MOST_PER_INSTANCE: usize = 5;

pub fn of_instance<'a>(world: &'a World, instance: &'a str) -> impl Iterator<Item = &'a Value> {
    world.all(VOLUME).iter().filter(move |volume| volume["instance"].id() == instance)
}

pub fn detach(volume: &mut Value) {
    volume.as_object_mut().unwrap().remove("instance");
    volume["state"] = "detached".into();
}

pub fn answer(world: &mut World, call: Call) -> Answer {
    let Some(&id) = call.path.first() else {
        return match call.method {
            "GET" => Ok(json!({ "block-storage-volumes": world.all(VOLUME) })),
            "POST" => {
                world.ensure_room("block-storage-volume", 1)?;
                world.ensure_room(VOLUME, call.body.number("size"))?;
                world.create(VOLUME, merged(json!({ "state": "detached", "blocksize": 4096 }), call.body))
            }
            _ => Err(Refusal::NoRoute),
        };
    };
    let volume = world.get(VOLUME, id)?;
    let is_attached = volume["state"] == "attached";
    match (call.method, call.verb) {
        ("GET", "") => Ok(volume),
        ("PUT", "attach") => {
            let instance = world.get("instance", call.body["instance"].id())?;
            ensure_free(is_attached, "the volume is attached")?;
            ensure(of_instance(world, instance.id()).count() < MOST_PER_INSTANCE, "the instance has too many volumes")?;
            world.update(VOLUME, id, json!({ "state": "attached", "instance": { "id": instance.id() } }))
        }
        ("PUT", "detach") => {
            ensure(is_attached, "Volume not attached")?;
            world.change("detach-block-storage", VOLUME, id, detach)
        }
        ("DELETE", "") => {
            ensure_free(is_attached, "the volume is attached")?;
            world.delete(VOLUME, id)
        }
        _ => Err(Refusal::NoRoute),
    }
}
