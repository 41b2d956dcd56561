//! Short ways to make the records that every provider makes often.

use crate::profile::{Capabilities, Finding, PoolRequest, Severity, Subject, VolumeRequest};
use crate::{Error, ErrorKind};

impl Error {
    /// An error with no hint.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hint: None, request_id: None, retry_after_seconds: None }
    }

    /// The error of a request that can never succeed as it stands.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// Says what the user can do about it.
    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl Finding {
    /// A finding, and what to do about it.
    pub fn new(severity: Severity, subject: Subject, message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { severity, subject, message: message.into(), hint: Some(hint.into()) }
    }
}

impl Capabilities {
    /// A cloud that has every kind of resource, and whose volumes attach in any zone.
    pub const FULL: Self = Self {
        networks: true,
        routers: true,
        firewalls: true,
        floating_addresses: true,
        interfaces: true,
        volumes: true,
        zonal_volumes: false,
        placement_groups: true,
        load_balancers: true,
        buckets: true,
    };
}

impl PoolRequest {
    /// The volumes that each machine asks for, with the subject of a finding about them.
    pub fn volumes(&self) -> impl Iterator<Item = (Subject, &VolumeRequest)> {
        let boot = self.boot_volume.iter().map(|volume| (Subject::BootVolume(self.name.clone()), volume));
        let rke2 = self.rke2_volume.iter().map(|volume| (Subject::Rke2Volume(self.name.clone()), volume));
        let data = self.data_volumes.iter().map(|volume| (Subject::DataVolumes(self.name.clone()), volume));
        boot.chain(rke2).chain(data)
    }
}
