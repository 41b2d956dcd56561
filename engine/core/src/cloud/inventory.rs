//! The resources of one cluster that exist.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::{BucketAccess, Detail, Id, Key, Kind, Resource, Spec, Status, VolumeSpec};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Inventory {
    /// A key should have one resource, but a cloud does not promise it, and `destroy` must see all.
    owned: BTreeMap<Key, Vec<Resource>>,
    /// The user's own resources. They can be looked up by key, but iterating over the inventory skips them, so no plan
    /// can delete one.
    external: BTreeMap<Key, Resource>,
}

impl Inventory {
    pub fn get(&self, key: &Key) -> Option<&Resource> {
        self.owned.get(key).and_then(|same_key| same_key.first()).or(self.external.get(key))
    }

    /// What the cluster owns.
    pub fn iter(&self) -> impl Iterator<Item = &Resource> {
        self.owned.values().flatten()
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        self.owned.range(kind.key("")..).take_while(move |(key, _)| key.kind == kind).flat_map(|(_, found)| found)
    }

    /// The credentials and S3 keys, which a rotation replaces together.
    pub fn logins(&self) -> impl Iterator<Item = &Resource> {
        self.of_kind(Kind::Credential).chain(self.of_kind(Kind::BucketKey))
    }

    /// Each set of duplicates: resources that share a key.
    pub fn duplicates(&self) -> impl Iterator<Item = (&Key, &[Resource])> {
        self.owned.iter().filter(|(_, found)| found.len() > 1).map(|(key, found)| (key, found.as_slice()))
    }

    /// Makes this the only resource with its key.
    pub fn put(&mut self, resource: Resource) {
        match self.external.get_mut(&resource.key()) {
            Some(external) => *external = resource,
            None => _ = self.owned.insert(resource.key(), vec![resource]),
        }
    }

    pub fn remove(&mut self, key: &Key) {
        self.owned.remove(key);
    }

    pub fn add_external(&mut self, key: &Key, resource: &Resource) {
        self.external.insert(key.clone(), Resource { name: key.name.clone(), ..resource.clone() });
    }

    pub fn is_external(&self, key: &Key) -> bool {
        self.external.contains_key(key)
    }

    /// The user's floating addresses that lead to this cluster.
    pub fn attached_addresses(&self) -> impl Iterator<Item = &Resource> {
        self.external.iter().filter(|(key, _)| self.destination(key).is_some()).map(|(_, address)| address)
    }

    /// Replaces the keys in a planned spec with the cloud's IDs. The error is the first resource that does not exist
    /// yet.
    pub fn resolve(&self, spec: &Spec<Key>) -> Result<Spec, Key> {
        let mut resolved =
            spec.relink(|key| self.get(key).map(|resource| resource.link().clone()).ok_or_else(|| key.clone()))?;
        if let (Spec::Machine(machine), Spec::Machine(planned)) = (&mut resolved, spec) {
            let attachment = |key| match &self.get(key)?.spec {
                Spec::Interface(interface) => Some(interface.clone()),
                _ => None,
            };
            machine.attachments = planned.interfaces.iter().filter_map(attachment).collect();
        }
        Ok(resolved)
    }

    pub fn runs(&self, machine: &str) -> bool {
        self.get(&Kind::Machine.key(machine)).is_some_and(|it| it.status == Status::Ready)
    }

    /// Whether the resource exists and has not failed.
    pub fn is_sound(&self, key: &Key) -> bool {
        self.get(key).is_some_and(|it| !matches!(it.status, Status::Failed(_)))
    }

    pub fn id(&self, key: &Key) -> Option<&Id> {
        self.get(key).map(|resource| &resource.id)
    }

    /// The IP of an interface, a load balancer, a floating address or a public machine.
    pub fn ip(&self, key: &Key) -> Option<Ipv4Addr> {
        match self.get(key)? {
            Resource { spec: Spec::Interface(interface), .. } => interface.address,
            Resource { spec: Spec::LoadBalancer(balancer), .. } => balancer.address,
            Resource { detail: Detail::PublicIp(ip), .. } => Some(*ip),
            _ => None,
        }
    }

    /// The interface that a floating address leads to, whoever owns it.
    pub fn target(&self, address: &Key) -> Option<&Id> {
        match &self.get(address)?.spec {
            Spec::Address(address) => address.target.as_ref(),
            _ => None,
        }
    }

    /// The cluster's own resource that a floating address leads to.
    pub fn destination(&self, address: &Key) -> Option<Key> {
        let target = self.target(address)?;
        let mut ends = self.of_kind(Kind::LoadBalancer).chain(self.of_kind(Kind::Interface));
        ends.find(|resource| resource.link() == target).map(Resource::key)
    }

    pub fn volume(&self, key: &Key) -> Option<&VolumeSpec> {
        match &self.get(key)?.spec {
            Spec::Volume(volume) => Some(volume),
            _ => None,
        }
    }

    pub fn bucket(&self) -> Option<&BucketAccess> {
        self.of_kind(Kind::Bucket).find_map(|resource| match &resource.detail {
            Detail::Bucket(access) => Some(access),
            _ => None,
        })
    }
}

impl FromIterator<Resource> for Inventory {
    fn from_iter<T: IntoIterator<Item = Resource>>(resources: T) -> Self {
        let mut owned = BTreeMap::<Key, Vec<Resource>>::new();
        for resource in resources {
            owned.entry(resource.key()).or_default().push(resource);
        }
        Self { owned, external: BTreeMap::new() }
    }
}
