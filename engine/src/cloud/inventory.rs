//! The resources of one cluster that exist.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::{Detail, Id, Key, Resource, Spec};

/// A key should have one resource, but a cloud does not promise it, and `destroy` must see all.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Inventory(BTreeMap<Key, Vec<Resource>>);

impl Inventory {
    pub fn get(&self, key: &Key) -> Option<&Resource> {
        self.0.get(key)?.first()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Resource> {
        self.0.values().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each set of resources that share a key.
    pub fn twins(&self) -> impl Iterator<Item = (&Key, &[Resource])> {
        self.0.iter().filter(|(_, resources)| resources.len() > 1).map(|(key, resources)| (key, resources.as_slice()))
    }

    /// Makes this the only resource with its key.
    pub fn put(&mut self, resource: Resource) {
        self.0.insert(resource.key(), vec![resource]);
    }

    pub fn remove(&mut self, key: &Key) {
        self.0.remove(key);
    }

    /// A planned spec as the cloud takes it, or the first resource that it still lacks.
    pub fn resolve(&self, spec: &Spec<Key>) -> Result<Spec, Key> {
        spec.relink(|key| self.id(key).cloned().ok_or_else(|| key.clone()))
    }

    pub fn id(&self, key: &Key) -> Option<&Id> {
        self.get(key).map(|resource| &resource.id)
    }

    /// The IP of an interface or of a floating address.
    pub fn ip(&self, key: &Key) -> Option<Ipv4Addr> {
        match self.get(key)? {
            Resource { spec: Spec::Interface(interface), .. } => interface.address,
            Resource { detail: Detail::PublicIp(ip), .. } => Some(*ip),
            _ => None,
        }
    }

    /// The interface that a floating address leads to.
    pub fn target(&self, address: &Key) -> Option<&Id> {
        match &self.get(address)?.spec {
            Spec::Address(address) => address.target.as_ref(),
            _ => None,
        }
    }
}

impl FromIterator<Resource> for Inventory {
    fn from_iter<T: IntoIterator<Item = Resource>>(resources: T) -> Self {
        let mut by_key = BTreeMap::<Key, Vec<Resource>>::new();
        for resource in resources {
            by_key.entry(resource.key()).or_default().push(resource);
        }
        Self(by_key)
    }
}
