//! Changes to a machine that keep its ID, its interfaces and its volumes.

use super::{Id, UserData};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InPlaceChange {
    /// To the flavor of this ID.
    Resize(Id),
    Rebuild(Rebuild),
    /// To this many GiB.
    GrowBootVolume(u32),
    DiscardUserData,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rebuild {
    pub image: Id,
    pub user_data: UserData,
}
