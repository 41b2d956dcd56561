//! My Cloud, for rke2w. `README.md` describes the API that this driver speaks.

mod api;
mod catalog;
mod interface;
mod login;
mod machine;
mod profile;
#[cfg(test)]
mod tests;

use rke2w_sdk::driver::{Catalog, CatalogQuery, Deletion, Login, LoginError, LoginSources, Session};
use rke2w_sdk::http::Host;
use rke2w_sdk::resources::{Kind, Owner, Reference, Resource, Spec};
use rke2w_sdk::{Driver, Error, Result};

use crate::api::Api;

const OTHER_KINDS: &str = "resources other than interfaces and machines";

pub struct Provider;

rke2w_sdk::export_driver!(Provider);

// Quotas, the console and add-ons have defaults: see `Driver`.
impl Driver for Provider {
    fn select_login(sources: LoginSources) -> Result<Login, LoginError> {
        login::select(&sources)
    }

    fn authenticate(login: Vec<u8>) -> Result<Session> {
        login::authenticate(&Host, login)
    }

    fn read_catalog(session: Vec<u8>, _query: CatalogQuery) -> Result<Catalog> {
        catalog::read(&Api::resume(&Host, &session)?)
    }

    fn find(session: Vec<u8>, reference: Reference) -> Result<Vec<Resource>> {
        match reference {
            Reference::PublicNetwork(name) => catalog::find_network(&Api::resume(&Host, &session)?, &name),
            _ => Err(Error::unsupported("private networks, floating addresses and firewalls")),
        }
    }

    fn list_resources(session: Vec<u8>, owner: Owner, kind: Kind) -> Result<Vec<Resource>> {
        let api = Api::resume(&Host, &session)?;
        match kind {
            Kind::Interface => interface::list(&api, &owner),
            Kind::Machine => machine::list(&api, &owner),
            _ => Ok(Vec::new()),
        }
    }

    fn create(session: Vec<u8>, owner: Owner, key: String, spec: Spec) -> Result<Resource> {
        let api = Api::resume(&Host, &session)?;
        match spec {
            Spec::Interface(spec) => interface::create(&api, &owner, &key, &spec),
            Spec::Machine(spec) => machine::create(&api, &owner, &key, spec),
            _ => Err(Error::unsupported(OTHER_KINDS)),
        }
    }

    fn update(session: Vec<u8>, _owner: Owner, current: Resource, spec: Spec) -> Result<Resource> {
        match spec {
            Spec::Machine(spec) => machine::update(&Api::resume(&Host, &session)?, &current, spec),
            same if same == current.spec => Ok(current),
            _ => Err(Error::unsupported("changes to anything but a machine")),
        }
    }

    fn delete(session: Vec<u8>, _owner: Owner, current: Resource) -> Result<Deletion> {
        let api = Api::resume(&Host, &session)?;
        match current.spec {
            Spec::Interface(_) => api.delete(interface::PATH, &current.id),
            Spec::Machine(_) => api.delete(machine::PATH, &current.id),
            _ => Err(Error::unsupported(OTHER_KINDS)),
        }
    }
}
