//! Converts between the generated WIT types and the engine's own types. A value from a provider is *lifted*, which can
//! fail, and a value for a provider is *lowered*.

pub(crate) mod addons;
pub(crate) mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use rke2w_core::cloud::{self, CloudError};
use rke2w_core::secret::Secret;

use crate::bindings::wit;

/// Something in a provider's answer that breaks the interface's rules.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("its answer holds {0}")]
pub struct Malformed(pub String);

pub trait Lift<Wit>: Sized {
    fn lift(wit: Wit) -> Result<Self, Malformed>;
}

pub trait Lower<Ours> {
    fn lower(ours: &Ours) -> Self;
}

/// Converts records and variants that have the same shape on both sides, by `lift`, `lower` or
/// `both`. A record is `Wit = Ours { field, … }`, and a variant `Wit = Ours [Case, Case(value), …]`.
macro_rules! convert {
    ($way:ident: $($wit:ident = $ours:ident $shape:tt)*) => { $(convert!(@$way $wit $ours $shape);)* };
    (@both $($pair:tt)*) => { convert!(@lift $($pair)*); convert!(@lower $($pair)*); };
    (@lift $wit:ident $ours:ident { $($field:ident),* $(,)? }) => {
        impl Lift<wit::$wit> for cloud::$ours {
            fn lift(wit::$wit { $($field),* }: wit::$wit) -> Result<Self, Malformed> {
                Ok(Self { $($field: Lift::lift($field)?),* })
            }
        }
    };
    (@lower $wit:ident $ours:ident { $($field:ident),* $(,)? }) => {
        impl Lower<cloud::$ours> for wit::$wit {
            fn lower(cloud::$ours { $($field),* }: &cloud::$ours) -> Self {
                Self { $($field: Lower::lower($field)),* }
            }
        }
    };
    (@lift $wit:ident $ours:ident [ $($case:ident $(($value:ident))?),* $(,)? ]) => {
        impl Lift<wit::$wit> for cloud::$ours {
            fn lift(wit: wit::$wit) -> Result<Self, Malformed> {
                Ok(match wit { $(wit::$wit::$case $(($value))? => Self::$case $((Lift::lift($value)?))?),* })
            }
        }
    };
    (@lower $wit:ident $ours:ident [ $($case:ident $(($value:ident))?),* $(,)? ]) => {
        impl Lower<cloud::$ours> for wit::$wit {
            fn lower(ours: &cloud::$ours) -> Self {
                match ours { $(cloud::$ours::$case $(($value))? => Self::$case $((Lower::lower($value)))?),* }
            }
        }
    };
}

// These come after the macro, so that they can use it.
mod driver;
mod profile;
mod resources;

/// Implements both `Lift` and `Lower` for scalar types.
macro_rules! leaves {
    ($($wit:ty = $ours:ty: $lift:expr, $lower:expr;)*) => {$(
        impl Lift<$wit> for $ours {
            fn lift(wit: $wit) -> Result<Self, Malformed> {
                $lift(wit)
            }
        }

        impl Lower<$ours> for $wit {
            fn lower(ours: &$ours) -> Self {
                $lower(ours)
            }
        }
    )*};
}

leaves! {
    () = (): Ok, |_: &()| ();
    bool = bool: Ok, bool::clone;
    u16 = u16: Ok, u16::clone;
    u32 = u32: Ok, u32::clone;
    u64 = u64: Ok, u64::clone;
    i64 = i64: Ok, i64::clone;
    String = String: |it| Ok(text::line(it)), String::clone;
    (String, String) = (String, String): |(a, b)| Ok((text::line(a), text::line(b))), Clone::clone;
    Vec<(String, String)> = BTreeMap<String, String>: |pairs| Ok(Self::from_iter(pairs)), |map: &BTreeMap<_, _>| Self::from_iter(map.clone());
    u64 = cloud::MonthlyPrice: |price| Ok(Self(price)), |price: &cloud::MonthlyPrice| price.0;
    String = cloud::Id: text::id, ToString::to_string;
    String = Secret: |text| Ok(Self::new(text)), |secret: &Secret| secret.expose().into();
    Vec<u8> = cloud::UserData: |bytes| Ok(Self(bytes)), |data: &cloud::UserData| data.0.clone();
    String = Ipv4Addr: parse, ToString::to_string;
    String = Ipv4Net: parse, ToString::to_string;
    String = IpNet: |text: String| text.parse::<IpAddr>().map(Self::from).or_else(|_| parse(text)), ToString::to_string;
}

