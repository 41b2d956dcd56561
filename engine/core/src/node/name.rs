//! What a node is called, and which node it is.

use std::borrow::Borrow;
use std::fmt::{self, Debug, Display};
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// The name of a node's machine, host and Kubernetes Node.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeName(String);

/// A node's place in its cluster. The state records it, so that nothing has to be read out of a known node's name.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeId {
    pub pool: String,
    /// From 1. The numbers of a pool's agents may have gaps.
    pub number: u32,
}

impl NodeId {
    /// The name that rke2w gives this node: `<cluster>-<pool>-<number>`.
    pub fn name(&self, cluster: &str) -> NodeName {
        NodeName(format!("{cluster}-{}-{}", self.pool, self.number))
    }

    /// The reverse of [`Self::name`], for a name that the state has no record of, such as that of a volume that has
    /// outlived its node.
    pub fn from_name(cluster: &str, name: &str) -> Option<Self> {
        let (pool, number) = name.strip_prefix(cluster)?.strip_prefix('-')?.rsplit_once('-')?;
        Some(Self { pool: pool.to_owned(), number: number.parse().ok()? }).filter(|id| id.name(cluster) == name)
    }
}

impl NodeName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The one among `known` that a user means by `typed`, which may lack the cluster's name in front.
    pub fn find<'a>(typed: &str, cluster: &str, known: &[&'a Self]) -> Option<&'a Self> {
        let named = |name: &str| known.iter().copied().find(|it| *it == name);
        named(typed).or_else(|| named(&format!("{cluster}-{typed}")))
    }
}

impl Deref for NodeName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for NodeName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// So that a map whose keys are references can be searched with text too.
impl Borrow<str> for &NodeName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Display for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl Debug for NodeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Debug::fmt(&self.0, f)
    }
}

impl From<String> for NodeName {
    fn from(name: String) -> Self {
        Self(name)
    }
}

impl From<&str> for NodeName {
    fn from(name: &str) -> Self {
        Self(name.to_owned())
    }
}

impl From<&NodeName> for String {
    fn from(name: &NodeName) -> Self {
        name.0.clone()
    }
}

/// A name is equal to the same text, in either order.
macro_rules! compare_with {
    ($($text:ty),*) => {$(
        impl PartialEq<$text> for NodeName {
            fn eq(&self, text: &$text) -> bool {
                self.0 == *text
            }
        }

        impl PartialEq<NodeName> for $text {
            fn eq(&self, name: &NodeName) -> bool {
                name == self
            }
        }
    )*};
}

compare_with!(str, &str, String);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_its_pool_even_if_another_pool_begins_the_same() {
        let id = |name| NodeId::from_name("my-shop", name).map(|id| (id.pool, id.number));
        assert_eq!(id("my-shop-web-2"), Some(("web".into(), 2)));
        assert_eq!(id("my-shop-web-2-1"), Some(("web-2".into(), 1)));
        for other in ["my-shop-bastion", "my-shop-web-02", "my-shop-web-+2", "my-shopping-web-1", "shop-web-1"] {
            assert_eq!(id(other), None, "{other}");
        }
    }

    #[test]
    fn a_user_may_leave_the_clusters_name_out() {
        let names = ["shop-web-1", "shop-shop-web-1"].map(NodeName::from);
        let find = |typed| NodeName::find(typed, "shop", &names.each_ref()).map(NodeName::as_str);
        assert_eq!([find("web-1"), find("shop-web-1"), find("web-2")], [Some("shop-web-1"), Some("shop-web-1"), None]);
    }
}
