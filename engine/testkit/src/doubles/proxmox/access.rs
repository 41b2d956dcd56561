//! Tokens, tickets and privileges.

use serde_json::{Value, json};

use super::call::{Answer, Call, Refusal};
use super::world::World;
use crate::doubles::openstack::Request;

pub const USER: &str = "demo@pve";
pub const TOKEN: &str = "demo@pve!rke2w";
pub const SECRET: &str = "5f1c2b0e-7d34-4a9b-8c61-0e2f3a4b5c6d";
pub const PASSWORD: &str = " pa$s&w=rd+ %é\"' ";
pub const CSRF_TOKEN: &str = "6AB13B80:c3JmK3Rva2Vu";

const PRIVILEGES: &str = "Datastore.Allocate Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Audit \
    Mapping.Use Pool.Audit SDN.Use Sys.Audit Sys.Console VM.Allocate VM.Audit VM.Clone VM.Config.CDROM VM.Config.CPU \
    VM.Config.Cloudinit VM.Config.Disk VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options VM.PowerMgmt";

impl World {
    pub(super) fn issue_ticket(&mut self, call: &Call) -> Answer {
        if (call.require("username")?, call.require("password")?) != (USER, PASSWORD) {
            return Err(Refusal::new(401, "authentication failure"));
        }
        let ticket = format!("PVE:{USER}:{:08X}::c2ln+/bmF0dXJl==", self.now);
        self.tickets.insert(ticket.clone());
        Ok(json!({ "username": USER, "ticket": ticket, "CSRFPreventionToken": CSRF_TOKEN, "clustername": "lab" }))
    }

    pub(super) fn admit(&self, request: &Request) -> Result<(), Refusal> {
        let ticket = request.header("cookie").and_then(|cookie| cookie.strip_prefix("PVEAuthCookie="));
        let is_unforged = request.method == "GET" || request.header("csrfpreventiontoken") == Some(CSRF_TOKEN);
        let has_token = request.header("authorization") == Some(&format!("PVEAPIToken={TOKEN}={SECRET}"));
        let has_ticket = ticket.is_some_and(|ticket| self.tickets.contains(ticket)) && is_unforged;
        if has_token || has_ticket { Ok(()) } else { Err(Refusal::bare(401)) }
    }

    pub(super) fn may(&self, path: &str, privilege: &str) -> bool {
        let covers = |above: &str| format!("{path}/").starts_with(&format!("{}/", above.trim_end_matches('/')));
        !self.revoked.iter().any(|(above, revoked)| *revoked == privilege && covers(above))
    }

    pub(super) fn check(&self, path: &str, privilege: &str) -> Result<(), Refusal> {
        match self.may(path, privilege) {
            true => Ok(()),
            false => Err(Refusal::new(403, format!("Permission check failed ({path}, {privilege})"))),
        }
    }

    pub(super) fn permissions(&self, call: &Call) -> Value {
        let paths =
            call.get("path").map_or(vec!["/", "/nodes", "/pool", "/sdn", "/storage", "/vms"], |path| vec![path]);
        let held = |path| PRIVILEGES.split_whitespace().filter(move |it| self.may(path, it)).map(|it| (it, 1));
        paths.into_iter().map(|path| (path, held(path).collect::<Value>())).collect()
    }
}
