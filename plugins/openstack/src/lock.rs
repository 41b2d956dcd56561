//! A lock, stored as a Glance image with no data.
//!
//! An image is the only object that a whole project sees and whose ID the client may choose, so the database refuses
//! one of two concurrent creates. Glance never reuses a deleted image's ID. So everyone who wants a lock tries the same
//! sequence of IDs, and whoever creates the first unused ID holds the lock.

use rke2w_sdk::driver::{Lock, Locking};
use rke2w_sdk::http::{Repeat, escape};
use rke2w_sdk::{Error, ErrorKind, Result};
use serde::Deserialize;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::api::{Api, Service, unless};

/// Each hour has its own sequence of IDs, which keeps the search for an unused ID short.
const SEQUENCE_SECONDS: u64 = 3600;
const LONGEST_SEQUENCE: u32 = 300;

#[derive(Deserialize)]
struct Image {
    id: String,
    owner: Option<String>,
    rke2w_holder: Option<String>,
}

impl Image {
    /// Checks the image's owner, because another project can publish an image with any name.
    fn into_lock(self, api: &Api) -> Option<Lock> {
        let is_ours = self.owner.as_ref() == Some(&api.session.project_id);
        Some(Lock { id: self.id, holder: self.rke2w_holder.filter(|_| is_ours)? })
    }
}

pub fn take(api: &Api, name: &str, holder: &str, now: u64) -> Result<Locking> {
    if !api.has(Service::Image) {
        return Ok(Locking::Unsupported);
    }
    // An earlier attempt by this holder may have taken the lock and lost the reply.
    let outcome = |lock: Lock| if lock.holder == holder { Locking::Taken(lock.id) } else { Locking::Held(lock) };
    if let Some(lock) = read(api, name)? {
        return Ok(outcome(lock));
    }
    let call = api.call(Service::Image, "take the lock").repeat(Repeat::Harmless);
    for number in 0..LONGEST_SEQUENCE {
        let id = image_id(&format!("{} {} {number} {name}", api.session.project_id, now / SEQUENCE_SECONDS));
        let image = json!({ "id": id, "name": image_name(name), "visibility": "private", "rke2w_holder": holder });
        match call.post("/images", image) {
            Ok(_) => return confirm(api, name, id),
            Err(error) if error.kind == ErrorKind::Forbidden => return Ok(Locking::Unsupported),
            Err(error) if error.kind == ErrorKind::InUse => {}
            Err(error) => return Err(error),
        }
        let winner = unless(&[ErrorKind::NotFound], call.get(&format!("/images/{id}")))?;
        if let Some(lock) = winner.map(|it| it.whole::<Image>()).transpose()?.and_then(|it| it.into_lock(api)) {
            return Ok(outcome(lock));
        }
    }
    Err(Error::invalid(format!("the lock was taken {LONGEST_SEQUENCE} times within this hour"))
        .with_hint("try again in the next hour"))
}

/// Checks for a second holder. One whose clock is in another hour uses another sequence of IDs, and only a listing
/// shows its lock.
fn confirm(api: &Api, name: &str, id: String) -> Result<Locking> {
    match all(api, name)?.into_iter().find(|lock| lock.id != id) {
        Some(rival) => release(api, &id).map(|()| Locking::Held(rival)),
        None => Ok(Locking::Taken(id)),
    }
}

pub fn read(api: &Api, name: &str) -> Result<Option<Lock>> {
    if api.has(Service::Image) { Ok(all(api, name)?.pop()) } else { Ok(None) }
}

pub fn release(api: &Api, id: &str) -> Result<()> {
    api.call(Service::Image, "release the lock").delete(&format!("/images/{}", escape(id))).map(drop)
}

fn all(api: &Api, name: &str) -> Result<Vec<Lock>> {
    let path = format!("/images?name={}", escape(&image_name(name)));
    let images: Vec<Image> = api.call(Service::Image, "read the lock").list(&path, "images")?;
    Ok(images.into_iter().filter_map(|image| image.into_lock(api)).collect())
}

/// The lock's name is hashed, because Glance reads a colon in a filter as the end of an operator, and takes at most 255
/// characters.
fn image_name(lock: &str) -> String {
    format!("rke2w-lock-{}", image_id(lock))
}

fn image_id(seed: &str) -> String {
    let digest = Sha256::digest(seed);
    let hex =
        |range: std::ops::Range<usize>| digest[range].iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    [0..4, 4..6, 6..8, 8..10, 10..16].map(hex).join("-")
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::script::Script;

    fn id(number: u32) -> String {
        image_id(&format!("project 2 {number} demo"))
    }

    fn image(id: &str, holder: &str) -> Value {
        json!({ "id": id, "owner": "project", "rke2w_holder": holder })
    }

    fn listing(script: Script, images: &[Value]) -> Script {
        script.on(&format!("GET /image/images?name={}", image_name("demo")), 200, json!({ "images": images }))
    }

    fn outcome(script: &Script) -> String {
        match take(&script.api(), "demo", "me", 7300).unwrap() {
            Locking::Taken(id) => format!("taken {id}"),
            Locking::Held(lock) => format!("held by {}", lock.holder),
            Locking::Unsupported => "unsupported".into(),
        }
    }

    #[test]
    fn walks_past_released_locks_and_strangers_images() {
        let strangers = json!({ "id": "x", "owner": "another", "rke2w_holder": "them" });
        let script = listing(Script::new(), &[strangers])
            .on("POST /image/images", 409, json!({}))
            .on(&format!("GET /image/images/{}", id(0)), 404, json!({}))
            .on("POST /image/images", 201, json!({}));
        assert_eq!(outcome(&listing(script, &[image(&id(1), "me")])), format!("taken {}", id(1)));
    }

    #[test]
    fn the_loser_of_a_race_learns_the_winner_and_a_lost_reply_is_no_loss() {
        for (winner, expected) in [("you", "held by you".to_owned()), ("me", format!("taken {}", id(0)))] {
            let script = listing(Script::new(), &[]).on("POST /image/images", 409, json!({}));
            let script = script.on(&format!("GET /image/images/{}", id(0)), 200, image(&id(0), winner));
            assert_eq!(outcome(&script), expected);
        }
    }

    #[test]
    fn yields_to_a_rival_from_another_hour() {
        let script = listing(Script::new(), &[]).on("POST /image/images", 201, json!({}));
        let script = listing(script, &[image(&id(0), "me"), image("other", "you")]);
        assert_eq!(outcome(&script.on(&format!("DELETE /image/images/{}", id(0)), 204, Value::Null)), "held by you");
    }

    #[test]
    fn a_login_that_may_make_no_image_has_no_lock() {
        assert_eq!(outcome(&listing(Script::new(), &[]).on("POST /image/images", 403, json!({}))), "unsupported");
    }
}
