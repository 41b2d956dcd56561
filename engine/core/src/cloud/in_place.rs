//! Changes to a machine that keep its ID, its interfaces and its volumes.

use super::{Id, UserData};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InPlaceChange {
    /// Resizes the machine to the flavor with this ID.
    Resize(Id),
    Rebuild(Rebuild),
    /// Grows the boot volume to this many GiB.
    GrowBootVolume(u32),
    DiscardUserData,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rebuild {
    pub image: Id,
    pub user_data: UserData,
}
