//! Write a provider for rke2w.
//!
//! A provider is a `cdylib` crate with a `plugin.toml` beside its `Cargo.toml`, built for
//! `wasm32-unknown-unknown`. It implements [`Profile`] and calls [`export_profile!`], or also
//! implements [`Driver`] and calls [`export_driver!`].
//!
//! On any other target the macros export nothing, so a provider's tests are plain `cargo test`.
//! A driver's tests put their own [`http::Transport`] in the place of the host.

#[doc(hidden)]
pub mod bindings;
mod constructors;
pub mod http;

pub use bindings::driver::exports::rke2w::provider::driver::{self, Guest as Driver};
pub use bindings::driver::rke2w::provider::{host, resources};
pub use bindings::profile::exports::rke2w::provider::profile::{self, Guest as Profile};
pub use bindings::profile::rke2w::provider::types::{self, Error, ErrorKind};

/// The result of a driver's call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The length of the month that prices are given for.
pub const HOURS_PER_MONTH: u64 = 730;

/// Exports a type's [`Profile`], and embeds the crate's `plugin.toml`.
#[macro_export]
macro_rules! export_profile {
    ($provider:ident) => {
        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            const MANIFEST: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/plugin.toml"));

            #[unsafe(link_section = "rke2w-manifest")]
            static SECTION: [u8; MANIFEST.len()] = *MANIFEST.first_chunk().unwrap();

            $crate::bindings::profile::export_profile_world!(
                $provider with_types_in $crate::bindings::profile
            );
        };
    };
}

/// Exports a type's [`Profile`] and [`Driver`], and embeds the crate's `plugin.toml`.
#[macro_export]
macro_rules! export_driver {
    ($provider:ident) => {
        $crate::export_profile!($provider);

        #[cfg(target_arch = "wasm32")]
        #[allow(unsafe_code)]
        const _: () = {
            $crate::bindings::driver::export_driver_world!(
                $provider with_types_in $crate::bindings::driver
            );
        };
    };
}
