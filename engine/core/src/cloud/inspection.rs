//! What a driver can find out beyond the catalog.

use serde::{Deserialize, Serialize};

/// How a region is set up, where that decides how a cluster must be built.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionSetup {
    pub zonal_volumes: bool,
    /// Why a floating IP may fail to follow a VIP.
    pub virtual_ip_risk: Option<String>,
    /// Why rke2w can make no load balancer. The state does not keep it, as it may pass.
    #[serde(skip)]
    pub load_balancer_obstacle: Option<String>,
    /// Defaults for `load_balancer_settings`.
    pub addon_settings: Vec<(String, String)>,
}

/// What `destroy` must know about the resources that a cloud's add-ons make.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct AddonResourceRules {
    /// The driver lists the volume of every PersistentVolume.
    pub lists_volumes: bool,
    /// With this annotation, a Service asks that its address outlive it.
    pub keep_address_annotation: Option<String>,
}
