//! Image v2: listing and reading, and images with no data.

use serde_json::{Value, json};

use super::http::{Answer, Refusal, Request, no_body, refuse, reply};
use super::{World, keystone};
use crate::json::{Fields, merged};

pub fn answer(world: &mut World, request: &Request, path: &[&str]) -> Answer {
    if path.is_empty() {
        let links = json!([{ "rel": "self", "href": format!("{}/image/v2/", world.url) }]);
        return reply(300, json!({ "versions": [{ "id": "v2.15", "status": "CURRENT", "links": links }] }));
    }
    let project = keystone::caller(world, request)?.project;
    match (request.method.as_str(), path) {
        ("GET", ["v2", "images"]) => list(world, request),
        ("GET", ["v2", "images", id]) => match world.find("images", "id", id) {
            Some(image) => reply(200, image),
            None => refuse(404, "Not Found", format!("No image found with ID {id}")),
        },
        ("POST", ["v2", "images"]) => create(world, &project, &request.body),
        ("DELETE", ["v2", "images", id]) => match world.find("images", "id", id) {
            Some(image) if image["owner"] == project => {
                world.remove("images", "id", id);
                world.insert("deleted_images", image);
                no_body(204)
            }
            Some(_) => refuse(403, "Forbidden", "You are not authorized to complete delete_image action."),
            None => refuse(404, "Not Found", format!("Failed to find image {id} to delete")),
        },
        _ => Err(Refusal::unknown_route()),
    }
}

/// A deleted image keeps its row, and so its ID.
fn create(world: &mut World, project: &str, image: &Value) -> Answer {
    let id = image.text("id");
    if ["images", "deleted_images"].iter().any(|table| world.find(table, "id", id).is_some()) {
        return refuse(409, "Conflict", format!("Image with identifier {id} already exists!"));
    }
    let queued = merged(json!({ "status": "queued", "os_hidden": false, "owner": project }), image);
    reply(201, world.insert("images", queued))
}

fn list(world: &World, request: &Request) -> Answer {
    let hidden = request.parameter("os_hidden").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let mut images: Vec<_> =
        world.rows("images").iter().rev().filter(|row| row["os_hidden"] == hidden).cloned().collect();
    for (key, value) in request.query() {
        if !["limit", "marker", "os_hidden", "sort", "sort_key", "sort_dir"].contains(&key.as_str()) {
            images.retain(|image| image.text(&key) == value);
        }
    }
    let page = request.page(images, 25, world.page_size)?;
    let mut body = json!({ "images": page.rows, "first": "/v2/images", "schema": "/v2/schemas/images" });
    if let Some(next) = page.next {
        // Glance does not know the prefix that it is served under.
        body["next"] = next.strip_prefix("/image").into();
    }
    reply(200, body)
}
