//! What an older Proxmox lacks.

use std::fmt;

use rke2w_sdk::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::api::Api;

/// The major and minor version of the host that the login leads to.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Version(u32, u32);

impl Version {
    pub fn read(api: &Api) -> Result<Self> {
        #[derive(Deserialize)]
        struct Answer {
            version: String,
        }
        let Answer { version } = api.get("/version")?;
        let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) => Ok(Self(major, minor)),
            _ => Err(Error::invalid(format!("`{version}` is not a version of Proxmox VE"))
                .with_hint("set PROXMOX_VE_ENDPOINT to https://HOST:8006")),
        }
    }

    /// Whether the JSON of a refusal is sure to hold its reason. That came during version 8, with a package that is
    /// updated by itself.
    pub fn explains_in_json(self) -> bool {
        self >= Self(9, 0)
    }

    pub fn require_machines(self) -> Result<()> {
        let lack = "the privilege SDN.Use, the processor type x86-64-v2-AES and a task for growing a disk";
        self.require(Self(8, 0), lack, "upgrade Proxmox VE")
    }

    pub fn require_cloud_images(self) -> Result<()> {
        let hint = "upgrade Proxmox VE, or make a template of the image and set `image` to its name";
        self.require(Self(8, 3), "storage for cloud images (the content `import`)", hint)
    }

    fn require(self, first: Self, lack: &str, hint: &str) -> Result<()> {
        match self >= first {
            true => Ok(()),
            false => Err(Error::invalid(format!("Proxmox VE {self} lacks {lack}: that takes {first}")).with_hint(hint)),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{api, script};

    #[test]
    fn each_version_is_refused_only_what_it_lacks() {
        for (text, can) in [
            ("7.4-17", [false, false, false]),
            ("8.2.10", [true, false, false]),
            ("8.3.0", [true, true, false]),
            ("10.0.0~11", [true, true, true]),
        ] {
            let script = script([("GET /version", json!({ "version": text }))]);
            let it = Version::read(&api(&script)).unwrap();
            assert_eq!([it.require_machines().is_ok(), it.require_cloud_images().is_ok(), it.explains_in_json()], can);
        }
    }
}