fn parse<T: std::str::FromStr>(address: String) -> Result<T, Malformed> {
    address.parse().map_err(|_| Malformed(format!("the invalid address {address:?}")))
}

impl<Wit, T: Lift<Wit>> Lift<Option<Wit>> for Option<T> {
    fn lift(wit: Option<Wit>) -> Result<Self, Malformed> {
        wit.map(T::lift).transpose()
    }
}

impl<T, Wit: Lower<T>> Lower<Option<T>> for Option<Wit> {
    fn lower(ours: &Option<T>) -> Self {
        ours.as_ref().map(Wit::lower)
    }
}

impl<Wit, T: Lift<Wit>> Lift<Vec<Wit>> for Vec<T> {
    fn lift(wit: Vec<Wit>) -> Result<Self, Malformed> {
        wit.into_iter().map(T::lift).collect()
    }
}

impl<T, Wit: Lower<T>> Lower<Vec<T>> for Vec<Wit> {
    fn lower(ours: &Vec<T>) -> Self {
        ours.iter().map(Wit::lower).collect()
    }
}

impl<Wit, T: Lift<Wit> + Ord> Lift<Vec<Wit>> for BTreeSet<T> {
    fn lift(wit: Vec<Wit>) -> Result<Self, Malformed> {
        wit.into_iter().map(T::lift).collect()
    }
}

impl<T, Wit: Lower<T>> Lower<BTreeSet<T>> for Vec<Wit> {
    fn lower(ours: &BTreeSet<T>) -> Self {
        ours.iter().map(Wit::lower).collect()
    }
}

convert! { both:
    Role = Role [Server, Agent]
    OptionValue = OptionValue [Flag(flag), Number(number), Text(text), Texts(texts)]
}

convert! { lift:
    Flavor = Flavor { name, cores, memory_mib, disk_gib, gpus }
}

impl Lift<Vec<wit::ProviderOption>> for cloud::Options {
    fn lift(wit: Vec<wit::ProviderOption>) -> Result<Self, Malformed> {
        wit.into_iter().map(|option| Ok((text::line(option.name), Lift::lift(option.value)?))).collect()
    }
}

impl Lower<cloud::Options> for Vec<wit::ProviderOption> {
    fn lower(ours: &cloud::Options) -> Self {
        ours.iter()
            .map(|(name, value)| wit::ProviderOption { name: name.clone(), value: Lower::lower(value) })
            .collect()
    }
}

impl Lift<wit::Error> for CloudError {
    fn lift(wit: wit::Error) -> Result<Self, Malformed> {
        Ok(error(wit))
    }
}

pub fn error(error: wit::Error) -> CloudError {
    CloudError {
        kind: match error.kind {
            wit::ErrorKind::NotFound => cloud::ErrorKind::NotFound,
            wit::ErrorKind::InUse => cloud::ErrorKind::InUse,
            wit::ErrorKind::OverQuota => cloud::ErrorKind::OverQuota,
            wit::ErrorKind::Throttled => cloud::ErrorKind::Throttled,
            wit::ErrorKind::Unauthorized => cloud::ErrorKind::Unauthorized,
            wit::ErrorKind::Forbidden => cloud::ErrorKind::Forbidden,
            wit::ErrorKind::Transient => cloud::ErrorKind::Transient,
            wit::ErrorKind::OutcomeUnknown => cloud::ErrorKind::OutcomeUnknown,
            wit::ErrorKind::Invalid => cloud::ErrorKind::Invalid,
        },
        message: text::message(&error.message),
        hint: error.hint.as_deref().map(text::message),
        request_id: error.request_id.as_deref().map(text::message),
        retry_after: error.retry_after_seconds.map(|seconds| Duration::from_secs(seconds.into())),
    }
}
