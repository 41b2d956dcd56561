//! A stand-in with the API of `templates/driver/README.md`. Its pages hold one item.

use std::sync::{Arc, Mutex};

use rke2w_testkit::doubles::openstack::{Listener, Reply, Request};
use rke2w_testkit::json::{Fields, merged};
use serde_json::{Value, json};

pub const TOKEN: &str = "the-right-token";

pub struct SmallCloud {
    pub url: String,
    world: Arc<Mutex<World>>,
    _listener: Listener,
}

#[derive(Default)]
struct World {
    /// Each has its collection as `kind`.
    objects: Vec<Value>,
    serial: u32,
}

impl SmallCloud {
    pub fn start() -> Self {
        let (mut listener, world) = (Listener::plain(), Arc::<Mutex<World>>::default());
        let shared = Arc::clone(&world);
        listener.serve(move |request| {
            let (status, body) = shared.lock().unwrap().answer(&request);
            Reply::json(status, &body)
        });
        Self { url: listener.url.clone(), world, _listener: listener }
    }

    pub fn objects(&self) -> usize {
        self.world.lock().unwrap().objects.len()
    }
}

impl World {
    fn answer(&mut self, request: &Request) -> (u16, Value) {
        let refusal = |status, message: &str| (status, json!({ "message": message }));
        if request.header("authorization") != Some(&format!("Bearer {TOKEN}")) {
            return refusal(401, "unknown token");
        }
        let line = request.line();
        let (route, page) = line.split_once("?page=").map_or((&*line, 0), |(route, it)| (route, it.parse().unwrap()));
        let path: Vec<_> = route.split('/').skip(1).collect();
        let place = self.objects.iter().position(|it| path == [it.text("kind"), it.id()]);
        let is_attached = |id: &str| self.objects.iter().any(|it| it.list("interfaces").contains(&json!(id)));

        match (request.method.as_str(), path.as_slice(), place) {
            ("GET", ["account"], _) => (200, json!({ "id": "a1", "name": "demo", "region": "north" })),
            ("GET", [kind], _) => {
                if page == 0 {
                    self.advance();
                }
                let all: Vec<_> =
                    catalog().into_iter().chain(self.objects.clone()).filter(|it| it["kind"] == *kind).collect();
                let next = (page + 1 < all.len()).then(|| (page + 1).to_string());
                (200, json!({ "items": Vec::from_iter(all.get(page)), "next": next }))
            }
            ("POST", [kind @ ("interfaces" | "machines")], _) => {
                self.serial += 1;
                let (id, address) = (format!("id-{}", self.serial), format!("192.0.2.{}", self.serial));
                let own = json!({ "kind": kind, "id": id, "address": address, "state": "starting", "user_data": null });
                self.objects.push(merged(request.body.clone(), &own));
                (201, self.objects.last().unwrap().clone())
            }
            ("PATCH", ["machines", _], Some(place)) => {
                self.objects[place] = merged(self.objects[place].take(), &request.body);
                (200, self.objects[place].clone())
            }
            ("DELETE", ["machines", _], Some(place)) => {
                self.objects[place]["state"] = "deleting".into();
                (202, Value::Null)
            }
            ("DELETE", ["interfaces", id], Some(_)) if is_attached(id) => refusal(409, "a machine has it"),
            ("DELETE", ["interfaces", _], Some(place)) => (204, self.objects.remove(place)),
            _ => refusal(404, "no such thing"),
        }
    }

    fn advance(&mut self) {
        self.objects.retain(|object| object["state"] != "deleting");
        self.objects.iter_mut().for_each(|object| object["state"] = "running".into());
    }
}

fn catalog() -> [Value; 4] {
    [
        json!({ "kind": "flavors", "name": "small", "cores": 2, "memory_mib": 4096, "disk_gib": 40 }),
        json!({ "kind": "flavors", "name": "large", "cores": 4, "memory_mib": 16384, "disk_gib": 80 }),
        json!({ "kind": "images", "id": "i1", "name": "Ubuntu 24.04", "created": "2026-01-01", "min_disk_gib": 5 }),
        json!({ "kind": "networks", "id": "n1", "name": "public" }),
    ]
}
